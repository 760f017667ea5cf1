"""Text in any encoding into UTF-8."""

import codecs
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
_NAME_IT = (
    'Deliver it as UTF-8, or pass its encoding, as in lh.Files(..., encoding="cp1252"). That '
    "then holds for every file of the table that has no byte-order mark."
)


def utf8_blocks(blocks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """Give valid UTF-8 with no byte-order mark, never splitting a character.

    Nothing is guessed: in a short file, one code page cannot be told from another.
    """
    first = next(blocks, b"")
    encoding = _marked(first) or encoding or "utf-8"
    decoder = codecs.getincrementaldecoder(encoding)()
    at_start, lines = True, _LineCount()
    for block in chain([first], blocks, [b""]):
        block = _recoded(block, decoder, encoding, lines)
        while at_start and block.startswith(codecs.BOM_UTF8):
            block = block[len(codecs.BOM_UTF8) :]
        at_start = at_start and not block
        if (nul := block.find(b"\0")) >= 0:
            raise BadFileError(
                f"line {lines.at(block[:nul])}: there is a NUL byte, so the file is corrupt or "
                "is not text. Deliver it again, or pass its format= or encoding= to lh.Files."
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
            else "the file ends inside a character. Deliver it again, whole, or pass encoding=."
        )
        raise BadFileError(f"line {lines.at(before.encode())}: {cause}") from error


def _marked(start: bytes) -> str | None:
    return next((name for mark, name in _MARKS if start.startswith(mark)), None)
