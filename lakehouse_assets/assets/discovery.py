"""Reading a pipeline back from a user's `Definitions`, for the command line."""

from collections.abc import Collection, Sequence
from types import ModuleType

import dagster as dg

from lakehouse_assets.assets.served import Served
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.environment import from_environment
from lakehouse_assets.model.locations import absolute, default_landing, default_root
from lakehouse_assets.resources.storage import Storage


def find_pipeline(module: ModuleType) -> tuple[dg.Definitions | None, tuple[Served, ...]]:
    """The module's `defs`, if they include any of `build_definitions`, and what those serve."""
    defs = getattr(module, "defs", None)
    resources = defs.resources if isinstance(defs, dg.Definitions) else None
    sets = tuple(it for it in (resources or {}).values() if isinstance(it, Served))
    return defs if sets else None, sets


def sets_meant(
    sets: Sequence[Served], tables: Collection[str], root: str | None
) -> tuple[Served, ...]:
    """The sets that a command works on. They have the same settings, as it opens one lakehouse."""

    def is_meant(served: Served) -> bool:
        if tables:
            return any(it.dataset.name in tables for it in served.built)
        own = declared_locations(served.settings.storage).get("root") or default_root()
        return root is not None and absolute(root) == absolute(own)

    meant = [it for it in sets if is_meant(it)] or sets
    if len(settings := {it.settings.identity for it in meant}) > 1:
        names = ", ".join(it.resources.binding.name or "the one with no name" for it in meant)
        raise DeclarationError(
            f"The pipeline merges definitions whose settings differ ({names}), and a command works "
            "with one storage, retention and project. Name tables of one, or pass its --root."
        )
    return tuple(it for it in sets if it.settings.identity in settings)


def declared_locations(storage: Storage) -> dict[str, str]:
    """The root and the landing folder, where the pipeline's `Storage` overrides the default."""
    declared = {}
    for option, default in (("root", default_root()), ("landing", default_landing())):
        given = getattr(storage, option)
        location = given.get_value() if isinstance(given, dg.EnvVar) else given
        if location and location != default:
            declared[option] = location
    return declared


def declared_branch(storage: Storage) -> str | None:
    """The branch that the pipeline's `Storage` names. A variable that names none is refused."""
    if not isinstance(storage.branch, dg.EnvVar):
        return storage.branch
    return str(from_environment(storage.branch, "lh.Storage: branch"))
