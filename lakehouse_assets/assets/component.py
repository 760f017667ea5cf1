"""`build_definitions` as a Dagster component, for a `defs.yaml`."""

import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

import dagster as dg
from pydantic import BaseModel, Field

from lakehouse_assets.assets.definitions import build_definitions
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.pipeline import Declared
from lakehouse_assets.resources.retention import Retention
from lakehouse_assets.resources.spark import Spark
from lakehouse_assets.resources.storage import Storage

_DATASETS = (
    'Modules, or "module:dataset" for one of a module\'s. A leading dot starts at this folder.'
)
_PIPELINE = '''\
import polars as pl

import lakehouse_assets as lh

raw = lh.bronze("{name}_raw", lh.Files("{name}/*.csv"))


@lh.gold(raw, name="{name}_deliveries", descriptions={{"rows": "How many rows the file had."}})
def deliveries(raw: pl.LazyFrame) -> pl.LazyFrame:
    """A row for each file that has landed."""
    return raw.group_by(file="_file").agg(rows=pl.len())
'''


class StorageModel(dg.Model, dg.Resolvable):
    root: str | None = Field(default=None, description="The folder or URL that holds the tables.")
    landing: str | None = Field(default=None, description="The folder or URL that files arrive in.")
    storage_options: dict[str, str] | None = None
    branch: str | None = Field(default=None, description="The branch of the tables to work on.")


class RetentionModel(dg.Model, dg.Resolvable):
    files: str | None = Field(default=None, description="How long a replaced data file is kept.")
    log: str | None = Field(default=None, description="How long a commit stays in the log.")
    max_lag: str | None = Field(default=None, description="How long a consumer is waited for.")
    overrides: dict[str, dict[str, str]] | None = None


class SparkModel(dg.Model, dg.Resolvable):
    master: str | None = Field(default=None, description='Such as "spark://host:7077".')
    settings: dict[str, Any] | None = None


class ScaffoldParameters(BaseModel):
    datasets: str | None = Field(default=None, description="A module that has your datasets.")


class LakehouseScaffolder(dg.Scaffolder[ScaffoldParameters]):
    """Writes a `defs.yaml`, and a small pipeline beside it unless one is named."""

    @classmethod
    def get_scaffold_params(cls) -> type[ScaffoldParameters]:
        return ScaffoldParameters

    def scaffold(self, request: dg.ScaffoldRequest[ScaffoldParameters]) -> None:
        folder = request.target_path.parent if request.append else request.target_path
        # It is also the start of the tables' names, which begin with a letter.
        name = re.sub(r"^[^a-z]+", "", re.sub(r"[^a-z0-9]", "_", folder.name.lower())) or "tables"
        datasets = request.params.datasets
        if datasets is None and not (file := folder / "pipeline.py").exists():
            file.write_text(_PIPELINE.format(name=name), "utf-8")
        dg.scaffold_component(request, {"name": name, "datasets": [datasets or ".pipeline"]})


@dg.scaffold_with(LakehouseScaffolder)
class LakehouseComponent(dg.Component, dg.Model, dg.Resolvable):
    """Delta tables, declared as Polars functions and kept up incrementally.

    The attributes are the arguments of `lakehouse_assets.build_definitions`.
    """

    datasets: list[str] | str = Field(description=_DATASETS)
    name: str | None = Field(
        default=None, description="Sets its jobs, sensors and resources apart from other such sets."
    )
    sensors: bool = Field(default=True, description="Keep the tables current with our sensors.")
    schedules: bool = Field(default=True, description="Compact, vacuum and verify every night.")
    storage: StorageModel | None = None
    retention: RetentionModel | None = None
    spark: SparkModel | None = None
    project: str | None = None
    show_values: bool = Field(default=False, description="Let rows' values reach Dagster.")
    compact_cron: str | None = None
    vacuum_cron: str | None = None
    verify_cron: str | None = None
    timezone: str | None = None

    @classmethod
    def get_spec(cls) -> dg.ComponentTypeSpec:
        return dg.ComponentTypeSpec(tags=["deltalake", "polars"])

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        options = self.model_dump(
            include=set(LakehouseComponent.model_fields) - {"datasets"}, exclude_none=True
        )
        for option, kind in (("storage", Storage), ("retention", Retention), ("spark", Spark)):
            if option in options:
                options[option] = kind(**options[option])
        named = [self.datasets] if isinstance(self.datasets, str) else self.datasets
        built = build_definitions(*(_find(it, context) for it in named), **options)
        return _KeepingAssets(
            built.assets, built.schedules, built.sensors, built.jobs, built.resources
        )


class _KeepingAssets(dg.Definitions):
    """Dagster copies a component's assets to label them, and a copy merges with no other set.

    The method that copies is not public, and nothing public prevents it.
    """

    def with_definition_metadata_update(self, update: Callable[[Any], Any]) -> dg.Definitions:
        rest = dg.Definitions(None, self.schedules, self.sensors, self.jobs, self.resources)
        return dg.Definitions.merge(
            dg.Definitions(self.assets), rest.with_definition_metadata_update(update)
        )


def _find(reference: str, context: dg.ComponentLoadContext) -> Declared:
    module, _, attribute = reference.partition(":")
    package = context.defs_relative_module_name(context.path) if module.startswith(".") else None
    wrong = f"{context.path}: datasets names {reference!r}, but there is no"
    try:
        found = import_module(module, package) if module else None
    except ModuleNotFoundError as error:
        raise DeclarationError(f"{wrong} module {error.name}. {_DATASETS}") from error
    if found is None or (attribute and not hasattr(found, attribute)):
        raise DeclarationError(f"{wrong} {attribute or 'name'} in that module. {_DATASETS}")
    declared: Declared = getattr(found, attribute) if attribute else found
    return declared
