"""An erasure that also reaches the lakehouse's clones and branches."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace

import polars as pl

from lakehouse_assets.delta.branching.branches import drop_branch, remove_leftovers
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot
from lakehouse_assets.delta.state.branches import Branch, all_branches, name_of
from lakehouse_assets.delta.state.clones import cloned_from, recorded_clones, shares_files
from lakehouse_assets.delta.state.files import STATE_APP
from lakehouse_assets.erasure.procedure import Erasure, Searches, erase
from lakehouse_assets.erasure.reach import Reach
from lakehouse_assets.erasure.search.alike import alike_datasets
from lakehouse_assets.erasure.search.former_columns import ever_read
from lakehouse_assets.erasure.strangers import Stranger, fits, off_the_disk
from lakehouse_assets.errors import LakehouseError, UnsupportedTableError
from lakehouse_assets.model.dataset import QUARANTINE, Dataset
from lakehouse_assets.model.names import is_table_name
from lakehouse_assets.refresh.resets.losses import LossError, possible_loss
from lakehouse_assets.refresh.runner import Runner


@dataclass(frozen=True)
class Request:
    runner: Runner
    declared: Sequence[Dataset]
    with_views: Callable[[Catalog, Sequence[Dataset]], Sequence[Dataset]]
    """Adds a catalog's materialized views that read the datasets."""
    where: pl.Expr
    named: Mapping[str, pl.Expr | None]
    force: bool
    dry_run: bool

    def carry_out(self) -> Erasure:
        datasets = self.with_views(self.runner.catalog, self.declared)
        elsewhere = self._only_in_branches(datasets)
        named = {name: it for name, it in self.named.items() if name not in elsewhere}
        done = self._erase(self.runner, datasets, named, self._reach)
        if not self.runner.catalog.is_branch:
            return done
        kept = "This is a branch, so the original still has the data. Erase there to reach both."
        return replace(done, warnings=[*done.warnings, kept])

    def _only_in_branches(self, datasets: Sequence[Dataset]) -> set[str]:
        """Of the tables that have their own condition, those which only branches have."""
        catalog = self.runner.catalog
        ours = {name for it in datasets for name in (it.name, it.name + QUARANTINE)}
        others = {it for it in self.named.keys() - ours if is_table_name(it)}
        branches = [it.catalog for it in all_branches(catalog)] if others else []
        return {
            name
            for name in others
            if not find_snapshot(catalog.named(name))
            and any(find_snapshot(it.named(name)) for it in branches)
        }

    def _erase(
        self,
        runner: Runner,
        datasets: Sequence[Dataset],
        named: Mapping[str, pl.Expr | None],
        beyond: Callable[[Searches], Reach],
    ) -> Erasure:
        return erase(
            runner, datasets, self.where, named, beyond, force=self.force, dry_run=self.dry_run
        )

    def _reach(self, scope: Searches) -> Reach:
        """`scope` has the tables that lost the rows. A branch's own branches go before it."""
        catalog, reach = self.runner.catalog, Reach()
        branches = list(all_branches(catalog))
        # First, since one may be a clone of a branch's table.
        clones = self._take_out([*self._clones(scope, branches)], reach)
        for branch in reversed(branches):
            own = Reach(cleared=reach.cleared)
            try:
                self._in_branch(branch, scope, own)
            except LakehouseError as error:
                own.failures += [str(error)] if name_of(branch.catalog) else []
            reach.branches[branch.name] = own.rows
            reach.warnings += [f"In the {branch}: {it}" for it in own.warnings]
            advice = "Mend that, or drop the branch."
            reach.failures += [f"In the {branch}: {it} {advice}" for it in own.failures]
        if self.dry_run:
            reach.warnings += reach.failures
        else:
            remove_leftovers(catalog)
        off_the_disk(clones, reach, force=self.force)
        return reach

    def _clones(self, scope: Searches, branches: Sequence[Branch]) -> Iterator[Stranger]:
        """The clones of the tables in scope, but for those that lie in a branch."""
        catalog, theirs = self.runner.catalog, [it.catalog for it in branches]
        logs = (it.named(name) for it in (catalog, *theirs) for name in scope)
        recorded = (it for log in logs for it in recorded_clones(log))
        beside = (it for it in catalog.snapshots() if scope.keys() & cloned_from(it))
        for clone in {it.log.store.uri: it for it in (*recorded, *beside)}.values():
            is_writable = catalog.contains(clone.log) or not catalog.is_branch
            is_plain = STATE_APP not in clone.transactions
            if is_writable and is_plain and not any(it.contains(clone.log) for it in theirs):
                own = catalog.named_or_at(clone.name)
                yield self._stranger(replace(clone, log=own), scope)

    def _take_out(self, strangers: Sequence[Stranger], reach: Reach) -> list[Stranger]:
        """Take the rows out of those that allow it, and give the ones that were changed."""
        able = [it for it in strangers if it.search or it.is_derived]
        for table in (it.snapshot for it in strangers if it not in able):
            name, kind = table.name, "clone" if cloned_from(table) else "table"
            reach.warnings.append(
                f"{name} is a {kind} that lacks the condition's columns, and may still hold the "
                "data. Drop it, or make it again."
            )
        reach.rows |= {it.snapshot.name: it.count() for it in able}
        if self.dry_run:
            return []
        for stranger in able:
            stranger.take_out()
            reach.cleared.add(stranger.snapshot.log.store.uri)
            if stranger.is_derived:
                reach.warnings.append(
                    f"{stranger.snapshot.name} is not computed as in this pipeline, so it was "
                    "emptied, and is computed again by the branch's next refresh."
                )
            elif STATE_APP in stranger.snapshot.transactions:
                reach.warnings.append(
                    f"{stranger.snapshot.name} is not loaded as in this pipeline, so its source "
                    "was not searched, and may bring the data back."
                )
        return able

    def _in_branch(self, branch: Branch, scope: Searches, reach: Reach) -> None:
        catalog = branch.catalog
        if not branch.is_finished:
            name, original = name_of(catalog), catalog.original
            if self.force and name and original and not self.dry_run:
                drop_branch(original, name)
            elif not self.dry_run:
                reach.failures.append("It is still being made, or its maker was killed.")
            return
        tables = _tables(catalog)
        datasets = self.declared
        with suppress(LakehouseError):  # A view that no longer compiles counts as changed.
            datasets = self.with_views(catalog, self.declared)
        alike = alike_datasets(self.runner, datasets, {it.name for it in self.declared}, tables)
        known = {name for it in alike for name in (it.name, it.name + QUARANTINE)}
        strangers = list(self._strangers(catalog, tables, scope, known))
        for table in (it.snapshot for it in strangers if it.is_derived and not self.force):
            if loss := possible_loss(table, catalog):
                raise LossError(
                    f"{table.name} is not computed as in this pipeline, so it would start over and "
                    f"lose other rows too, since {loss}. The branch was left as it is. Drop that "
                    "table there, or give its rows up with force=True (--force)."
                )
        # First, since they hold the others' pasts for as long as they have cursors.
        changed = self._take_out(strangers, reach)
        searched = (it for it in alike if it.name in scope and it.name in tables)
        if any(
            Stranger.of(tables[it.name], [it.name], scope, self.where).search for it in searched
        ):
            runner = copy(self.runner)
            runner.catalog = catalog
            named = {name: it for name, it in self.named.items() if name in known & tables.keys()}
            done = self._erase(runner, alike, named, lambda _: Reach(cleared=reach.cleared))
            reach.rows |= done.rows
            reach.warnings += [it for it in done.warnings if it.startswith(tuple(done.rows))]
        # These lack the condition's columns here, but rest on a past that is about to go.
        rest = [name for name in scope if name in tables and name not in reach.rows]
        changed += [Stranger(tables[name], None, is_derived=False) for name in rest]
        if not self.dry_run:
            remove_leftovers(catalog)
            off_the_disk(changed, reach, force=self.force)

    def _strangers(
        self,
        catalog: Catalog,
        tables: Mapping[str, Snapshot],
        scope: Searches,
        known: Collection[str],
    ) -> Iterator[Stranger]:
        """The branch's other tables that may hold the rows, or something made from them."""
        logs = [self.runner.catalog.named(name) for name in scope]
        held = {*scope}
        for name, table in tables.items():
            is_new = name not in known and not self._is_left_alone(table)
            if (is_new and self._stranger(table, scope).search) or any(
                shares_files(table, log) for log in logs
            ):
                held.add(name)
        sources = {
            name: {*ever_read(it), *cloned_from(it), name.removesuffix(QUARANTINE)}
            for name, it in tables.items()
        }
        while more := {name for name, read in sources.items() if read & held} - held:
            held |= more
        for name in sorted(held.intersection(tables).difference(known)):
            yield self._stranger(tables[name], scope)

    def _is_left_alone(self, table: Snapshot) -> bool:
        """Whether the original has the condition's columns in that table, or in a clone's source.

        It has then been erased or passed over there, and a branch follows suit.
        """
        for name in filter(is_table_name, [table.name, *cloned_from(table)]):
            with suppress(LakehouseError):
                if theirs := find_snapshot(self.runner.catalog.named(name)):
                    return fits(self.where, theirs.metadata.schema)
        return self.named.get(table.name, self.where) is None

    def _stranger(self, table: Snapshot, scope: Searches) -> Stranger:
        own = self.named.get(table.name)
        names = [table.name, *cloned_from(table)] if own is None or table.name in scope else []
        return Stranger.of(table, names, scope, self.where if names or own is None else own)


def _tables(catalog: Catalog) -> dict[str, Snapshot]:
    """Unlike `Catalog.snapshots`, it raises for a damaged table, which may hold the rows."""
    found = {}
    for log in (it for schema in catalog.folders() for it in catalog.possible_tables(schema)):
        with explained(log.name), suppress(UnsupportedTableError):
            found[log.name] = find_snapshot(log)
    return {name: it for name, it in found.items() if it}
