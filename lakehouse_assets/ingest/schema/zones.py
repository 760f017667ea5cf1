"""Local times as instants in a time zone."""

from datetime import datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import polars as pl

# Polars' tables of clock changes end before this year. It takes later times for winter time.
_UNKNOWN_TO_POLARS = 2100


def in_zone(local: pl.Expr, dtype: pl.Datetime) -> pl.Expr:
    """Null where a clock change skips or repeats the time."""
    if dtype.time_zone in (None, "UTC"):
        return local.dt.replace_time_zone(dtype.time_zone)
    return local.map_batches(partial(_instants, dtype), dtype, is_elementwise=True)


def _instants(dtype: pl.Datetime, local: pl.Series) -> pl.Series:
    assert dtype.time_zone is not None
    zoned = local.dt.replace_time_zone(dtype.time_zone, ambiguous="null", non_existent="null")
    is_late = (local.dt.year() >= _UNKNOWN_TO_POLARS).fill_null(False)
    if not is_late.any():
        return zoned
    times, zone = local.filter(is_late).unique(), ZoneInfo(dtype.time_zone)
    offsets = pl.Series([_offset(it, zone) for it in times], dtype=pl.Duration(dtype.time_unit))
    utc = local - local.replace_strict(times, offsets, default=None)
    return utc.dt.replace_time_zone("UTC").cast(dtype).zip_with(is_late, zoned)


def _offset(time: datetime, zone: ZoneInfo) -> timedelta | None:
    first, second = (zone.utcoffset(time.replace(fold=fold)) for fold in (0, 1))
    return first if first == second else None
