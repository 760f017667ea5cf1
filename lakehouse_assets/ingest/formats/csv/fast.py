"""The fast path: Polars splits the blocks that `grammar.well_formed` accepts."""

import polars as pl

from lakehouse_assets.ingest.formats.csv.ambiguity import may_be_rows
from lakehouse_assets.ingest.formats.csv.dialect import Dialect
from lakehouse_assets.ingest.formats.csv.grammar import LINE_END, well_formed


def read_block(block: bytes, dialect: Dialect, widths: range, lines: int) -> pl.DataFrame | None:
    """Split a block into text columns, or return None to leave it to `grammar.Records`."""
    width = widths[-1]
    # Polars would fill each short or empty line with a whole row of nulls.
    if lines * width > len(block) + 1 or block.startswith(b"\xef\xbb\xbf"):
        return None
    separator, quote, escape = dialect.separator, dialect.quote, dialect.escape
    quoted = bool(quote) and quote.encode() in block
    null, escapes = f"{escape}N", block.count(escape.encode()) if escape else 0
    # The only escape that is read here is a null outside quotes.
    if escapes and block.count(null.encode()) != escapes:
        return None
    if escapes and quoted and (quote + null).encode() in block:
        return None
    if not quoted and b"\r" in block and _matches(block, r"\r(?:[^\n]|\z)"):
        return None
    is_plain = not quoted or _matches(block, well_formed(dialect, unambiguous=True))
    if not (is_plain or _matches(block, well_formed(dialect, unambiguous=False))):
        return None
    try:
        frame = pl.read_csv(
            # A first line keeps Polars from taking the first bytes for a compression's signature.
            b"\n" + block,
            separator=separator,
            schema={str(at): pl.String for at in range(width)},
            quote_char=quote or None,
            has_header=False,
            skip_lines=1,
        )
    except pl.exceptions.PolarsError:
        return None
    if frame[:, -1].has_nulls() and not _is_rectangular(frame, block, separator, quoted):
        return None
    if not is_plain and frame.height < lines and _may_swallow_rows(frame, block, dialect, widths):
        return None
    return _with_nulls(frame, null, escapes) if escapes else frame


def empty_rows(frame: pl.DataFrame) -> pl.Series:
    """A mask of the rows that hold only white space."""
    empty = pl.repeat(True, frame.height, eager=True)
    for column in frame.iter_columns():
        empty &= column.str.strip_chars_start().str.len_bytes().fill_null(0) == 0
        if not empty.any():
            break
    return empty


def _with_nulls(frame: pl.DataFrame, null: str, count: int) -> pl.DataFrame | None:
    if sum(frame.select((pl.all() == null).sum()).row(0)) != count:
        return None
    nulled = frame.select(pl.all().replace(null, None))
    # A row of nulls would pass for an empty one.
    return nulled if empty_rows(nulled).sum() == empty_rows(frame).sum() else None


def _matches(block: bytes, pattern: str) -> bool:
    return bool(pl.Series([block], dtype=pl.Binary).cast(pl.String).str.contains(pattern).item())


def _is_rectangular(frame: pl.DataFrame, block: bytes, separator: str, quoted: bool) -> bool:
    """Whether every row has all its fields. Polars pads a short row silently."""
    between = block.count(separator.encode())
    if quoted:
        inside = frame.select(pl.all().str.count_matches(separator, literal=True).sum())
        between -= sum(inside.row(0))
    return between == frame.height * (frame.width - 1)


def _may_swallow_rows(frame: pl.DataFrame, block: bytes, dialect: Dialect, widths: range) -> bool:
    """Whether `may_be_rows` holds for any record. Counting separators rules out most."""
    text = pl.Series([block], dtype=pl.Binary).cast(pl.String)
    lines = text.str.replace_all(r"\r\n?", "\n").str.split("\n").explode()
    fits = (lines.str.count_matches(dialect.separator, literal=True) + 1).is_in(list(widths))
    misfits = ~fits & lines.str.contains(r"[^\s\x1c-\x1f]")
    count = frame.select(pl.sum_horizontal(pl.all().str.count_matches(LINE_END)) + 1).to_series()
    ends = count.cum_sum()

    def in_each_record(marks: pl.Series) -> pl.Series:
        so_far = marks.cum_sum().gather(ends - 1)
        return so_far - so_far.shift(fill_value=0)

    suspects = in_each_record(fits) > 1
    if dialect.usually_quotes:
        suspects &= in_each_record(misfits) == 0
    texts = lines.to_list() if suspects.any() else []
    spans = zip((ends - count).filter(suspects), ends.filter(suspects), strict=True)
    return any(may_be_rows("\n".join(texts[start:end]), dialect, widths) for start, end in spans)
