"""Finds the target rows that match a MERGE's source rows."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.scan.lookup_values import wanted_values
from lakehouse_assets.delta.scan.scanning import find_keys
from lakehouse_assets.delta.scan.skipping import files_with_values
from lakehouse_assets.expressions.typing.scope import Relation
from lakehouse_assets.ivm.algebra.multisets import having_keys
from lakehouse_assets.sql.analyzer.pruning import cast_exactly
from lakehouse_assets.sql.dml.merge_plan import MergePlan
from lakehouse_assets.sql.dml.targets import number_field

ROW, SOURCE_ROW = "__lh_row", "__lh_source_row"
_LEAST_ROWS_AT_ONCE = 100_000


class Matcher:
    def __init__(self, plan: MergePlan, source: pl.DataFrame) -> None:
        self._plan, self._target, self._source = plan, plan.target, source
        self._columns = [key.column for key in plan.keys]

    def candidates(self) -> Iterator[pl.DataFrame]:
        """Yield the target rows that a clause may apply to, with their positions, in batches."""
        target, snapshot = self._target, self._target.snapshot
        if self._source.is_empty() and not self._plan.of("NOT MATCHED BY SOURCE"):
            return iter(())
        parts = target.candidates()
        if self._columns:
            files = target.scan.chosen(snapshot.files)
            parts = find_keys(snapshot, self._keys.select(self._columns), among=files)
        return _coalesced(parts, max(self._source.height, _LEAST_ROWS_AT_ONCE))

    def concerned(self, files: Sequence[DataFile]) -> Sequence[DataFile]:
        wanted = wanted_values(self._keys.select(self._columns)) if self._columns else {}
        metadata = self._target.snapshot.metadata
        return files_with_values(metadata, self._target.scan.chosen(files), wanted)

    def narrowed(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = rows.filter(self._target.scan.where)
        return having_keys(rows, self._keys.select(self._columns)) if self._columns else rows

    def pairs(self, stored: pl.DataFrame) -> pl.DataFrame:
        """The numbers of the target and source rows for which ON is true, in target order."""
        target = self._target
        if self._plan.is_on_keys:
            numbered = stored.select(self._columns).with_row_index(ROW)
            found = numbered.join(
                self._keys, self._columns, nulls_equal=True, maintain_order="left"
            )
            return found.select(ROW, SOURCE_ROW).cast(pl.Int64)
        shown = target.register(target.engine_columns(stored))
        source, index = self._source_in_engine
        sql = f"SELECT {target.index}, {index} FROM {shown} JOIN {source} ON {self._plan.on.sql}"
        fields = [number_field(ROW), number_field(SOURCE_ROW)]
        return target.compiler.rows(Relation(sql, fields)).sort(ROW)

    @cached_property
    def _keys(self) -> pl.DataFrame:
        """The number of each source row that can match, and its key in the target's types."""
        keys, schema = self._plan.keys, self._target.snapshot.metadata.schema
        given = pl.DataFrame(self._target.computed(self._source, {k.column: k.value for k in keys}))
        found = pl.DataFrame([cast_exactly(each, schema[each.name]) for each in given])
        can_match = [
            found[key.column].is_not_null() | (given[key.column].is_null() & key.nulls_match)
            for key in keys
        ]
        return found.with_row_index(SOURCE_ROW).filter(*can_match)

    @cached_property
    def _source_in_engine(self) -> tuple[str, str]:
        engine = self._target.compiler.engine
        name, index = engine.new_name(), engine.new_name()
        engine.register(name, self._source.with_row_index(index).lazy())
        return self._target.with_held(name, self._source.columns), index


def _coalesced(parts: Iterable[pl.DataFrame], least: int) -> Iterator[pl.DataFrame]:
    """Combine small batches, since each batch costs a pass over the source."""
    waiting: list[pl.DataFrame] = []
    for part in parts:
        waiting.append(part)
        if sum(each.height for each in waiting) >= least:
            yield pl.concat(waiting)
            waiting = []
    if waiting:
        yield pl.concat(waiting)
