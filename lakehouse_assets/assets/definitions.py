"""A pipeline as a Dagster code location."""

import warnings

import dagster as dg

from lakehouse_assets.assets.specs import landing_spec
from lakehouse_assets.assets.table import build_asset, check_names
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.pipeline import Declared, gather
from lakehouse_assets.resources.binding import RETENTION_KEY, SPARK_KEY, STORAGE_KEY
from lakehouse_assets.resources.io import IO_KEY, build_io_manager
from lakehouse_assets.resources.retention import Retention
from lakehouse_assets.resources.spark import Spark
from lakehouse_assets.resources.storage import Storage
from lakehouse_assets.schedules.compaction_sensor import build_compaction_sensor
from lakehouse_assets.schedules.maintenance_jobs import build_compact_job, build_vacuum_job
from lakehouse_assets.schedules.nightly import build_schedule
from lakehouse_assets.schedules.restore_job import build_restore_job
from lakehouse_assets.schedules.sensors import build_sensors

REFRESH_JOB = "lakehouse_refresh"
DATASETS_KEY = "lakehouse_datasets"


def build_definitions(
    *datasets: Declared,
    storage: Storage | None = None,
    retention: Retention | None = None,
    spark: Spark | None = None,
    compact_cron: str = "0 2 * * *",
    vacuum_cron: str = "0 3 * * *",
    timezone: str = "UTC",
) -> dg.Definitions:
    """Give the datasets' assets, jobs, sensors, schedules and resources, to merge with your own."""
    for given, kind in ((storage, Storage), (retention, Retention), (spark, Spark)):
        if given is not None and not isinstance(given, kind):
            raise DeclarationError(
                f"lh.build_definitions: {kind.__name__.lower()} takes lh.{kind.__name__}(...), "
                f"not a {type(given).__name__}."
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
        selection=dg.AssetSelection.assets(*assets),
        description="Brings every table up to date with its files and inputs.",
    )
    if retention is not None and (unused := retention.unused_overrides(tables)):
        warnings.warn(
            f"lh.Retention: no layer or table here is named {', '.join(unused)}.", stacklevel=2
        )
    compact, vacuum = build_compact_job(pipeline), build_vacuum_job(pipeline)
    return dg.Definitions(
        assets=[*assets, *(landing_spec(dataset) for dataset in tables if dataset.source)],
        jobs=[job, compact, vacuum, build_restore_job(pipeline)],
        sensors=[
            *build_sensors(tables, code_versions, REFRESH_JOB),
            build_compaction_sensor(pipeline, compact.name),
        ],
        schedules=[
            build_schedule(compact, "compact_cron", compact_cron, timezone),
            build_schedule(vacuum, "vacuum_cron", vacuum_cron, timezone),
        ],
        resources={
            STORAGE_KEY: storage or Storage(),
            RETENTION_KEY: retention or Retention(),
            SPARK_KEY: spark or Spark(),
            IO_KEY: build_io_manager(pipeline),
            # A resource survives `Definitions.merge`, so the command can find the pipeline here.
            DATASETS_KEY: pipeline,
        },
    )
