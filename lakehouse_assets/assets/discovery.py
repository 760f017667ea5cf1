"""Reading a pipeline back from a user's `Definitions`, for the command line."""

from types import ModuleType

import dagster as dg

from lakehouse_assets.assets.definitions import DATASETS_KEY
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.locations import default_landing, default_root
from lakehouse_assets.resources.binding import (
    RETENTION_KEY,
    SPARK_KEY,
    STORAGE_KEY,
    resolved_options,
)
from lakehouse_assets.resources.retention import Retention
from lakehouse_assets.resources.spark import Spark


def find_pipeline(module: ModuleType) -> tuple[dg.Definitions | None, tuple[Dataset, ...]]:
    """The module's `defs` and their datasets, if they include those of `build_definitions`."""
    defs = getattr(module, "defs", None)
    if isinstance(defs, dg.Definitions) and defs.resources and DATASETS_KEY in defs.resources:
        return defs, defs.resources[DATASETS_KEY]
    return None, ()


def declared_settings(defs: dg.Definitions) -> tuple[dict[str, str] | None, Retention]:
    """The pipeline's storage options, and its retention."""
    resources = defs.resources or {}
    return resolved_options(resources[STORAGE_KEY]), resources[RETENTION_KEY]


def declared_spark(defs: dg.Definitions) -> Spark | None:
    return (defs.resources or {}).get(SPARK_KEY)


def declared_locations(defs: dg.Definitions) -> dict[str, str]:
    """The root and the landing folder, where the pipeline's `Storage` overrides the default."""
    storage = (defs.resources or {})[STORAGE_KEY]
    declared = {}
    for option, default in (("root", default_root()), ("landing", default_landing())):
        given = getattr(storage, option)
        location = given.get_value() if isinstance(given, dg.EnvVar) else given
        if location and location != default:
            declared[option] = location
    return declared
