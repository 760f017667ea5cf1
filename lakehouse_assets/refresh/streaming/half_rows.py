"""Repairing a streaming table that took in half rows: ones read from a half-written file."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.scanning import scan, skipping_scan
from lakehouse_assets.errors import DataError, HistoryError
from lakehouse_assets.ivm.algebra.multisets import having_keys, lacking_keys
from lakehouse_assets.ivm.query import call
from lakehouse_assets.refresh.bronze.files.delivery_log import Delivery, DeliveryLog
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import reset_advice
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.feeds.flows import Flow, former_feeds
from lakehouse_assets.refresh.streaming.feeds.turns import loses_order
from lakehouse_assets.refresh.streaming.inputs.new_rows import half_rows
from lakehouse_assets.refresh.streaming.inputs.retained import WITH_NEW_ROWS, retained, stored_kind
from lakehouse_assets.refresh.streaming.replay_basis import basis_of, following, in_words, past
from lakehouse_assets.refresh.streaming.signature import signature
from lakehouse_assets.state.streaming import ReplayBasis, StreamingState

_HALF = "It had taken in rows that were read while their file was half written"
_RESULT_CHANGERS = ("function", "unseen", "unrecorded", "unsteady", "lookups")


def repair_for(
    flows: Sequence[Flow], read: Sequence[Input], stored: StreamingState | None
) -> str | None:
    """Why the table is to be rebuilt, or None if it can carry on. Raises if neither is right."""
    pairs = zip(flows, read, strict=True)
    feeds = [_HalfRows(it.target, own, it.lookups, it.stored) for it, own in pairs if it.stored]

    def obstacle() -> str | None:
        if former := former_feeds(flows, stored):
            return f"it has rows of {former[0].input.name}, which it no longer reads"
        write = flows[0].target.dataset.by_key
        if write and stored and stored.feeds and loses_order(flows, stored):
            return "a rebuild takes its feeds in another order"
        return next(filter(None, (it.obstacle() for it in feeds)), None)

    # Each may raise, so all are asked.
    return next(filter(None, [_repair(it, obstacle) for it in feeds]), None)


def _repair(taken: "_HalfRows", find_obstacle: Callable[[], str | None]) -> str | None:
    target, first, stored = taken.target, taken.first, taken.stored
    if target.dataset.reads_feed or not first.is_same_table or first.has_same_files:
        return None
    if not (deliveries := stored.deliveries):
        reason = _repair_above(first)
        return None if reason is None or find_obstacle() else _reason(target, reason)
    spoilt = DeliveryLog.of(first.snapshot).taken_half(first.stored, deliveries)
    if not spoilt or taken.are_overwritten(spoilt):
        return None
    names = ", ".join(list(dict.fromkeys(it.name for it in spoilt))[:5])
    if (obstacle := find_obstacle()) is None:
        return _reason(target, f"{_HALF}: {names}.")
    is_append = not target.dataset.by_key and taken.can_be_traced(spoilt)
    if is_append and taken.are_gone():
        return None
    by_hand = "The change feed has them: delete what they gave, and the table carries on. "
    raise DataError(
        f"{target.name}: it took in rows of {names} that were read while the file was half "
        f"written, and that {first.snapshot.name} has deleted since. It was not rebuilt, because "
        f"{obstacle}. {by_hand * is_append}{reset_advice(target.name)}"
    )


@dataclass(frozen=True, eq=False)
class _HalfRows:
    target: Target
    first: Input
    lookups: Sequence[Snapshot]
    stored: StreamingState

    def obstacle(self) -> str | None:
        """Why a rebuild might change more than the half rows."""
        target, first, stored = self.target, self.first, self.stored
        found = retained(first, stored.deliveries)
        if found.level != "all":
            return found.cause
        if target.standing.edited:
            return f"its rows were changed by {target.standing.edited}"
        if stored.write != signature(target.dataset):
            return "its write mode has changed"
        basis = past(self._basis(), first, stored) if stored.deliveries else self._basis()
        return in_words(basis.breaks) or None

    def can_be_traced(self, spoilt: Sequence[Delivery]) -> bool:
        """Whether running the function again shows exactly what the half rows put in the table."""
        breaks, since = self._basis().breaks, min(it.delivery for it in spoilt)
        is_same = all(breaks.get(cause, -1) < since for cause in _RESULT_CHANGERS)
        return is_same and not self.stored.quarantine and not self.first.movement().lost

    def are_overwritten(self, spoilt: Sequence[Delivery]) -> bool:
        """Whether an upsert will replace each half row by a whole one of that key and sequence."""
        write, is_void = self.target.dataset.by_key, any(it.is_void for it in spoilt)
        if not write or write.keeps_every_image or is_void or self.stored.quarantine:
            return False
        if write.snapshot:
            return True  # It reads the whole file again.
        is_plain = not (write.ignore_nulls or self.target.dataset.expect)
        if not (is_plain and write.truncate_when is None and self.can_be_traced(spoilt)):
            return False
        deliveries = DeliveryLog.of(self.first.snapshot).deliveries(self.stored.position)
        files = {it.first for it in spoilt}
        later = [it.delivery for it in deliveries if it.first in files]
        whole = skipping_scan(self.first.snapshot).filter(pl.col("_delivery").is_in(later))
        old, new = (
            self._given(rows).select(*dict.fromkeys([*write.keys, *write.sequence_by]))
            for rows in (self._deleted(), whole)
        )
        return lacking_keys(old, new.collect()).collect().is_empty()

    def are_gone(self) -> bool:
        """Whether the table has no row that the half rows give."""
        assert self.target.snapshot is not None
        types = self.target.snapshot.metadata.schema
        with suppress(pl.exceptions.PolarsError):  # Not every type can be compared.
            given = self._given(self._deleted()).collect()
            given = given.select(it.cast(types[it.name]) for it in given if it.name in types)
            return having_keys(scan(self.target.snapshot), given).head(1).collect().is_empty()
        return False

    def _deleted(self) -> pl.LazyFrame:
        """The half rows that the table took in."""
        return half_rows(self.first.changes).filter(pl.col("_delivery") <= self.stored.position)

    def _given(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        function = self.target.dataset.function
        assert function is not None
        return call(function, [rows.collect().lazy(), *map(scan, self.lookups)])

    def _basis(self) -> ReplayBasis:
        inputs, stored = [self.first.snapshot, *self.lookups], self.stored
        return following(basis_of(self.target.dataset, inputs, stored.position), stored)


def _repair_above(first: Input) -> str | None:
    """The reason for which an appended input was rebuilt, if that was a half row."""
    with suppress(HistoryError):
        for commit in first.changes.data_commits:
            reason = str(commit.parameters.get("reason"))
            if reason.startswith(_HALF) and stored_kind(first.snapshot) == "log":
                return reason
    return None


def _reason(target: Target, cause: str) -> str:
    return f"{cause} {WITH_NEW_ROWS}" if target.dataset.by_key else cause
