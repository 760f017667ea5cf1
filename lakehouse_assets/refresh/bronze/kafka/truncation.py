"""Partitions that lost messages which were loaded, and may have others at those offsets now.

An unclean leader election does that, and so does a broker that is restored from a backup.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import polars as pl

from lakehouse_assets.ingest.kafka.batches import envelopes
from lakehouse_assets.ingest.kafka.topic import Holdings, Message, Topic
from lakehouse_assets.refresh.bronze.kafka.topic_rows import TopicRows
from lakehouse_assets.state.sources import LastMessage


def last_messages(messages: Iterable[Message]) -> dict[int, LastMessage]:
    last = {it.partition: it for it in messages}
    return {at: _summary(it) for at, it in last.items()}


def truncated(topic: Topic, held: Holdings, rows: TopicRows) -> Iterator[int]:
    """The partitions whose last loaded message has been replaced."""
    nexts = {at: it for at, it in rows.cursor.offsets.items() if 0 < it <= held.offsets[at].stop}
    lasts = {at: it for at, it in rows.cursor.last_messages.items() if at in nexts}
    tails = {
        at: range(max(it.offset, held.offsets[at].start), nexts[at]) for at, it in lasts.items()
    }
    found = defaultdict(list)
    for message in topic.messages(tails):
        found[message.partition].append(_summary(message))
    for at, following in nexts.items():
        there, last = held.offsets[at], lasts.get(at)
        if found[at]:
            is_replaced = found[at] != [last]
        elif following == there.stop:
            is_replaced = False
        elif last is None:
            is_replaced = _differs_from_table(topic, at, range(there.start, following), rows)
        elif last.offset in there and topic.cleanup.is_compacted is False:
            is_replaced = True
        else:
            # Retention or compaction may have taken it, so only its leader's epoch can tell.
            can_tell = last.epoch is not None and last.offset + 1 >= there.start
            is_replaced = can_tell and topic.is_truncated(at, last.offset + 1, last.epoch)
        if is_replaced:
            yield at


def first_replaced(topic: Topic, at: int, there: range, rows: TopicRows) -> int:
    """The offset to go on from: the table's first after the last on which it agrees with Kafka.

    An offset that the table lacks is not read again, since its row may have been erased.
    """
    last = rows.cursor.last_messages.get(at)
    stop = min(last.offset if last else rows.cursor.offsets[at], there.stop)
    offset, same = pl.col("_offset"), ["_offset", "_timestamp", "_key"]
    loaded = rows.of(at).filter(offset.is_between(there.start, stop, closed="left")).select(same)
    kept = envelopes(topic.messages({at: range(there.start, stop)})).lazy()
    agreed = loaded.join(kept, same, "semi", nulls_equal=True).select(offset.max()).collect().item()
    later = loaded if agreed is None else loaded.filter(offset > agreed)
    first = later.select(offset.min()).collect().item()
    return max(there.start, stop if first is None else int(first))


def _differs_from_table(topic: Topic, at: int, offsets: range, rows: TopicRows) -> bool:
    """For a partition whose last message the state does not have."""
    loaded = rows.of(at).filter(pl.col("_offset") < offsets.stop)
    last = loaded.select("_offset", "_timestamp", "_key").tail(1).collect()
    if last.is_empty() or (offset := last.item(0, "_offset")) not in offsets:
        return False
    found = envelopes(topic.messages({at: range(offset, offset + 1)}))
    if found.is_empty():
        return topic.cleanup.is_compacted is False
    return found.select(last.columns).row(0) != last.row(0)


def _summary(message: Message) -> LastMessage:
    """32 bits tell two messages apart, and are too few to hold one."""
    content = repr((message.timestamp, message.key, message.value)).encode()
    return LastMessage(offset=message.offset, epoch=message.epoch, checksum=zlib.crc32(content))
