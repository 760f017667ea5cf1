"""Judging by path whether a file was moved, rotated or copied from one to the other."""

import re
from collections import Counter
from functools import lru_cache
from typing import Literal, NamedTuple

from lakehouse_assets.ingest.schema.dates import MONTHS, WEEKDAYS

Relation = Literal[
    "series", "shifted", "copied", "archived", "rotated", "renamed", "namesake", "unrelated"
]
"""
- `series`: they differ in a number, date or id, as day1.csv and day3.csv do.
- `shifted`: a rotated log went on down the line, from app.log.1 to app.log.2.
- `copied`: the new name is what a browser calls the next download, as in "sales (1).csv".
- `archived`: the new path is where a finished file is put, or a log that was just rotated.
- `rotated`: a log was rotated more than once, from app.log to app.log.2, or a series counts so.
- `renamed`: the new name is the old one with a date or another ending, or lies in an archive.
- `namesake`: it has the same name in another folder, which says no more.
"""
MOVES: tuple[Relation, ...] = ("shifted", "copied", "archived", "rotated", "renamed", "namesake")

_DAYS_AND_MONTHS = "|".join([*MONTHS, *WEEKDAYS, "tues", "thurs"])
_MARK = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![a-z0-9])[0-9a-f]{8,}(?![a-z0-9])|[0-9]+|"
    rf"(?<![a-z])(?:{_DAYS_AND_MONTHS})(?![a-z])"
)
# In a file's own name some words may say what it holds, as in orders_completed and old_town.
_OF_DATA = "complete|completed|finished|history|imported|old"
_FINISHED = re.compile(
    r"(?<![a-z])(?:archives?|archived|backups?|bak|copy|done|ingested|loaded|processed|rotated|"
    rf"(?:{_OF_DATA})(?=.*/)|(?<=\.)(?:{_OF_DATA})|old(?![-_ ][a-z]))(?![a-z])"
)
_INBOXES = frozenset(
    ["drop", "in", "inbound", "inbox", "incoming", "input", "new", "pending", "todo", "upload"]
)
_PACKED = re.compile(r"\.(?:gz|gzip|bz2|xz|zst|zstd)$", re.IGNORECASE)
_ROTATED = re.compile(r"\.[0-9]{1,3}(?=(?:\.[a-z]+)?$)")
_DOWNLOADED = re.compile(r" ?\(([0-9]{1,3})\)(?=\.[^/]*$)")
_WORD = re.compile(r"[^\W_]+")
_LETTER = re.compile(r"[^\W\d_tz]")  # A time may have a T and a Z.
_MOST_WORDS = 12


class _Path(NamedTuple):
    folder: str
    base: str
    """Without the ending of its compression, or its number as a download."""
    download: int
    words: tuple[str, ...]
    shape: str
    marks: Counter[str]


def relation(old: str, new: str) -> Relation:
    before, after = _parsed(old), _parsed(new)
    is_beside = before.folder == after.folder
    if before.download != after.download:
        is_next = after.download == before.download + 1 and before.marks == after.marks
        is_near = is_beside or _FINISHED.search(before.folder + after.folder)
        return "copied" if is_next and is_near and before.words == after.words else "series"
    if before.shape == after.shape and (before.folder, before.base) != (after.folder, after.base):
        bare = {_ROTATED.sub("", it.base) for it in (before, after)}
        return "shifted" if is_beside and len(bare) == 1 else "series"
    if before.marks - after.marks and after.marks - before.marks:
        return "series"
    if stem(old) not in stems(new):
        return "renamed" if _is_more_finished(before.folder, after.folder) else "unrelated"
    left, entered = _parted(before.folder, after.folder)
    if _is_more_finished(before.shape, after.shape):
        # west/done/ is not the archive of east/.
        is_foreign = left - _INBOXES and any(map(_has_own_words, entered))
        return "namesake" if is_foreign else "archived"
    if is_beside and _ROTATED.sub("", after.base) == before.base:
        turns = _ROTATED.findall(after.base)
        return "rotated" if turns and int(turns[0][1:]) > 1 else "archived"
    if before.base == after.base:
        return _of_folders(left, entered)
    if after.base.startswith(before.base):
        return "renamed"
    added = " ".join(Counter(after.words) - Counter(before.words))
    # sales_2.csv is as likely the next of a series, and sales_west.csv another's file.
    is_counted = added.isdigit() and len(added) < 4
    return "unrelated" if is_counted or _LETTER.search(_MARK.sub("", added)) else "renamed"


def _is_more_finished(old: str, new: str) -> bool:
    return len(_FINISHED.findall(new)) > len(_FINISHED.findall(old))


def _has_own_words(folder: str) -> bool:
    """Whether a folder's name says more than a time, or that its files are finished."""
    return bool(_LETTER.search(_MARK.sub("", _FINISHED.sub("", folder + "/"))))


def _parted(old: str, new: str) -> tuple[set[str], set[str]]:
    """The folders that a file would have left, and those that it would have entered."""
    before, after = {*old.split("/")}, {*new.split("/")}
    return before - after, after - before


def _of_folders(left: set[str], entered: set[str]) -> Relation:
    if any("=" in folder for folder in entered):
        return "series"  # Its rows have other values in the folders' columns.
    if not (left or entered) or (left and left <= _INBOXES):
        return "archived"
    old_words, new_words = ({*_WORD.findall("/".join(it))} for it in (left, entered))
    return "unrelated" if old_words & new_words else "namesake"


def stem(name: str) -> tuple[str, ...]:
    """The words of the file's name, without its ending and those that say it is finished."""
    words = _parsed(name).words
    return (words[:-1] or words)[:_MOST_WORDS]


@lru_cache(maxsize=16)
def stems(name: str) -> tuple[tuple[str, ...], ...]:
    """Every run of words in the name that could be another file's `stem`, longest first."""
    words = _parsed(name).words
    lengths = range(min(len(words), _MOST_WORDS), 0, -1)
    return tuple(words[at : at + n] for n in lengths for at in range(len(words) - n + 1))


def may_be_archive(name: str) -> bool:
    """Whether the path is marked as archived, rotated, compressed or downloaded again."""
    path = _parsed(name)
    is_marked = _FINISHED.search(path.shape) or _ROTATED.search(path.base)
    return bool(is_marked or path.download or is_packed(name))


def is_in_inbox(name: str) -> bool:
    return not _INBOXES.isdisjoint(_parsed(name).folder.split("/"))


def is_packed(name: str) -> bool:
    return bool(_PACKED.search(name))


def download_number(name: str) -> int:
    return _parsed(name).download


@lru_cache(maxsize=4096)
def _parsed(name: str) -> _Path:
    path = _PACKED.sub("", name).lower()
    download = int(found[1]) if (found := _DOWNLOADED.search(path)) else 0
    path = _DOWNLOADED.sub("", path)
    folder, slash, base = path.rpartition("/")
    words = tuple(_WORD.findall(_FINISHED.sub("", base)))
    marks = Counter([*_MARK.findall(path), *(it for it in folder.split("/") if "=" in it)])
    return _Path(folder + slash, base, download, words, _MARK.sub("0", path), marks)
