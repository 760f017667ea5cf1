"""Comparing the landing folder with the ledger, and numbering the deliveries to make."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

import polars as pl
import xxhash
from msgspec.structs import replace

from lakehouse_assets.delta.scan.scanning import skipping_scan
from lakehouse_assets.errors import DataError, StorageError
from lakehouse_assets.ingest.files.found import LandedFile
from lakehouse_assets.ingest.files.landing import (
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
from lakehouse_assets.refresh.bronze.retracted import BarredFiles, RetractedLoads
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.sources import FilesCursor, LedgerEntry, Piece

_MANY_TOUCHED = 200
_TOUCHED = "only touched"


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
        self._source, self.hints = source, Hints(target.log)
        self.cursor = target.standing.content.cursor_as(FilesCursor)
        self._ledger = Ledger(target.log, self.cursor.ledger)
        with ThreadPoolExecutor(1) as beside:
            reading = beside.submit(lambda: self._ledger.entries)
            self.listing = list_files(source, landing, options)
            reading.result()
        self.files, self._marked = self.listing.files, self.listing.marked
        self.barred = BarredFiles(RetractedLoads(target.log, target.standing), self.hints.digest)
        unknown = self._ledger.unknown(self.files)
        self._unknown = unknown = self.barred.sifted(unknown, self.files, self._ledger.entries)
        self._are_touched = unknown.height >= _MANY_TOUCHED and self._were_touched()
        self.findings = Findings() if self._are_touched or unknown.is_empty() else self._find()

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
        found = self._find() if self._are_touched else self.findings
        wrong = self._ledger.read(pl.col("is_gone") == self._is_listed)
        stays = (
            replace(it, is_gone=not it.is_gone) for it in wrong if it.name not in found.vacated
        )
        entries = {it.name: it for it in stays} | found.touched | found.moved
        return list(entries.values()), found.vacated

    @cached_property
    def beside(self) -> Mapping[str, int]:
        """How many files each folder has, but for retracted ones that replaced no other."""
        if not self.barred.found:
            return self.files.per_folder
        alone = self.barred.found.keys() - set(self._ledger.entries["name"])
        gone = Counter(name.rpartition("/")[0] for name in alone)
        return {folder: count - gone[folder] for folder, count in self.files.per_folder.items()}

    def new_markers(self, waiting: Iterable[LandedFile]) -> set[str]:
        """The folders with an unrecorded `_SUCCESS` file, whose files have all been loaded."""
        folders = (file.name.rpartition("/")[0] for file in waiting)
        return self._unrecorded - _with_parents(folders) if self._unrecorded else set()

    @cached_property
    def markers_seen(self) -> str | None:
        return digest_of(sorted(self._marked_above_files)) if self._marked_above_files else None

    @cached_property
    def _marked_above_files(self) -> set[str]:
        return self._marked & _with_parents(self.beside) if self._marked else set()

    @cached_property
    def _unrecorded(self) -> set[str]:
        if self.markers_seen in (None, self.cursor.markers_seen):
            return set()
        return self._marked_above_files - DeliveryLog(self._target.log, self.cursor).markers

    @cached_property
    def _is_listed(self) -> pl.Expr:
        return pl.col("name").is_in(self.files.frame["name"].implode())

    @cached_property
    def _fingerprint(self) -> str:
        """Stands for the listing and the ledger, which are all that the findings depend on."""
        rows = self.files.frame.sort("name").write_csv().encode()
        return digest_of([xxhash.xxh3_128_hexdigest(rows), [it.paths for it in self.cursor.ledger]])

    def _were_touched(self) -> bool:
        """Whether an earlier look at the very same files found that only their stamps are new."""
        if is_same := self.hints.note(_TOUCHED) == self._fingerprint:
            self.hints.keep(_TOUCHED, self._fingerprint)
            self.hints.keep_digests()
        return is_same

    def _find(self) -> Findings:
        unknown = in_declared_order(self._source, self.files.among(self._unknown))
        entries = self._ledger.read(may_bear_on(unknown, self._is_listed, self._landing))
        found = self._recognised(entries, unknown)
        found.arrivals = [it for it in found.arrivals if not self.barred.has(it.file)]
        found.doubts = [(entry, file) for entry, file in found.doubts if not self.barred.has(file)]
        if len(found.touched) == len(unknown) >= _MANY_TOUCHED:
            self.hints.keep(_TOUCHED, self._fingerprint)
        return found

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


def _with_parents(folders: Iterable[str]) -> set[str]:
    def above(folder: str) -> Iterator[str]:
        yield folder
        while folder:
            yield (folder := folder.rpartition("/")[0])

    return {it for folder in set(folders) for it in above(folder)}
