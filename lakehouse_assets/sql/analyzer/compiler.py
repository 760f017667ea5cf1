"""The base class for compiling one statement: its tables, its parameters, and running its SQL."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl
import polars.selectors as cs
from sqlglot import exp

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.expressions.engine import for_engine
from lakehouse_assets.expressions.errors import SqlError, suggest, unsupported
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.scope import Field, Relation, Scope
from lakehouse_assets.expressions.typing.types import Type
from lakehouse_assets.expressions.typing.values import Value, text
from lakehouse_assets.sql.analyzer.clauses.analyzer import Planned
from lakehouse_assets.sql.analyzer.clauses.labels import distinct_labels
from lakehouse_assets.sql.analyzer.clauses.queries import QueryAnalyzer
from lakehouse_assets.sql.analyzer.context import Context
from lakehouse_assets.sql.analyzer.parameters import bind_parameter
from lakehouse_assets.sql.analyzer.pruning import prune
from lakehouse_assets.sql.analyzer.scans import Scan
from lakehouse_assets.sql.plan import nodes
from lakehouse_assets.storage import clock


class Compiler(QueryAnalyzer):
    """Scans and runs a statement's tables. Its target is always read at the snapshot `pinned`."""

    def __init__(self, context: "Context", pinned: Snapshot | None = None) -> None:
        super().__init__(context.engine, clock.now_ms)
        self.context = context
        self.read: set[str] = set()
        """The locations of the tables that the statement reads at their latest version."""
        self._snapshots = {pinned.log.store.uri: pinned} if pinned else {}
        self._parameters: dict[str, Value] = {}
        self._waiting: list[tuple[str, Scan, dict[str, str]]] = []

    def note_filter(self, condition: exp.Expr, scope: Scope) -> None:
        prune(self, condition, scope)

    def current(self, what: str) -> Value:
        tables = self.context.tables
        return text(tables.schema if what == "schema" else tables.catalog_name)

    def parameter(self, name: str) -> Value:
        if name not in self._parameters:
            given = self.context.params
            if name not in given:
                advice = suggest(name, given, "parameters")
                raise SqlError(f"No value was passed for :{name}. {advice}")
            self._parameters[name] = bind_parameter(self.engine, name, given[name])
        return self._parameters[name]

    def latest(self, log: Log) -> Snapshot:
        """The table's latest snapshot, loaded once for each statement."""
        self.read.add(log.store.uri)
        if log.store.uri not in self._snapshots:
            self._snapshots[log.store.uri] = load_snapshot(log)
        return self._snapshots[log.store.uri]

    def fields_of(self, scan: Scan) -> list[Field]:
        schema = scan.snapshot.metadata.schema
        return [self.new_field(name, dtype, (scan, name)) for name, dtype in schema.items()]

    def scan(self, snapshot: Snapshot) -> Planned:
        """A relation over a snapshot. Its files are chosen later, once all filters are known."""
        scan, name = Scan(snapshot), self.engine.new_name(snapshot.name)
        fields = self.fields_of(scan)
        self._waiting.append((name, scan, {field.name: field.value.sql for field in fields}))
        return _registered(name, fields)

    def frame(self, rows: pl.LazyFrame) -> Planned:
        fields = [self.new_field(name, dtype) for name, dtype in rows.collect_schema().items()]
        name = self.engine.new_name()
        self.engine.register(name, for_engine(rows, {f.name: f.value.sql for f in fields}))
        return _registered(name, fields)

    def project(self, source: Relation, columns: Sequence[Field]) -> Relation:
        fields = [self.new_field(column.name, column.value.dtype) for column in columns]
        pairs = zip(columns, fields, strict=True)
        listed = ", ".join(f"{old.value.sql} AS {new.value.sql}" for old, new in pairs)
        return Relation(f"SELECT {listed} FROM ({source.sql})", fields)

    def rows(self, relation: Relation) -> pl.DataFrame:
        return self.engine.rows(relation.sql, self._ready(relation))

    def engine_rows(self, relation: Relation) -> pl.DataFrame:
        """Collect a relation under its generated column names. A plain table bypasses DuckDB."""
        for name, scan, names in self._waiting:
            if relation.sql == f"SELECT * FROM {name}":
                with explained(scan.snapshot.name):
                    return for_engine(scan.rows(), names).collect()
        fields = [replace(field, name=field.value.sql) for field in relation.fields]
        return self.rows(Relation(relation.sql, fields)).with_columns(cs.duration().to_physical())

    def batches(self, relation: Relation) -> Iterator[pl.DataFrame]:
        return self.engine.batches(relation.sql, self._ready(relation))

    def _ready(self, relation: Relation) -> Mapping[str, Type]:
        """Register the tables that the query reads with DuckDB, and return the query's schema."""
        for name, scan, names in [each for each in self._waiting if each[0] in relation.sql]:
            with explained(scan.snapshot.name):
                self.engine.register(name, for_engine(scan.rows(), names))
            self._waiting.remove((name, scan, names))
        dtypes = [field.value.dtype for field in relation.fields]
        nested = [str(dtype) for dtype in dtypes if dtype.is_nested()]
        if types.MONTHS in dtypes or any("Duration(time_unit" in each for each in nested):
            raise unsupported("An interval of months, or inside an array, as a result")
        labels = distinct_labels([field.name for field in relation.fields])
        return dict(zip(labels, dtypes, strict=True))


def _registered(name: str, fields: Sequence[Field]) -> Planned:
    return Planned(nodes.Scan(name, {it.value.sql: it.value.dtype for it in fields}), fields)
