"""Finds `today` in a plan, and sets the day that it stands for."""

from collections.abc import Callable
from datetime import date
from functools import cache

import polars as pl

from lakehouse_assets.ivm.day import MARK, day_in
from lakehouse_assets.ivm.polars_plan.format.codec import (
    Raw,
    Subplan,
    decode_expression,
    decode_plan,
    encode_plan,
    may_hold,
    placeholder_number,
    rewrite,
    walk,
)


def zone_of(raw: Raw) -> str | None:
    """The zone, if this very expression is the day."""
    match raw:
        case {"Alias": [_, str(name)]} if name.startswith(MARK):
            return name.removeprefix(MARK)
    return None


def zones_in(raw: Raw) -> list[str]:
    """The zone of each use of the day, outside any subplan."""
    pieces = walk(raw) if may_hold(raw, MARK) else ()
    return [zone for piece in pieces if (zone := zone_of(piece))]


def on_days(raw: Raw, day_of: Callable[[str], date | None]) -> Raw:
    """Copy `raw` with other days, where `day_of` gives one. Subplans are left as they are."""

    def dated(piece: Raw) -> Raw | None:
        day = day_of(zone) if (zone := zone_of(piece)) else None
        return day and {"Alias": [decode_expression(pl.lit(day)), piece["Alias"][1]]}

    return rewrite(raw, dated)


def on_this_day(plan: Subplan) -> Subplan:
    """The plan with the days of the refresh, also where its expressions were made before it.

    It is the same object if it has them already.
    """

    @cache
    def dated(step: Subplan) -> Subplan:
        if placeholder_number(step) is not None:
            return step
        linked = rewrite(step.raw, lambda it: dated(it) if isinstance(it, Subplan) else None)
        raw = on_days(linked, day_in)
        return step if raw == step.raw else Subplan(raw)

    return dated(plan)


def frame_on_this_day(frame: pl.LazyFrame) -> pl.LazyFrame:
    return encode_plan(on_this_day(decode_plan(frame)))
