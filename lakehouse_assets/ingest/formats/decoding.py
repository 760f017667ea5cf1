"""Text in its declared encoding into UTF-8."""

import codecs
from collections.abc import Iterator
from itertools import chain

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


def utf8_blocks(blocks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """Give valid UTF-8 with no byte-order mark, never splitting a character.

    Nothing is guessed: in a short file, one code page cannot be told from another.
    """
    first = next(blocks, b"")
    marked = (name for marks, name in _MARKS.items() if first.startswith(marks))
    encoding = next(marked, encoding or "utf-8")
    decoder = codecs.getincrementaldecoder(encoding)()
    blocks = chain([first], blocks, [b""])
    if not codecs.lookup(encoding).name.startswith("utf"):
        blocks = _unless_utf8(blocks, encoding)
    line, at_start = 1, True
    for block in blocks:
        try:
            if encoding == "utf-8" and block and block.isascii() and not decoder.getstate()[0]:
                recoded = block  # It would only be copied twice.
            else:
                text = decoder.decode(block, final=not block)
                recoded = (text.lstrip("\ufeff") if at_start else text).encode()
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += count_lines(
                    error.object[: error.start].decode(encoding, "replace").encode()
                )
            cause = (
                f"the text is not valid {encoding}. {_NAME_IT}"
                if block
                else "the file ends inside a character. Deliver it again, whole, or pass encoding=."
            )
            raise BadFileError(f"line {line}: {cause}") from error
        if (nul := recoded.find(b"\0")) >= 0:
            raise BadFileError(
                f"line {line + count_lines(recoded[:nul])}: there is a NUL byte. For UTF-16 with "
                'no byte-order mark, pass encoding="utf-16-le" or "utf-16-be" to lh.Files. If it '
                "is not text, pass its format=. If it is corrupt, deliver it again."
            )
        if recoded:
            line, at_start = line + (recoded.count(b"\n") or recoded.count(b"\r")), False
            yield recoded


def count_lines(text: bytes) -> int:
    lines = text.count(b"\n")
    return lines + text.count(b"\r") - text.count(b"\r\n") if b"\r" in text else lines


def _unless_utf8(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """Refuse, at its end, a file that is valid UTF-8 too, and would read otherwise as that."""
    decoder, line, differs = codecs.getincrementaldecoder("utf-8")(), 1, False
    for block in blocks:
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
