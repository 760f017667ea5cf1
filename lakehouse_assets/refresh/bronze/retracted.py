"""The deliveries that were retracted from a bronze table of files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import polars as pl

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.state_parts import put_part, scan_part
from lakehouse_assets.delta.state.files import Standing, standing
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ingest.files.found import FoundFiles, LandedFile
from lakehouse_assets.ingest.names.moved_names import is_packed
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.records import Parts
from lakehouse_assets.state.sources import FilesCursor


class RetractedLoad(NamedTuple):
    """A retracted delivery. One that lay in several files has a record for each."""

    delivery: int
    retraction: int
    """The table's count of retractions, with this one."""
    rows: int
    """How many rows that took out."""
    digest: str | None = None
    """The hash of the bytes that are not to be loaded again, if any."""
    size: int | None = None
    modified: int | None = None


_SCHEMA = dict.fromkeys(RetractedLoad._fields, pl.Int64()) | {"digest": pl.String()}


@dataclass(frozen=True)
class RetractedLoads:
    log: Log
    standing: Standing

    @classmethod
    def of(cls, bronze: Snapshot) -> Self:
        return cls(bronze.log, standing(bronze))

    @cached_property
    def all(self) -> list[RetractedLoad]:
        return [*self._read(self._own), *self._inherited]

    def stage(self, transaction: Transaction, new: Sequence[RetractedLoad] = ()) -> Parts:
        """The parts for the next state."""
        if not (new or self._inherited):
            return self._own
        rows = pl.DataFrame([*self.all, *new], schema=_SCHEMA, orient="row")
        return (put_part(transaction, rows),)

    @cached_property
    def _own(self) -> Parts:
        return self.standing.content.cursor_as(FilesCursor).retracted

    @cached_property
    def _inherited(self) -> list[RetractedLoad]:
        """A restore to before a file was loaded undoes no retraction of it."""
        if (undone := self.standing.undone) is None:
            return []
        last = (BronzeState.of(self.standing.content) or BronzeState()).last_delivery
        later = self._read(undone.content.cursor_as(FilesCursor).retracted)
        return [it for it in later if it.delivery > last]

    def _read(self, parts: Parts) -> list[RetractedLoad]:
        frames = (scan_part(self.log, part).collect() for part in parts)
        return [RetractedLoad(*row) for rows in frames for row in rows.iter_rows()]


class BarredFiles:
    """Tells the landed files that have the content of a retracted one, whatever their names."""

    def __init__(self, retracted: RetractedLoads, digest: Callable[..., str]) -> None:
        self._loads = {it.digest: it for it in retracted.all if it.digest}
        self._sizes, self._digest = {it.size for it in self._loads.values()}, digest
        self.found: dict[str, tuple[LandedFile, RetractedLoad]] = {}

    def sifted(
        self, unknown: pl.DataFrame, files: FoundFiles, ledger: pl.DataFrame
    ) -> pl.DataFrame:
        """The rows of the other files, and of those that may be a loaded file with such content."""
        if not self._loads or unknown.is_empty():
            return unknown
        shared = set(ledger.filter(pl.col("digest").is_in(list(self._loads)))["digest"])
        alike = (
            unknown
            if None in self._sizes
            else unknown.filter(pl.col("size").is_in(list(self._sizes)))
        )
        barred = [
            it.name for it in files.among(alike) if self._digest(it) not in shared and self.has(it)
        ]
        return unknown.remove(pl.col("name").is_in(barred))

    def has(self, file: LandedFile) -> bool:
        if not self._loads:
            return False
        load = self._loads.get(self._digest(file)) if self._sizes & {None, file.size} else None
        if load is None and is_packed(file.name):
            load = self._loads.get(
                self._digest(file, max(it or 0 for it in self._sizes) + 1, unpacked=True)
            )
        if load:
            self.found[file.name] = file, load
        return load is not None

    def warnings(self, table: str) -> list[str]:
        """A file that was written since may be meant as a new delivery."""
        return [
            f"{table}: {name} has the very content of delivery {load.delivery}, which was "
            "retracted, so it is not loaded. Change it, or delete it."
            for name, (file, load) in self.found.items()
            if file.modified != load.modified
        ]
