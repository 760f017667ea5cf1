"""A topic's backlog in batches of bounded size."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter

from lakehouse_assets.ingest.topic import Message, Ranges

_MESSAGES_A_BATCH = 100_000
_BYTES_A_BATCH = 64 << 20


def batches(messages: Iterable[Message], ranges: Ranges) -> Iterator[tuple[list[Message], Ranges]]:
    """Each comes with the offsets that it covers. Together, they cover all of `ranges`."""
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


def in_order(messages: Iterable[Message]) -> list[Message]:
    """Each partition by offset, and interleaved by time: new partitions move keys between them."""
    partitions = defaultdict(list)
    for message in messages:
        partitions[message.partition].append(message)
    lanes = (partitions[at] for at in sorted(partitions))
    return list(heapq.merge(*lanes, key=attrgetter("timestamp")))
