"""Turns the tumbling windows of group_by_dynamic into ordinary group keys."""

from datetime import date
from functools import lru_cache

import polars as pl

from lakehouse_assets.ivm.algebra.nodes import Key, Premise
from lakehouse_assets.ivm.polars_plan.format.codec import Raw
from lakehouse_assets.ivm.polars_plan.operators.parts import duration

_DAY_NS = 86_400 * 10**9
_CALENDAR = ((1, 0, 0), (3, 0, 0), (6, 0, 0), (12, 0, 0), (0, 1, 0), (0, 0, 1))
# A zone whose clocks changed at midnight as late as this has such days in most tables.
_RECENT_YEAR = 2015


def fixed_windows(window: Raw, dtype: pl.DataType) -> tuple[Key, Premise | None] | None:
    """A key for each row's window, or None if windows overlap or depend on the first row."""
    if not window or not dtype.is_temporal() or not _is_tumbling(window):
        return None
    every, index = window["every"], pl.col(window["index_column"])
    amounts = tuple(every[unit] for unit in ("months", "weeks", "days"))
    key = Key(index.dt.truncate(duration(every)), dtype, None)
    zone = getattr(dtype, "time_zone", None)
    if every["nsecs"]:
        divides_day = not any(amounts) and _DAY_NS % every["nsecs"] == 0
        is_utc = dtype == pl.Datetime and zone in (None, "UTC")
        return (key, None) if divides_day and is_utc else None
    if amounts not in _CALENDAR:
        return None
    # Polars steps from one window to the next, and a midnight that is skipped or repeated shifts
    # those that follow.
    if zone is None or (year := _last_odd_midnight(zone)) is None:
        return key, None
    if year >= _RECENT_YEAR:
        return None
    obstacle = (
        f"group_by_dynamic meets times of {year + 1} or before in {zone}, whose clocks then "
        "changed at midnight; use group_by on dt.date()"
    )
    return key, Premise(index.dt.year() <= year + 1, obstacle)


def _is_tumbling(window: Raw) -> bool:
    return bool(
        window["period"] == window["every"]
        and not any(window["offset"][unit] for unit in ("months", "weeks", "days", "nsecs"))
        and (window["label"], window["closed_window"]) == ("Left", "Left")
        and window["start_by"] == "WindowBound"
        and not window["include_boundaries"]
    )


@lru_cache(maxsize=64)
def _last_odd_midnight(zone: str) -> int | None:
    """The last year in which a day of the zone had no midnight, or two."""
    days = pl.date_range(date(1840, 1, 1), date(2100, 1, 1), eager=True)
    local = days.cast(pl.Datetime).dt.replace_time_zone(zone, ambiguous="null", non_existent="null")
    odd = days.filter(local.is_null())
    return odd[-1].year if len(odd) else None
