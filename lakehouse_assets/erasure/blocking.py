"""Blocking the tables' refreshes from before the first delete until after the last."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.state.files import carried_over
from lakehouse_assets.delta.transaction import retrying
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.erasure.keys import with_keys_settled
from lakehouse_assets.erasure.search.tracing import Traced
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.properties import ERASING
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.steps.erasing import (
    UnfinishedErasureError,
    unfinished_erasure,
)
from lakehouse_assets.state.streaming import StreamingState

# Enough to tell two erasures apart, and too few to single out a guessed value among millions.
_DIGITS = 5


@dataclass(frozen=True)
class RefreshBlock:
    """A table property that stops refreshes. No running writer may commit across a new one."""

    runner: Runner
    where: pl.Expr
    named: Mapping[str, pl.Expr | None]
    warnings: list[str] = field(default_factory=list)

    def is_on(self, datasets: Sequence[Dataset], *, force: bool) -> bool:
        """Whether this erasure was begun before. Another is refused, or given up with `force`."""
        found = {it.name: label for it in datasets if (label := self._stored(it))}
        others = {
            name: label
            for name, label in found.items()
            if label not in map(self._label, ("", name))
        }
        if not others:
            return bool(found)
        name, label = next(iter(others.items()))
        if not force:
            raise UnfinishedErasureError(
                f"{name}: another erasure of it is unfinished ({label}), so nothing was erased. "
                "Run that one again first, with the same conditions. If they are lost, "
                "force=True (--force) gives it up, and its rows stay wherever it did not get to."
            )
        self.end(datasets)
        self.warnings.append(f"An unfinished erasure ({label}) was given up. Its rows may be left.")
        return False

    def begin(self, dataset: Dataset, traced: Traced | None) -> None:
        """Block the table, and store what can only be known while its inputs have the rows."""

        def work(transaction: Transaction, snapshot: Snapshot) -> None:
            transaction.state = state = carried_over(snapshot)
            if state and traced and isinstance(state.content, StreamingState):
                target = replace(self.runner.target(dataset), snapshot=snapshot)
                content = with_keys_settled(transaction, target, state.content, traced)
                transaction.state = replace(state, content=content)

        label = {ERASING: self._label(dataset.name)}
        alter(self.runner.log(dataset), lambda it: it.metadata.with_properties(label), work)

    def end(self, datasets: Sequence[Dataset]) -> None:
        """Unblock downstream first, so that nothing new is loaded while any table still waits."""
        for dataset in filter(self._stored, reversed(datasets)):
            alter(self.runner.log(dataset), lambda it: it.metadata.without_properties([ERASING]))

    def _stored(self, dataset: Dataset) -> str | None:
        return unfinished_erasure(self.runner.snapshot(dataset))

    def _label(self, table: str) -> str:
        """Name this erasure by its columns and a digest. Errors quote that, so it has no value."""
        own = self.named.get(table)
        conditions = [self.where] if own is None else [self.where, own]
        columns = sorted({name for it in conditions for name in it.meta.root_names()})
        digest = hashlib.sha256(b"".join(it.meta.serialize() for it in conditions)).hexdigest()
        return f"by {', '.join(columns)}; {digest[:_DIGITS]}"


def _keep_state(transaction: Transaction, snapshot: Snapshot) -> None:
    transaction.state = carried_over(snapshot)


def alter(
    log: Log,
    define: Callable[[Snapshot], Metadata],
    work: Callable[[Transaction, Snapshot], None] = _keep_state,
) -> None:
    """Commit new table properties. No Delta writer that is under way may commit across that."""
    retrying.write(log, "SET TBLPROPERTIES", {}, work, define=define)
