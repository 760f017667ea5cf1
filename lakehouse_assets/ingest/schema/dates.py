"""Normalising dates and times in many spellings to ISO 8601."""

import re
from datetime import date
from functools import cache
from typing import get_args
from zoneinfo import available_timezones

import polars as pl

from lakehouse_assets.ingest.schema.casts import from_epoch
from lakehouse_assets.ingest.schema.spellings import in_ascii
from lakehouse_assets.ingest.schema.zones import in_zone
from lakehouse_assets.model.sources.schema import DateOrder

_ORDERS: tuple[str, ...] = get_args(DateOrder)
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3])
} | {"sept": 9}
_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
WEEKDAYS = (*_DAY_NAMES, *(name[:3] for name in _DAY_NAMES))

_MOMENT = (
    r"(?i)^(?<day>.+?)(?:(?:T|,?\s+(?:at\s+)?)(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})"
    r"(?::(?<second>[0-9]{2})(?:[.,](?<fraction>[0-9]+))?)?\s*(?:(?<half>[ap])\.?m\b\.?)?\s*"
    r"(?:(?<utc>Z|UTC?|GMT)|(?<hours>[+-][0-9]{2})(?::?(?<minutes>[0-9]{2}))?"
    r"|(?<region>[a-z]+/[a-z0-9/_+-]+))?)?$"
)
_CLOCK = "[0-9]{1,2}:[0-9]{2}:[0-9]{2}"
_OFFSET = "(?:GMT|UTC)?(?:[+-][0-9]{2}:?[0-9]{2}|Z)"
_ZONE_NAME = r" [A-Z][A-Za-z]{2,4}| [+-][0-9]{2,4}| \([^()]+\)|\[[\w/+-]+\]"
# Each turns some writer's form into one that _MOMENT reads.
_REWRITES = (
    # 20260325T180500
    (r"^([0-9]{8})T?([0-9]{2})([0-9]{2})([0-9]{2})(Z?)$", "${1}T${2}:${3}:${4}${5}"),
    # 2026-03-25T18
    (r"^([0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2})(Z|[+-][0-9:]+)?$", "${1}:00${2}"),
    # Oracle and DB2: 25-MAR-26 06.05.00, 2026-03-25-18.05.00
    (r"([0-9])[ -]([0-9]{1,2})\.([0-9]{2})\.([0-9]{2})\b", "${1} ${2}:${3}:${4}"),
    # SQL Server: 6:05:00:123PM
    (rf"( {_CLOCK}):([0-9]{{3}} ?(?:[AP]M)?)$", "${1}.${2}"),
    # Apache: [25/Mar/2026:18:05:00 +0000]
    (rf"^\[?([0-9]{{2}}/[A-Za-z]{{3}}/[0-9]{{4}}):({_CLOCK}[^\]]*)\]?$", "${1} ${2}"),
    # Java and C: Wed Mar 25 18:05:00 UTC 2026
    (
        rf"^([A-Za-z ]+[0-9]{{1,2}}) ({_CLOCK}(?:\.[0-9]+)?(?: \S+)?) ([0-9]{{4}})$",
        "${1} ${3} ${2}",
    ),
    # Go, mail, Java and JavaScript name the zone after its offset. Go adds its monotonic clock.
    (rf"(:[0-9.]{{2,}} ?{_OFFSET})(?:{_ZONE_NAME})(?: m=[+-][0-9.]+)?$", "${1}"),
    (r"(?:GMT|UTC)([+-][0-9]{2}:?[0-9]{2})$", "${1}"),
    # Oracle: -7:00
    (r" ([+-])([0-9]:[0-9]{2})$", " ${1}0${2}"),
)
_WEEKDAY = re.compile(r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_NUMERIC = re.compile(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})\.?", re.ASCII)
_D, _M, _Y = r"(?P<d>\d\d?)(?:st|nd|rd|th)?", r"(?P<m>[a-z]+)", r"(?P<y>\d{4}|\d\d)"
_UNAMBIGUOUS = [
    re.compile(form, re.ASCII)
    for form in (
        r"(?P<y>(?:19|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)",
        r"(?P<y>\d{4})([-/.]) ?(?P<m>\d\d?|[a-z]+)\2 ?(?P<d>\d\d?)\.?",
        rf"{_D}[-/. ]*(?:of )?{_M}[-/., ]*{_Y}",
        rf"{_M}[-/. ]+{_D}[-/, ]+{_Y}",
    )
]


def date_readings(text: pl.Series, epoch_unit: str | None) -> pl.DataFrame:
    """The ISO 8601 text under each order of day, month and year, as one column each."""
    text = in_ascii(text)
    if epoch_unit:
        counts = text.filter(text.str.contains(r"^-?[0-9]{1,20}(?:\.[0-9]{1,20})?$")).unique()
        spelled = pl.Series([from_epoch(it, epoch_unit) for it in counts], dtype=pl.String)
        text = text.replace(counts, spelled)
    for form, usual in _REWRITES:
        # Looking is many times quicker than replacing with groups.
        if text.str.contains(form).any():
            text = text.str.replace(form, usual)
    parts = text.str.extract_groups(_MOMENT).struct.unnest()
    written = parts["day"].drop_nulls().unique()
    days = pl.DataFrame(
        [(day, *_days(day)) for day in written],
        schema=dict.fromkeys(("day", *_ORDERS), pl.String),
        orient="row",
    )
    parts = parts.with_columns(time=_time()).join(days, "day", "left", maintain_order="left")
    readings = parts.select(pl.col(order) + pl.col("time") for order in _ORDERS)
    return _with_offsets(readings, parts["region"]) if parts["region"].count() else readings


def _with_offsets(readings: pl.DataFrame, regions: pl.Series) -> pl.DataFrame:
    """Add the offset that a zone such as EUROPE/PARIS had at each time, if it had just one."""
    regions = regions.str.to_lowercase()
    spelled = pl.col(_ORDERS)
    found = [readings.with_row_index().filter(regions.is_null())]
    for (region,), rows in readings.with_row_index().group_by(regions):
        if zone := _zones().get(region):
            local = spelled.str.head(19).str.to_datetime("%Y-%m-%dT%H:%M:%S", strict=False)
            zoned = in_zone(local, pl.Datetime("us", zone))
            ahead = local - zoned.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
            sign = pl.when(ahead < pl.duration()).then(pl.lit("-")).otherwise(pl.lit("+"))
            clock = (pl.datetime(2000, 1, 1) + ahead.abs()).dt.to_string("%H:%M:%S")
            # An offset with seconds, as before 1900, keeps them and is not read.
            offset = sign + clock.str.strip_suffix(":00")
            found.append(rows.select("index", spelled + offset))
    every = readings.with_row_index().select("index")
    return every.join(pl.concat(found), "index", "left", maintain_order="left").drop("index")


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def _time() -> pl.Expr:
    hour, half = pl.col("hour").cast(pl.Int16).fill_null(0), pl.col("half").str.to_lowercase()
    of_day = (
        pl.when(half.is_null())
        .then(hour)
        .when(hour.is_between(1, 12))
        .then(hour % 12 + (half == "p").cast(pl.Int16) * 12)
    )
    offset = pl.col("hours") + ":" + pl.col("minutes").fill_null("00")
    zone = pl.when(pl.col("utc").is_not_null()).then(pl.lit("+00:00")).otherwise(offset)
    return pl.format(
        "T{}:{}:{}{}{}",
        of_day.cast(pl.String).str.zfill(2),
        pl.col("minute").fill_null("00"),
        pl.col("second").fill_null("00"),
        ("." + pl.col("fraction")).fill_null(""),
        zone.fill_null(""),
    )


def _days(text: str) -> list[str | None]:
    text = text.lower()
    if weekday := _WEEKDAY.match(text):
        text = text[weekday.end() :]
    for form in _UNAMBIGUOUS:
        if found := form.fullmatch(text):
            return [_day(**found.groupdict())] * len(_ORDERS)
    if found := _NUMERIC.fullmatch(text):
        return [_day(**dict(zip(order, found.group(1, 3, 4), strict=True))) for order in _ORDERS]
    return [None] * len(_ORDERS)


def _day(y: str, m: str, d: str) -> str | None:
    if len(y) not in (2, 4) or len(d) > 2:
        return None
    # Two digits of a year are read as POSIX reads them: 1969 to 2068.
    year = int(y) if len(y) == 4 else 1969 + (int(y) - 69) % 100
    try:
        return date(year, MONTHS.get(m) or int(m), int(d)).isoformat()
    except ValueError:
        return None
