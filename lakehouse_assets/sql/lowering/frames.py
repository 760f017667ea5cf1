"""Lowers a rewritten plan to a Polars plan, in steps that a view can keep up."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.expressions.lowering.columns import as_input
from lakehouse_assets.expressions.lowering.groups import aggregated
from lakehouse_assets.expressions.lowering.in_engine import TODAY, unseen_in
from lakehouse_assets.expressions.lowering.scalars import as_polars, is_safe
from lakehouse_assets.expressions.lowering.windows import windowed
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.ordering import sortable, sortable_type
from lakehouse_assets.expressions.typing.values import Value, columns_of
from lakehouse_assets.sql.lowering.joins import joined
from lakehouse_assets.sql.lowering.needs import called, computed, needed_columns
from lakehouse_assets.sql.lowering.rows import Rows
from lakehouse_assets.sql.plan.building import FALSE, TRUE, NewName
from lakehouse_assets.sql.plan.nodes import (
    Aggregate,
    Explode,
    Extend,
    Filter,
    Join,
    Node,
    Range,
    Reuse,
    Scan,
    Sort,
    SortKey,
    Union,
    Values,
    Window,
)

_MOST_ROWS = 2**32 - 1


@dataclass(frozen=True)
class Input:
    frame: pl.LazyFrame
    columns: Mapping[str, tuple[str, pl.DataType]]
    """For each generated name, the frame's column and its type."""

    def rows(self, names: Sequence[str]) -> Rows:
        own = {name: self.columns[name] for name in names}
        # Polars would take these names for patterns.
        moved = {old: new for new, (old, _) in own.items() if re.fullmatch(r"(?s)\*|\^.*\$", old)}
        columns = (as_input(moved.get(old, old), it).alias(new) for new, (old, it) in own.items())
        return Rows((self.frame.rename(moved) if moved else self.frame).select(columns), names)


def lowered(
    root: Node, shown: Sequence[str], inputs: Mapping[str, Input], new_name: NewName
) -> pl.LazyFrame:
    """A frame that has the columns `shown`, and perhaps others."""
    return _Lowering(needed_columns(root, shown), inputs, new_name).rows(root).frame


class _Lowering:
    def __init__(
        self, needed: Mapping[Node, list[str]], inputs: Mapping[str, Input], new_name: NewName
    ) -> None:
        self._needed, self._inputs, self._new_name = needed, inputs, new_name
        self._last_sort = next(iter(needed))
        """Without a LIMIT, only this operator's order can be seen."""
        while isinstance(self._last_sort, Extend | Filter | Reuse):
            last = self._last_sort
            self._last_sort = last.plan if isinstance(last, Reuse) else last.input
        self._done: dict[Node, Rows] = {}
        self._readers = Counter(
            read
            for node in needed
            for read in ([node.plan] if isinstance(node, Reuse) else node.inputs)
        )

    def rows(self, node: Node) -> Rows:
        if node not in self._done:
            rows = self._lower(node, self._needed[node])
            self._done[node] = rows.shared() if self._readers[node] > 1 else rows
        return self._done[node]

    def _lower(self, node: Node, needed: list[str]) -> Rows:
        match node:
            case Scan():
                return self._inputs[node.name].rows(needed or list(node.columns)[:1])
            case Range():
                bounds = node.numbers.start, node.numbers.stop, node.numbers.step
                return Rows(
                    pl.int_range(*bounds, eager=True).to_frame(node.name).lazy(), [node.name]
                )
            case Values():
                return self._values(node, needed or list(node.columns)[:1])
            case Reuse():
                rows = self.rows(node.plan)
                if all(new == old for new, old in node.columns.items()):
                    return rows
                return self._selected(rows, {n: node.plan.column(node.columns[n]) for n in needed})
            case Filter():
                return self.rows(node.input).where(node.conditions)
            case Extend():
                return self.rows(node.input).adding(computed(node, needed))
            case Window():
                rows, calls = self.rows(node.input), computed(node, needed)
                return Rows(windowed(rows.frame, calls), [*rows.columns, *calls])
            case Explode():
                rows = self.rows(node.input).adding(arrays := computed(node, needed))
                outer = {"empty_as_null": node.is_outer, "keep_nulls": node.is_outer}
                return Rows(rows.frame.explode(list(arrays), **outer), rows.columns)
            case Aggregate():
                rows, calls = self.rows(node.input).adding(node.keys), called(node, needed)
                return Rows(aggregated(rows.frame, list(node.keys), calls), [*node.keys, *calls])
            case Sort():
                return self._sorted(node, needed)
            case Join():
                return joined(node, *self._sides(node), self._new_name)
            case Union():
                return self._union(node, needed)
        raise TypeError(node)

    def _selected(self, rows: Rows, values: Mapping[str, Value]) -> Rows:
        return rows.selecting(values or {self._new_name("row"): TRUE})

    def _sides(self, node: Join) -> tuple[Rows, Rows]:
        left, right = map(self.rows, node.inputs)
        if set(left.columns).isdisjoint(right.columns):
            return left, right
        # Two uses of one plan have left the same columns behind.
        left, right = (
            self._selected(self.rows(side), {n: side.column(n) for n in self._needed[side]})
            for side in node.inputs
        )
        return left, right

    def _union(self, node: Union, needed: list[str]) -> Rows:
        columns = {name: node.columns[name] for name in needed}
        columns = columns or {self._new_name("row"): [TRUE] * len(node.parts)}
        frames = [
            self.rows(part)
            .selecting({name: values[place] for name, values in columns.items()})
            .frame
            for place, part in enumerate(node.parts)
        ]
        return Rows(pl.concat(frames), list(columns))

    def _values(self, node: Values, names: list[str]) -> Rows:
        cells = [cell for name in names for cell in node.columns[name]]
        if all(is_safe(cell) and TODAY.sql not in cell.sql for cell in cells):
            columns = (pl.concat(map(as_polars, node.columns[name])).alias(name) for name in names)
            return Rows(pl.select(columns).rechunk().lazy(), names)
        one = Rows(pl.LazyFrame({"lh_one": [1]}), ["lh_one"])
        rows = zip(*(node.columns[name] for name in names), strict=True)
        parts = [one.selecting(dict(zip(names, row, strict=True))).frame for row in rows]
        return Rows(pl.concat(parts), names)

    def _sorted(self, node: Sort, needed: list[str]) -> Rows:
        rows = self.rows(node.input)
        if node.limit == 0:
            return rows.where([FALSE])
        keys = [key for key in node.keys if columns_of(key.value) or unseen_in(key.value)]
        if not keys and node.drops_rows:
            # Any rows will do, but a view can be kept up only if they are always the same.
            rows = self._selected(rows, {name: node.column(name) for name in needed})
            keys = [SortKey(Value(n, node.schema.get(n, types.BOOLEAN))) for n in rows.columns]
        if not keys or not (node.drops_rows or node is self._last_sort):
            return rows
        rows, names = rows.holding([_ordered(key.value) for key in keys], self._new_name)
        by = dict(reversed(list(zip(names, keys, strict=True))))
        names = list(dict.fromkeys(names))
        frame = rows.frame.sort(
            names,
            descending=[by[name].descending for name in names],
            nulls_last=[not by[name].nulls_first for name in names],
        )
        if node.drops_rows:
            limit = None if node.limit is None or node.limit >= _MOST_ROWS else node.limit
            frame = frame.slice(min(node.offset, _MOST_ROWS), limit)
        return Rows(frame, rows.columns)


def _ordered(value: Value) -> Value:
    """A value that Polars sorts as SQL sorts this one: inside it, a null is lowest."""
    return Value(sortable(value), sortable_type(value.dtype)) if value.dtype.is_nested() else value
