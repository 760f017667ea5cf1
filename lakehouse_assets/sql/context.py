"""What a statement runs in."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log import Log
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.expressions.engine import Engine
from lakehouse_assets.expressions.faults import SqlError
from lakehouse_assets.expressions.scope import CommonTable, Scope
from lakehouse_assets.expressions.words import Name
from lakehouse_assets.model.dataset import RetentionPolicy
from lakehouse_assets.sql.tables import Tables

AUTO_MERGE = "spark.databricks.delta.schema.autoMerge.enabled"
NEW_TABLES = "spark.databricks.delta.properties.defaults."
"""A setting that starts so gives each new table the property of that name."""


@dataclass
class Context:
    """The first four last from one statement of a session to the next."""

    tables: Tables
    settings: dict[str, str]
    views: dict[str, CommonTable]
    retention: RetentionPolicy | None
    params: Mapping[str, Any]
    engine: Engine
    scope: Scope = field(default_factory=Scope)
    """Holds the queries of a WITH clause that comes before the statement."""
    notes: list[str] = field(default_factory=list)
    """What the user should know beside the result."""

    def table(self, name: Name) -> Log:
        """The table that a statement is about. A view of its name hides it, as in a query."""
        if len(name.parts) == 1 and name.parts[0].lower() in self.views:
            raise self._hidden(name, "a temporary view")
        return self.tables.existing(name)

    def edited_table(self, name: Name) -> Log:
        """UPDATE, DELETE and MERGE read their target, so a query of WITH hides it too."""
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
def about(log: Log) -> Iterator[None]:
    """Errors in here name the table."""
    try:
        with explained(log.name):
            yield
    except LakehouseError as error:
        if not str(error).startswith(log.name):
            error.args = (f"{log.name}: {error}",)
        raise


def record(**cells: Any) -> pl.DataFrame:
    return pl.DataFrame([cells])
