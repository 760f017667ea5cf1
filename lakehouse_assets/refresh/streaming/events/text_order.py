"""Refusing a sequence of text where it would put "9" after "10"."""

from collections.abc import Iterator, Sequence

import polars as pl

from lakehouse_assets.errors import DataError
from lakehouse_assets.ingest.change_events.positions import POSITION_FORM
from lakehouse_assets.ingest.schema.dates import date_readings
from lakehouse_assets.ingest.schema.spellings import number_readings
from lakehouse_assets.ivm.algebra.multisets import changes_key
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.refresh.steps.decisions import reset_advice

# With every digit as 0. Two texts of one such shape sort as what they mean.
_SORTABLE = r"^(?:0+\.0+|0000-00-00(?:[T ]00:[0:.]+Z?)?)$"
# So do two of one length: padded numbers, and a database's log positions.
_PADDED = r"^[0-9a-fA-F:]+$"
# As a version, "1.10" follows "1.9". Seconds since 1970 and padded fractions are no versions.
_VERSION = r"^[A-Za-z_-]*[0-9]{1,4}(?:\.(?:0|[1-9][0-9]*))+(?:[-+_ A-Za-z].*)?$"
# Hexadecimal with no padding, as in PostgreSQL's "16/B374D848".
_HEX = r"^(?:0x[0-9a-fA-F]+|[0-9a-fA-F]+/[0-9a-fA-F]+)$"


def has_text(sequence: pl.DataFrame) -> bool:
    return pl.String in sequence.dtypes


def check_text_order(
    table: str, rows: pl.DataFrame, others: pl.DataFrame, sequence: Sequence[str]
) -> None:
    """Check each row against the same row of `others`, in the column that decides their order."""
    if not has_text(rows.select(sequence)):
        return
    tied = pl.repeat(True, rows.height, eager=True)
    for name in sequence:
        same = (rows[name] == others[name]).fill_null(False)
        if rows[name].dtype == pl.String:
            pairs = pl.DataFrame({"a": rows[name], "b": others[name]}).filter(tied & ~same)
            if (found := _misordered(pairs.drop_nulls())).height:
                low, high = (quoted(repr(it)) for it in found.row(0))
                raise DataError(
                    f'{table}: the sequence_by column "{name}" is text, so {high} would win over '
                    f"{low}, which can be read as the later. Give it a type in the source's "
                    "schema, or cast it in the function: to a number, a time or, if the order of "
                    "the text is meant, pl.Binary. A table that exists must then start over. "
                    + reset_advice(table)
                )
        tied &= same


def check_sorted(table: str, keys: pl.DataFrame, sequence: pl.DataFrame) -> None:
    """Check each event against its key's previous one. They are sorted by key and sequence."""
    if has_text(sequence):
        follows = ~changes_key(keys, 1)
        later, earlier = sequence.filter(follows), sequence.shift(1).filter(follows)
        check_text_order(table, later, earlier, sequence.columns)


def _misordered(pairs: pl.DataFrame) -> pl.DataFrame:
    """The pairs whose lower text can be read as the higher value."""
    low, high = pl.col("low"), pl.col("high")
    shape, other = (it.str.replace_all("[0-9]", "0") for it in (low, high))
    is_as_long = low.str.len_bytes() == high.str.len_bytes()
    pairs = (
        pairs.select(low=pl.min_horizontal("a", "b"), high=pl.max_horizontal("a", "b"))
        .remove(is_as_long & _both(_PADDED))
        .remove(_both(POSITION_FORM))
        .remove((shape == other) & shape.str.contains(_SORTABLE))
        .unique(maintain_order=True)
    )
    if pairs.is_empty():
        return pairs
    readings = zip(_readings(pairs["low"]), _readings(pairs["high"]), strict=True)
    verdicts = pl.DataFrame({str(at): it > other for at, (it, other) in enumerate(readings)})
    # What is neither a number nor a time may still count up, as "v9" and "v10" do.
    counts_up = ~is_as_long & (_padded(low) > _padded(high))
    is_unread = verdicts.select(pl.all_horizontal(pl.all().is_null())).to_series()
    is_higher = verdicts.select(pl.any_horizontal(pl.all().fill_null(False))).to_series()
    is_later = _both(_VERSION) & (_padded(low) > _padded(high))
    is_later |= _both(_HEX) & (_padded(low, "[0-9a-fA-F]") > _padded(high, "[0-9a-fA-F]"))
    return pairs.filter(is_later | is_higher | (counts_up & is_unread))


def _both(pattern: str) -> pl.Expr:
    return pl.all_horizontal(pl.col("low", "high").str.contains(pattern))


def _readings(text: pl.Series) -> Iterator[pl.Series]:
    """As a number with either decimal mark, and as a time with each order of day and month."""
    for number in number_readings(text, pl.Float64()):
        yield number.cast(pl.Float64, strict=False)
    for time in date_readings(text.str.replace("^([0-9]{1,2}:)", "2000-01-01 $1"), None):
        zoned = time.str.replace(r"(T[0-9:.]+)$", "${1}+00:00")
        yield zoned.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%:z", time_unit="us", strict=False)


def _padded(text: pl.Expr, digit: str = "[0-9]") -> pl.Expr:
    zeros = text.str.replace_all(f"{digit}+", "0" * 40 + "${0}")
    return zeros.str.replace_all(f"0*({digit}{{40}})", "${1}")
