"""The day as an input of a function: `today`, and the one moment that a refresh takes it from."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, date, tzinfo
from zoneinfo import ZoneInfo

import polars as pl

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.storage import clock

MARK = "__lh_today "
"""With the zone after it, the alias by which the day is found in a plan."""


class Calendar:
    """The day in each zone at one moment: that of the enclosing calendar, or else now."""

    def __init__(self, fixed: Mapping[str, date] | None = None) -> None:
        outer = _calendar.get()
        self.moment: int = outer.moment if outer else clock.now_ms()
        self._fixed = fixed or {}
        self.asked: dict[str, date] = {}
        """The days that were given out while it applied."""

    @staticmethod
    def current() -> "Calendar":
        return _calendar.get() or Calendar()

    def day(self, zone: str) -> date:
        moment = clock.to_datetime(self.moment)
        return self._fixed.get(zone) or moment.astimezone(_zone(zone)).date()

    @contextmanager
    def applying(self) -> Iterator[None]:
        token = _calendar.set(self)
        try:
            yield
        finally:
            _calendar.reset(token)


_calendar: ContextVar[Calendar | None] = ContextVar("calendar", default=None)


def today(zone: str = "UTC") -> pl.Expr:
    """The day of the refresh in `zone`, as a date. A view that uses it is stale when that changes.

    Outside a refresh, it is the day on which the query is collected.
    """
    if _calendar.get():
        value = pl.lit(day_in(zone))
    else:
        _zone(zone)
        value = pl.lit(zone).map_batches(_days_now, pl.Date, is_elementwise=True)
    return value.alias(MARK + zone).alias("today")


def day_in(zone: str) -> date:
    """The day by the calendar that applies, which notes that it was asked."""
    calendar = Calendar.current()
    calendar.asked[zone] = calendar.day(zone)
    return calendar.asked[zone]


def _days_now(zones: pl.Series) -> pl.Series:
    days = {zone: day_in(zone) for zone in zones.unique()}
    return zones.replace_strict(days, return_dtype=pl.Date)


def _zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, OSError, TypeError, ValueError):
        raise DeclarationError(
            f'today: {name!r} is not a time zone. Name one such as "UTC" or "Europe/Berlin".'
        ) from None
