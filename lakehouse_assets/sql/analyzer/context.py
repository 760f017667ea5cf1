"""The session state, parameters and DuckDB cursor that a statement runs with."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.expressions.engine import Engine
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.parser.tokens import Name
from lakehouse_assets.expressions.typing.scope import CommonTable, Scope
from lakehouse_assets.model.dataset import RetentionPolicy
from lakehouse_assets.sql.analyzer.tables import Tables

AUTO_MERGE = "spark.databricks.delta.schema.autoMerge.enabled"
NEW_TABLES = "spark.databricks.delta.properties.defaults."
"""The prefix of the settings that give new tables their default properties."""


@dataclass
class Context:
    """One statement's context. The first four fields last for the whole session."""

    tables: Tables
    settings: dict[str, str]
    views: dict[str, CommonTable]
    retention: RetentionPolicy | None
    params: Mapping[str, Any]
    engine: Engine
    scope: Scope = field(default_factory=Scope)
    """Holds the queries of a WITH clause that comes before the statement."""
    notes: list[str] = field(default_factory=list)
    """Warnings to show with the result."""

    def table(self, name: Name) -> Log:
        """Resolve a statement's table. A temporary view of that name hides it, as in a query."""
        if len(name.parts) == 1 and name.parts[0].lower() in self.views:
            raise self._hidden(name, "a temporary view")
        return self.tables.existing(name)

    def edited_table(self, name: Name) -> Log:
        """Resolve the target of UPDATE, DELETE or MERGE, which a WITH query also hides."""
        if len(name.parts) == 1 and name.parts[0].lower() in self.scope.tables:
            raise self._hidden(name, "a query of the WITH clause")
        return self.table(name)

    def _hidden(self, name: Name, what: str) -> SqlError:
        advice = f"For a table of that name, write {self.tables.schema}.{name}."
        return SqlError(f'"{name}" is {what}, not a Delta table. {advice}', name.at)

    def default_properties(self, log: Log) -> dict[str, str]:
        found = dict(self.retention.properties(log.name)) if self.retention else {}
        for key, value in self.settings.items():
            if key.startswith(NEW_TABLES):
                found[key.replace(NEW_TABLES, "delta.")] = value
        return found


@contextmanager
def naming_table(log: Log) -> Iterator[None]:
    """Prefix errors raised in the block with the table's name."""
    try:
        with explained(log.name):
            yield
    except LakehouseError as error:
        if not str(error).startswith(log.name):
            error.args = (f"{log.name}: {error}",)
        raise


def one_row(**cells: Any) -> pl.DataFrame:
    return pl.DataFrame([cells])
