"""Grouping deliveries into snapshots of the source table: one for each file, or each folder."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from lakehouse_assets.ingest.names.file_order import clues, name_key, orders_by_name
from lakehouse_assets.refresh.bronze.files.delivery_log import Delivery

_RUN = re.compile(
    r"(?:^|_)(?:year|month|day|date|dt|ds|time|timestamp|ts|snapshot|version|run|batch|dump"
    r"|export|load)(?:_id)?$",
    re.IGNORECASE,
)
_OF_A_DAY = ("hour", "minute", "snapshot", "version", "run", "run_id", "batch")
# As Spark, Hive, Redshift, Snowflake, BigQuery and people number the parts of one snapshot.
_PART = re.compile(
    r"(?<![a-z])(?:part|chunk|shard|split|page)[-_. ]?(?:[mr]-)?[0-9]+|[0-9]+[-_ ]?of[-_ ]?[0-9]+"
    r"|^[0-9]{6}_[0-9]$|_[0-9]+_[0-9]_[0-9]$|(?<![0-9])0{6}[0-9]{6}$",
    re.IGNORECASE,
)


class FullSnapshot(NamedTuple):
    """A file or folder that holds all the rows of the source table at one time."""

    head: Delivery
    """The delivery that began it, under the name of its file or folder."""
    parts: tuple[int, ...]
    """The deliveries that hold its rows, in the order of their names."""
    is_marked: bool = False
    """Its folder has a `_SUCCESS` file."""
    stale: str | None = None
    """A part that had left the folder when others were written again."""
    stamp: int = 0
    """The number that its head would have if bronze had loaded the snapshots in order."""


def by_file(deliveries: Sequence[Delivery]) -> list[FullSnapshot]:
    """A file that is written again is a new snapshot, unless it corrects one of an earlier date.

    So is a file that grew, unless its name has a number, and so says which snapshot it completes.
    """
    snapshots: list[FullSnapshot] = []
    latest: dict[str, int] = {}
    of_file: dict[int, int] = {}
    newest: tuple[int, ...] = ()
    for each in deliveries:
        found, index = clues(each.name), of_file.get(each.first)
        if index is None:
            parts: tuple[int, ...] = (each.delivery,)
            is_superseded = each.found and found.date and found.date < newest
            index = latest.get(each.name) if is_superseded else None
        else:
            parts = (*snapshots[index].parts, each.delivery)
            own = clues("/".join(each.name.split("/")[-2:]))
            index = index if own.numbers or own.readings else None
        newest = max(newest, found.date)
        if index is None:
            index = len(snapshots)
            snapshots.append(FullSnapshot(each, parts))
        snapshots[index] = snapshots[index]._replace(parts=parts)
        latest[each.name] = of_file[each.first] = index
    return snapshots


@dataclass
class _Folder:
    """A folder's snapshot, while its parts are being collected."""

    head: Delivery
    files: dict[str, list[Delivery]] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    """The parts that were written for this snapshot, and not left from the one before."""
    stale: set[str] = field(default_factory=set)

    def snapshot(self, marked: Collection[str]) -> FullSnapshot:
        names = sorted(self.files, key=name_key)
        parts = tuple(it.delivery for name in names for it in self.files[name])
        is_marked = any(it in marked for it in (self.head.name, *_above(self.head.name)))
        if not is_marked:  # Each partition may have a marker of its own.
            is_marked = all(name.rpartition("/")[0] in marked for name in names)
        return FullSnapshot(self.head, parts, is_marked, min(self.stale, default=None))


def by_folder(
    deliveries: Sequence[Delivery], markers: Collection[str], current_names: Mapping[int, str]
) -> list[FullSnapshot]:
    """A folder with a number in its name is one snapshot. Any other is written over by each."""
    moves = _moves(deliveries, current_names)
    marked = {_as_landed(it + "/", moves).removesuffix("/") for it in markers}
    names = {it.first: _as_landed(it.name, moves) for it in reversed(deliveries)}
    together = Counter((it.found, names[it.first].rpartition("/")[0]) for it in deliveries)
    paths = {directory: folder_of(directory + "/", marked) for _, directory in together}
    folders: list[_Folder] = []
    latest: dict[str, _Folder] = {}
    for each in deliveries:
        name = names[each.first]
        path = paths[directory := name.rpartition("/")[0]]
        head = each._replace(name=path, first=each.delivery)
        if (folder := latest.get(path)) is None:
            folders.append(folder := latest.setdefault(path, _Folder(head)))
        if each.first != each.delivery and name in folder.files:
            folder.files[name] = [*folder.files[name], each]
            continue
        # Nothing else lay in its directory, so the parts that came earlier are gone.
        gone = set()
        if each.beside == together[each.found, directory] and (
            each.found != folder.head.found or folder.files.keys() - folder.written
        ):
            inside = (it for it in folder.files if it.rpartition("/")[0] == directory)
            gone = {it for it in inside if folder.files[it][-1].found != each.found}
        is_rerun = any(_is_same_part(name, it) for it in gone - {name})
        is_reused = not re.search("[0-9]", path.rpartition("/")[2])
        if is_reused and (is_rerun or name in folder.written):
            folders.append(folder := _Folder(head, dict(folder.files)))
            latest[path] = folder
        if is_rerun or (is_reused and name in folder.files):
            folder.files = {k: v for k, v in folder.files.items() if k not in gone}
        elif name in folder.files:
            folder.stale |= gone
        folder.files[name] = [each]
        folder.written.add(name)
        folder.stale.discard(name)
    return [folder.snapshot(marked) for folder in folders]


def folder_of(name: str, marked: Collection[str] = ()) -> str:
    """A file's folder, less those that only partition a snapshot, such as `region=eu`."""
    for above in _above(name):
        own = above.rpartition("/")[2]
        if above in marked and re.search("[0-9]", own) and "=" not in own:
            return above
    steps, end = name.split("/")[:-1], 0
    for index, step in enumerate(steps):
        has_day = len(clues("/".join(steps[:end])).date) > 2
        column, is_partition, _ = step.partition("=")
        if not is_partition:
            counts = not has_day or bool(re.search("[0-9]", step))
        elif has_day:
            counts = column.lower() in _OF_A_DAY
        else:
            counts = bool(_RUN.search(column) or clues(step).date)
        end = index + 1 if counts else end
    return "/".join(steps[:end])


def are_numbered_parts(one: str, other: str) -> bool:
    """Whether two files have names such as `part-0` and `part-1`, in one snapshot's folder."""
    stems = [clues(PurePosixPath(it).name).stem for it in (one, other)]
    found = [_PART.findall(it) for it in stems]
    is_alike = len({clues(_PART.sub("", it)).shape for it in stems}) == 1
    is_same_dump = folder_of(one) == folder_of(other) and clues(one).date == clues(other).date
    return all(found) and found[0] != found[1] and is_alike and is_same_dump


def may_be_parts(one: Delivery, other: Delivery, markers: Collection[str]) -> bool:
    """Whether two snapshots share a folder, and nothing in their names makes one the newer."""
    folder, dates = folder_of(one.name), (clues(one.name).date, clues(other.name).date)
    if one.name == other.name or folder != folder_of(other.name) or dates[0] != dates[1]:
        return False
    is_unordered = one.found == other.found and len(orders_by_name(one.name, other.name)) != 1
    return bool(dates[0]) or folder in markers or is_unordered


def _is_same_part(one: str, other: str) -> bool:
    """Whether two parts' names differ only in the id that Spark gives each run."""
    stem = clues(one).stem
    return stem == clues(other).stem and bool(clues(one).ids and _PART.search(stem))


def _above(name: str) -> Iterator[str]:
    """The folders that it lies in, from the innermost to the landing folder."""
    while name:
        yield (name := name.rpartition("/")[0])


def _moves(deliveries: Sequence[Delivery], current_names: Mapping[int, str]) -> dict[str, str]:
    """Where each folder that was moved under its own name had landed."""
    moves: dict[str, str] = {}
    for each in deliveries:
        if (now := current_names.get(each.delivery, each.name)) != each.name:
            old, new = folder_of(each.name), folder_of(now)
            if old != new and old and old.rpartition("/")[2] == new.rpartition("/")[2]:
                moves.setdefault(new, old)
    return moves


def _as_landed(name: str, moves: Mapping[str, str]) -> str:
    moved = next((it for it in _above(name) if it in moves), None) if moves else None
    return name if moved is None else moves[moved] + name[len(moved) :]
