"""The I/O manager with which a user's assets read and write the lakehouse's tables."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import dagster as dg
import polars as pl

from lakehouse_assets.delta.table import Table
from lakehouse_assets.errors import (
    ConflictError,
    DeclarationError,
    TableExistsError,
    TableNotFoundError,
)
from lakehouse_assets.lakehouse import Lakehouse
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.declare import external
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.model.properties import CHANGE_FEED
from lakehouse_assets.resources.binding import (
    IO_KEY,
    PROJECT_KEY,
    RETENTION_KEY,
    STORAGE_KEY,
    Binding,
    resolved_options,
    root_of,
)
from lakehouse_assets.resources.hiding import Redactor

_PARTITION_COLUMN = "partition_column"


class _TableIOManager(dg.IOManager):
    def __init__(self, resources: Any, datasets: Sequence[Dataset]) -> None:
        self._resources, self._redactor = resources, Redactor(resources)
        self._declared = {each.name: each for each in datasets}

    @cached_property
    def _lake(self) -> Lakehouse:
        """Opened late, so that a wrong setting fails a step, and not the run before any step."""
        storage = getattr(self._resources, STORAGE_KEY)
        return Lakehouse(
            root_of(storage),
            storage.landing,
            resolved_options(storage),
            retention=getattr(self._resources, RETENTION_KEY),
            project=getattr(self._resources, PROJECT_KEY),
        )

    def load_input(self, context: dg.InputContext) -> pl.LazyFrame | pl.DataFrame:
        dataset = self._dataset(context.asset_key)
        with self._redactor.guarding():
            rows = self._lake.table(dataset).scan()
        if context.has_asset_partitions and context.upstream_output is not None:
            column = context.upstream_output.definition_metadata.get(_PARTITION_COLUMN)
            rows = rows.filter(_in_partitions(context, column, rows.collect_schema()))
        with self._redactor.guarding():
            return rows.collect() if context.dagster_type.typing_type is pl.DataFrame else rows

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        dataset = self._dataset(context.asset_key)
        if not isinstance(obj, pl.DataFrame | pl.LazyFrame):
            raise DeclarationError(
                f"{dataset.name}: {IO_KEY} stores Polars frames, and the asset gave a "
                f"{type(obj).__name__}."
            )
        with self._redactor.guarding():
            schema, where = obj.collect_schema(), None
        if context.has_asset_partitions:
            column = context.definition_metadata.get(_PARTITION_COLUMN)
            where = _in_partitions(context, column, schema)
        with self._redactor.guarding():
            table = self._open_or_create(dataset, schema)
            version = table.overwrite(obj, where, merge_schema=True)
        context.add_output_metadata({"version": version, "dagster/uri": table.uri})

    def _open_or_create(self, dataset: Dataset, schema: pl.Schema) -> Table:
        try:
            self._lake.table(dataset)
        except TableNotFoundError:
            # The run of another partition may be creating it too.
            with suppress(ConflictError, TableExistsError):
                place = (
                    Path(dataset.uri) if dataset.uri and not is_url(dataset.uri) else dataset.uri
                )
                self._lake.create(place or dataset.name, schema, properties={CHANGE_FEED: "true"})
        return self._lake.table(dataset)

    def _dataset(self, key: dg.AssetKey) -> Dataset:
        named = external(".".join(key.path))
        return self._declared.get(named.name, named)


def build_io_manager(binding: Binding, elsewhere: Sequence[Dataset]) -> dg.IOManagerDefinition:
    """`elsewhere` has the external tables that do not lie where their names say."""

    @dg.io_manager(
        required_resource_keys=binding.required,
        description="Gives assets the lakehouse's tables as Polars frames, and stores theirs.",
    )
    def tables(context: dg.InitResourceContext) -> _TableIOManager:
        return _TableIOManager(binding.of(context.resources), elsewhere)

    return tables


def _in_partitions(
    context: dg.InputContext | dg.OutputContext, column: object, schema: pl.Schema
) -> pl.Expr:
    if not isinstance(column, str) or column not in schema:
        raise DeclarationError(
            f"{context.asset_key.to_user_string()} is partitioned, so name the column that holds "
            f'its partition, as in metadata={{"{_PARTITION_COLUMN}": "day"}}. '
            f"Its columns are {schema.names()}."
        )
    dtype = schema[column]
    by_time = isinstance(context.asset_partitions_def, dg.TimeWindowPartitionsDefinition)
    if not (by_time and dtype.is_temporal()):
        return pl.col(column).cast(pl.String).is_in(list(context.asset_partition_keys))

    def bound(moment: datetime) -> pl.Expr:
        if isinstance(dtype, pl.Datetime) and dtype.time_zone:
            return pl.lit(moment).dt.convert_time_zone(dtype.time_zone)
        local: date = moment.date() if dtype == pl.Date else moment.replace(tzinfo=None)
        return pl.lit(local)

    window = context.asset_partitions_time_window
    return pl.col(column).is_between(bound(window.start), bound(window.end), closed="left")
