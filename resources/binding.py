"""The resources, put to work."""

import re
from collections.abc import Sequence
from typing import Any

import dagster as dg

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.maintenance.tables import OwnTable, own_tables
from lakehouse_assets.model.dataset import Dataset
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
    options: dict[str, Any] = {}
    for name, given in (storage.storage_options or {}).items():
        value = given.get_value() if isinstance(given, dg.EnvVar) else given
        if value is None and isinstance(given, dg.EnvVar):
            raise DeclarationError(
                f'lh.Storage: the option "{name}" comes from the environment variable '
                f"{given.env_var_name}, which is not set. Set it where Dagster runs."
            )
        options[name] = value
    return options
