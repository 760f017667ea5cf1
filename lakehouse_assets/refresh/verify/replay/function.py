"""A streaming table's function, run again over the input that the table has consumed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.ivm.algebra.lineage import NO_INPUT, column_origins
from lakehouse_assets.ivm.algebra.multisets import Change
from lakehouse_assets.ivm.algebra.nodes import Join, Node, bottom_up
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.query import call
from lakehouse_assets.ivm.streaming.arrival import ARRIVAL, BATCH, ParsedFunction, RowFunction
from lakehouse_assets.model.sources.schema import RESERVED_START
from lakehouse_assets.model.writes import Write
from lakehouse_assets.refresh.steps.slices import Slice, passed_on
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.events.flags import IS_TRUNCATE
from lakehouse_assets.refresh.streaming.events.function import EventFunction
from lakehouse_assets.refresh.streaming.events.recovery import Recovery
from lakehouse_assets.refresh.streaming.inputs.row_function import Reading
from lakehouse_assets.refresh.streaming.intake import added_columns
from lakehouse_assets.refresh.verify.comparison import difference, unsteady_columns
from lakehouse_assets.refresh.verify.replay.input import Consumed
from lakehouse_assets.state.streaming import StreamingState

_OURS = pl.selectors.starts_with(RESERVED_START)


@dataclass(frozen=True)
class Run:
    flagged: pl.DataFrame
    """The function's rows, with their arrival, the rules' flags and, by key, `IS_DELETE`."""
    unsteady: Sequence[str] = ()
    """The columns that differ from call to call."""
    misread: Change | None = None
    """The difference between plain Polars and the parsed plan, which refreshes run."""


@dataclass(frozen=True, eq=False)
class Replay:
    target: Target
    state: StreamingState
    consumed: Consumed
    lookups: Sequence[Snapshot]
    table: Snapshot
    write: Write

    @property
    def breaks(self) -> Mapping[str, int]:
        return self.consumed.basis.breaks

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.target.name, self.target.dataset.expect)

    @cached_property
    def function(self) -> RowFunction:
        """The function as refreshes run it: by its parsed plan, unless that was misread."""
        function, check = self.target.dataset.function, self.state.plan_check
        assert function is not None
        rows, lookups = self.consumed.rows(Slice()), [*map(scan, self.lookups)]
        return Reading(function, check.of, check).checked(rows, rows.clear, lookups)

    @property
    def _root(self) -> Node | None:
        return self.function.root if isinstance(self.function, ParsedFunction) else None

    @property
    def schema(self) -> pl.Schema:
        return self.function.schema

    @cached_property
    def passed(self) -> dict[str, str]:
        """The columns that pass through unchanged, with their names in the input."""
        return {name: origin for name, (_, origin) in passed_on(self._root).items()}

    def run(self, chosen: Slice) -> Run:
        function, schema = self.target.dataset.function, self.schema
        types = self.table.metadata.schema
        assert function is not None
        casts = {name: types[name] for name in chosen.columns if schema[name] != types[name]}
        is_early = not casts and all(self.passed.get(name) == name for name in chosen.columns)
        given = self.consumed.rows(chosen if is_early else Slice())
        events = self._events(given)
        given = events.given if events else given

        def sliced(rows: pl.LazyFrame) -> pl.DataFrame:
            return chosen.of(rows.cast(casts, strict=False) if casts else rows).collect()  # type: ignore[arg-type]

        def plain() -> pl.DataFrame:
            return sliced(call(function, [given.drop(_OURS), *map(scan, self.lookups)]))

        # Only our own run says when a row arrived. Polars alone vouches for its values.
        added = added_columns(self.target, schema)
        flagged = sliced(events.flagged() if events else self._marked(given).with_columns(added))
        if difference(once := plain(), flagged).is_empty:
            return Run(flagged)
        unsteady = list(unsteady_columns(difference(once, plain())))
        if len(unsteady) == len(schema):
            return Run(flagged, unsteady)
        misread = difference(once.drop(unsteady), flagged)
        return Run(flagged, unsteady, None if misread.is_empty else misread)

    @cached_property
    def truncates(self) -> pl.DataFrame | None:
        """All truncate events. They have no key, and so lie in no slice."""
        if self.write.truncate_when is None:
            return None
        events = self._events(self.consumed.rows(Slice()))
        assert events is not None
        truncates = events.flagged().filter(IS_TRUNCATE)
        return truncates.select(*self.write.sequence_by, *ARRIVAL).collect()

    def _events(self, rows: pl.LazyFrame) -> EventFunction | None:
        if not (write := self.write.by_key):
            return None
        recovery = Recovery(self.rules, write, self.function, self.consumed.schema)
        rows = recovery.applied(rows, lambda: self.consumed.rows(Slice()), checks=False)
        return EventFunction(self.rules, write, self.function, rows)

    def batches_with(self, keys: Sequence[str]) -> pl.Series:
        """The positions that give a row with a key."""
        rows = self._marked(self.consumed.rows(Slice())).drop_nulls(list(keys))
        return rows.select(pl.col(BATCH).unique()).collect().to_series()

    def looked_up(self) -> list[str] | None:
        """The columns that come from a lookup. None if a lookup also decides which rows exist."""
        if self._root is None:
            return None
        for node in bottom_up(self._root):
            if isinstance(node, Join):
                if node.how not in ("left", "asof"):
                    return None
            elif any(name in _looked_up(node.inputs[number]) for number, name in node.uses):
                return None
        # A lookup that the function collects leaves no trace in the plan but its values.
        return _looked_up(self._root) or None

    def _marked(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        group = [*self.write.keys, *self.write.sequence_by] or [*self.schema]
        return self.function.marked(rows, group)


def _looked_up(node: Node) -> list[str]:
    origins = column_origins(node)
    return [name for name in node.schema if any(it == NO_INPUT for it, _ in origins[name])]
