"""Analyzes a query whose tables are Polars frames."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import polars as pl
from sqlglot import exp

from lakehouse_assets.expressions.engine import SHARED, Engine
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.lowering.columns import held_type
from lakehouse_assets.expressions.lowering.in_engine import TODAY, as_clock, unseen_in
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.failures import code_of
from lakehouse_assets.expressions.typing.scope import CommonTable, Scope
from lakehouse_assets.expressions.typing.types import Type
from lakehouse_assets.expressions.typing.values import Value
from lakehouse_assets.ivm.day import Calendar
from lakehouse_assets.sql.analyzer.clauses.analyzer import Planned
from lakehouse_assets.sql.analyzer.clauses.queries import QueryAnalyzer
from lakehouse_assets.sql.analyzer.clauses.sources import picked
from lakehouse_assets.sql.lowering.frames import Input
from lakehouse_assets.sql.lowering.recursion import recursive_frame
from lakehouse_assets.sql.plan.nodes import Extend, Filter, Node, Reuse, Scan, Subquery
from lakehouse_assets.sql.plan.traversal import each_node, outer_columns

FrameOf = Callable[[Name], "pl.LazyFrame | PlainView"]


@dataclass(frozen=True)
class PlainView:
    """A query that is read in its name's place. As a frame it would lose its order and types."""

    text: str
    frame_of: FrameOf
    columns: Sequence[tuple[str, str]]


class SteadyNames(Engine):
    """Numbers names by their label, so that a new column of an input changes no other's name."""

    def __init__(self) -> None:
        super().__init__(SHARED)
        self._counts: Counter[int] = Counter()

    def new_name(self, label: str = "") -> str:
        kind = zlib.crc32("".join(label.lower().split()).encode()) % 100_000
        self._counts[kind] += 1
        name = f"lh{self._counts[kind]}{kind:05}_"
        self.labels[name] = label
        return name


class FrameAnalyzer(QueryAnalyzer):
    merges_outer_lists = True

    def __init__(self, engine: Engine, query: exp.Expr, frame_of: FrameOf) -> None:
        # A refresh lowers the query several times, and compares what those plans give.
        super().__init__(engine, lambda: Calendar.current().moment)
        self.today, self.now = TODAY, as_clock(self.now)
        self.inputs: dict[str, Input] = {}
        self._frame_of = frame_of
        self._schemas: dict[tuple[FrameOf, str], pl.Schema] = {}
        self._mentions = Counter(table.name.lower() for table in query.find_all(exp.Table))
        self._is_in_engine = False
        self._common: dict[CommonTable, Planned] = {}

    def table(self, name: Name, version: exp.Expr | None, scope: Scope) -> Planned:
        if version:
            raise SqlError(f'"{name}" is read as it is now, so it takes no version.', name.at)
        frame, key = self._frame_of(name), str(name).lower()
        if isinstance(frame, PlainView):
            return self._view(frame, name)
        if (self._frame_of, key) not in self._schemas:
            self._schemas[self._frame_of, key] = frame.collect_schema()
        if not (schema := self._schemas[self._frame_of, key]):
            raise SqlError(f'"{name}" has no columns.', name.at)
        fields = [self.new_field(column, types.input_type(it)) for column, it in schema.items()]
        names = [field.value.sql for field in fields]
        scan = Scan(self.engine.new_name(key), {it.value.sql: it.value.dtype for it in fields})
        self.inputs[scan.name] = Input(frame, dict(zip(names, schema.items(), strict=True)))
        return Planned(scan, fields).qualified(tuple(part.lower() for part in name.parts))

    def _view(self, view: PlainView, name: Name) -> Planned:
        outer, self._frame_of = self._frame_of, view.frame_of
        try:
            query = Words(view.text).query()
            self._mentions.update(table.name.lower() for table in query.find_all(exp.Table))
            rows = picked(self.planned(query, Scope()), view.columns)
        except SqlError as error:
            raise SqlError(f"The query of {name}: {error}", name.at) from None
        finally:
            self._frame_of = outer
        return rows.qualified(tuple(part.lower() for part in name.parts))

    def constants(self, values: Sequence[Value]) -> pl.Series:
        # The plan would hold the value with no trace of where it came from, and a view go stale.
        if any(TODAY.sql in code_of(value) or unseen_in(value) for value in values):
            raise SqlError(
                "now(), rand() and current_date cannot stand where a constant is needed, as in "
                "LIMIT or range(). Use a filter, or explode(sequence(...))."
            )
        return super().constants(values)

    def common_table(self, common: CommonTable) -> Planned:
        """A WITH query that joins or aggregates is computed once, however often it is read."""
        if self._is_in_engine:
            return super().common_table(common)
        if first := self._common.get(common):
            fields = [self.new_field(field.name, field.value.dtype) for field in first.fields]
            return _reused(first, [field.value for field in fields])
        rows = super().common_table(common)
        is_light = all(isinstance(it, Scan | Filter | Extend) for it in each_node(rows.plan))
        name = common.query.parent.alias.lower() if common.query.parent else ""
        if is_light or self._mentions[name] < 2 or outer_columns(rows.plan):
            return rows
        self._common[common] = rows
        return _reused(rows, [field.value for field in rows.fields])

    def subquery_value(self, subquery: Subquery) -> Value:
        if self._is_in_engine:
            return super().subquery_value(subquery)
        return self.blocks[-1].subquery(subquery)

    @contextmanager
    def in_engine(self) -> Iterator[Callable[[str, Mapping[str, Type]], Node]]:
        def scan(sql: str, columns: Mapping[str, Type]) -> Node:
            name, frame = (
                self.engine.new_name("recursion"),
                recursive_frame(sql, columns, self.inputs),
            )
            self.inputs[name] = Input(frame, {n: (n, held_type(it)) for n, it in columns.items()})
            return Scan(name, columns)

        was_in_engine, self._is_in_engine = self._is_in_engine, True
        with super().in_engine() as nested:
            yield nested if was_in_engine else scan
        self._is_in_engine = was_in_engine


def _reused(rows: Planned, columns: Sequence[Value]) -> Planned:
    pairs = list(zip(rows.fields, columns, strict=True))
    plan = Reuse(rows.plan, {column.sql: field.value.sql for field, column in pairs})
    return Planned(plan, [replace(field, value=column) for field, column in pairs])
