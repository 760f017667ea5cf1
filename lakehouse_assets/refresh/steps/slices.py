"""Cutting a table into slices by key, so that each can be replayed or verified in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.delta.scan.footprints import bytes_in
from lakehouse_assets.delta.scan.scanning import reader, scan
from lakehouse_assets.ivm.algebra.nodes import Node, Origin, Source
from lakehouse_assets.memory import budget
from lakehouse_assets.memory.slicing import sampled

# A turn of verify runs beside the refreshes, so it takes a fraction of what memory would hold.
_TURNS_IN_MEMORY = 5


@dataclass(frozen=True)
class Slice:
    where: pl.Expr | None = None
    """None for all of the table."""
    number: int = 0
    count: int = 1

    @property
    def columns(self) -> set[str]:
        return set() if self.where is None else set(self.where.meta.root_names())

    def of(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows if self.where is None else rows.filter(self.where)

    def fitted(self, table: str, rows: pl.LazyFrame, schema: pl.Schema) -> pl.LazyFrame:
        """The slice's rows, cast to `schema`. The filter comes first if it can, for pushdown."""
        given = rows.collect_schema()
        if given == schema:
            return self.of(rows)
        is_early = all(given.get(name) == schema[name] for name in self.columns)
        rows = (self.of(rows) if is_early else rows).map_batches(
            lambda batch: fit(table, batch, schema), schema=schema, streamable=True
        )
        return rows if is_early else self.of(rows)

    def named(self, sentence: str) -> str:
        if self.count == 1:
            return sentence
        return f"Slice {self.number + 1:,} of {self.count:,}: {sentence[0].lower()}{sentence[1:]}"


def cut(
    stored: Snapshot, by: Sequence[str], size: int, turn: int | None, first: Sequence[str] = ()
) -> list[Slice]:
    """Slice a job of `size` bytes in all. With `turn`, return only that turn's slice.

    Rows with equal `by` stay together. Slices are ranges of one of the columns `first`, if that
    has enough distinct values.
    """
    if not by:
        return [Slice()]
    count = size * (1 if turn is None else _TURNS_IN_MEMORY) // budget.REARRANGED_BYTES + 1
    for columns in filter(None, (first, by)):
        found = sampled(scan(stored, columns), stored.rows or 0, count)
        if found.column or columns == by:
            break
    filters = found.filters
    if len(filters) == 1:
        return [Slice()]
    every = [Slice(where, number, len(filters)) for number, where in enumerate(filters)]
    return every if turn is None else [every[turn % len(every)]]


def size_of(snapshot: Snapshot) -> int:
    return bytes_in(reader(snapshot), snapshot.files)


def passed_on(root: Node | None) -> dict[str, Origin]:
    """The plan's columns that hold an input's values unchanged, so that a filter reaches it."""

    def origin(node: Node, name: str) -> Origin | None:
        if isinstance(node, Source):
            return node.number, name
        passed = node.passes.get(name)
        return passed and origin(node.inputs[passed[0]], passed[1])

    if root is None:
        return {}
    return {name: found for name in root.schema if (found := origin(root, name))}
