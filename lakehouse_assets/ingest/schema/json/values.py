"""A streaming JSON reader that keeps numbers as written and keeps repeated keys."""

import json
import re
from collections.abc import Iterator
from json.encoder import encode_basestring
from typing import Any

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.model.quoting import quoted

_SPACE = re.compile(r"[ \t\r\n\x1e\ufeff]*")
_LONE_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")

Item = tuple[int, Any, int]
"""A value's line, the value, and the length of its text."""


class Number(str):
    """A number's own digits: a float would turn 1.10 into 1.1, and round long ones."""

    __slots__ = ()


class Members(list[tuple[str, Any]]):
    """An object's keys and values. A dict would drop all but one value of a repeated key."""

    __slots__ = ()


DECODER = json.JSONDecoder(
    object_pairs_hook=Members, parse_float=Number, parse_int=Number, parse_constant=Number
)
# Finds the end of a value that spans blocks, without building it again for each block.
_SKIMMER = json.JSONDecoder(object_pairs_hook=bool, parse_float=bool, parse_int=bool)


def as_text(value: Any, line: int) -> str | None:
    """A string or a number as it is, and anything else as compact JSON."""
    if value is None or isinstance(value, str):
        return value
    return _encoded(value, line, 1)


def _encoded(value: Any, line: int, depth: int) -> str:
    if isinstance(value, str):
        return value if type(value) is Number else encode_basestring(value)
    if not isinstance(value, list):
        return "null" if value is None else "true" if value else "false"
    if depth > limits.NESTING:
        raise limits.too_deep(f"line {line}")
    if type(value) is Members:
        # Most members are texts and numbers, and a call for each would double the time.
        pairs = [
            encode_basestring(key)
            + ":"
            + (
                encode_basestring(it)
                if type(it) is str
                else it
                if type(it) is Number
                else _encoded(it, line, depth + 1)
            )
            for key, it in value
        ]
        return "{" + ",".join(pairs) + "}"
    return "[" + ",".join(_encoded(item, line, depth + 1) for item in value) + "]"


class Values:
    """A cursor in JSON text. Iterates the top-level values, or the elements of such arrays."""

    def __init__(self, blocks: Iterator[bytes], line: int = 1) -> None:
        self._blocks, self.line = blocks, line
        self._text, self._at, self._line_end = "", 0, "\n"

    def __iter__(self) -> Iterator[Item]:
        while mark := self.peek():
            if mark == "[":
                yield from (self.value() for _ in self.elements())
            else:
                yield self.value()

    def elements(self) -> Iterator[None]:
        """Yield before each element of the next array. The caller must read it."""
        return self._parts("]", "array")

    def members(self) -> Iterator[str]:
        """Yield each key of the next object. The caller must read its value."""
        for _ in self._parts("}", "object"):
            key = self.value()[1]
            if type(key) is not str or self.peek() != ":":
                raise _invalid(self.line, "a key or its colon is missing")
            self._at += 1
            yield key

    def _parts(self, closer: str, kind: str) -> Iterator[None]:
        self._at += 1
        while (mark := self.peek()) not in (closer, ""):
            yield
            if (mark := self.peek()) != ",":
                break
            self._at += 1
        if mark != closer:
            cause = f"a comma or {closer} is missing" if mark else f"the {kind} is never closed"
            raise _invalid(self.line, cause)
        self._at += 1

    def value(self) -> Item:
        """Read the value that `peek` has found."""
        decoder = DECODER
        while True:
            try:
                value, end = decoder.raw_decode(self._text, self._at)
                # A number may go on in the next block.
                if type(value) is Number and end > len(self._text) - 3 and self._extend():
                    continue
                if decoder is DECODER:
                    break
                decoder = DECODER
            except RecursionError:
                raise limits.too_deep(f"line {self.line}") from None
            except json.JSONDecodeError as error:
                at_end = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if not (at_end and self._extend()):
                    self._advance(min(error.pos, len(self._text.rstrip())))
                    found = self._text[self._at : self._at + 20].partition("\n")[0].strip()
                    cause = error.msg.removesuffix(" at").lower()
                    raise _invalid(
                        self.line, f"{cause} at {quoted(found)}" if found else cause
                    ) from None
                decoder = _SKIMMER
        line, size = self.line, end - self._at
        if _LONE_SURROGATE.search(self._text, self._at, end):
            _check_characters(value, line)
        self._advance(end)
        return line, value, size

    def peek(self) -> str:
        """Skip white space and return the next character, or "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space
            self._advance(space.end())
            if self._at < len(self._text) or not self._extend():
                return self._text[self._at : self._at + 1]

    def _advance(self, end: int) -> None:
        self.line += self._text.count(self._line_end, self._at, end)
        self._at = end

    def _extend(self) -> bool:
        if len(self._text) - self._at > limits.RECORD_BYTES:
            raise BadFileError(
                f"{limits.record_too_long(self.line)} If the records lie inside it, pass their "
                "path as records= to lh.Files."
            )
        block = next(self._blocks, b"")
        if block:
            if not self._text and b"\n" not in block and b"\r" in block[:-1]:
                self._line_end = "\r"
            self._text, self._at = self._text[self._at :] + block.decode(), 0
        return bool(block)


def only_value(text: str, line: int) -> Any:
    """Parse a text that must hold exactly one value."""
    try:
        value = DECODER.decode(text)
    except RecursionError:
        raise limits.too_deep(f"line {line}") from None
    except json.JSONDecodeError as error:
        raise _invalid(line, error.msg.removesuffix(" at").lower()) from None
    if _LONE_SURROGATE.search(text):
        _check_characters(value, line)
    return value


def _check_characters(value: Any, line: int) -> None:
    try:
        (as_text(value, line) or "").encode()
    except UnicodeEncodeError:
        raise _invalid(line, "a \\u escape holds half of a character") from None


def _invalid(line: int, cause: str) -> BadFileError:
    return BadFileError(
        f"line {line}: the JSON is invalid or cut short ({cause}). "
        "Mend the file, or deliver it again, whole."
    )
