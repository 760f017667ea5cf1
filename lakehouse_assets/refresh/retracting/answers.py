"""Deciding what a streaming table does about the retractions that it has not answered yet."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.removals import retractions
from lakehouse_assets.errors import DataError
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.refresh.bronze.retracted import RetractedLoads
from lakehouse_assets.refresh.resets.losses import LossError
from lakehouse_assets.refresh.retracting.obstacles import (
    check_erased_stay_out,
    loss_by_recomputing,
    loss_of_values,
    own_values,
    was_edited,
)
from lakehouse_assets.refresh.retracting.step import RetractionStep
from lakehouse_assets.refresh.retracting.taken import Taken, among_taken
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.events.function import ColumnUse
from lakehouse_assets.refresh.streaming.feeds.flows import Flow, flows_of
from lakehouse_assets.refresh.streaming.inputs.new_rows import feed_schema
from lakehouse_assets.refresh.streaming.inputs.order import is_derived
from lakehouse_assets.refresh.streaming.inputs.row_function import read_function
from lakehouse_assets.refresh.streaming.signature import alteration_since
from lakehouse_assets.state.inputs import Cursor
from lakehouse_assets.state.streaming import StreamingState


@dataclass(frozen=True)
class Coming:
    """A retraction that is only being planned."""

    deliveries: Mapping[str, Collection[int]] = field(default_factory=dict)
    """By bronze table."""
    changed: Collection[str] = ()
    """The tables whose rows it may change."""
    columns: Mapping[str, Collection[str]] = field(default_factory=dict)
    """Those that each bronze table loses."""
    retyped: Collection[str] = ()
    """The bronze tables whose columns get narrower types."""


class Answer:
    """`cause` is None if no retraction concerns the table."""

    def __init__(
        self, target: Target, inputs: Sequence[Snapshot], coming: Coming | None = None
    ) -> None:
        self._target, self._inputs, self._coming = target, inputs, coming or Coming()
        self._taken: list[Taken] = []
        self._others: list[str] = []
        self.warnings: list[str] = []
        is_concerned = coming or any(map(retractions, inputs))
        if is_concerned and (stored := StreamingState.of(target.standing_or_blank.content)):
            self._stored = stored
            for flow in flows_of(target, inputs, stored):
                self._look_at(flow)
            moved = [*self._lookups(inputs[len(target.dataset.feeds) :])]
            self._others += moved
            self._of_lookups = not moved
        causes = [*map(_in_words, self._taken), *self._others]
        self.cause = " ".join(causes) or None

    def decide(self, catalog: Catalog) -> RetractionStep | Decision:
        """A step, or the decision to recompute the table. Raises if that would lose rows."""
        assert self.cause is not None
        why = "It is recomputed"
        if self._target.in_one_commit:
            why += ", since a rule across rows fails without its new rows"
        elif not self._others:
            try:
                # Each feed has its turn, so none may fail after another's rows have gone.
                steps = [RetractionStep(self._target, it, _in_words(it)) for it in self._taken]
                steps[0].is_all &= len(steps) == 1
                return steps[0]
            except Unprovable as obstacle:
                why += f", since {obstacle}"
            except (DataError, pl.exceptions.PolarsError):
                why += ", since its function fails on the retracted rows now"
        self._check_recomputable(f"{self.cause} {why}", catalog)
        applied = (
            "function and lookups apply" if self._target.dataset.lookups else "function applies"
        )
        undone = ", and edits by hand are undone" * was_edited(self._target, self._stored)
        return Decision("rebuild", f"{self.cause} {why}. Today's {applied} to all rows{undone}.")

    def can_recompute(self, catalog: Catalog) -> bool:
        """False too if only a comparison of all its rows could tell."""
        if own_values(self._target, self._stored, self._inputs, of_lookups=self._of_lookups):
            return False
        try:
            self._check_recomputable("", catalog)
        except (LossError, DataError):
            return False
        return True

    def _check_recomputable(self, reason: str, catalog: Catalog) -> None:
        target, name = self._target, self._target.name
        check_erased_stay_out(target, self._stored, self._inputs)
        gone = {it.bronze.name: it.numbers for it in self._taken}
        loss = loss_by_recomputing(target, self._stored, self._inputs, catalog, gone)
        if loss := loss or loss_of_values(
            target, self._stored, self._inputs, of_lookups=self._of_lookups
        ):
            reason = reason.replace("It is recomputed", "It would have to be recomputed")
            raise LossError(
                f"{name}: {reason}. That would destroy rows that cannot be rebuilt: {loss}. To "
                "give those rows up, retract with force=True (lakehouse retract --force)."
            )

    def _look_at(self, flow: Flow) -> None:
        stored, source = flow.stored, flow.source
        if stored is None or stored.input.id != source.metadata.id:
            return  # It is read from its start, or is refused for that.
        if not self._has_moved(source, stored.input.retractions):
            return
        if stored.deliveries:
            coming = self._coming.deliveries.get(source.name, ())
            numbers = [*coming, *(it.delivery for it in RetractedLoads.of(source).all)]
            staying = {*source.metadata.schema} - {*self._coming.columns.get(source.name, ())}
            if not _reads_only(flow, stored.input, staying):
                self._others.append(
                    f"It reads columns that {source.name} loses with retracted files."
                )
            if taken := among_taken(stored.deliveries, numbers):
                if source.name in self._coming.retyped:
                    self._others.append(f"The types of {source.name} change with that.")
                first = Input(source, stored.input)
                self._taken.append(
                    Taken(flow.target, stored, first, flow.lookups, taken, bool(coming))
                )
        elif is_derived(source) and _logs_changes(flow):
            self.warnings.append(
                f"{self._target.name}: it logs the changes of {source.name}, so it keeps what the "
                "retracted files did there, and logs that being undone."
            )
        else:
            self._others.append(f"A retraction changes {source.name}.")

    def _lookups(self, lookups: Sequence[Snapshot]) -> Iterator[str]:
        stored = self._stored
        seen = {it.id: 0 for it in (stored.replay.lookups if stored.replay else ())}
        seen |= {it.id: it.retractions for cursor in stored.cursors for it in cursor.lookups}
        for lookup in lookups:
            if lookup.metadata.id in seen and self._has_moved(lookup, seen[lookup.metadata.id]):
                yield f"A retraction changes its lookup {lookup.name}."

    def _has_moved(self, source: Snapshot, seen: int) -> bool:
        return retractions(source) > seen or source.name in self._coming.changed


def _reads_only(flow: Flow, cursor: Cursor, staying: Collection[str]) -> bool:
    """Whether its function used no other column of those that the feed had at the cursor."""
    had = alteration_since(flow.source, cursor.columns, cursor.version).schema_before
    if not (gone := {*had} - {*staying}):
        return True
    assert flow.target.dataset.function is not None
    try:
        function = read_function(flow.target.dataset.function, had, [*map(scan, flow.lookups)])
    except (Unprovable, pl.exceptions.PolarsError):
        return False
    use = ColumnUse(function, had)
    return gone.isdisjoint(use.computed_with.union(*use.origins.values()))


def _logs_changes(flow: Flow) -> bool:
    """Whether it appends a change feed, with the type of each change and whatever the type."""
    dataset, schema = flow.target.dataset, feed_schema(flow.source)
    if not dataset.reads_feed or dataset.by_key or dataset.function is None:
        return False
    use = ColumnUse(read_function(dataset.function, schema, [*map(scan, flow.lookups)]), schema)
    return CHANGE_TYPE not in use.deciding and any(CHANGE_TYPE in it for it in use.origins.values())


def _in_words(taken: Taken) -> str:
    count = len(taken.numbers)
    return (
        f"It took {count:,} retracted deliver{'y' if count == 1 else 'ies'} of {taken.bronze.name}."
    )
