"""Changing a table's column types before its step, in a commit of its own."""

from collections.abc import Sequence
from dataclasses import replace

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.refresh.bronze.declared_types import DeclaredTypes
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.input_types import InputTypes
from lakehouse_assets.refresh.streaming.signature import alteration_since
from lakehouse_assets.state.tables import StreamingState

Retyping = DeclaredTypes | InputTypes


def pending_retyping(
    target: Target, inputs: Sequence[Snapshot], *, reset: bool = False
) -> Retyping | None:
    """The change of types that is due. Call it after making the step, which checks the table."""
    if reset or target.snapshot is None or target.dataset.kind == "view":
        return None
    if target.dataset.kind == "bronze":
        declared = DeclaredTypes(target)
        return declared if declared.types else None
    stored = StreamingState.of(target.standing.content)
    first = Input(inputs[0], stored.input if stored else None)
    if first.stored is None or not first.is_same_table:
        return None
    altered = alteration_since(first.snapshot, first.stored.columns, first.consumed)
    # A struct's new field retypes nothing, but may bring rescued values back.
    is_due = altered.retypes or (not altered.is_none and first.retypings)
    return InputTypes(target, first, altered, inputs[1:]) if is_due else None


def with_retyping(decision: Decision, retyping: Retyping | None) -> Decision:
    """The decision, with the change of types in its reason."""
    if retyping is None or not retyping.reason:
        return decision
    if decision.mode == "skip":
        return Decision("incremental", retyping.reason)
    return replace(decision, reason=f"{retyping.reason} {decision.reason}")
