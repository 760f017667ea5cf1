"""A topic's backlog in batches of bounded size."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter

import polars as pl

from lakehouse_assets.ingest.kafka.topic import Message, Ranges

_MESSAGES_A_BATCH = 100_000
_BYTES_A_BATCH = 64 << 20
_ENVELOPE = {
    "_offset": pl.Int64,
    "_timestamp": pl.Int64,
    "_key": pl.Binary,
    "_tombstone": pl.Boolean,
}

BEFORE_YEAR_10000 = range(253_402_300_800_000)


def batches(messages: Iterable[Message], ranges: Ranges) -> Iterator[tuple[list[Message], Ranges]]:
    """Yield batches with their offset ranges, which together cover all of `ranges`."""
    starts = {at: offsets.start for at, offsets in ranges.items()}
    batch: list[Message] = []
    size = 0
    for message in messages:
        if size >= _BYTES_A_BATCH or len(batch) >= _MESSAGES_A_BATCH:
            stops = starts | {it.partition: it.offset + 1 for it in batch}
            yield in_order(batch), {at: range(starts[at], stops[at]) for at in ranges}
            starts, batch, size = stops, [], 0
        batch.append(message)
        size += len(message.value or b"") + len(message.key or b"")
        if message.headers:
            size += sum(len(key) + len(value or b"") for key, value in message.headers)
    yield in_order(batch), {at: range(starts[at], ranges[at].stop) for at in ranges}


def envelopes(messages: Iterable[Message]) -> pl.DataFrame:
    """What identifies each message of one partition, without its value."""
    rows = (
        (
            it.offset,
            it.timestamp if it.timestamp in BEFORE_YEAR_10000 else None,
            it.key,
            it.value is None,
        )
        for it in messages
    )
    frames = [pl.DataFrame(schema=_ENVELOPE)]
    while some := list(islice(rows, _MESSAGES_A_BATCH)):
        frames.append(pl.DataFrame(some, _ENVELOPE, orient="row"))
    return pl.concat(frames)


def in_order(messages: Iterable[Message]) -> list[Message]:
    """Merge the partitions by time, each in offset order, since new partitions move keys."""
    partitions = defaultdict(list)
    for message in messages:
        partitions[message.partition].append(message)
    lanes = (partitions[at] for at in sorted(partitions))
    return list(heapq.merge(*lanes, key=attrgetter("timestamp")))
