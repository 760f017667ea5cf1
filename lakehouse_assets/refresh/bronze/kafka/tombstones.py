"""Whether compaction has dropped a tombstone before it was loaded.

Kafka keeps one for `delete.retention.ms`. Its unused offset looks like that of an overwritten
message or a transaction's marker. The keys tell them apart: with the tombstone went every message
of its key, so the table has a live key that the topic no longer knows.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import polars as pl

from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import ConflictError
from lakehouse_assets.ingest.kafka.batches import envelopes
from lakehouse_assets.ingest.kafka.topic import Holdings, Message, Ranges, Topic
from lakehouse_assets.refresh.bronze.kafka.topic_rows import TopicRows
from lakehouse_assets.state.records import Parts
from lakehouse_assets.storage import clock

# For brokers that do not tell a topic's settings.
_ASSUMED_RETENTION_MS = 3_600_000
_OFFSETS_ALWAYS_COMPARED = 100_000
_PLACE = ["_delivery", "_row"]


class TombstoneCheck:
    def __init__(self, rows: TopicRows) -> None:
        self._rows, self._since = rows, rows.cursor.caught_up_at
        self._accepted = KeyedRows(rows.target.log, _PLACE, rows.cursor.stale_keys)
        self._stale: list[pl.DataFrame] = []
        self._awaited: dict[int, pl.Series] = {}
        self.warnings: list[str] = []

    def gaps(self, topic: Topic, held: Holdings, readings: Sequence[Ranges]) -> list[str]:
        """Describe the lost tombstones within `readings`, the offsets about to be loaded."""
        wanted: dict[int, list[range]] = defaultdict(list)
        for ranges in readings:
            for at, offsets in ranges.items():
                wanted[at] += [offsets] if offsets else []
        if not any(wanted.values()) or topic.cleanup.is_compacted is False:
            return []
        since = self._rows.last_load_ms if self._since is None else self._since
        retention, gaps = topic.cleanup.tombstone_ms, []
        for at, spans in wanted.items():
            is_small = retention is None and len(held.offsets[at]) <= _OFFSETS_ALWAYS_COMPARED
            kept_for = _ASSUMED_RETENTION_MS if retention is None else retention
            oldest_kept = clock.now_ms() - kept_for
            # Half of it is the margin for clocks that differ, and for the time that a load takes.
            if spans and (is_small or since <= oldest_kept + kept_for // 2):
                gaps += self._compare(topic, at, held.offsets[at], spans, since, oldest_kept)
        return gaps

    def check_arrived(self, messages: Iterable[Message], ranges: Ranges) -> None:
        """Raise `ConflictError` if a tombstone that `gaps` saw has expired since."""
        if not self._awaited:
            return
        arrived = {(it.partition, it.offset) for it in messages if it.value is None}
        for at, offsets in ranges.items():
            if (seen := self._awaited.get(at)) is not None:
                due = seen.filter(seen.is_between(offsets.start, offsets.stop, closed="left"))
                if any((at, offset) not in arrived for offset in due):
                    raise ConflictError("Kafka dropped tombstones while the topic was read.")

    def accepted(self, transaction: Transaction) -> Parts:
        """Stage the rows whose lost tombstones a gap covers, so that it is reported once."""
        if self._stale:
            self._accepted = self._accepted.replacing(transaction, pl.concat(self._stale))
            self._stale = []
        return self._accepted.parts

    def _compare(
        self, topic: Topic, at: int, there: range, spans: list[range], since: int, oldest_kept: int
    ) -> list[str]:
        new = pl.concat(envelopes(topic.messages({at: it})) for it in spans)
        self._awaited[at] = new.filter("_tombstone")["_offset"]
        if new.height == sum(map(len, spans)):
            return []
        start, is_compacted = min(it.start for it in spans), topic.cleanup.is_compacted
        if is_compacted is None and len(there) > _OFFSETS_ALWAYS_COMPARED:
            self.warnings.append(
                f"partition {at} was read whole to look for lost tombstones, as the brokers do not "
                "tell whether the topic is compacted. Allow DescribeConfigs on it to spare that."
            )
        old = envelopes(topic.messages({at: range(there.start, start)}))
        loaded = self._rows.of(at).filter(pl.col("_key").is_not_null())
        live = loaded.unique("_key", keep="last").remove(pl.col("_tombstone"))
        stale = live.join(pl.concat([old, new]).lazy(), "_key", "anti")
        if self._accepted.parts:
            stale = stale.join(self._accepted.scan(), _PLACE, "anti")
        absent = stale.select("_offset", *_PLACE).collect()
        is_held = pl.col("_offset") >= there.start
        if count := absent.filter(is_held).height:
            gap = f"compaction dropped the tombstones of {count:,} key(s) in partition {at}"
        else:
            # No key tells if retention took its messages, or the table has lost its rows.
            is_blind = absent.height > 0 or not self._rows.is_complete
            is_late = max(since, _time_before_hole(new, start)) < oldest_kept
            if is_blind and is_late and is_compacted is None:
                removed = loaded.filter(is_held).join(old.lazy(), "_offset", "anti")
                is_compacted = not removed.head(1).collect().is_empty()
                # The rows that would show it may have been trimmed.
                is_compacted |= self._rows.is_trimmed and old.height < start - there.start
            if not (is_blind and is_late and is_compacted):
                return []
            gap = f"compaction may have dropped tombstones in partition {at}"
        self._stale += [absent.select(_PLACE)] if absent.height else []
        return [f"{gap}, which was not loaded for longer than delete.retention.ms"]


def _time_before_hole(messages: pl.DataFrame, start: int) -> int:
    """The time of the message before the first unused offset, or 0 if that offset is `start`."""
    unbroken = messages.filter(pl.col("_offset") == pl.int_range(pl.len()) + start)
    return unbroken.select(pl.col("_timestamp").last()).item() or 0
