"""Erasing from tables whose functions are not at hand: clones, and what a branch has changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.optimize.optimizing import purge
from lakehouse_assets.delta.scan.scanning import skipping_scan
from lakehouse_assets.delta.state.files import (
    STATE_APP,
    MissingStateError,
    StateDraft,
    carried_over,
    standing,
)
from lakehouse_assets.delta.transaction.retrying import write
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.erasure.disk import drop_past, remove_temporary_copies
from lakehouse_assets.erasure.reach import Reach
from lakehouse_assets.erasure.rows import delete_and_redact
from lakehouse_assets.erasure.search.copies import Search
from lakehouse_assets.erasure.search.former_columns import purge_dropped
from lakehouse_assets.model.properties import ERASING
from lakehouse_assets.refresh.steps.erasing import ERASE
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.kinds import QuarantineState
from lakehouse_assets.state.tables import NoState


@dataclass(frozen=True)
class Stranger:
    snapshot: Snapshot
    search: Search | None
    """None if no condition fits its columns."""
    is_derived: bool
    """A refresh can compute it again."""

    @classmethod
    def of(
        cls, table: Snapshot, names: Sequence[str], scope: Mapping[str, Search], where: pl.Expr
    ) -> "Stranger":
        """It takes the condition of the first of these `names` that fits it, or else `where`."""
        origins = list({id(it): it for each in scope.values() for it in each.origins}.values())
        searches = [*(scope[it] for it in names if it in scope), Search(where, origins)]
        fitting = (it for it in searches if fits(it.where, table.metadata.schema))
        return cls(table, next(fitting, None), _is_derived(table))

    def count(self) -> int | None:
        with explained(self.snapshot.name):
            return self.search.count(skipping_scan(self.snapshot))[0] if self.search else None

    def take_out(self) -> None:
        """A derived table loses its state and all its rows, as its function may alter values."""

        def work(transaction: Transaction, now: Snapshot) -> None:
            transaction.read_predicate = list
            if self.search and not self.is_derived:
                delete_and_redact(transaction, self.search)
            else:
                transaction.swap_files(now.files)
            transaction.state = state = carried_over(now)
            # By its state, a quarantine's owner knows that it may replace the rows.
            if self.is_derived and not (state and QuarantineState.of(state.content)):
                transaction.state = StateDraft(NoState(starts_over=True))

        log = self.snapshot.log
        write(log, ERASE, {}, work, define=lambda it: it.metadata.without_properties([ERASING]))
        with explained(log.name):
            purge_dropped(log)
            purge(log)


def off_the_disk(strangers: Sequence[Stranger], reach: Reach, *, force: bool) -> None:
    """Remove their pasts, once all of them have lost the rows."""
    logs = [it.snapshot.log for it in strangers]
    remove_temporary_copies([log.store.uri for log in logs])
    for log in logs:
        with explained(log.name):
            holds = drop_past(log, (), reach.cleared, force=force)
        reach.failures += [f"{log.name}: {hold.reason}" for hold in holds]


def fits(where: pl.Expr | None, schema: pl.Schema) -> bool:
    try:
        return where is not None and pl.DataFrame(schema=schema).filter(where).is_empty()
    except pl.exceptions.PolarsError:
        return False


def _is_derived(table: Snapshot) -> bool:
    try:
        state = standing(table).content
    except MissingStateError:
        return False
    return STATE_APP in table.transactions and not isinstance(state, BronzeState)
