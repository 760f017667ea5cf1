"""Recoding text as UTF-8. `codecs.iterdecode` decodes; the rest refuses a wrong encoding."""

import codecs
from collections.abc import Iterator
from itertools import chain

import polars as pl
import pyarrow as pa

from lakehouse_assets.errors import BadFileError

_MARKS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8",
}
_NAME_IT = (
    'Deliver it as UTF-8, or pass its encoding, as in lh.Files(..., encoding="cp1252"). That '
    "then holds for every file of the table that has no byte-order mark."
)
_CUT = "the file ends inside a character. Deliver it again, whole, or pass encoding=."
_NUL = (
    'there is a NUL byte. For UTF-16 with no byte-order mark, pass encoding="utf-16-le" or '
    '"utf-16-be" to lh.Files. If it is not text, pass its format=. If it is corrupt, deliver it '
    "again."
)


def utf8_blocks(blocks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """Recode as UTF-8 in blocks of whole characters. A byte-order mark overrides `encoding`.

    Nothing is guessed: in a short file, one code page cannot be told from another.
    """
    first, line, at_start = next(blocks, b""), 1, True
    marked = (name for marks, name in _MARKS.items() if first.startswith(marks))
    encoding, blocks = next(marked, encoding or "utf-8"), chain([first], blocks)
    if not codecs.lookup(encoding).name.startswith("utf"):
        blocks = _refusing_utf8(blocks, encoding)
    try:
        for text in codecs.iterdecode(blocks, encoding):
            block = (text.lstrip("\ufeff") if at_start else text).encode()
            if (nul := block.find(b"\0")) >= 0:
                raise BadFileError(f"line {line + count_lines(block[:nul])}: {_NUL}")
            if block:
                line, at_start = line + (_line_feeds(block) or block.count(b"\r")), False
                yield block
    except UnicodeError as error:
        cause = f"the text is not valid {encoding}. {_NAME_IT}"
        if isinstance(error, UnicodeDecodeError):
            line += count_lines(error.object[: error.start].decode(encoding, "replace").encode())
            if error.reason.startswith(("unexpected end", "truncated data", "incomplete multi")):
                cause = _CUT
        raise BadFileError(f"line {line}: {cause}") from error


def count_lines(text: bytes) -> int:
    lines = _line_feeds(text)
    return lines + text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else lines


def _line_feeds(text: bytes) -> int:
    """On a large block, Polars counts them in a third of the time of `bytes.count`."""
    if len(text) < 1 << 20:
        return text.count(b"\n")
    octets = pl.Series(pa.Array.from_buffers(pa.uint8(), len(text), [None, pa.py_buffer(text)]))
    return int((octets == ord("\n")).sum())


def _refusing_utf8(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """Pass the blocks on, and fail at the end if they were UTF-8 and not plain ASCII."""
    decoder, line, differs = codecs.getincrementaldecoder("utf-8")(), 1, False
    for block in chain(blocks, [b""]):
        try:
            decoder.decode(block, final=not block)
        except UnicodeDecodeError:
            yield from chain([block], blocks)
            return
        if not differs:
            plain = block.decode("ascii", "replace").partition("\ufffd")[0]
            line, differs = line + count_lines(plain.encode()), len(plain) < len(block)
        yield block
    if differs:
        raise BadFileError(
            f'line {line}: the file is valid UTF-8, which encoding="{encoding}" would garble. '
            "Leave out encoding=, or give UTF-8 files a byte-order mark or a table of their own. "
            f"If it really is {encoding}, deliver it as UTF-8 with a byte-order mark."
        )
