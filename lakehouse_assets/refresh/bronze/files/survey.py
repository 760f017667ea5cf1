"""Comparing the landing folder with the ledger, and numbering the deliveries to make."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.scan.scanning import skipping_scan
from lakehouse_assets.errors import DataError, StorageError
from lakehouse_assets.ingest.files.landing import (
    LandedFile,
    in_declared_order,
    is_unchanged,
    list_files,
)
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.model.sources.files import FileOptions
from lakehouse_assets.refresh.bronze.files.delivery_log import DeliveryLog
from lakehouse_assets.refresh.bronze.files.growth import size_of
from lakehouse_assets.refresh.bronze.files.ledger import Hints, Ledger
from lakehouse_assets.refresh.bronze.files.recognition import (
    Arrival,
    Findings,
    Recognition,
    may_bear_on,
)
from lakehouse_assets.refresh.bronze.files.undone_loads import UndoneLoads
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.sources import FilesCursor, LedgerEntry, Piece


class Task(NamedTuple):
    """One delivery to make."""

    file: LandedFile
    delivery: int
    base: LedgerEntry | None
    """What has been loaded of the file, if it has grown."""
    replaced: LedgerEntry | None
    """The file that it was written over."""
    upto: Piece | None = None
    """Set after a restore, if the undone delivery had only this start of the file."""


class Survey:
    def __init__(
        self, target: Target, source: FileOptions, landing: str, options: Mapping[str, str] | None
    ) -> None:
        self._target, self._landing = target, landing
        self.files, self._marked, self.odd = list_files(source, landing, options)
        self.hints = Hints(target.log)
        self.cursor = target.standing.content.cursor_as(FilesCursor)
        self._ledger = Ledger(target.log, self.cursor.ledger)
        unknown = in_declared_order(source, self._ledger.unknown(self.files))
        self.findings = Findings()
        if unknown:
            entries = self._ledger.read(may_bear_on(unknown, self._is_listed, landing))
            self.findings = self._recognised(entries, unknown)

    def check_unambiguous(self) -> None:
        """Refuse a file that may be a renamed one as well as a new delivery."""
        for entry, file in self.findings.doubts:
            folder, slash, name = entry.name.rpartition("/")
            raise DataError(
                f"{self._target.name}: {file.name} has the very bytes of {entry.name}, which was "
                "loaded and is gone, so it is either that file under another name or a new "
                "delivery. If it is that file, give it back its name, move it to "
                f"{folder}{slash}done/{name}, or delete it. If it is new, put a copy of it at "
                f"{entry.name} for one refresh. Names that differ only in a number or a date are "
                "always new deliveries."
            )

    def tasks(self, arrivals: Sequence[Arrival]) -> list[Task]:
        """Number the arrivals. A load that a restore took out gets its old number again."""
        undone = UndoneLoads.of(self._target)
        earlier: dict[str, LedgerEntry] = {}
        if undone.loads:
            entries = [it.entry for it in undone.loads.values()]
            again = self._recognised(entries, [it.file for it in arrivals])
            grown = {it.file.name: it.base for it in again.arrivals if it.base}
            earlier = again.touched | again.moved | grown
        pieces = {it.entry.delivery: it.pieces for it in undone.loads.values()}
        tasks, last = [], undone.last
        for file, base, replaced in arrivals:
            known = earlier.get(file.name)
            if known and known.delivery in pieces:
                whole = Piece(size=known.size or 0, digest=known.digest, delivery=known.delivery)
                for piece in pieces.pop(known.delivery):
                    if base is None or piece.delivery > base.delivery:
                        tasks.append(Task(file, piece.delivery, base, replaced, piece))
                        base = _after(tasks[-1], piece)
                tasks.append(
                    Task(file, known.delivery, base, replaced, None if known.stamp else whole)
                )
                if known.stamp:
                    continue
                base = _after(tasks[-1], whole)
            last += 1
            tasks.append(Task(file, last, base, replaced))
        return sorted(tasks, key=lambda task: task.delivery)

    def corrections(self) -> tuple[list[LedgerEntry], set[str]]:
        """The ledger's entries to write and paths to delete, to record where files are now."""
        found, wrong = self.findings, self._ledger.read(pl.col("is_gone") == self._is_listed)
        stays = (
            replace(it, is_gone=not it.is_gone) for it in wrong if it.name not in found.vacated
        )
        entries = {it.name: it for it in stays} | found.touched | found.moved
        return list(entries.values()), found.vacated

    @cached_property
    def beside(self) -> Mapping[str, int]:
        """How many files each folder has."""
        return Counter(file.name.rpartition("/")[0] for file in self.files)

    def new_markers(self, waiting: Iterable[LandedFile]) -> set[str]:
        """The folders with an unrecorded `_SUCCESS` file, whose files have all been loaded."""
        return self._unrecorded - _folders(waiting) if self._unrecorded else set()

    @cached_property
    def markers_seen(self) -> str | None:
        return digest_of(sorted(self._marked_above_files)) if self._marked_above_files else None

    @cached_property
    def _marked_above_files(self) -> set[str]:
        return self._marked & _folders(self.files) if self._marked else set()

    @cached_property
    def _unrecorded(self) -> set[str]:
        if self.markers_seen in (None, self.cursor.markers_seen):
            return set()
        return self._marked_above_files - DeliveryLog(self._target.log, self.cursor).markers

    @cached_property
    def _is_listed(self) -> pl.Expr:
        names = pl.Series([file.name for file in self.files], dtype=pl.String)
        return pl.col("name").is_in(names.implode())

    def _recognised(
        self, entries: Sequence[LedgerEntry], unknown: Sequence[LandedFile]
    ) -> Findings:
        files, hints = self.files, self.hints
        return Recognition(entries, files, unknown, self._landing, hints, self._size_of).findings()

    def _size_of(self, entry: LedgerEntry, file: LandedFile) -> int | None:
        try:
            return size_of(entry, file, last_row(self._target, entry.delivery) or 0)
        except StorageError:
            if is_unchanged(file):
                raise
            return None


def last_row(target: Target, delivery: int) -> int | None:
    if target.snapshot is None:
        return None
    rows = skipping_scan(target.snapshot).filter(pl.col("_delivery") == delivery)
    last: int | None = rows.select(pl.col("_row").max()).collect().item()
    return last


def _after(task: Task, piece: Piece) -> LedgerEntry:
    first = task.base.first if task.base else task.delivery
    return LedgerEntry(task.file.name, "", piece.digest, task.delivery, first, piece.size)


def _folders(files: Iterable[LandedFile]) -> set[str]:
    def above(folder: str) -> Iterator[str]:
        yield folder
        while folder:
            yield (folder := folder.rpartition("/")[0])

    return {it for folder in {f.name.rpartition("/")[0] for f in files} for it in above(folder)}
