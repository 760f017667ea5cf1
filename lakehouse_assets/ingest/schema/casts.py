"""Casting normalised text to a type. A value that does not fit exactly becomes null."""

from datetime import datetime, timedelta
from decimal import Decimal, InvalidOperation

import polars as pl
import pyarrow as pa

from lakehouse_assets.ingest.schema.zones import in_zone

_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_FRACTION_DIGITS = {"ms": 3, "us": 6}
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def cast_plain(
    text: pl.Expr, dtype: pl.DataType, *, gap: str = "T", zoned: bool = False
) -> pl.Expr:
    """Cast, giving null wherever Polars would round, overflow or guess.

    A time is read in one form only: with `gap` after its day, and `zoned` or not.
    """
    if isinstance(dtype, pl.Datetime):
        return _datetime(text, dtype, gap, zoned)
    if isinstance(dtype, pl.Date):
        day = text.str.to_date("%Y-%m-%d", strict=False)
        return pl.when(text.str.contains(f"^{_DAY}$") & (text >= "0001")).then(day)
    if isinstance(dtype, pl.Boolean):
        return pl.when(text == "true").then(True).when(text == "false").then(False)
    value = text.cast(dtype, strict=False)
    if isinstance(dtype, pl.Decimal):
        exact = rf"^[+-]?[0-9]+(?:\.[0-9]{{0,{dtype.scale}}}0*)?$"
        return pl.when(text.str.contains(exact)).then(value)
    if isinstance(dtype, pl.UInt64):  # Delta stores it signed.
        return pl.when(value < 2**63).then(value)
    if dtype.is_float():
        # A value beyond the type's range becomes infinite or zero.
        extreme = pl.when(value.is_infinite() | (value == 0)).then(text)
        return pl.when(~extreme.str.contains("^[^eE]*[1-9]").fill_null(False)).then(value)
    return value


def cast(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Like `cast_plain`, for times with and without a zone, and whole numbers such as 5.0."""
    column = pl.col("text")
    if dtype.is_integer():
        column = column.str.replace(r"\.0*$", "")
    elif isinstance(dtype, pl.Date):
        column = column.str.replace(r"T00:00:00(?:\.0+)?(?:\+00:00)?$", "")
    value = cast_plain(column, dtype)
    if isinstance(dtype, pl.Datetime):
        value = pl.coalesce(value, cast_plain(column, dtype, zoned=True))
    return text.to_frame("text").select(value).to_series().alias(text.name)


def cast_iso_datetimes(text: pl.Series, dtype: pl.Datetime, *, zoned: bool) -> pl.Series | None:
    """Cast an all-ISO 8601 column with Arrow, in a third of Polars' time. Otherwise None."""
    if zoned and not dtype.time_zone:
        return None
    kind = pa.timestamp(dtype.time_unit, "UTC" if zoned else None)
    try:
        # Each misfit is slow to report, so a few values go first.
        text.head(64).to_arrow().cast(kind)
        value = pl.Series(text.name, text.to_arrow().cast(kind))
    except pa.ArrowInvalid:
        return None
    if text.str.starts_with("0000").any():
        return None
    if zoned and dtype.time_zone:
        return value.dt.convert_time_zone(dtype.time_zone)
    return pl.select(in_zone(pl.lit(value), dtype)).to_series()


def without_exponent(number: str) -> str:
    """Write 1.5e3 as 1500. A number that no integer or decimal could hold stays as it is."""
    if "e" not in number and "E" not in number:
        return number
    try:
        value = Decimal(number)
    except InvalidOperation:
        return number
    return format(value, "f") if abs(value.adjusted()) < 80 else number


def without_exponents(numbers: pl.Series, where: str = "[eE]") -> pl.Series:
    found = numbers.filter(numbers.str.contains(where)).unique()
    return numbers.replace(found, [without_exponent(it) for it in found]) if len(found) else numbers


def from_epoch(count: str, unit: str) -> str | None:
    """Format a count of units since 1970 as a UTC time. None if that would be inexact."""
    whole, _, fraction = count.partition(".")
    try:
        total, lost = divmod(int(whole + fraction) * _NANOSECONDS[unit], 10 ** len(fraction))
        seconds, nanoseconds = divmod(total, 10**9)
        moment = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    except (OverflowError, ValueError):
        return None
    return None if lost else f"{moment.isoformat()}.{nanoseconds:09}+00:00"


def _datetime(text: pl.Expr, dtype: pl.Datetime, gap: str, zoned: bool) -> pl.Expr:
    fraction = rf"(?:\.[0-9]{{1,{_FRACTION_DIGITS[dtype.time_unit]}}}0*)?"
    # A column with no zone has nowhere to keep an offset.
    offset = "[+-][0-9]{2}:?[0-9]{2}" if dtype.time_zone else r"\+00:?00"
    zone = f"(?:Z|{offset})" if zoned else ""
    form = f"^{_DAY}{gap}[0-9]{{2}}:[0-9]{{2}}:[0-5][0-9]{fraction}{zone}$"
    text = pl.when(text.str.contains(form) & (text >= "0001")).then(text)
    pattern = f"%Y-%m-%d{gap}%H:%M:%S%.f" + ("%#z" if zoned else "")
    value = text.str.to_datetime(pattern, time_unit=dtype.time_unit, strict=False, cache=False)
    if zoned and dtype.time_zone:
        return value.dt.convert_time_zone(dtype.time_zone)
    return in_zone(value, dtype)
