"""A step is the refresh of one table. It decides on construction, and writes in `carry_out`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.model.report import Check
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision


@dataclass(frozen=True)
class Done:
    """The outcome of a step. `decision` differs from the step's if the data forced a rebuild."""

    decision: Decision
    snapshot: Snapshot | None
    rows_added: int = 0
    rows_removed: int = 0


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


def committed(transaction: Transaction, decision: Decision, **parameters: str) -> Done:
    """Commit a REFRESH, with the decision among its operation parameters."""
    stated = {"mode": decision.mode, "reason": decision.reason, **parameters}
    snapshot = transaction.commit("REFRESH", stated)
    return Done(decision, snapshot, transaction.rows_added, transaction.rows_removed)
