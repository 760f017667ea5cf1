"""A sink's own table: no rows, but its pinned batches, and which of them have been delivered."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Protocol, Self

import polars as pl

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot
from lakehouse_assets.delta.operations.state_parts import put_part, scan_part
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE
from lakehouse_assets.delta.scan.changes import IS_ADDED
from lakehouse_assets.delta.state.files import (
    MissingStateError,
    StateDraft,
    newest_state,
)
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import ConflictError, DeclarationError
from lakehouse_assets.refresh.sinks.netting import Frames, Signed, batched
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.late_columns import padded
from lakehouse_assets.state.kinds import SinkState
from lakehouse_assets.state.records import Part
from lakehouse_assets.state.sinks import DELIVERED, PINNED, Batch
from lakehouse_assets.storage.backoff import attempts
from lakehouse_assets.storage.store import open_store
from lakehouse_assets.storage.store_protocol import Store

_COLUMNS = {"batch_id": pl.Int64()}
_IDS = "_sink_ids"
"""The folder under the root that has each sink's last id."""


class Batching(Protocol):
    def __call__(self, frames: Frames, *, is_former: bool = False) -> list[Batch]: ...


@dataclass(frozen=True, eq=False)
class Outbox:
    """It as of one version. The ids are `txn` counters, which not even a restore takes back."""

    target: Target

    def reopened(self) -> Self:
        return self.at(find_snapshot(self.target.log))

    def at(self, snapshot: Snapshot | None) -> Self:
        return replace(self, target=replace(self.target, snapshot=snapshot))

    def counter(self, name: str) -> int:
        return self.target.snapshot.transactions.get(name, 0) if self.target.snapshot else 0

    @cached_property
    def last_id(self) -> int:
        """The last id given to a batch. It outlasts the table, as it does in a target."""
        if self.target.snapshot:
            return self.counter(PINNED)
        with suppress(FileNotFoundError):
            return int(self._ids.read(self.target.name))
        return 0

    def note_ids(self) -> None:
        """Before any of its batches is sent."""
        last = self.last_id
        self._ids.replace_if(self.target.name, b"%d" % last, lambda it: int(it) < last)

    @property
    def _ids(self) -> Store:
        catalog = Catalog.around(self.target.log)
        return open_store(f"{catalog.root}/{_IDS}", catalog.options)

    @cached_property
    def state(self) -> SinkState | None:
        """None before the first pin. Raises if it does not say what has been sent."""
        name, table = self.target.name, self.target.snapshot
        if table is None:
            # Unless another process has just made it, it was dropped.
            if not self.last_id or find_snapshot(self.target.log):
                return None
        elif PINNED not in table.transactions:
            raise DeclarationError(f"{name}: a table lies there. Give this sink another name.")
        state = None
        with suppress(MissingStateError):
            state = SinkState.of(newest_state(table).content) if table else None
        if state is None or state.last != self.counter(PINNED):
            raise MissingStateError(
                f"{name}: its state is missing, or was restored or dropped, so there is no telling "
                f'what it has sent. Empty its target, and refresh with reset=["{name}"], '
                f"force=True (lakehouse run --reset {name} --force) to send every row again."
            )
        return state

    @property
    def pending(self) -> Sequence[Batch]:
        """Oldest first. Only the first can have reached the function."""
        delivered = self.counter(DELIVERED)
        return [it for it in self.state.batches if it.id > delivered] if self.state else []

    def rows(self, part: Part) -> pl.LazyFrame:
        return scan_part(self.target.log, part)

    def scan(self, parts: Iterable[Part], schema: pl.Schema) -> pl.LazyFrame:
        """These parts' changes, in the columns `schema`."""
        typed = pl.Schema({**schema, CHANGE_TYPE: pl.String()})
        own = (padded(self.rows(it), typed) for it in parts)
        return pl.concat([pl.LazyFrame(schema=typed), *own])

    def signed(self, parts: Iterable[Part], schema: pl.Schema) -> Signed:
        rows = self.scan(parts, schema)
        return Signed(*(rows.filter(it).drop(CHANGE_TYPE) for it in (IS_ADDED, ~IS_ADDED)))

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        with self.target.extending(_COLUMNS) as transaction:
            # Or a concurrent pin would take it for a blind append, and pass it.
            transaction.read_predicate = list
            yield transaction

    def batching(self, transaction: Transaction) -> Batching:
        """A function that stages changes as batches, under the next ids."""
        sink, ids = self.target.dataset.sink, count(self.last_id + 1)
        assert sink is not None

        def pinned(frames: Frames, *, is_former: bool = False) -> list[Batch]:
            return [
                Batch(
                    id=next(ids),
                    part=put_part(transaction, rows),
                    removed=rows.select((~IS_ADDED).sum()).item(),
                    is_former=is_former,
                )
                for rows in batched(frames, sink.batch_size)
            ]

        return pinned

    def store(self, transaction: Transaction, state: SinkState, **parameters: str) -> Self:
        transaction.state = StateDraft(state)
        transaction.applications[PINNED] = state.last
        return self.at(transaction.commit("REFRESH" if parameters else "PURGE", parameters))

    def delivered(self, batch: Batch) -> Self:
        """Record that the function has returned from this batch."""
        outbox, stated = self, {"batch_id": batch.id, "rows": batch.part.rows}
        for is_last in attempts():
            if outbox.counter(DELIVERED) >= batch.id or not outbox._is_same_table(self):
                break
            try:
                with outbox.writing() as transaction:
                    transaction.applications[DELIVERED] = batch.id
                    return self.at(
                        transaction.commit("SEND", {k: str(v) for k, v in stated.items()})
                    )
            except ConflictError:
                if is_last:
                    raise
                outbox = self.reopened()
        return outbox

    def _is_same_table(self, other: "Outbox") -> bool:
        ours, theirs = self.target.snapshot, other.target.snapshot
        return bool(ours and theirs and ours.metadata.id == theirs.metadata.id)
