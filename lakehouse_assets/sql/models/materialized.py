"""Materialized views as datasets, so that the step of any view refreshes them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.delta.state.views import materialized_view, plain_view
from lakehouse_assets.erasure.search.former_columns import ever_read
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.names import is_table_name
from lakehouse_assets.model.pipeline import gather
from lakehouse_assets.model.properties import (
    DELETION_VECTORS,
    FILE_RETENTION,
    ICEBERG,
    LOG_RETENTION,
    MATERIALIZED_VIEW,
    MAX_LAG,
)
from lakehouse_assets.sql.analyzer.tables import PlainViewError, Tables
from lakehouse_assets.sql.models.function import Query, SqlFunction
from lakehouse_assets.state.views import ViewDefinition


class StoredViews:
    """Follows a definition's names through plain views, down to tables. `declared` are known."""

    def __init__(self, catalog: Catalog, declared: Sequence[Dataset] = ()) -> None:
        self._catalog = catalog
        self._known = {it.name: it for it in declared if it.kind != "external"}

    def defined(
        self, name: str, definition: ViewDefinition, replaces: str | None, trail: Sequence[str] = ()
    ) -> Dataset:
        """The dataset of a query, with no options. `trail` has the views that led here."""
        inputs: list[Dataset] = []
        function = self._function(definition, inputs, [*trail, name])
        function.replaces = replaces
        return Dataset(
            name=name,
            layer="silver" if name.startswith("silver.") else "gold",
            inputs=tuple(inputs),
            function=function,
            strategy=definition.strategy,
            descriptions=definition.comments,
        )

    def stored(self, snapshot: Snapshot, trail: Sequence[str] = ()) -> Dataset:
        """The dataset of a materialized view, with the options that its table has now."""
        name, metadata = snapshot.name, snapshot.metadata
        if name not in self._known:
            definition = materialized_view(snapshot)
            assert definition is not None
            text = metadata.properties[MATERIALIZED_VIEW]
            self._known[name] = replace(
                self.defined(name, definition, text, trail),
                partition_by=tuple(metadata.partition_by),
                cluster_by=tuple(snapshot.cluster_by),
                deletion_vectors=metadata.is_on(DELETION_VECTORS),
                iceberg=metadata.is_on(ICEBERG),
                # A retention that the table states must not go back to the lakehouse's.
                properties={k: v for k, v in metadata.properties.items() if _is_setting(k)},
            )
        return self._known[name]

    def _function(
        self, definition: ViewDefinition, inputs: list[Dataset], trail: Sequence[str]
    ) -> SqlFunction:
        query = Query(definition.query, "spark", f"The query of {trail[-1]}")
        tables, found = Tables(self._catalog, definition.schema, definition.catalog), {}
        with query.blamed():
            for name in query.tables:
                log = self._by_name(tables.located(name))
                if log.name in trail:
                    circle = " -> ".join([*trail[trail.index(log.name) :], log.name])
                    raise SqlError(f"Views cannot read each other in a circle: {circle}.", name.at)
                table: int | SqlFunction
                try:
                    tables.existing(name)
                except PlainViewError:
                    with explained(log.name):
                        table = self._function(plain_view(log), inputs, [*trail, log.name])
                else:
                    if (dataset := self._input(log, trail)) not in inputs:
                        inputs.append(dataset)
                    table = inputs.index(dataset)
                found[str(name).lower()] = table
        return SqlFunction(query, found, definition.columns)

    def _by_name(self, log: Log) -> Log:
        """A table of the catalog goes by its name, also where a query gives its folder."""
        uri = self._catalog.branched(log.store.uri)
        name = ".".join(PurePath(uri).parts[-2:])
        is_named = is_table_name(name) and self._catalog.location(name) == uri
        return self._catalog.named(name) if is_named else log

    def _input(self, log: Log, trail: Sequence[str]) -> Dataset:
        if not is_table_name(log.name):
            name = f"delta.at_{digest_of(log.store.uri)[:12]}"
            elsewhere = Dataset(name=name, layer="external", uri=log.store.uri)
            return self._known.setdefault(name, elsewhere)
        if log.name not in self._known:
            with explained(log.name):
                snapshot = load_snapshot(log)
            if MATERIALIZED_VIEW in snapshot.metadata.properties:
                return self.stored(snapshot, trail)
        return self._known.setdefault(log.name, Dataset(name=log.name, layer="external"))


def with_materialized_views(catalog: Catalog, datasets: Sequence[Dataset]) -> tuple[Dataset, ...]:
    """The datasets, and the materialized views that hold rows made from theirs."""
    with explained(catalog.root):
        views = [it for it in catalog.snapshots() if MATERIALIZED_VIEW in it.metadata.properties]
    sources = {name for it in datasets for name in (it.name, it.quarantine) if name}
    readers: dict[str, Snapshot] = {}
    while found := [it for it in views if it.name not in readers and _reads(it, sources)]:
        readers |= {it.name: it for it in found}
        sources |= readers.keys()
    stored = StoredViews(catalog, datasets)
    try:
        return gather(datasets, [stored.stored(it) for it in readers.values()])
    except LakehouseError as error:
        cause = (
            "A materialized view may hold the data, and cannot be refreshed. Replace or drop it."
        )
        error.args = (f"Nothing was erased. {cause} {error}",)
        raise


def _reads(view: Snapshot, names: set[str]) -> bool:
    """Whether it reads one of them, or did so in a version that it still has."""
    with suppress(LakehouseError):
        now = {it.name for it in standing(view).content.tables_read}
        return not names.isdisjoint(now | ever_read(view))
    return True  # Its state is damaged, so there is no telling.


def _is_setting(key: str) -> bool:
    return key in (MATERIALIZED_VIEW, FILE_RETENTION, LOG_RETENTION, MAX_LAG)
