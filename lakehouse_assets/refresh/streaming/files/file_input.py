"""A bronze table of files, as the first input of an upsert or a history."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Self

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.scanning import reader, skipping_scan
from lakehouse_assets.delta.scan.skipping import files_matching
from lakehouse_assets.ivm.streaming.arrival import ARRIVAL, ParsedFunction, RowFunction
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.sources.schema import RESERVED_START
from lakehouse_assets.model.writes import ByKey
from lakehouse_assets.refresh.bronze.files.delivery_log import Delivery, DeliveryLog
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.slices import passed_on
from lakehouse_assets.refresh.streaming.inputs.new_rows import as_stored, deliveries_in
from lakehouse_assets.refresh.streaming.inputs.retained import retained
from lakehouse_assets.state.inputs import Cursor, Deliveries
from lakehouse_assets.state.streaming import StreamingState

ABOUT_FILE = ("_file", "_delivery", "_row", "_ingested_at")
_LOAD_ORDER = ("_delivery", "_ingested_at")

Reread = Callable[[Collection[int]], pl.DataFrame]
"""Runs the function over deliveries that were taken before, and gives its flagged rows."""


@dataclass(frozen=True, eq=False)
class FileInput:
    """Its deliveries, which of them the table has `taken`, and their rows."""

    dataset: Dataset
    write: ByKey
    source: Snapshot
    taken: Deliveries
    cursor: Cursor | None = None

    @classmethod
    def of(cls, dataset: Dataset, source: Snapshot, stored: StreamingState | None) -> Self | None:
        """None unless the table is kept by key, and reads a bronze table of files."""
        if not (write := dataset.by_key) or dataset.reads_feed:
            return None
        if not DeliveryLog.of(source).exists:
            return None
        taken = (stored and stored.deliveries) or Deliveries()
        return cls(dataset, write, source, taken, stored.input if stored else None)

    @cached_property
    def log(self) -> DeliveryLog:
        return DeliveryLog.of(self.source)

    @cached_property
    def deliveries(self) -> list[Delivery]:
        return self.log.deliveries()

    @property
    def format(self) -> str | None:
        source = self.dataset.inputs[0].source
        return source.format if source else None

    @property
    def last(self) -> int:
        """The last delivery that gave the table rows."""
        return self.taken.last

    def gave_rows(self, number: int) -> bool:
        return number <= self.last and number not in self._gaps

    def rows(self, numbers: Collection[int]) -> pl.LazyFrame:
        """The rows of these deliveries, with `ARRIVAL`."""
        source, number = self.source, pl.col("_delivery")
        wanted = number.is_between(min(numbers), max(numbers)) & number.is_in(list(numbers))
        rows = reader(source).scan(files_matching(source.metadata, source.files, wanted))
        return as_stored(rows.filter(wanted), source.metadata.schema)

    def is_whole(self, delivery: Delivery) -> bool:
        """Whether it is the full set even if it gives no row: a poll whose rows are in bronze."""
        return self.log.is_polled and (
            not delivery.size or not self.rows([delivery.delivery]).head(1).collect().is_empty()
        )

    def lost(self, numbers: Collection[int]) -> set[int]:
        """Those that gave the table rows, and have since been taken out of bronze."""
        first = Input(self.source, self.cursor)
        taken = set(filter(self.gave_rows, numbers))
        if not taken or retained(first, self.taken).level == "all":
            return set()
        held = skipping_scan(self.source).filter(pl.col("_delivery") >= min(taken))
        return taken - deliveries_in(held)

    @cached_property
    def _gaps(self) -> set[int]:
        return set(self.taken.gaps)


@dataclass(frozen=True)
class Sequencing:
    """`sequence_by`, split into the source's own columns and one that gives the load order."""

    own: Sequence[str]
    """Its columns up to the first that says when bronze loaded the row."""
    arrival: str | None
    """That column."""
    is_numbered: bool
    """Whether that is `_delivery`, and not `_ingested_at`."""
    about_file: Collection[str]
    """The function's columns that hold one of `ABOUT_FILE`."""
    provenance: Sequence[str]
    """Those of them that only say where a row came from: under their own names, and no part of
    the key or of `own`. A snapshot does not replace an upsert's row for these alone."""
    is_traced: bool
    """Whether the function's plan shows all this. Otherwise only the columns' names suggest it."""

    @classmethod
    def of(cls, write: ByKey, function: RowFunction) -> Self:
        root = function.root if isinstance(function, ParsedFunction) else None
        passed = {} if root is None else passed_on(root)
        origins = {name: passed.get(name, (0, name))[1] for name in function.schema}
        about_file = {name for name, origin in origins.items() if origin in ABOUT_FILE}
        own = tuple(takewhile(lambda it: origins[it] not in _LOAD_ORDER, write.sequence_by))
        arrival = next(iter(write.sequence_by[len(own) :]), None)
        provenance = [
            name
            for name in ABOUT_FILE
            if name in function.schema and name not in (*write.keys, *own)
            if root is None or passed.get(name) == (0, name)
        ]
        is_numbered = arrival is not None and origins[arrival] == "_delivery"
        return cls(own, arrival, is_numbered, about_file, provenance, root is not None)

    def values(self, write: ByKey, rows: pl.DataFrame) -> list[str]:
        """The columns in which to compare two files' rows: the stored ones, less `about_file`."""
        skipped = {*write.exclude, *self.about_file, *ARRIVAL} - {*write.keys}
        return [
            it for it in rows.columns if it not in skipped and not it.startswith(RESERVED_START)
        ]
