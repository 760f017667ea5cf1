"""An open lakehouse for Dagster: Delta tables declared as Polars functions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lakehouse_assets.delta.table import Table
from lakehouse_assets.errors import ConflictError, LakehouseError, VerifyError
from lakehouse_assets.ivm.day import today
from lakehouse_assets.lakehouse import Lakehouse
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.declare import (
    bronze,
    changes,
    external,
    gold,
    references,
    silver,
    sink,
    stream,
)
from lakehouse_assets.model.expectations import drop, fail, quarantine, unique, warn
from lakehouse_assets.model.report import RefreshError, Report
from lakehouse_assets.model.writes import Append, Scd2, Upsert
from lakehouse_assets.refresh.bronze.database.source import Database
from lakehouse_assets.refresh.bronze.extract.source import Extract
from lakehouse_assets.refresh.bronze.files.source import Files
from lakehouse_assets.refresh.bronze.kafka.source import Kafka
from lakehouse_assets.refresh.bronze.postgres.source import Postgres

if TYPE_CHECKING:
    from lakehouse_assets.assets.component import LakehouseComponent
    from lakehouse_assets.assets.definitions import build_definitions
    from lakehouse_assets.resources.retention import Retention
    from lakehouse_assets.resources.spark import Spark
    from lakehouse_assets.resources.storage import Storage
    from lakehouse_assets.sql.lowering.query import query
    from lakehouse_assets.sql.models.dbt import dbt_models
    from lakehouse_assets.sql.models.folder import sql_models

__all__ = [
    "Append",
    "ConflictError",
    "Database",
    "Dataset",
    "Extract",
    "Files",
    "Kafka",
    "Lakehouse",
    "LakehouseComponent",
    "LakehouseError",
    "Postgres",
    "RefreshError",
    "Report",
    "Retention",
    "Scd2",
    "Spark",
    "Storage",
    "Table",
    "Upsert",
    "VerifyError",
    "bronze",
    "build_definitions",
    "changes",
    "dbt_models",
    "drop",
    "external",
    "fail",
    "gold",
    "quarantine",
    "query",
    "references",
    "silver",
    "sink",
    "sql_models",
    "stream",
    "today",
    "unique",
    "warn",
]

# Dagster and the SQL compiler are slow to import, so these load when they are first used.
_LAZY = {
    "build_definitions": "assets.definitions",
    "query": "sql.lowering.query",
    "dbt_models": "sql.models.dbt",
    "sql_models": "sql.models.folder",
    "LakehouseComponent": "assets.component",
    "Retention": "resources.retention",
    "Spark": "resources.spark",
    "Storage": "resources.storage",
}

if not TYPE_CHECKING:

    def __dir__() -> list[str]:
        """`dg` finds the component by this."""
        return [*globals(), *_LAZY]

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
