"""A pipeline as a Dagster code location."""

import dagster as dg

from lakehouse_assets.assets.table import build_asset
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.pipeline import Declared, gather
from lakehouse_assets.resources.retention import Retention
from lakehouse_assets.resources.storage import Storage
from lakehouse_assets.schedules.sensors import build_sensors

REFRESH_JOB = "lakehouse_refresh"
STORAGE_KEY = "lakehouse_storage"
RETENTION_KEY = "lakehouse_retention"
DATASETS_KEY = "lakehouse_datasets"


def build_definitions(
    *datasets: Declared, storage: Storage | None = None, retention: Retention | None = None
) -> dg.Definitions:
    """Give the datasets' assets, job, sensors and resources, ready to merge with your own."""
    for option, given, kind in (("storage", storage, Storage), ("retention", retention, Retention)):
        if given is not None and not isinstance(given, kind):
            raise DeclarationError(
                f"lh.build_definitions: {option} takes lh.{kind.__name__}(...), "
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
    assets = [build_asset(dataset) for dataset in tables]
    job = dg.define_asset_job(
        REFRESH_JOB,
        selection=dg.AssetSelection.assets(*assets),
        description="Brings every table up to date with its files and inputs.",
    )
    return dg.Definitions(
        assets=assets,
        jobs=[job],
        sensors=build_sensors(tables, REFRESH_JOB),
        resources={
            STORAGE_KEY: storage or Storage(),
            RETENTION_KEY: retention or Retention(),
            # A resource survives `Definitions.merge`, so the command can find the pipeline here.
            DATASETS_KEY: pipeline,
        },
    )
