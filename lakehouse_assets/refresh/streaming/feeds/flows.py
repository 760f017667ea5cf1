"""A flow is one feed's way into a streaming table. It looks like a table with that feed alone."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.state.files import Standing
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.refresh.steps.decisions import reset_advice
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.feeds.function import narrowed
from lakehouse_assets.refresh.streaming.inputs.new_rows import input_schemas
from lakehouse_assets.state.streaming import Feed, StreamingState
from lakehouse_assets.state.tables import NoState

FEED_SPAN = 2**40
"""Within a refresh, each feed's `BATCH` starts so much above that of the one before."""


@dataclass(frozen=True, eq=False)
class _OfOneFeed(Target):
    stored: StreamingState | None = None

    @cached_property
    def standing(self) -> Standing:
        return replace(super().standing, content=self.stored or NoState())


@dataclass(frozen=True, eq=False)
class Flow:
    target: Target
    inputs: Sequence[Snapshot]
    """The feed, and then the lookups."""
    stored: StreamingState | None
    """None if the table starts over, or the feed is new to it."""

    @property
    def source(self) -> Snapshot:
        return self.inputs[0]

    @property
    def lookups(self) -> Sequence[Snapshot]:
        return self.inputs[1:]


def flows_of(
    target: Target, inputs: Sequence[Snapshot], stored: StreamingState | None
) -> list[Flow]:
    """One for each feed. The target's dataset has its feeds before its lookups."""
    dataset, count = target.dataset, len(target.dataset.feeds)
    if count == 1 and not (stored and stored.feeds):
        return [Flow(target, inputs, stored)]
    schemas, flows = input_schemas(dataset, inputs), []
    shared = {it.name: getattr(target, it.name) for it in fields(Target)}
    for at, feed in enumerate(_matched(inputs[:count], stored)):
        idle = {other: schemas[other] for other in range(count) if other != at}
        own = stored.of_feed(feed) if stored and feed else None
        alone = narrowed(dataset, [at], idle) if idle else dataset
        of_feed = replace(_OfOneFeed(**shared), dataset=alone, stored=own)
        flows.append(Flow(of_feed, [inputs[at], *inputs[count:]], own))
    return flows


def former_feeds(flows: Sequence[Flow], stored: StreamingState | None) -> list[Feed]:
    """Those that the table has rows of, and no longer reads."""
    read = [it.stored.input for it in flows if it.stored]
    return [it for it in stored.all_feeds if it.input not in read] if stored else []


def check_not_swapped(table: str, flows: Sequence[Flow], stored: StreamingState | None) -> None:
    """A feed that takes another's place may well have the same rows."""
    new = [it.source.name for it in flows if not it.stored]
    gone = [it.input.name for it in former_feeds(flows, stored) if not it.is_former]
    if new and gone:
        apart = (
            f"If not, refresh it without {', '.join(gone)} before you add {', '.join(new)}, or the "
            "other way round. "
        )
        raise DeclarationError(
            f"{table}: it read {', '.join(gone)}, and now reads {', '.join(new)} instead, which "
            f"may have the rows that it already holds. {apart}{reset_advice(table)}"
        )


def _matched(sources: Sequence[Snapshot], stored: StreamingState | None) -> list[Feed | None]:
    """Each source's stored feed: that of its name or, if the table was moved, of its id."""
    known = {it.input.name: it for it in stored.all_feeds} if stored else {}
    named = [known.pop(it.name, None) for it in sources]
    by_id = {it.input.id: it for it in known.values()}
    return [own or by_id.pop(it.metadata.id, None) for own, it in zip(named, sources, strict=True)]
