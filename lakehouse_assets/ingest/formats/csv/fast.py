"""Well-formed blocks of delimited text, read by Polars."""

import polars as pl

from lakehouse_assets.ingest.formats.csv.dialect import Dialect


def read_block(block: bytes, dialect: Dialect, widths: range, lines: int) -> pl.DataFrame | None:
    """Give the block's fields as text, or None if it takes the slow reader to be sure."""
    width = widths[-1]
    # Polars would fill each short or empty line with a whole row of nulls.
    if lines * width > len(block) + 1 or block.startswith(b"\xef\xbb\xbf"):
        return None
    separator, quote, escape = dialect.separator, dialect.quote, dialect.escape
    quoted = bool(quote) and quote.encode() in block
    escapes = block.count(escape.encode()) if escape else 0
    if escapes and not _has_only_nulls(block, dialect, escapes):
        return None
    is_plain = _is_regular(block, dialect, quoted, beyond_doubt=True)
    if not (is_plain or (quoted and _is_regular(block, dialect, quoted, beyond_doubt=False))):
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
    return _with_nulls(frame, f"{escape}N", escapes) if escapes else frame


def empty_rows(frame: pl.DataFrame) -> pl.Series:
    """Mark the rows that hold nothing but white space."""
    empty = pl.repeat(True, frame.height, eager=True)
    for column in frame.iter_columns():
        empty &= column.str.strip_chars_start().str.len_bytes().fill_null(0) == 0
        if not empty.any():
            break
    return empty


def _has_only_nulls(block: bytes, dialect: Dialect, escapes: int) -> bool:
    null = f"{dialect.escape}N".encode()
    is_quoted = bool(dialect.quote) and dialect.quote.encode() + null in block
    return block.count(null) == escapes and not is_quoted


def _with_nulls(frame: pl.DataFrame, null: str, count: int) -> pl.DataFrame | None:
    if sum(frame.select((pl.all() == null).sum()).row(0)) != count:
        return None
    nulled = frame.select(pl.all().replace(null, None))
    # A row of nulls would pass for an empty one.
    return nulled if empty_rows(nulled).sum() == empty_rows(frame).sum() else None


def _is_regular(block: bytes, dialect: Dialect, quoted: bool, *, beyond_doubt: bool) -> bool:
    """Whether quotes only surround fields and lines end in LF or CRLF, as Polars assumes.

    `beyond_doubt` also asks that no field of several lines could hold rows.
    """
    if not quoted and b"\r" not in block:
        return True
    text = pl.Series([block], dtype=pl.Binary).cast(pl.String)
    if not quoted:
        return not text.str.contains(r"\r(?:[^\n]|\z)").item()
    mark, quote = (rf"\x{ord(it):02x}" for it in (dialect.separator, dialect.quote))

    def without(characters: str) -> str:
        return f"(?:[^{quote}{characters}]|{quote}{quote})*"

    inside = without("")
    if beyond_doubt and dialect.declared_quote is None:
        harmless = f"|{without(mark)}|{inside}{mark} {inside}" if dialect.quotes_as_a_rule else ""
        inside = without(r"\r\n") + harmless
    field = rf"(?:{quote}(?:{inside}){quote}|[^{quote}{mark}\r\n]*)"
    return bool(text.str.contains(rf"\A(?:{field}(?:{mark}|\r?\n))*\z").item())


def _is_rectangular(frame: pl.DataFrame, block: bytes, separator: str, quoted: bool) -> bool:
    """Polars pads a short row silently, so count the separators."""
    between = block.count(separator.encode())
    if quoted:
        inside = frame.select(pl.all().str.count_matches(separator, literal=True).sum())
        between -= sum(inside.row(0))
    return between == frame.height * (frame.width - 1)


def _may_swallow_rows(frame: pl.DataFrame, block: bytes, dialect: Dialect, widths: range) -> bool:
    """Whether a record of several lines could be several rows, with stray quotes."""
    text = pl.Series([block], dtype=pl.Binary).cast(pl.String)
    lines = text.str.replace_all(r"\r\n?", "\n").str.split("\n").explode()
    fits = (lines.str.count_matches(dialect.separator, literal=True) + 1).is_in(list(widths))
    misfits = ~fits & lines.str.contains(r"[^\s\x1c-\x1f]")
    count = frame.select(pl.sum_horizontal(pl.all().str.count_matches(r"\r\n?|\n")) + 1).to_series()
    ends = count.cum_sum()

    def in_each_record(marks: pl.Series) -> pl.Series:
        so_far = marks.cum_sum().gather(ends - 1)
        return so_far - so_far.shift(fill_value=0)

    suspects = in_each_record(fits) > 1
    if dialect.quotes_as_a_rule:
        suspects &= in_each_record(misfits) == 0
    texts = lines.to_list() if suspects.any() else []
    spans = zip((ends - count).filter(suspects), ends.filter(suspects), strict=True)
    return any(dialect.may_be_rows("\n".join(texts[start:end]), widths) for start, end in spans)
