"""What a set of definitions serves, as a resource that survives `Definitions.merge`."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dagster as dg

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.explorer.text import log_text
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.resources.binding import Binding, open_runner
from lakehouse_assets.resources.retention import Retention
from lakehouse_assets.resources.spark import Spark
from lakehouse_assets.resources.storage import Storage


@dataclass(frozen=True, eq=False)
class Settings:
    """The arguments of `build_definitions` that bear on how a table is refreshed."""

    storage: Storage
    retention: Retention
    spark: Spark
    project: str | None
    show_values: bool

    @cached_property
    def identity(self) -> Hashable:
        """Equal for settings that say the same."""
        return _frozen([self.storage, self.retention, self.spark, self.project, self.show_values])


@dataclass(frozen=True, eq=False)
class Resources:
    binding: Binding
    by_key: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Built:
    """A dataset's assets, and the resources that they require."""

    dataset: Dataset
    code_version: str | None
    asset: dg.AssetsDefinition
    landing: dg.AssetSpec | None
    resources: Resources


@dataclass(frozen=True, eq=False, repr=False)
class Served:
    settings: Settings
    resources: Resources
    datasets: tuple[Dataset, ...]
    """External ones too, each after its inputs."""
    built: tuple[Built, ...]


def tables_in(context: dg.AssetExecutionContext) -> dict[str, Built]:
    """The tables of every set of definitions that is merged with the run's, quarantines too."""
    found: dict[str, Built] = {}
    for key, resource in context.job_def.resource_defs.items():
        if key.startswith("lakehouse_") and key.endswith("_datasets"):
            with dg.build_init_resource_context(instance=context.instance) as opening:
                served = resource(opening)
            for it in served.built if isinstance(served, Served) else ():
                found |= dict.fromkeys(filter(None, (it.dataset.name, it.dataset.quarantine)), it)
    return found


@contextmanager
def runner_of(context: dg.AssetExecutionContext, binding: Binding) -> Iterator[Runner]:
    """A runner for any set's tables, with its resources as this run has configured them."""
    configured: Any = context.run.run_config.get("resources") or {}
    with dg.build_resources(
        {key: context.job_def.resource_defs[key] for key in binding.required},
        context.instance,
        {key: configured[key] for key in binding.required & configured.keys()},
    ) as resources:
        yield open_runner(binding.of(resources))


def check_roots(
    context: dg.AssetExecutionContext, binding: Binding, runner: Runner, dataset: Dataset
) -> None:
    """Refuse to read an input in one place while Dagster shows it as a table built in another."""
    known = tables_in(context) if dataset.upstream else {}
    for source in dataset.upstream:
        if (owner := known.get(source.name)) and owner.resources.binding != binding:
            with runner_of(context, owner.resources.binding) as theirs:
                written = theirs.catalog.named(source.name).store.uri
            if (read := runner.catalog.named(source.name, source.uri).store.uri) != written:
                raise DeclarationError(
                    f"{dataset.name}: it would read {source.name} at {log_text(read)}, and other "
                    f"definitions here build that asset at {log_text(written)}. Give both the same "
                    f'lh.Storage, or give lh.external("{source.name}", uri) that location.'
                )


def _frozen(value: object) -> Hashable:
    """The type counts, since a `dagster.EnvVar` equals the text of its variable's name."""
    if isinstance(value, dg.ConfigurableResource):
        return type(value), _frozen({it: getattr(value, it) for it in type(value).model_fields})
    if isinstance(value, Mapping):
        return frozenset((key, _frozen(it)) for key, it in value.items())
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return type(value), value if isinstance(value, Hashable) else id(value)
