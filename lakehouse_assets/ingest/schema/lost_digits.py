"""Advice for times that were rescued only because they have more digits than their column."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from lakehouse_assets.ingest.schema.casts import cast
from lakehouse_assets.ingest.schema.dates import date_readings

_MEMBER = re.compile(r'("(?:[^"\\]|\\.)*"):("(?:[^"\\]|\\.)*")')
_FRACTION = re.compile(r"(?<=[:.][0-9]{2}[:.][0-9]{2})[.,][0-9]{4,}")
_DAYS = ("%Y-%m-%dT", "%Y-%m-%d ", "%Y-%m-%d-", "%d-%b-%y ", "%d-%b-%Y ", "%b %e %Y ")
_CLOCKS = ("%H:%M:%S%.f", "%H.%M.%S%.f", "%I.%M.%S%.f %p", "%I:%M:%S%.f%p", "%I:%M:%S%.f %p")
_FORMATS = [day + clock + zone for day in _DAYS for clock in _CLOCKS for zone in ("%#z", "")]


def truncation_advice(rescued: Iterable[str], schema: Mapping[str, Any]) -> str:
    """A sentence to add to the warning, or "". The `rescued` texts may be truncated."""
    for member in (it for row in rescued for it in _MEMBER.finditer(row)):
        name, text = map(json.loads, member.groups())
        dtype = schema.get(name)
        if isinstance(dtype, pl.Datetime) and (whole := _in_whole_seconds(text, dtype)).count():
            said = f' "{name}" has more digits of a second than its type keeps. To truncate them,'
            if expression := _expression(name, text, dtype, whole):
                return f"{said} use this in silver: {expression}"
            return f'{said} parse it from _rescued in silver, with str.to_datetime(time_unit="us").'
    return ""


def _in_whole_seconds(text: str, dtype: pl.Datetime) -> pl.Series:
    readings = date_readings(pl.Series([_FRACTION.sub("", text)]), None)
    return cast(readings.select(pl.coalesce(pl.all())).to_series(), dtype)


def _expression(name: str, text: str, dtype: pl.Datetime, whole: pl.Series) -> str | None:
    """Find the format with which Polars reads the text as the same time."""
    unit, zone = dtype.time_unit, dtype.time_zone
    for form in _FORMATS:
        options: dict[str, Any] = {"time_unit": unit, "strict": False}
        options |= {"exact": False} if form.endswith("z") else {}  # Go goes on after the offset.
        options |= {"time_zone": zone, "ambiguous": "null"} if zone else {}
        value = pl.select(pl.lit(text).str.to_datetime(form, **options)).to_series()
        is_utc = value.dtype != dtype
        if value.dt.truncate("1s").to_physical().equals(whole.to_physical()):
            path = f"$[{json.dumps(name, ensure_ascii=False)}]"
            given = ", ".join(f"{option}={it!r}" for option, it in options.items())
            return (
                f"pl.coalesce({name!r}, pl.col('_rescued').str.json_path_match({path!r})"
                f".str.to_datetime({form!r}, {given})"
                f"{'.dt.replace_time_zone(None)' if is_utc else ''})"
            )
    return None
