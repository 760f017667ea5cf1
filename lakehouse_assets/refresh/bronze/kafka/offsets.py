"""Deciding which offsets a bronze table reads next, with no I/O."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ingest.kafka.topic import Holdings, Ranges
from lakehouse_assets.model.sources.kafka import KafkaOptions
from lakehouse_assets.state.sources import KafkaCursor

_CUTS = 16


@dataclass(frozen=True)
class Reading:
    ranges: Ranges
    gaps: tuple[str, ...] = ()
    """Descriptions of the messages that should have been read, and are gone."""

    @property
    def size(self) -> int:
        return sum(map(len, self.ranges.values()))


def next_reading(source: KafkaOptions, stored: KafkaCursor, held: Holdings) -> Reading:
    """Everything after the stored offsets. It has a range, even if empty, for each partition."""
    if stored.topic != source.topic:
        raise DeclarationError(
            f'it was loaded from the topic "{stored.topic}", whose offsets mean nothing in '
            f'"{source.topic}". Change the topic back, or give this dataset another name.'
        )
    if stored.cluster != held.cluster:
        raise DeclarationError(
            f"it was loaded from the cluster {stored.cluster}, but {source.bootstrap_servers} "
            f"is the cluster {held.cluster}, which has other offsets. Mend bootstrap_servers, or "
            "give this dataset another name."
        )
    if is_recreated(stored, held):
        return Reading(held.offsets, ("the topic was deleted and created again",))
    ranges, gaps = {}, []
    for at, there in held.offsets.items():
        start = stored.offsets.get(at, 0)
        if start < there.start:
            gaps.append(_gone(at, range(start, there.start)))
        elif start > there.stop:
            gaps.append(f"partition {at} has gone back from offset {start} to {there.stop}")
        ranges[at] = range(min(max(start, there.start), there.stop), there.stop)
    return Reading(ranges, tuple(gaps))


def is_recreated(stored: KafkaCursor, held: Holdings) -> bool:
    # A broker that has no topic ids shows it only by having fewer partitions or offsets.
    has_all = stored.offsets.keys() <= held.offsets.keys()
    return stored.topic_id != held.topic_id or not has_all


def late_start(held: Holdings, first: Reading) -> Iterator[str]:
    """Warn of partitions in which retention may have dropped messages newer than `start`."""
    cut = [str(at) for at, it in held.offsets.items() if 0 < it.start == first.ranges[at].start]
    if cut:
        yield (
            f"Kafka holds nothing as old as start in partition(s) {', '.join(cut)}, and has "
            "dropped earlier offsets, so messages since start may be missing."
        )


def far_apart(times: Sequence[int]) -> list[int]:
    """The few times that follow the longest pauses, in order."""
    pairs = pairwise([0, *sorted({it for it in times if it > 0})])
    return sorted(later for _, later in sorted(pairs, key=lambda it: it[0] - it[1])[:_CUTS])


def split(ranges: Ranges, cuts: Sequence[Mapping[int, int]]) -> Iterator[Ranges]:
    """The offsets before each cut in turn, and then the rest."""
    for cut in cuts:
        before = {at: it[: max(cut[at] - it.start, 0)] for at, it in ranges.items()}
        ranges = {at: it[len(before[at]) :] for at, it in ranges.items()}
        yield before
    yield ranges


def repeated_readings(
    undone: Sequence[tuple[int, str, Ranges]], held: Holdings, new: Reading
) -> dict[int, Reading]:
    """The offsets that Kafka still holds of each delivery that a restore took out."""
    readings = {}
    left = {at: range(it.start, new.ranges[at].start) for at, it in held.offsets.items()}
    for delivery, topic_id, wanted in reversed(undone):
        readings[delivery] = _repeated(delivery, topic_id, wanted, replace(held, offsets=left))
        # If an earlier delivery has these offsets too, a truncation took its messages.
        for at in wanted.keys() & left.keys():
            left[at] = range(
                left[at].start, max(left[at].start, min(left[at].stop, wanted[at].start))
            )
    return dict(reversed(readings.items()))


def _repeated(delivery: int, topic_id: str, wanted: Ranges, held: Holdings) -> Reading:
    if topic_id != held.topic_id:
        return Reading({}, (f"delivery {delivery} came from a topic that has been deleted",))
    ranges, gaps = {}, []
    for at, offsets in wanted.items():
        there = held.offsets.get(at, range(0))
        ranges[at] = range(max(offsets.start, there.start), min(offsets.stop, there.stop))
        before = range(offsets.start, min(offsets.stop, there.start))
        after = range(max(offsets.start, there.stop), offsets.stop)
        gaps += [_gone(at, lost) for lost in (before, after) if lost]
    return Reading(ranges, tuple(gaps))


def _gone(partition: int, offsets: range) -> str:
    return f"partition {partition} no longer holds offsets {offsets[0]} to {offsets[-1]}"
