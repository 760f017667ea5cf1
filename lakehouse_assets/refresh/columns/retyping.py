"""Changing a table's column types before its step, in a commit of its own."""

from collections.abc import Sequence
from dataclasses import replace

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.refresh.bronze.declared_types import DeclaredTypes
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.feeds.flows import Flow, flows_of
from lakehouse_assets.refresh.streaming.input_types import InputTypes
from lakehouse_assets.refresh.streaming.signature import alteration_since
from lakehouse_assets.state.tables import StreamingState


class FeedTypes:
    """The changes of type in all of a streaming table's feeds, carried out one after the other."""

    def __init__(self, target: Target, inputs: Sequence[Snapshot]) -> None:
        self._target, self._inputs = target, inputs
        self.due = {at: it for at, flow in enumerate(self._flows(target)) if (it := _due(flow))}
        self.reason = " ".join(dict.fromkeys(it.reason for it in self.due.values() if it.reason))
        self.warnings: list[str] = []

    def carry_out(self) -> Snapshot:
        first, *others = self.due
        snapshot = self.due[first].carry_out()
        for at in others:
            flow = self._flows(replace(self._target, snapshot=snapshot))[at]
            snapshot = due.carry_out() if (due := _due(flow)) else snapshot
        return snapshot

    def _flows(self, target: Target) -> list[Flow]:
        return flows_of(target, self._inputs, StreamingState.of(target.standing.content))


Retyping = DeclaredTypes | FeedTypes


def pending_retyping(
    target: Target, inputs: Sequence[Snapshot], *, reset: bool = False
) -> Retyping | None:
    """The change of types that is due. Call it after making the step, which checks the table."""
    if reset or target.snapshot is None or target.dataset.kind in ("view", "sink"):
        return None
    if target.dataset.kind == "bronze":
        declared = DeclaredTypes(target)
        return declared if declared.types else None
    feeds = FeedTypes(target, inputs)
    return feeds if feeds.due else None


def _due(flow: Flow) -> InputTypes | None:
    first = Input(flow.source, flow.stored.input if flow.stored else None)
    if first.stored is None or not first.is_same_table:
        return None
    altered = alteration_since(first.snapshot, first.stored.columns, first.consumed)
    # A struct's new field retypes nothing, but may bring rescued values back.
    is_due = altered.retypes or (not altered.is_none and first.retypings)
    return InputTypes(flow.target, first, altered, flow.lookups) if is_due else None


def with_retyping(decision: Decision, retyping: Retyping | None) -> Decision:
    """The decision, with the change of types in its reason."""
    if retyping is None or not retyping.reason:
        return decision
    if decision.mode == "skip":
        return Decision("incremental", retyping.reason)
    return replace(decision, reason=f"{retyping.reason} {decision.reason}")
