"""The keys of our Dagster resources, and opening the lakehouse that they describe."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from lakehouse_assets.delta.branching.branches import open_branch
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.maintenance.tables import OwnTable, own_tables
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.environment import from_environment
from lakehouse_assets.model.locations import absolute
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.resources.storage import Storage

STORAGE_KEY = "lakehouse_storage"
RETENTION_KEY = "lakehouse_retention"
SPARK_KEY = "lakehouse_spark"
PROJECT_KEY = "lakehouse_project"
SHOW_VALUES_KEY = "lakehouse_show_values"
IO_KEY = "lakehouse_io"
DATASETS_KEY = "lakehouse_datasets"

REQUIRED = frozenset({STORAGE_KEY, RETENTION_KEY, PROJECT_KEY, SHOW_VALUES_KEY})
"""The resources of every step and sensor. Only a table that runs on Spark requires that one."""


@dataclass(frozen=True)
class Binding:
    """The names of one set of definitions: `lakehouse_sales_refresh` if its name is "sales"."""

    name: str | None = None

    def named(self, plain: str) -> str:
        """The name of the job, op, sensor or resource that is `plain` in a set with no name."""
        return plain.replace("lakehouse", f"lakehouse_{self.name}", 1) if self.name else plain

    @property
    def required(self) -> set[str]:
        return set(map(self.named, REQUIRED))

    def of(self, resources: Any) -> Any:
        """The set's own among a context's resources, under their plain keys."""
        keys = {plain: self.named(plain) for plain in (*REQUIRED, SPARK_KEY)}
        return SimpleNamespace(
            **{
                plain: getattr(resources, it)
                for plain, it in keys.items()
                if hasattr(resources, it)
            }
        )


def open_runner(resources: Any) -> Runner:
    """A runner for the resources that `Binding.of` gives."""
    storage = getattr(resources, STORAGE_KEY)
    return Runner(
        root_of(storage),
        storage.landing,
        resolved_options(storage),
        getattr(resources, RETENTION_KEY),
        getattr(resources, SPARK_KEY, None),
        project=getattr(resources, PROJECT_KEY),
    )


def root_of(storage: Storage) -> str:
    """Where the tables lie: under the storage's branch, if it names one."""
    if storage.branch is None:
        return storage.root
    original = Catalog(absolute(storage.root), resolved_options(storage))
    return open_branch(original, storage.branch).root


def open_tables(resources: Any, datasets: Sequence[Dataset]) -> list[OwnTable]:
    runner = open_runner(resources)
    return own_tables(runner.catalog, datasets, getattr(resources, RETENTION_KEY), runner.project)


def resolved_options(storage: Storage) -> dict[str, str] | None:
    """The storage options with their variables read, or None if there are none."""
    given = (storage.storage_options or {}).items()
    return {k: from_environment(v, f'lh.Storage: the option "{k}"') for k, v in given} or None
