"""Turns SQL models into datasets, by finding each one's inputs from the names in its text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.expressions.errors import SqlError, suggest
from lakehouse_assets.expressions.parser.tokens import Name
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.pipeline import Declared, Models, flatten, gather
from lakehouse_assets.sql.models.columns import check_columns
from lakehouse_assets.sql.models.function import Query, SqlFunction


@dataclass(frozen=True)
class Model:
    """A view that still lacks its inputs and its function."""

    dataset: Dataset
    query: Query
    description: str | None = None


@dataclass(frozen=True)
class Given:
    """The datasets that were passed with the models, by name in lower case."""

    direct: Mapping[str, Dataset]
    with_upstream: Mapping[str, Dataset]

    @classmethod
    def of(cls, declared: Iterable[Declared]) -> "Given":
        direct = list(flatten(declared))
        known = {it.name.lower(): it for it in gather(direct)} if direct else {}
        return cls({it.name.lower(): known[it.name.lower()] for it in direct}, known)


def view_named(name: str, file: str) -> Dataset:
    """Only the schema `silver` has silver's defaults. Gold's suit every reader."""
    schema = name.partition(".")[0]
    return Dataset(
        name=name,
        layer="silver" if schema == "silver" else "gold",
        deletion_vectors=schema == "silver",
        group_name=schema,
        kinds=frozenset({"sql", "deltalake"}),
        declared_at=(file, 1),
    )


def connect(
    models: Sequence[Model],
    given: Given,
    relations: Mapping[str, str] | None = None,
    seeds: Sequence[Dataset] = (),
) -> Models:
    """`relations` has the table behind each name that means another, as dbt's three parts do."""
    own = {it.dataset.name: it for it in models}
    for name, model in own.items():
        if (twin := given.with_upstream.get(name)) and twin.kind != "external":
            raise DeclarationError(
                f"{model.query.origin} is the table {name}, and so is a dataset. Rename one."
            )
    known = {**given.with_upstream, **{it.name: it for it in seeds}}
    names = _Names([*own, *given.direct], [*own, *known], relations or {})
    reads = {name: names.inputs_of(model) for name, model in own.items()}
    graph = {name: [each.name.lower() for each in it.inputs] for name, it in known.items()}
    graph |= {name: list(tables.values()) for name, tables in reads.items()}
    try:
        order = [name for name in TopologicalSorter(graph).static_order() if name in own]
    except CycleError as error:
        raise _circle(error.args[1][::-1], own, reads) from None
    for name in order:
        model, inputs = own[name], sorted(set(graph[name]))
        places = {str(written).lower(): inputs.index(it) for written, it in reads[name].items()}
        function = SqlFunction(model.query, places, description=model.description)
        passed = [known[each] for each in inputs if each not in own]
        above = (it.name.lower() for it in gather(passed)) if passed else ()
        known[name] = replace(
            model.dataset,
            inputs=tuple(known[each] for each in inputs),
            linked=tuple(known[each] for each in above if each in own),
            function=function,
        )
    datasets = [*seeds, *(known[name] for name in order)]
    check_columns(gather(datasets))
    return Models(datasets)


@dataclass(frozen=True)
class _Names:
    near: Sequence[str]
    """The models and the datasets that were passed, which a bare name means first."""
    known: Sequence[str]
    relations: Mapping[str, str]
    catalogs: list[str] = field(default_factory=list)
    """Those that names have had so far. A lakehouse is one catalog, so only the first counts."""

    def inputs_of(self, model: Model) -> dict[Name, str]:
        with model.query.blamed():
            return {name: self._find(name, model.dataset.name) for name in model.query.tables}

    def _find(self, name: Name, reader: str) -> str:
        written = str(name).lower()
        if written in self.relations:
            return self.relations[written]
        written = written.removeprefix("spark_catalog.")
        if written.count(".") == 2 and not self.relations:
            catalog, _, written = written.partition(".")
            self.catalogs.append(catalog)
            if catalog != self.catalogs[0]:
                raise SqlError(
                    f'A lakehouse is one catalog, which another name calls "{self.catalogs[0]}". '
                    f'If "{catalog}" means it too, leave that out.',
                    name.at,
                )
        if written in self.known:
            return written
        for tables in (self.near, self.known):
            # gold/orders.sql may well read FROM orders, and mean silver's.
            found = sorted({it for it in tables if it.partition(".")[2] == written} - {reader})
            if found[1:]:
                raise SqlError(f'"{name}" could be {" or ".join(found)}. Add its schema.', name.at)
            if found:
                return found[0]
        if reader.partition(".")[2] == written:
            return reader
        last = name.parts[-1].lower()
        alike = [it for it in self.known if it.partition(".")[2] == last and it != reader]
        spelled = self.known if name.parts[1:] else [it.partition(".")[2] for it in self.known]
        advice = suggest(alike[0] if alike else written, dict.fromkeys(alike or spelled), "tables")
        raise SqlError(
            f'There is no table "{name}". {advice} Any table but a model must be passed as a '
            'dataset, or as lh.external("schema.table").',
            name.at,
        )


def _circle(
    circle: Sequence[str], models: Mapping[str, Model], reads: Mapping[str, Mapping[Name, str]]
) -> DeclarationError:
    """`circle` lists tables of which each reads the next, and ends with its first."""
    places = [
        models[reader].query.place(name.at)
        for reader, table in pairwise(circle)
        for name, found in reads.get(reader, {}).items()
        if found == table
    ]
    cause = (
        f"The models read each other in a circle, or cycle: {' -> '.join(circle)}. A table "
        "cannot be computed from itself; remove one of these inputs."
    )
    return DeclarationError("\n".join([cause, *places]))
