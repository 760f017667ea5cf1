"""Datasets gathered into one graph."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from types import ModuleType

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.dataset import Dataset

Declared = Dataset | ModuleType | Iterable["Declared"]


class UnknownModelError(DeclarationError, KeyError):
    """No model has the name that was looked up."""

    __str__ = Exception.__str__


class Models:
    """What `lh.sql_models` and `lh.dbt_models` declare: datasets to iterate over, or to look up."""

    def __init__(self, datasets: Iterable[Dataset]) -> None:
        self._datasets = tuple(datasets)

    def __iter__(self) -> Iterator[Dataset]:
        return iter(self._datasets)

    def __len__(self) -> int:
        return len(self._datasets)

    def __contains__(self, item: object) -> bool:
        return bool(self._named(item)) if isinstance(item, str) else item in self._datasets

    def __getitem__(self, name: str) -> Dataset:
        """The model `schema.table`, in any case. The schema can be left out if only one fits."""
        if len(found := self._named(str(name))) != 1:
            cause = f'"{name}" is ambiguous' if found else f'There is no model "{name}"'
            names = ", ".join(sorted(it.name for it in found or self))
            raise UnknownModelError(f"{cause}. Give one of {names}.")
        return found[0]

    def __repr__(self) -> str:
        return f"<Models {', '.join(it.name for it in self)}>"

    def _named(self, name: str) -> list[Dataset]:
        return [it for it in self if name.lower() in (it.name, it.name.partition(".")[2])]


def gather(*declared: Declared) -> tuple[Dataset, ...]:
    """The datasets and everything upstream of them, in topological order."""
    by_name: dict[str, Dataset] = {}
    pending = list(flatten(declared))
    if not pending:
        raise DeclarationError("No datasets were given. Pass datasets, or a module that has some.")
    seen: set[Dataset] = set()
    for dataset in pending:
        if dataset not in seen:
            seen.add(dataset)
            # Names that differ only in case would share a folder on some file systems.
            folded = dataset.name.lower()
            by_name[folded] = _one_of(by_name.get(folded), dataset)
            pending += [*dataset.upstream, *dataset.linked]
    graph = {name: [item.name.lower() for item in it.upstream] for name, it in by_name.items()}
    for name, owner in by_name.items():
        if owner.quarantine and (twin := by_name.get(owner.quarantine.lower())):
            if twin.kind != "external":
                raise DeclarationError(
                    f"{twin.name} is the quarantine table of {owner.name}. Rename one of them."
                )
            graph[twin.name.lower()].append(name)
    try:
        return tuple(by_name[name] for name in TopologicalSorter(graph).static_order())
    except CycleError as error:
        has_rules = any(by_name[it].referenced for it in error.args[1])
        or_rule = ", or an lh.references, whose table is refreshed first" * has_rules
        raise DeclarationError(
            f"The pipeline has a cycle: {' -> '.join(error.args[1])}. "
            f"A table cannot be computed from itself; remove one of these inputs{or_rule}."
        ) from None


def _one_of(known: Dataset | None, other: Dataset) -> Dataset:
    """Choose between datasets of one name: a declared one wins over `lh.external`."""
    if known is None:
        return other
    if known.name == other.name and known.uri == other.uri:
        if other.kind == "external":
            return known
        if known.kind == "external":
            return other
    raise DeclarationError(
        f'Two datasets are named {other.name}. Rename one, or give it name="...".'
    )


def flatten(declared: Iterable[Declared]) -> Iterator[Dataset]:
    for item in declared:
        if isinstance(item, Dataset):
            yield item
        elif isinstance(item, ModuleType):
            yield from flatten(it for it in vars(item).values() if isinstance(it, Dataset | Models))
        elif isinstance(item, Iterable) and not isinstance(item, str | bytes):
            yield from flatten(item)
        else:
            raise DeclarationError(
                f"{item!r} is not a dataset. Pass what lh.bronze, @lh.silver, @lh.gold or "
                "lh.external gave you, or a module of them."
            )
