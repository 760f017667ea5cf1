"""The step that takes retracted deliveries out of a streaming table, and takes in nothing new."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from lakehouse_assets.delta.state.files import StateDraft
from lakehouse_assets.delta.state.removals import RETRACT
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.model.report import Check, ExpectationError, Report
from lakehouse_assets.refresh.retracting import appended, keyed, screened
from lakehouse_assets.refresh.retracting.snapshots import check_snapshots
from lakehouse_assets.refresh.retracting.taken import Taken
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.step import Done, Hooks, committed
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.inputs import Cursor
from lakehouse_assets.state.streaming import StreamingState


class HalfWayError(ExpectationError):
    """A rule fails once the retracted rows are out. The new rows that wait may mend that."""


class RetractionStep(Hooks):
    """Making it raises `Unprovable` if the table must be recomputed instead."""

    operators: tuple[str, ...] = ()
    follows_changes = True

    def __init__(self, target: Target, taken: Taken, cause: str) -> None:
        stored = target.standing.content
        assert isinstance(stored, StreamingState)
        self._target, self._stored = target, stored
        table, write, where = taken.target.snapshot, taken.target.dataset.by_key, None
        assert table is not None
        self._taken, self._change = taken, None
        taken.check_declaration()
        if write and stored.feeds:
            raise Unprovable("the events of several feeds decide its keys")
        if write and write.snapshot:
            check_snapshots(taken, write)
            how = "The snapshots that remain decide its rows."
        elif write:
            self._change = keyed.replaying_keys(taken, write)
            how = "The keys concerned are worked out again."
        elif not stored.feeds and (where := appended.by_delivery(taken)) is not None:
            self._change = appended.deleting_where(table, where)
            how = "Its rows of them are deleted."
        else:
            self._change = appended.deleting_by_value(taken, table)
            how = "The rows that they gave are deleted."
        self._quarantined = screened.quarantined(taken, where)
        self.decision = Decision("incremental", f"{cause} {how}")
        self.checks: Mapping[str, Check] = screened.checks_without(taken, stored)
        self.warnings: list[str] = []
        self.work = taken.numbers, taken.bronze.version
        self.inputs: Sequence[Input] = [taken.first]
        self.is_all = not stored.feeds and self._change is not None and self._is_all_that_is_new()
        """Whether it leaves the table current. If not, an ordinary step must follow."""

    def carry_out(self) -> Done:
        taken, stored, old = self._taken, self._stored, self._taken.stored.input
        cursor = self._cursor() if self.is_all else old
        feeds = [
            replace(it, input=cursor, deliveries=taken.remaining) if it.input == old else it
            for it in stored.all_feeds
        ]
        with self._target.extending({}, stored.write.keys) as transaction:
            state = replace(
                stored.with_feeds(feeds),
                checks=self.checks,
                is_half_way=not self.is_all,
                quarantine=screened.stage_removal(transaction, self._target, self._quarantined),
                **(self._change(transaction) if self._change else {}),
            )
            transaction.state = StateDraft(state)
            try:
                done = committed(transaction, self.decision, is_retraction=True)
            except ExpectationError as error:
                if self.is_all:
                    raise
                raise HalfWayError(str(error), error.checks) from None
        return dataclasses.replace(done, has_more=not self.is_all)

    def _is_all_that_is_new(self) -> bool:
        first, cursor = self._taken.first, self._taken.stored.input
        if first.logged_movement().lost or self._taken.schema != first.snapshot.metadata.schema:
            return False
        operations = {it.operation for it in first.changes.data_commits}
        return cursor.retained is not None and operations <= {RETRACT}

    def _cursor(self) -> Cursor:
        now, names = self._taken.first.cursor, ("version", "commit", "files", "rows", "retractions")
        moved = replace(self._taken.stored.input, **{name: getattr(now, name) for name in names})
        return replace(moved, columns=tuple(self._taken.bronze.metadata.struct["fields"]))


def followed_by(first: Report, then: Report) -> Report:
    """One report of a `RetractionStep` and of the step after it."""
    return dataclasses.replace(
        then,
        mode=first.mode if then.mode == "skip" else then.mode,
        reason=first.reason if then.mode == "skip" else f"{first.reason} {then.reason}",
        rows_added=first.rows_added + then.rows_added,
        rows_removed=first.rows_removed + then.rows_removed,
        seconds=first.seconds + then.seconds,
        warnings=(*first.warnings, *then.warnings),
    )
