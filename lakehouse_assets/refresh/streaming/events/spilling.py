"""Spilling a refresh's new rows, to take them a slice of the keys at a time."""

from collections.abc import Collection, Iterator, Sequence

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.schema import stored_schema
from lakehouse_assets.delta.scan.footprints import rough_bound, row_width
from lakehouse_assets.delta.scan.scanning import reader, scan
from lakehouse_assets.memory import budget
from lakehouse_assets.memory.sizes import compacted
from lakehouse_assets.memory.slicing import KeySlice, Slices
from lakehouse_assets.memory.spill import Spill
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.events.flags import IS_TRUNCATE
from lakehouse_assets.state.streaming import StreamingState


class SpilledEvents:
    """A keyed table's flagged rows. `schema` is its function's.

    Each slice has all the rows of its keys, and leaves room for the stored rows that they meet.
    With no `keys` there is one slice.
    """

    def __init__(
        self, target: Target, stored: StreamingState | None, schema: pl.Schema, keys: Sequence[str]
    ) -> None:
        self._table = target.snapshot if stored else None
        self._events = sum(part.rows for part in stored.events) if stored else 0
        self._is_snapshot = bool(target.dataset.by_key and target.dataset.by_key.snapshot)
        self.columns = schema.names()
        given = {name: schema[name] for name in keys if name in schema}
        self._keys = _comparable(target.name, given, self._table)
        self._spill, self._has_room = Spill(self._keys), False
        self._truncates: list[pl.DataFrame] = []

    def add(self, rows: pl.DataFrame) -> None:
        if IS_TRUNCATE in rows.columns and rows[IS_TRUNCATE].any():
            self._truncates.append(compacted(rows.filter(IS_TRUNCATE)))
            rows = rows.remove(IS_TRUNCATE)
        self._spill.add(rows)

    @property
    def is_one_slice(self) -> bool:
        return self._cut().count == 1

    def slices(self, without: Collection[str] = ()) -> Iterator[tuple[KeySlice, pl.DataFrame]]:
        """A truncate is about every key, so every slice has it."""
        slices = self._cut()
        for number, rows in enumerate(self._spill.by_slice(without)):
            if self._truncates:
                truncates = (it.drop(without, strict=False) for it in self._truncates)
                rows = pl.concat([rows, *truncates], how="diagonal_relaxed")
            yield KeySlice(slices, number), rows

    def _cut(self) -> Slices:
        if self._table and self._keys and not self._has_room:
            self._make_room(self._table)
        return self._spill.slices

    def _make_room(self, table: Snapshot) -> None:
        """A narrow event, such as a delete, may meet a wide row. A snapshot meets them all."""
        self._has_room, height = True, table.rows or 0
        meets_all = self._is_snapshot or bool(self._truncates)
        met = height if meets_all else min(self._spill.height, height)
        share = met * max(self._events / max(height, 1), 1) / max(height, 1)
        if rough_bound(table.files) * share > budget.SLICE_BYTES / 2:
            size = int(row_width(reader(table), table.files) * height * share)
            self._spill.reserve(size, scan(table, self._keys) if meets_all else None, height)


def _comparable(name: str, keys: dict[str, pl.DataType], table: Snapshot | None) -> pl.Schema:
    """The stored types of those keys for which a plain cast gives the value that is stored."""
    types = stored_schema(name, keys) if keys else pl.Schema()
    if table is None:
        return types
    held = table.metadata.schema

    def is_plain(key: str) -> bool:
        both = types[key], held[key]
        return both[0] == both[1] or all(it.is_integer() or it.is_decimal() for it in both)

    return pl.Schema({key: held[key] for key in types if key in held and is_plain(key)})
