"""The resources, put to work."""

import re
from collections.abc import Sequence

import dagster as dg

from lakehouse_assets.maintenance.tables import OwnTable, own_tables
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.environment import from_environment
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.resources.retention import Retention
from lakehouse_assets.resources.spark import Spark
from lakehouse_assets.resources.storage import Storage

STORAGE_KEY = "lakehouse_storage"
RETENTION_KEY = "lakehouse_retention"
SPARK_KEY = "lakehouse_spark"

_SECRET_NAME = re.compile("secret|key|token|password|credential|sas|service_account", re.IGNORECASE)


def open_runner(storage: Storage, retention: Retention, spark: Spark | None = None) -> Runner:
    return Runner(
        storage.root, storage.landing, resolved_options(storage) or None, retention, spark
    )


def open_tables(
    storage: Storage, retention: Retention, datasets: Sequence[Dataset]
) -> list[OwnTable]:
    return own_tables(open_runner(storage, retention).catalog, datasets, retention)


def redact(text: str, storage: Storage) -> str:
    """Blank the secrets in a message that Dagster will keep."""
    for name, given in (storage.storage_options or {}).items():
        value = given.get_value() if isinstance(given, dg.EnvVar) else str(given)
        if value and _SECRET_NAME.search(name):
            text = text.replace(value, "***")
    return text


def resolved_options(storage: Storage) -> dict[str, str]:
    given = (storage.storage_options or {}).items()
    return {
        name: from_environment(value, f'lh.Storage: the option "{name}"') for name, value in given
    }
