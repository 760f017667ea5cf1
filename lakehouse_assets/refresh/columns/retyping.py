"""Changing a table's column types before its step, in a commit of its own."""

from collections.abc import Sequence
from dataclasses import replace

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.refresh.bronze.declared_types import DeclaredTypes
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.feeds.flows import Flow, flows_of
from lakehouse_assets.refresh.streaming.feeds.function import beside
from lakehouse_assets.refresh.streaming.input_types import InputTypes, in_earlier_types
from lakehouse_assets.refresh.streaming.inputs.new_rows import input_schemas
from lakehouse_assets.refresh.streaming.signature import alteration_since
from lakehouse_assets.state.streaming import StreamingState


class FeedTypes:
    """The changes of type in a streaming table's feeds, which may only fit one another together."""

    def __init__(self, target: Target, inputs: Sequence[Snapshot]) -> None:
        flows = flows_of(target, inputs, StreamingState.of(target.standing.content))
        changed = [(flow, *found) for flow in flows if (found := _retyped(flow))]
        then = {
            flow.source.name: in_earlier_types(
                input_schemas(flow.target.dataset, flow.inputs)[0], altered
            )
            for flow, _, altered in changed
        }
        self.due = [
            InputTypes(flow.target, first, altered, flow.lookups, beside(flow.target.dataset, then))
            for flow, first, altered in changed
        ]
        self.reason = self.due[0].reason if self.due else ""
        self.warnings: list[str] = []

    def carry_out(self) -> Snapshot:
        for feed in self.due:
            feed.check()
        return self.due[0].widen()  # The function's columns are the same for each feed.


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


def _retyped(flow: Flow) -> tuple[Input, Alteration] | None:
    first = Input(flow.source, flow.stored.input if flow.stored else None)
    if first.stored is None or not first.is_same_table:
        return None
    altered = alteration_since(first.snapshot, first.stored.columns, first.consumed)
    # A struct's new field retypes nothing, but may bring rescued values back.
    is_due = altered.retypes or (not altered.is_none and first.retypings)
    return (first, altered) if is_due else None


def with_retyping(decision: Decision, retyping: Retyping | None) -> Decision:
    """The decision, with the change of types in its reason."""
    if retyping is None or not retyping.reason:
        return decision
    if decision.mode == "skip":
        return Decision("incremental", retyping.reason)
    return replace(decision, reason=f"{retyping.reason} {decision.reason}")
