"""Text in any encoding into UTF-8."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain

from lakehouse_assets.errors import BadFileError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
# A well-formed UTF-8 character, or the start of one where the file was cut.
_UTF8 = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}|(?:[\xc2\xc3]|[\xe0-\xf4][\x80-\xbf])\Z"
)
# Cyrillic, Greek and Asian code pages give runs of high bytes. Mac, DOS and Central European
# ones give what Windows-1252 reads as signs or capitals inside a word.
_NOT_WESTERN = re.compile(
    rb"[\xc0-\xff]{4}|[\x80-\xff]{6}|[a-z][\x8a\x8c\x8e\x9f]"
    rb"|[A-Za-z][\x82-\x84\x86-\x8c\x8e\x98\x9b\x9f\xa1\xa2\xa4-\xa6\xa8\xac\xaf\xb3\xb8\xb9\xbf][a-z]"
)
_HIGH_BYTES = bytes(range(0x80, 0x100))
_NAME_IT = 'Pass its encoding, as in lh.Files(..., encoding="cp1250"), or deliver it as UTF-8.'


def utf8_blocks(blocks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """Give valid UTF-8 with no byte-order mark, never splitting a character."""
    first = next(blocks, b"")
    encoding = _marked(first) or encoding or _wide(first)
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    guessed, at_start = False, True
    lines = _LineCount()
    for block in chain(_ending_in_ascii(chain([first], blocks)), [b""]):
        # ASCII is the same in both candidates, so the first other byte decides.
        if decoder is None and not block.isascii():
            guessed = not _UTF8.search(block)
            encoding = "cp1252" if guessed else "utf-8"
            decoder = codecs.getincrementaldecoder(encoding)()
        if guessed and (odd := _NOT_WESTERN.search(block) or _UTF8.search(block)):
            raise BadFileError(
                f"line {lines.at(block[: odd.start()])}: the text is neither UTF-8 nor "
                f"Windows-1252 throughout. {_NAME_IT}"
            )
        if decoder and encoding:
            block = _recoded(block, decoder, encoding, lines)
        while at_start and block.startswith(codecs.BOM_UTF8):
            block = block[len(codecs.BOM_UTF8) :]
        at_start = False
        if (nul := block.find(b"\0")) >= 0:
            raise BadFileError(
                f"line {lines.at(block[:nul])}: there is a NUL byte, so the file is corrupt or "
                "is not text. Deliver it again, or pass its format or encoding to lh.Files."
            )
        lines.passed(block)
        if block:
            yield block


def count_lines(text: bytes) -> int:
    lines = text.count(b"\n")
    return lines + text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else lines


class _LineCount:
    def __init__(self) -> None:
        self._line = 1

    def passed(self, block: bytes) -> None:
        self._line = self.at(block)

    def at(self, before: bytes) -> int:
        return self._line + (before.count(b"\n") or before.count(b"\r"))


def _ending_in_ascii(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Keep a block's end from passing for the end of a file that was cut inside a character."""
    held = b""
    for block in blocks:
        block = held + block
        end = block[-256:]
        tail = len(end) - len(end.rstrip(_HIGH_BYTES))
        cut = len(block) - (tail if tail < 256 else 0)
        held = block[cut:]
        if cut:
            yield block[:cut]
    if held:
        yield held


def _recoded(
    block: bytes, decoder: codecs.IncrementalDecoder, encoding: str, lines: _LineCount
) -> bytes:
    unchanged = encoding == "utf-8" and not decoder.getstate()[0]
    if unchanged and block.isascii():
        return block
    try:
        text = decoder.decode(block, final=not block)
        return block if unchanged and not decoder.getstate()[0] else text.encode()
    except UnicodeError as error:
        before = ""
        if isinstance(error, UnicodeDecodeError):
            before = error.object[: error.start].decode(encoding, "replace")
        cause = (
            f"the text is not valid {encoding}. {_NAME_IT}"
            if block
            else "the file ends inside a character. Deliver it again, whole."
        )
        raise BadFileError(f"line {lines.at(before.encode())}: {cause}") from error


def _marked(start: bytes) -> str | None:
    return next((name for mark, name in _MARKS if start.startswith(mark)), None)


def _wide(start: bytes) -> str | None:
    """In UTF-16 with no mark, Latin letters have a zero in every other byte."""
    even, odd = start[0:256:2], start[1:256:2]
    for high, low, name in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) / 2 > low.count(0) * 4:
            return name
    return None
