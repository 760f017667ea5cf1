"""Reading COPY's text format in chunks."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

_ESCAPES = dict(zip((f"\\{it}" for it in "\\bfnrtv"), "\\\b\f\n\r\t\v", strict=True))


def read_copy(blocks: Iterable[bytes], dtypes: Sequence[pl.DataType]) -> Iterator[list[pl.Series]]:
    """Give each chunk's columns: whole numbers in their type, and all else as text."""
    schema = {str(at): it if it.is_integer() else pl.String() for at, it in enumerate(dtypes)}
    # After a header, no value is taken for a byte order mark, or for a compressed file.
    header = "\t".join(schema).encode() + b"\n"
    rest = b""
    for block in blocks:
        end = block.rfind(b"\n") + 1
        if not end:
            rest += block
            continue
        lines, rest = b"".join((header, rest, memoryview(block)[:end])), block[end:]
        frame = pl.read_csv(
            lines,
            separator="\t",
            quote_char=None,
            schema=schema,
            null_values="\\N",
            empty_string_is_null=False,
        )
        yield [*map(_unescaped, frame)] if b"\\" in lines else frame.get_columns()


def _unescaped(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String and column.str.contains("\\", literal=True).any():
        return column.str.replace_many(_ESCAPES)
    return column
