"""Well-formed blocks of delimited text, read by Polars."""

import polars as pl


def read_block(block: bytes, separator: str, width: int, lines: int) -> pl.DataFrame | None:
    """Give the block's fields as text, or None if it takes the slow reader to be sure."""
    # Polars would fill each short or empty line with a whole row of nulls.
    if lines * width > len(block) + 1 or block.startswith(b"\xef\xbb\xbf"):
        return None
    quoted = b'"' in block
    if not _is_regular(block, separator, quoted):
        return None
    try:
        frame = pl.read_csv(
            # The header keeps Polars from taking the first bytes for a compression's signature.
            separator.join(f'"{at}"' for at in range(width)).encode() + b"\n" + block,
            separator=separator,
            schema={str(at): pl.String for at in range(width)},
            quote_char='"',
        )
    except pl.exceptions.PolarsError:
        return None
    if frame[:, -1].has_nulls() and not _is_rectangular(frame, block, separator, quoted):
        return None
    return frame


def empty_rows(frame: pl.DataFrame) -> pl.Series:
    """Mark the rows that hold nothing but white space."""
    empty = pl.repeat(True, frame.height, eager=True)
    for column in frame.iter_columns():
        empty &= column.str.strip_chars_start().str.len_bytes().fill_null(0) == 0
        if not empty.any():
            break
    return empty


def _is_regular(block: bytes, separator: str, quoted: bool) -> bool:
    """Whether quotes only surround fields and lines end in LF or CRLF, as Polars assumes."""
    if not quoted and b"\r" not in block:
        return True
    text = pl.Series([block], dtype=pl.Binary).cast(pl.String)
    if not quoted:
        return not text.str.contains(r"\r(?:[^\n]|\z)").item()
    mark = rf"\x{ord(separator):02x}"
    field = rf'(?:"(?:[^"]|"")*"|[^"{mark}\r\n]*)'
    return bool(text.str.contains(rf"\A(?:{field}(?:{mark}|\r?\n))*\z").item())


def _is_rectangular(frame: pl.DataFrame, block: bytes, separator: str, quoted: bool) -> bool:
    """Polars pads a short row silently, so count the separators."""
    between = block.count(separator.encode())
    if quoted:
        inside = frame.select(pl.all().str.count_matches(separator, literal=True).sum())
        between -= sum(inside.row(0))
    return between == frame.height * (frame.width - 1)
