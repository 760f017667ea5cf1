"""One table's part in a refresh: decided when it is made, carried out on request."""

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
    """`decision` differs from the step's where the data showed that it had to."""

    decision: Decision
    snapshot: Snapshot | None
    rows_added: int = 0
    rows_removed: int = 0


class Step(Protocol):
    decision: Decision
    inputs: Sequence[Input]
    operators: tuple[str, ...]
    warnings: list[str]
    follows_changes: bool
    """Whether a change to an input would be applied incrementally."""

    @property
    def checks(self) -> Mapping[str, Check]:
        """As they stand. Carrying the step out brings them up to date."""

    @property
    def work(self) -> object:
        """Equal for as long as the same work is pending. None if it should wake no sensor."""

    def carry_out(self) -> Done: ...


def committed(transaction: Transaction, decision: Decision) -> Done:
    snapshot = transaction.commit("REFRESH", {"mode": decision.mode, "reason": decision.reason})
    return Done(decision, snapshot, transaction.rows_added, transaction.rows_removed)
