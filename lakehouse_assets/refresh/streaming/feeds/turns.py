"""The turns that a table gave its feeds, which say in what order their rows arrived."""

from collections.abc import Sequence

import polars as pl
from msgspec import structs

from lakehouse_assets.ivm.streaming.arrival import BATCH
from lakehouse_assets.refresh.streaming.feeds.flows import FEED_SPAN, Flow
from lakehouse_assets.state.streaming import Feed, StreamingState, Turns

MOST_TURNS = 128


def with_turns(feeds: Sequence[Feed], stored: StreamingState | None) -> list[Feed]:
    """Give each feed that has moved on the next turn. `feeds` have their earlier turns."""
    if stored and not stored.feeds:  # Until now its one feed had all the turns.
        first = ((0, stored.position),)
        feeds = [
            structs.replace(it, turns=first) if it.input.id == stored.input.id else it
            for it in feeds
        ]
    latest, result = max((it.turns[-1][0] for it in feeds if it.turns), default=-1), []
    for feed in feeds:
        turns = feed.turns
        if not turns or turns[-1][1] != feed.position:
            if turns and turns[-1][0] == latest:
                turns = turns[:-1]  # No other feed came between.
            else:
                latest += 1
            turns = (*turns, (latest, feed.position))[-MOST_TURNS:]
        result.append(structs.replace(feed, turns=turns))
    return result


def turns_to_keep(flows: Sequence[Flow], stored: StreamingState | None) -> list[Turns] | None:
    """Each flow's turns, if a table that starts over can take them again.

    Only bronze shows each row's position.
    """
    if not (stored and stored.feeds) or len(flows) < 2:
        return None
    turns = _of_each(flows, stored)
    for flow, own in zip(flows, turns, strict=True):
        if read := flow.stored:
            is_same = read.input.id == flow.source.metadata.id
            is_bronze = read.deliveries and not flow.target.dataset.reads_feed
            if not (is_same and is_bronze and len(own) < MOST_TURNS):
                return None
    return turns


def loses_order(flows: Sequence[Flow], stored: StreamingState) -> bool:
    """Whether starting over would put some feed's rows before another's that came earlier."""
    taken = [number for own in _of_each(flows, stored) for number, _ in own]
    return taken != sorted(taken) and turns_to_keep(flows, stored) is None


def in_turns(events: pl.DataFrame, turns: Sequence[Turns]) -> pl.DataFrame:
    """Put each event's turn in place of its feed, in `BATCH`. What is new comes feed by feed."""
    after = max((number for own in turns for number, _ in own), default=0) + 1
    ends, numbers = [], []
    for at, own in enumerate(turns):
        for number, end in (*own, (after + at, FEED_SPAN - 1)):
            ends.append(at * FEED_SPAN + end)
            numbers.append(number)
    batch = events[BATCH].cast(pl.Int64)
    turn = pl.Series(numbers).gather(pl.Series(ends).cum_max().search_sorted(batch))
    return events.with_columns((turn * FEED_SPAN + batch % FEED_SPAN).alias(BATCH))


def _of_each(flows: Sequence[Flow], stored: StreamingState) -> list[Turns]:
    turns = {it.input.name: it.turns for it in stored.all_feeds}
    return [turns[it.stored.input.name] if it.stored else () for it in flows]
