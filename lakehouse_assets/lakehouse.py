"""The lakehouse, without Dagster."""

import os
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from threading import Event
from typing import TYPE_CHECKING, Any

import polars as pl

from lakehouse_assets.delta.branching.branches import branch_names, drop_branch, open_branch
from lakehouse_assets.delta.diffing.rows import difference
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.snapshot import existing
from lakehouse_assets.delta.operations.creating import create_table
from lakehouse_assets.delta.scan.handover import handing_over
from lakehouse_assets.delta.scan.scanning import skipping_scan
from lakehouse_assets.delta.table import Table
from lakehouse_assets.erasure.everywhere import Request
from lakehouse_assets.erasure.procedure import Erasure
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.maintenance.report import Maintenance
from lakehouse_assets.maintenance.runs import maintain_all
from lakehouse_assets.maintenance.tables import own_tables
from lakehouse_assets.model.dataset import Dataset, RetentionPolicy, Strategy, check_strategy
from lakehouse_assets.model.names import column_names
from lakehouse_assets.model.pipeline import Declared, flatten, gather
from lakehouse_assets.model.properties import check_properties
from lakehouse_assets.model.report import Report
from lakehouse_assets.refresh import runs, verifying
from lakehouse_assets.refresh.consistent.versions import consistent_snapshots
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.retraction.choice import FileNames
from lakehouse_assets.retraction.procedure import retract
from lakehouse_assets.spark.cluster import SparkSettings
from lakehouse_assets.storage.store import caching_writes
from lakehouse_assets.watch.upkeep import Upkeep
from lakehouse_assets.watch.watcher import Watcher

if TYPE_CHECKING:
    from lakehouse_assets.sql.session import Session

Reset = Dataset | str | Iterable[Dataset | str]


class Lakehouse:
    """The tables under `root`, and the files that arrive under `landing`.

    `project` says who declares the tables. By default, the nearest `pyproject.toml` does.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        landing: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, str] | None = None,
        *,
        retention: RetentionPolicy | None = None,
        spark: SparkSettings | None = None,
        project: str | None = None,
    ) -> None:
        self._runner = Runner(root, landing, storage_options, retention, spark, project)
        self._retention, self._spark = retention, spark

    def __repr__(self) -> str:
        return f"<Lakehouse {self._runner.catalog.root}>"

    def refresh(
        self,
        *datasets: Declared,
        strategy: Strategy | None = None,
        reset: Reset = (),
        force: bool = False,
    ) -> dict[str, Report]:
        """Bring the datasets, and all that is upstream of them, up to date.

        `force` lets a reset destroy rows that cannot be rebuilt, or take another project's table.
        """
        with self._runner.cluster.kept(), caching_writes(), handing_over():
            return runs.refresh_all(self._runner, *_checked(datasets, strategy, reset), force=force)

    def watch(
        self, *datasets: Declared, strategy: Strategy | None = None, stop: Event | None = None
    ) -> Generator[tuple[str, Report | Maintenance]]:
        """Keep the datasets current until `stop` is set, or the generator is closed.

        It yields a table's name with each change, failure, recovery and maintenance.
        """
        runner, gathered = self._runner, _checked(datasets, strategy, ())[0]
        upkeep = Upkeep(own_tables(runner.catalog, gathered, self._retention, runner.project))
        return Watcher(runner, gathered, strategy, upkeep).news(stop or Event())

    def plan(
        self,
        *datasets: Declared,
        strategy: Strategy | None = None,
        reset: Reset = (),
        force: bool = False,
    ) -> dict[str, Report]:
        """What `refresh` would decide. Nothing is written."""
        return runs.plan_all(self._runner, *_checked(datasets, strategy, reset), force=force)

    def verify(self, *datasets: Declared) -> dict[str, str]:
        """Compare each table with a recomputation or a replay. A difference is a `VerifyError`."""
        with self._runner.cluster.kept():
            return verifying.verify_all(self._runner, gather(*datasets))

    def maintain(
        self,
        *datasets: Declared,
        retain: timedelta | None = None,
        force: bool = False,
        dry_run: bool = False,
        consumers: Declared = (),
    ) -> dict[str, Maintenance]:
        """Trim, compact, cluster, purge, vacuum and clean the log of each table that needs it.

        `retain` stands in for each table's file retention, and needs `force` below 7 days.
        `consumers` are not maintained, but `keep=` waits for them as it does for the `datasets`.
        """
        runner = self._runner
        chosen = {name for it in gather(*datasets) for name in (it.name, it.quarantine)}
        known = own_tables(
            runner.catalog, gather(datasets, consumers), self._retention, runner.project
        )
        tables = [it for it in known if it.name in chosen]
        return maintain_all(tables, retain=retain, force=force, dry_run=dry_run)

    def erase(
        self,
        *datasets: Declared,
        where: pl.Expr,
        tables: Mapping[Dataset | str, pl.Expr | None] | Mapping[str, pl.Expr | None] | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> Erasure:
        """Take rows out of every table, branch and clone, and their pasts. It cannot be undone."""
        from lakehouse_assets.sql.models.materialized import with_materialized_views

        named = {k.name if isinstance(k, Dataset) else k: v for k, v in (tables or {}).items()}
        asked = gather(*datasets), with_materialized_views, where, named
        with self._runner.cluster.kept():
            return Request(self._runner, *asked, force=force, dry_run=dry_run).carry_out()

    def branch(self, name: str) -> "Lakehouse":
        """A lakehouse that starts as this one stands, copies no data, and never changes this one.

        It is made on first use, and lasts until it is dropped.
        """
        runner = self._runner
        return Lakehouse(
            open_branch(runner.catalog, name).root,
            runner.landing,
            runner.catalog.options,
            retention=self._retention,
            spark=self._spark,
            project=runner.project,
        )

    def branches(self) -> list[str]:
        """The names of this lakehouse's branches, sorted."""
        return branch_names(self._runner.catalog)

    def drop_branch(self, name: str) -> None:
        """Delete a branch and all that it wrote. A vacuum then frees what was kept for it."""
        drop_branch(self._runner.catalog, name)

    def diff(self, dataset: Dataset | str) -> pl.LazyFrame:
        """The rows in which this branch's table differs from the original's, as both are now.

        `_difference` is "added" for a row that only the branch has, and else "removed".
        """
        name, uri = (dataset.name, dataset.uri) if isinstance(dataset, Dataset) else (dataset, None)
        return difference(self._runner.catalog, name, uri).rows.scan()

    def retract(
        self,
        *datasets: Declared,
        files: FileNames,
        deliveries: Collection[int] | None = None,
        force: bool = False,
        dry_run: bool = False,
    ) -> dict[str, Report]:
        """Take files back by their `_file`, so that every table is as if they had never landed.

        `deliveries` picks among files of one name. `force` recomputes a table even if that loses
        other rows.
        """
        runner, gathered = self._runner, gather(*datasets)
        with runner.cluster.kept(), caching_writes(), handing_over():
            return retract(runner, gathered, files, deliveries, force=force, dry_run=dry_run)

    def table(self, name: str | os.PathLike[str] | Dataset) -> Table:
        """The table of a name or a dataset, or the one at a path or URL."""
        catalog = self._runner.catalog
        log = (
            catalog.named(name.name, name.uri)
            if isinstance(name, Dataset)
            else catalog.named_or_at(name)
        )
        with explained(log.name):
            existing(log)
        return Table(log)

    def snapshot(self, *datasets: Declared) -> dict[str, pl.LazyFrame]:
        """Each table's rows, at the newest versions that were computed from the same inputs."""
        tables = [it for it in flatten(datasets) if not it.sink]
        chosen = consistent_snapshots(self._runner.catalog, tables)
        return {name: skipping_scan(it) for name, it in chosen.items()}

    def create(
        self,
        name: str | os.PathLike[str],
        frame_or_schema: pl.DataFrame | pl.LazyFrame | Mapping[str, Any],
        partition_by: str | Sequence[str] = (),
        cluster_by: str | Sequence[str] = (),
        *,
        properties: Mapping[str, str] | None = None,
    ) -> Table:
        """Create a table, as version 0, with these rows or with no rows and this schema."""
        log = self._runner.catalog.named_or_at(name)
        kept = self._retention.properties(log.name) if self._retention else {}
        checked = check_properties(log.name, {**kept, **(properties or {})})
        partitions = column_names(partition_by, "partition_by")
        clusters = column_names(cluster_by, "cluster_by")
        with explained(log.name):
            create_table(log, frame_or_schema, partitions, checked, clusters)
        return Table(log)

    def sql(
        self, text: str, params: Mapping[str, Any] | None = None, *, dialect: str = "spark"
    ) -> pl.DataFrame:
        """Run Delta Lake SQL statements, and give the result of the last.

        With `dialect="duckdb"`, the text is one query, which means what it does in DuckDB.
        """
        if dialect == "spark":
            return self._session.run(text, params)
        return self._session.query(text, params, dialect)

    @cached_property
    def _session(self) -> "Session":
        from lakehouse_assets.sql.session import Session

        return Session(self._runner.catalog, self._retention)


def _checked(
    declared: Sequence[Declared], strategy: Strategy | None, reset: Reset
) -> tuple[Sequence[Dataset], Strategy | None, set[str]]:
    datasets = gather(*declared)
    if strategy is not None:
        check_strategy(strategy)
    given = [reset] if isinstance(reset, Dataset | str) else reset
    names = {each.name if isinstance(each, Dataset) else each for each in given}
    allowed = [dataset.name for dataset in datasets if dataset.function or dataset.sink]
    for name in sorted(names.difference(allowed)):
        advice = (it.source.reset_advice for it in datasets if it.source and it.name == name)
        raise DeclarationError(
            f"{name} cannot be reset: only this run's silver and gold tables and sinks can "
            f"({', '.join(allowed) or 'it has none'}). Nothing empties a bronze table. "
            f"{next(advice, '')}".rstrip()
        )
    return datasets, strategy, names
