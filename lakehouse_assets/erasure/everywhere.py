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
from lakehouse_assets.delta.state.files import STATE_APP, standing
from lakehouse_assets.erasure.procedure import Erasure, Searches, erase
from lakehouse_assets.erasure.reach import Reach
from lakehouse_assets.erasure.search.former_columns import ever_read
from lakehouse_assets.erasure.strangers import Stranger, off_the_disk
from lakehouse_assets.errors import LakehouseError, UnsupportedTableError
from lakehouse_assets.model.dataset import QUARANTINE, Dataset
from lakehouse_assets.model.properties import MATERIALIZED_VIEW
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.state.tables import StreamingState, ViewState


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
        done = self._erase(self.runner, datasets, self.named, self._reach)
        if not self.runner.catalog.is_branch:
            return done
        kept = "This is a branch, so the original still has the data. Erase there to reach both."
        return replace(done, warnings=[*done.warnings, kept])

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
        if not self.dry_run:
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
        for name in (it.snapshot.name for it in strangers if it not in able):
            reach.warnings.append(
                f"{name} is a clone that lacks the condition's columns, and may still hold the "
                "data. Drop it, or clone it again."
            )
        reach.rows |= {it.snapshot.name: it.count() for it in able}
        if self.dry_run:
            return []
        for stranger in able:
            stranger.take_out()
            reach.cleared.add(stranger.snapshot.log.store.uri)
            if stranger.is_derived:
                lost = "" if stranger.search else "was emptied, and "
                reach.warnings.append(
                    f"{stranger.snapshot.name} is not computed as in this pipeline, so it {lost}is "
                    "computed again by the branch's next refresh."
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
        alike = self._alike(catalog, tables)
        known = {name for it in alike for name in (it.name, it.name + QUARANTINE)}
        strangers = list(self._strangers(catalog, tables, scope, known))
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

    def _alike(self, catalog: Catalog, tables: Mapping[str, Snapshot]) -> list[Dataset]:
        """The datasets that the branch has computed as the original has, from inputs that are."""
        datasets = self.declared
        with suppress(LakehouseError):  # A view that no longer compiles counts as changed.
            datasets = self.with_views(catalog, self.declared)
        declared, alike = {it.name for it in self.declared}, dict[str, Dataset]()
        for dataset in datasets:
            own = tables.get(dataset.name)
            if dataset.kind == "external":
                is_alike = dataset.name in declared or _is_untouched(own, self.runner.catalog)
            elif own is None or not all(it.name in alike for it in dataset.upstream):
                is_alike = False
            elif MATERIALIZED_VIEW in dataset.properties:
                is_alike = True
            else:
                theirs = self.runner.snapshot(dataset)
                is_alike = theirs is not None and _computed_by(own) == _computed_by(theirs)
            if is_alike:
                alike[dataset.name] = dataset
        return list(alike.values())

    def _strangers(
        self,
        catalog: Catalog,
        tables: Mapping[str, Snapshot],
        scope: Searches,
        known: Collection[str],
    ) -> Iterator[Stranger]:
        """The branch's other tables that may hold the rows, or something made from them."""
        original = self.runner.catalog
        logs = [original.named(name) for name in scope]
        held = {*scope}
        for name, table in tables.items():
            is_new = name not in known and not _is_untouched(table, original)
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

    def _stranger(self, table: Snapshot, scope: Searches) -> Stranger:
        return Stranger.of(table, [table.name, *cloned_from(table)], scope, self.where)


def _tables(catalog: Catalog) -> dict[str, Snapshot]:
    """Unlike `Catalog.snapshots`, it raises for a damaged table, which may hold the rows."""
    found = {}
    for log in (it for schema in catalog.folders() for it in catalog.possible_tables(schema)):
        with explained(log.name), suppress(UnsupportedTableError):
            found[log.name] = find_snapshot(log)
    return {name: it for name, it in found.items() if it}


def _is_untouched(table: Snapshot | None, original: Catalog) -> bool:
    """Whether it is the original's table, and no clone, with no rows of the branch's own."""
    if table is None:
        return True
    with suppress(LakehouseError):
        theirs = find_snapshot(original.named(table.name))
        is_shared = theirs is not None and theirs.metadata.id == table.metadata.id
        is_borrowed = all(it.path.startswith("../") for it in table.files)
        return is_shared and is_borrowed and not cloned_from(table)
    return False


def _computed_by(table: Snapshot) -> object:
    """What tells one declaration from another, as far as the table's state shows."""
    state = standing(table).content
    found: list[object] = [type(state), state.source, [it.name for it in state.tables_read]]
    if isinstance(state, ViewState):
        found += [state.fingerprint, state.rules, state.outside]
    elif isinstance(state, StreamingState):
        rules = state.replay.rules if state.replay else None
        found += [state.latest_fingerprint or state.fingerprint, state.write, rules]
    return [*found, table.metadata.partition_by]
