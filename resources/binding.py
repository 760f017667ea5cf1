"""The keys of our Dagster resources, and opening the lakehouse that they describe."""

from collections.abc import Sequence
from typing import Any

from lakehouse_assets.maintenance.tables import OwnTable, own_tables
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.environment import from_environment
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.resources.storage import Storage

STORAGE_KEY = "lakehouse_storage"
RETENTION_KEY = "lakehouse_retention"
SPARK_KEY = "lakehouse_spark"
PROJECT_KEY = "lakehouse_project"
SHOW_VALUES_KEY = "lakehouse_show_values"

REQUIRED = frozenset({STORAGE_KEY, RETENTION_KEY, PROJECT_KEY, SHOW_VALUES_KEY})
"""The resources of every step and sensor. Only a table that runs on Spark requires that one."""


def open_runner(resources: Any) -> Runner:
    """A runner for the resources of a step's or a sensor's context."""
    storage = getattr(resources, STORAGE_KEY)
    return Runner(
        storage.root,
        storage.landing,
        resolved_options(storage),
        getattr(resources, RETENTION_KEY),
        getattr(resources, SPARK_KEY, None),
        project=getattr(resources, PROJECT_KEY),
    )


def open_tables(resources: Any, datasets: Sequence[Dataset]) -> list[OwnTable]:
    runner = open_runner(resources)
    return own_tables(runner.catalog, datasets, getattr(resources, RETENTION_KEY), runner.project)


def resolved_options(storage: Storage) -> dict[str, str] | None:
    """The storage options with their variables read, or None if there are none."""
    given = (storage.storage_options or {}).items()
    return {k: from_environment(v, f'lh.Storage: the option "{k}"') for k, v in given} or None
