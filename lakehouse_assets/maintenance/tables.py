"""Listing the tables of a pipeline that maintenance covers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.model.dataset import Dataset, RetentionPolicy
from lakehouse_assets.refresh.expectations.quarantine import quarantine_of
from lakehouse_assets.refresh.steps.ownership import project_of


@dataclass(frozen=True)
class OwnTable:
    log: Log
    properties: Mapping[str, str]
    """The declared properties: a longer retention counts before a refresh has stored it."""
    readers: Sequence[Dataset]
    project: str | None
    owner: Log
    """The table that says which project built this one: itself, unless it is a quarantine."""
    keep: timedelta | None = None

    @property
    def consumers(self) -> list[str]:
        return [it.name for it in self.readers]

    @property
    def name(self) -> str:
        return self.log.name


def own_tables(
    catalog: Catalog,
    datasets: Sequence[Dataset],
    retention: RetentionPolicy | None,
    project: str | None = None,
) -> list[OwnTable]:
    """The table and quarantine of each dataset that is not external, built yet or not."""

    def own(dataset: Dataset, owner: Dataset) -> OwnTable:
        name = dataset.name
        kept = retention.properties(name, dataset.layer) if retention else {}
        readers = [it for it in datasets if name in (source.name for source in it.upstream)]
        return OwnTable(
            catalog.named(name),
            {**kept, **dataset.properties},
            readers,
            project_of(owner, project),
            catalog.named(owner.name),
            dataset.keep,
        )

    return [
        own(table, dataset)
        for dataset in datasets
        if dataset.kind != "external"
        for table in ([dataset, quarantine_of(dataset)] if dataset.quarantine else [dataset])
    ]
