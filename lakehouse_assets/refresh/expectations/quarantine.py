"""Publishing the rows that a refresh set aside to `<table>_quarantine`, exactly once.

A refresh stages them, and its commit names them as a batch: "the quarantine table at the version
`on`, where it had the token `after`, and then these rows". The batch is published after that
commit, or else before the next refresh. The quarantine table's own state has the token of the
last batch that it took.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from lakehouse_assets.delta.catalog import sibling
from lakehouse_assets.delta.log.history import past_snapshot
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot
from lakehouse_assets.delta.operations.overwriting import replace_rows
from lakehouse_assets.delta.operations.restoring import restore, restored_metadata
from lakehouse_assets.delta.operations.state_parts import scan_part
from lakehouse_assets.delta.scan.scanning import collect_keys
from lakehouse_assets.delta.state import claims
from lakehouse_assets.delta.state.files import (
    MissingStateError,
    StateDraft,
    lineage,
    newest_state,
    standing,
)
from lakehouse_assets.delta.state.removals import RETRACTION, RETRACTIONS, retractions
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import ConflictError, DeclarationError, HistoryError
from lakehouse_assets.ivm.algebra.multisets import take_matching
from lakehouse_assets.model.dataset import QUARANTINE, Dataset
from lakehouse_assets.model.properties import FILE_RETENTION, LOG_RETENTION
from lakehouse_assets.model.report import Report
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.kinds import QuarantineState
from lakehouse_assets.state.tables import QuarantineBatch, TableState
from lakehouse_assets.storage.backoff import attempts

_PUBLISH = "QUARANTINE"


class QuarantineAheadError(HistoryError):
    """The quarantine table may hold rows that its owner will quarantine again."""


def quarantine_of(dataset: Dataset) -> Dataset:
    """Declare a dataset's quarantine table, with the same retention so as to follow a restore."""
    kept = {k: v for k, v in dataset.properties.items() if k in (FILE_RETENTION, LOG_RETENTION)}
    return Dataset(
        name=dataset.name + QUARANTINE,
        layer=dataset.layer,
        deletion_vectors=dataset.deletion_vectors,
        properties=kept,
    )


def batch_of(owner: Target) -> QuarantineBatch | None:
    return owner.standing_or_blank.content.quarantine


@dataclass(frozen=True, eq=False)
class Quarantine:
    """A quarantine table, and its owner: the table whose expectations fill it."""

    owner: Target
    table: Target

    @classmethod
    def of(cls, owner: Target) -> Self:
        dataset, log = quarantine_of(owner.dataset), sibling(owner.log, QUARANTINE)
        return cls(owner, Target(dataset, log, find_snapshot(log), owner.retention))

    @property
    def batch(self) -> QuarantineBatch | None:
        return batch_of(self.owner)

    @cached_property
    def token(self) -> str | None:
        snapshot, content = self.table.snapshot, self.table.standing_or_blank.content
        if snapshot and not QuarantineState.of(content) and not self.batch and snapshot.files:
            raise DeclarationError(
                f"{self.owner.name}: its quarantine table would be {self.table.name}, but another "
                "table lies there. Move that away, or rename the dataset."
            )
        return _token(content)

    @property
    def is_behind(self) -> bool:
        return self.batch is not None and self.token != self.batch.token

    @property
    def follows_on(self) -> bool:
        """Whether the batch can be applied to the quarantine table as it is now."""
        return not self.batch or self.batch.replaces or self.token == self.batch.after

    @property
    def is_spoilt(self) -> bool:
        """Whether another writer changed the quarantine table, or a batch was lost."""
        if not self.batch or (self.is_behind and self.batch.replaces):
            return False
        is_lost = self.is_behind and not self.follows_on
        return is_lost or bool(self.table.standing_or_blank.edited)

    def report(self, before: Snapshot | None) -> Report:
        if (now := self.table.snapshot) is None:
            return Report(mode="skip", reason=f"Waiting for {self.owner.name}.")
        commits = map(now.log.commit, range(before.version + 1 if before else 0, now.version + 1))
        metrics = [it.info["operationMetrics"] for it in commits if it.operation == _PUBLISH]
        return Report(
            mode="incremental" if metrics else "skip",
            reason=f"The rows that the rules of {self.owner.name} set aside.",
            version=now.version,
            rows=now.rows,
            rows_added=sum(int(each["numRowsAdded"]) for each in metrics),
            rows_removed=sum(int(each["numRowsRemoved"]) for each in metrics),
        )

    def locate(self, rows: pl.DataFrame) -> pl.DataFrame:
        assert self.table.snapshot is not None
        return take_matching(collect_keys(self.table.snapshot, rows), rows)


def publish(owner: Target) -> None:
    """Apply the owner's last batch to its quarantine table, unless that has been done."""
    for is_last in attempts() if batch_of(owner) else ():
        quarantine = Quarantine.of(owner)
        if quarantine.is_behind and not quarantine.follows_on:
            # It may be ahead instead. Read after it, the owner shows which.
            owner = replace(owner, snapshot=find_snapshot(owner.log))
            quarantine = Quarantine(owner, quarantine.table)
        try:
            _publish(quarantine)
            return
        except ConflictError:
            if is_last:
                raise


def _publish(quarantine: Quarantine) -> None:
    table, batch = quarantine.table, quarantine.batch
    if batch is None:
        return
    if not quarantine.is_behind:
        table.sync_properties()
        return
    if not quarantine.follows_on:
        if quarantine.owner.dataset.kind == "view":
            return  # It is spoilt, so the view is rebuilt.
        with suppress(HistoryError):
            table = replace(table, snapshot=_taken_back(table.snapshot, batch))
        if (token := _token(table.standing_or_blank.content)) == batch.token:
            return
        if token != batch.after and table.snapshot and table.snapshot.files:
            raise QuarantineAheadError(
                f"{table.name}: its history does not reach back to the version that "
                f"{quarantine.owner.name} is at, as after a restore, so rows that are taken in "
                "again would be there twice. Copy what you need of it, and empty it: DELETE FROM "
                f"{table.name}. Or reset the table {quarantine.owner.name}."
            )
    log, edited = quarantine.owner.log, None
    rows = pl.concat(scan_part(log, part) for part in batch.added)
    begin = table.replacing if batch.replaces else table.extending
    with begin(rows.collect_schema()) as transaction:
        if batch.replaces:
            replace_rows(transaction, rows)
        else:
            edited = table.standing_or_blank.edited
            for part in batch.removed:
                transaction.delete(quarantine.locate(scan_part(log, part).collect()))
            transaction.insert(rows)
        transaction.state = StateDraft(QuarantineState(token=batch.token), edited)
        stated = {}
        if batch.is_retraction and transaction.changes_data:
            number = transaction.applications[RETRACTIONS] = retractions(table.snapshot) + 1
            stated[RETRACTION] = str(number)
        transaction.commit(_PUBLISH, stated)


def _taken_back(current: Snapshot | None, batch: QuarantineBatch) -> Snapshot | None:
    """Restore the quarantine table to match its restored owner, which will redo those rows."""
    if current is None or batch.on is None or current.metadata.id != batch.on.id:
        return current
    version = batch.on.version
    # The latest version that will do: a vacuum keeps that for as long as the owner's version.
    log, tokens = current.log, (batch.token, batch.after)
    with suppress(KeyError, MissingStateError):
        states = lineage(log, newest_state(current))
        version = next((it.version for it in states if _token(it.content) in tokens), version)
    # The oldest version that is left will do, if no batch came before it.
    version = max(version, log.listing().oldest_snapshot)
    with claims.restoring(log, version):
        earlier = past_snapshot(log, version, None)
        if (token := _token(standing(earlier).content)) not in tokens:
            raise HistoryError(f"Its log starts at version {version}.")
        with Transaction(log, current, restored_metadata(current, earlier)) as transaction:
            restore(transaction, current, earlier, replay=True)
            transaction.state = StateDraft(QuarantineState(token=token))
            return transaction.commit("RESTORE", {"version": str(earlier.version)})


def _token(state: TableState) -> str | None:
    return state.token if isinstance(state, QuarantineState) else None
