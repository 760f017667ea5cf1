"""Giving sets of definitions the very same assets for the datasets that they share.

Dagster refuses two assets with one key, or two resources, unless they are one object. So a dataset
is built once for the same settings, with the resources of the set that asked first.
"""

from collections.abc import Hashable, Sequence
from weakref import WeakValueDictionary

from lakehouse_assets.assets.served import Built, Resources, Served, Settings
from lakehouse_assets.assets.specs import landing_spec
from lakehouse_assets.assets.table import build_asset
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.resources.asset_metadata import code_version
from lakehouse_assets.resources.binding import (
    IO_KEY,
    PROJECT_KEY,
    RETENTION_KEY,
    SHOW_VALUES_KEY,
    SPARK_KEY,
    STORAGE_KEY,
    Binding,
)
from lakehouse_assets.resources.io import build_io_manager
from lakehouse_assets.schedules.history import has_landing

# Definitions own the values, and an entry goes when the last of them does.
_RESOURCES: WeakValueDictionary[Hashable, Resources] = WeakValueDictionary()
_BUILT: WeakValueDictionary[Hashable, Built] = WeakValueDictionary()


def serve(binding: Binding, settings: Settings, pipeline: Sequence[Dataset]) -> Served:
    resources = _resources(binding, settings, [it for it in pipeline if it.uri])
    built = (_built(it, settings, resources) for it in pipeline if it.kind != "external")
    return Served(settings, resources, tuple(pipeline), tuple(built))


def _resources(binding: Binding, settings: Settings, elsewhere: Sequence[Dataset]) -> Resources:
    plain = {
        STORAGE_KEY: settings.storage,
        RETENTION_KEY: settings.retention,
        SPARK_KEY: settings.spark,
        PROJECT_KEY: settings.project,
        SHOW_VALUES_KEY: settings.show_values,
        IO_KEY: build_io_manager(binding, elsewhere),
    }
    made = Resources(binding, {binding.named(key): it for key, it in plain.items()})
    places = frozenset((it.name, it.uri) for it in elsewhere)
    return _RESOURCES.setdefault((binding, settings.identity, places), made)


def _built(dataset: Dataset, settings: Settings, resources: Resources) -> Built:
    code = code_version(dataset)
    known = _BUILT.get(key := (dataset, code, settings.identity))
    # Other resources under the same keys belong to an earlier load of these definitions.
    if known and (known.resources is resources or known.resources.binding != resources.binding):
        return known
    asset = build_asset(dataset, resources.binding, code)
    landing = landing_spec(dataset) if has_landing(dataset) else None
    _BUILT[key] = built = Built(dataset, code, asset, landing, resources)
    return built
