"""Sorting file names, and inferring from two names which file was written first."""

import re
from functools import lru_cache
from typing import NamedTuple

from lakehouse_assets.ingest.names.dms_names import dms_order
from lakehouse_assets.ingest.schema.dates import MONTHS, WEEKDAYS

_WIDTH = 24
# A hexadecimal counter, such as 000a, is one number.
_NUMBER = re.compile(r"[0-9][0-9a-f]{3,}(?![0-9a-zA-Z])|[0-9]+")
_ID = re.compile(
    r"(?<![0-9a-z])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|(?![0-9]+(?:feb|dec)[0-9]*(?![0-9a-z]))"  # 01feb2026 is a date.
    r"(?=[0-9a-f]{7}|(?!00)[0-9a-f]{6})[a-f]*[0-9]+[a-f][0-9a-f]*)(?![0-9a-z])",
    re.IGNORECASE,
)
_YEAR, _MONTH, _DAY = "((?:19|20)[0-9]{2})", "(0[1-9]|1[0-2])", "(0[1-9]|[12][0-9]|3[01])"
_GAP = r"(?:[-_.]|/(?:[a-z_]+=)?)"
_TIME = rf"(?:(?:[T ]|{_GAP})?([01][0-9]|2[0-3])(?:[-_.:/]?([0-5][0-9]))?(?:[-_.:]?([0-5][0-9]))?)?"
_DATES = [
    re.compile(rf"(?<![0-9]){form}(?![0-9])")
    for form in (
        rf"{_YEAR}{_GAP}(0?[1-9]|1[0-2]){_GAP}(0?[1-9]|[12][0-9]|3[01]){_TIME}",
        rf"{_YEAR}{_MONTH}{_DAY}{_TIME}",
        rf"{_YEAR}{_GAP}{_MONTH}",
    )
]
_YEAR_LAST = [
    re.compile(rf"(?<![0-9]){form}(?![0-9])")
    for form in (
        rf"([0-3]?[0-9])[-_./]([0-3]?[0-9])[-_./]{_YEAR}",
        rf"([0-3][0-9])([0-3][0-9]){_YEAR}",
        rf"(){_MONTH}[-_.]{_YEAR}",
    )
]
_SHORT_DATE = re.compile(r"(?<![0-9])([0-9]{2})[-_.]([0-9]{2})[-_.]([0-9]{2})(?![0-9])")
_ANY_YEAR = re.compile(rf"(?<![0-9]){_YEAR}(?![0-9])")
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+")
_ENDINGS = re.compile(r"(?:\.(?:[a-z]+|bz2|lz4))+$", re.IGNORECASE)
_COPY = re.compile(r"(?: ?\([0-9]+\)| (?:- )?copy(?: [0-9]+)?)+$", re.IGNORECASE)


def name_key(name: str, file_format: str | None = None) -> str:
    """Sorts `export_9` before `export_10`, and DMS's full load before its change files."""
    if file_format == "dms" and (place := dms_order(name)):
        return f"\0{place[0]}{place[1]}"
    return _NUMBER.sub(lambda number: number[0].zfill(_WIDTH), name)


class Clues(NamedTuple):
    """The dates, counters and ids in a file's name."""

    stem: str
    """The name without its endings or the mark of a copy, and with a star for a UUID or a hash."""
    date: tuple[int, ...]
    """A date that starts with the year, and its time of day. Empty if there is none."""
    before_date: str
    readings: dict[str, tuple[int, ...]]
    """Each way to read a date that does not sort by name."""
    shape: str
    """The stem without its numbers."""
    numbers: tuple[str, ...]
    """Padded to one width."""
    ids: tuple[str, ...]
    weekday: str


@lru_cache(maxsize=1 << 14)
def clues(name: str) -> Clues:
    """Parse the name of a file or a folder."""
    plain, ids = _ENDINGS.sub("", _ID.sub("*", name)), tuple(_ID.findall(name))
    # Where it is the only number, as in a browser's downloads, it counts the files.
    if _NUMBER.search(original := _COPY.sub("", plain)):
        plain = original
    year_last = _YEAR_LAST[0].search(plain)
    date = next(filter(None, (form.search(plain) for form in _DATES)), None)
    if date and year_last and year_last.start() < date.start():
        date = None  # Such as 01-02-2026_10, whose end looks like a year and a month.
    words = [word.lower() for word in _WORD.findall(plain)]
    return Clues(
        stem=plain,
        date=tuple(int(part) for part in date.groups() if part) if date else (),
        before_date=plain[: date.start()] if date else "",
        readings={} if date else _readings(plain, words),
        numbers=tuple(it.zfill(_WIDTH) for it in _NUMBER.findall(plain)),
        shape=_NUMBER.sub("#", plain),
        ids=ids,
        weekday=next((word[:3] for word in words if word in WEEKDAYS), ""),
    )


def _readings(name: str, words: list[str]) -> dict[str, tuple[int, ...]]:
    if months := [MONTHS[word] for word in words if word in MONTHS]:
        year = _ANY_YEAR.search(name)
        return {"named": (int(year[0]), months[-1])} if year else {"yearless": (months[-1],)}
    found = next(filter(None, (form.search(name) for form in (*_YEAR_LAST, _SHORT_DATE))), None)
    if found is None:
        return {}
    a, b, c = (int(part or 1) for part in found.groups())
    dates = {"dmy": (c, b, a), "mdy": (c, a, b)} | ({"ymd": (a, b, c)} if c < 100 else {})
    return {way: it for way, it in dates.items() if 1 <= it[1] <= 12 and 1 <= it[2] <= 31}


def orders_by_name(one: str, other: str) -> set[bool]:
    """Whether `one` came first, under each plausible reading of the names.

    The set is empty if the names say nothing of the order, and has both answers if they conflict.
    """
    a, b = clues(one), clues(other)
    shared = min(len(a.date), len(b.date))
    if a.date[:shared] != b.date[:shared]:
        return {a.date < b.date}
    pairs = [(a.readings[way], b.readings[way]) for way in a.readings.keys() & b.readings.keys()]
    if answers := {x < y for x, y in pairs if x != y}:
        if "yearless" in a.readings:  # December may be the one before January.
            answers.add((pairs[0][1][0] - pairs[0][0][0]) % 12 <= 6)
        return answers
    if (a.ids and b.ids and a.ids != b.ids) or a.weekday != b.weekday:
        return {True, False}
    return {a.numbers < b.numbers} if a.shape == b.shape and a.numbers != b.numbers else set()
