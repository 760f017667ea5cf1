"""A pipeline as a Dagster code location."""

import warnings
from collections.abc import Sequence
from typing import Any

import dagster as dg

from lakehouse_assets.assets.specs import landing_spec
from lakehouse_assets.assets.table import build_asset, check_names
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.pipeline import Declared, gather
from lakehouse_assets.resources.binding import (
    PROJECT_KEY,
    RETENTION_KEY,
    SHOW_VALUES_KEY,
    SPARK_KEY,
    STORAGE_KEY,
)
from lakehouse_assets.resources.io import IO_KEY, build_io_manager
from lakehouse_assets.resources.retention import Retention
from lakehouse_assets.resources.spark import Spark
from lakehouse_assets.resources.storage import Storage
from lakehouse_assets.schedules.compaction_sensor import build_compaction_sensor
from lakehouse_assets.schedules.history import parent_keys
from lakehouse_assets.schedules.jobs.maintenance import build_compact_job, build_vacuum_job
from lakehouse_assets.schedules.jobs.nightly import build_schedule
from lakehouse_assets.schedules.jobs.restore import build_restore_job
from lakehouse_assets.schedules.jobs.verifying import VERIFY, verify_checks
from lakehouse_assets.schedules.sensors import build_sensors

REFRESH_JOB = "lakehouse_refresh"
DATASETS_KEY = "lakehouse_datasets"


def build_definitions(
    *datasets: Declared,
    storage: Storage | None = None,
    retention: Retention | None = None,
    spark: Spark | None = None,
    project: str | None = None,
    show_values: bool = False,
    compact_cron: str = "0 2 * * *",
    vacuum_cron: str = "0 3 * * *",
    verify_cron: str = "0 4 * * *",
    timezone: str = "UTC",
) -> dg.Definitions:
    """Give the datasets' assets, jobs, sensors, schedules and resources, to merge with your own."""
    for given, kind in ((storage, Storage), (retention, Retention), (spark, Spark)):
        if given is not None and not isinstance(given, kind):
            raise DeclarationError(
                f"lh.build_definitions: {kind.__name__.lower()} takes lh.{kind.__name__}(...), "
                f"not a {type(given).__name__}."
            )
    if not isinstance(show_values, bool):
        raise DeclarationError(
            f"lh.build_definitions: show_values is {show_values!r}. Give True or False."
        )
    if project is not None and not (isinstance(project, str) and project.strip()):
        raise DeclarationError(
            f'lh.build_definitions: project is {project!r}. Give a name, such as "shop".'
        )
    pipeline = gather(*datasets)
    # An external table is only named as a dependency, so that a user's asset can own its key.
    tables = [dataset for dataset in pipeline if dataset.kind != "external"]
    if not tables:
        raise DeclarationError(
            "lh.build_definitions: every dataset is external, so there is nothing to refresh. "
            "Pass a bronze, silver or gold dataset."
        )
    check_names(tables)
    assets = [build_asset(dataset) for dataset in tables]
    code_versions = {key: it.get_asset_spec(key).code_version for it in assets for key in it.keys}
    job = dg.define_asset_job(
        REFRESH_JOB,
        selection=(dg.AssetSelection.assets(*assets) | _input_checks(tables))
        - verify_checks(tables),
        description="Brings every table up to date with its files and inputs.",
    )
    if retention is not None and (unused := retention.unused_overrides(tables)):
        warnings.warn(
            f"lh.Retention: no layer or table here is named {', '.join(unused)}.", stacklevel=2
        )
    compact, vacuum = build_compact_job(pipeline), build_vacuum_job(pipeline)
    verify = dg.define_asset_job(
        VERIFY,
        selection=verify_checks(tables),
        description="Compares a slice of each silver and gold table with a recomputation.",
    )
    scheduled: list[tuple[Any, str, str]] = [
        (compact, "compact_cron", compact_cron),
        (vacuum, "vacuum_cron", vacuum_cron),
        *([(verify, "verify_cron", verify_cron)] if any(not it.source for it in tables) else []),
    ]
    return dg.Definitions(
        assets=[*assets, *(landing_spec(dataset) for dataset in tables if dataset.source)],
        jobs=[job, *(it for it, _, _ in scheduled), build_restore_job(pipeline)],
        sensors=[
            *build_sensors(tables, code_versions, REFRESH_JOB),
            build_compaction_sensor(pipeline, compact.name),
        ],
        schedules=[build_schedule(*each, timezone) for each in scheduled],
        resources={
            STORAGE_KEY: storage or Storage(),
            RETENTION_KEY: retention or Retention(),
            SPARK_KEY: spark or Spark(),
            PROJECT_KEY: project,
            SHOW_VALUES_KEY: show_values,
            IO_KEY: build_io_manager(pipeline),
            # A resource survives `Definitions.merge`, so the command can find the pipeline here.
            DATASETS_KEY: pipeline,
        },
    )


def _input_checks(tables: Sequence[Dataset]) -> dg.AssetSelection:
    """The user's checks on inputs that no asset computes, which can then run before a refresh."""
    inputs = list(dict.fromkeys(key for it in tables for key in parent_keys(it)))
    computed = dg.AssetSelection.assets(*inputs).materializable()
    return dg.AssetSelection.checks_for_assets(*inputs) - computed
