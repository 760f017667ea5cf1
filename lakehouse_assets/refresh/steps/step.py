"""A step is the refresh of one table. It decides on construction, and writes in `carry_out`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from msgspec import structs

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.state.files import MissingStateError, standing
from lakehouse_assets.delta.state.removals import RETRACTION, RETRACTIONS, retractions
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.model.report import Check
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.state.streaming import StreamingState


@dataclass(frozen=True)
class Done:
    """The outcome of a step. `decision` differs from the step's if the data forced a rebuild."""

    decision: Decision
    snapshot: Snapshot | None
    rows_added: int = 0
    rows_removed: int = 0
    has_more: bool = False
    """It left its cursors where they were, for another step to follow."""


class Hooks:
    """The defaults of a step's optional methods."""

    def prepare(self) -> None:
        """Look closer than a sensor can afford to, before a run or a plan."""

    def skipped(self) -> None:
        """Tidy up after a run or a sensor tick that found nothing to do."""


class Step(Protocol):
    decision: Decision
    inputs: Sequence[Input]
    operators: tuple[str, ...]
    warnings: list[str]
    follows_changes: bool
    """Whether a change to an input would be applied incrementally."""

    @property
    def checks(self) -> Mapping[str, Check]:
        """The stored results of the checks or, after `carry_out`, the new ones."""

    @property
    def work(self) -> object:
        """A value that identifies the pending work. None if no sensor should ask for a run."""

    def prepare(self) -> None: ...

    def carry_out(self) -> Done: ...

    def skipped(self) -> None: ...


def committed(
    transaction: Transaction, decision: Decision, is_retraction: bool = False, **parameters: str
) -> Done:
    """Commit a REFRESH, with the decision among its operation parameters."""
    stated = {"mode": decision.mode, "reason": decision.reason, **parameters}
    if (draft := transaction.state) and (
        is_retraction or _follows_retraction(transaction, decision)
    ):
        if transaction.changes_data:
            number = transaction.applications[RETRACTIONS] = retractions(transaction.snapshot) + 1
            stated[RETRACTION] = str(number)
        if batch := draft.content.quarantine:
            marked = structs.replace(batch, is_retraction=True)
            transaction.state = replace(
                draft, content=structs.replace(draft.content, quarantine=marked)
            )
    snapshot = transaction.commit("REFRESH", stated)
    return Done(decision, snapshot, transaction.rows_added, transaction.rows_removed)


def _follows_retraction(transaction: Transaction, decision: Decision) -> bool:
    """Whether the rows are brought in line with an input that a retraction has changed."""
    assert transaction.state is not None
    state = transaction.state.content
    # What a streaming table takes in as new rows, the tables below can take in too.
    if isinstance(state, StreamingState) and decision.mode != "rebuild" and not state.snapshots:
        return False
    if now := {it.id: it.retractions for it in state.tables_read if it.retractions}:
        with suppress(MissingStateError):
            before = standing(transaction.snapshot).content.tables_read
            return any(it.retractions < now.get(it.id, 0) for it in before)
    return False
