"""Loading a Kafka topic into a bronze table. The offsets commit with their rows."""

import json
from collections.abc import Iterator, Mapping, Sequence

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.ingest.kafka.batches import batches, in_order
from lakehouse_assets.ingest.kafka.messages import read_messages
from lakehouse_assets.ingest.kafka.registry import open_registry
from lakehouse_assets.ingest.kafka.topic import Message, Ranges, Topic, connect
from lakehouse_assets.model.report import Check
from lakehouse_assets.model.sources.kafka import KafkaOptions
from lakehouse_assets.refresh.bronze.kafka.offsets import (
    Reading,
    far_apart,
    is_recreated,
    late_start,
    next_reading,
    repeated_readings,
    split,
)
from lakehouse_assets.refresh.bronze.kafka.tombstones import TombstoneCheck
from lakehouse_assets.refresh.bronze.kafka.topic_rows import TopicRows
from lakehouse_assets.refresh.bronze.kafka.truncation import (
    first_replaced,
    last_messages,
    truncated,
)
from lakehouse_assets.refresh.bronze.staging import explaining_misfits
from lakehouse_assets.refresh.bronze.step import BronzeStep
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.progress import Progress
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.sources import KafkaCursor
from lakehouse_assets.storage import clock

NO_GAPS = "no_gaps"
_GAPS_KEPT = 20


class KafkaStep(BronzeStep[KafkaOptions]):
    """Each commit is one delivery, which keeps its number and its offsets after a restore."""

    _row_address = ("_partition", "_offset")

    def __init__(self, target: Target, source: KafkaOptions) -> None:
        super().__init__(target, source, KafkaCursor)
        now, cursor = (
            it.cursor_as(KafkaCursor) for it in (target.standing.content, self._furthest)
        )
        self._cursor = replace(cursor, loaded=now.loaded, caught_up_at=now.caught_up_at)
        self._last, self._began = self._furthest.last_delivery, clock.now_ms()
        is_known = bool(cursor.topic)
        with connect(source) as topic:
            held = self._held = topic.holdings()
            if is_known:
                self._new = next_reading(source, cursor, held)
            elif source.start:
                starts = topic.offsets_at(round(source.start.timestamp() * 1000), held)
                ranges = {at: range(starts[at], it.stop) for at, it in held.offsets.items()}
                self._new = Reading(ranges)
            else:
                self._new = Reading(held.offsets)
            self._continues = is_known and not is_recreated(cursor, held)
            if not self._continues:
                self._cursor = replace(
                    self._cursor, last_messages={}, stale_keys=(), caught_up_at=self._began
                )
            self._undone = self._undone_deliveries()
            gaps = self._allowed_gaps()
            # Offsets alone do not tell: an aborted transaction takes some, and has no message.
            has_news = bool(gaps or self._undone or any(topic.messages(self._new.ranges)))
        self.decision = self._decide(has_news=has_news, is_known=is_known)
        self._rows = TopicRows(target, self._cursor, self._last)
        self._tombstones = TombstoneCheck(self._rows)
        self.warnings = self._gap_warnings(gaps)
        if source.start and not is_known and has_news:
            self.warnings += [f"{target.name}: {it}" for it in late_start(held, self._new)]
        # Not the offsets, or a busy topic would never let a failing load back off.
        self.work = repr(source)

    def prepare(self) -> None:
        """Look for the gaps that only messages show, which may read much of the topic."""
        if not self._continues:
            return
        held, offsets, ranges = self._held, self._cursor.offsets, dict(self._new.ranges)
        lasts = dict(self._cursor.last_messages)
        with connect(self._source) as topic:
            replaced = list(truncated(topic, held, self._rows))
            gaps = [
                f"partition {at} was truncated, and has other messages before offset "
                f"{offsets[at]} than were loaded"
                for at in replaced
            ]
            shorter = [at for at in ranges if offsets.get(at, 0) > ranges[at].stop]
            for at in (*replaced, *shorter) if self._source.allow_gaps else ():
                start = first_replaced(topic, at, held.offsets[at], self._rows)
                ranges[at] = range(start, ranges[at].stop)
                lasts.pop(at, None)
            self._cursor = replace(self._cursor, last_messages=lasts)
            self._new = Reading(ranges, self._new.gaps)
            self._undone = self._undone_deliveries()
            readings = [it.ranges for it in (*self._undone.values(), self._new)]
            deletes = self._tombstones.gaps(topic, held, readings)
            topic.check_same(held)
        self._new = Reading(ranges, (*self._new.gaps, *gaps, *deletes))
        if found := self._allowed_gaps(has_lost_deletes=bool(deletes)):
            self.decision = self._decide(has_news=True, is_known=True)
        self.warnings = self._gap_warnings(found)
        self.warnings += [f"{self._target.name}: {it}" for it in self._tombstones.warnings]

    def _checks(self) -> Mapping[str, Check]:
        count, sample = self._cursor.gap_count, tuple({"gap": it} for it in self._cursor.gaps)
        check = Check(action="drop", checked=max(count, self._last), failed=count, sample=sample)
        return {NO_GAPS: check} if self._source.allow_gaps else {}

    def _load(self) -> Decision:
        gaps, total = self._new.gaps, sum(it.size for it in (*self._undone.values(), self._new))
        with (
            connect(self._source) as topic,
            open_registry(self._source) as self._registry,
            Progress(self._target.name, total, "offsets") as bar,
        ):
            for delivery, reading in self._undone.items():
                messages = in_order(topic.messages(reading.ranges))
                self._commit(topic, messages, reading, bar, again=delivery)
            if self._new.size or gaps:
                for messages, ranges in batches(self._new_messages(topic), self._new.ranges):
                    self._commit(topic, messages, Reading(ranges, gaps), bar)
                    gaps = ()
        return Decision("incremental", self._count(self._tally.rows, is_repeat=bool(self._undone)))

    def _new_messages(self, topic: Topic) -> Iterator[Message]:
        """Read what is older than a new partition before it, since adding one moves keys."""
        ranges, offsets = self._new.ranges, self._cursor.offsets if self._continues else {}
        filled = [at for at, it in ranges.items() if it]
        unread = [at for at in filled if not offsets.get(at)]
        times = topic.first_times(unread) if unread and len(filled) > 1 else []
        cuts = [topic.offsets_at(it, self._held) for it in far_apart(times)]
        for stage in split(ranges, cuts):
            yield from topic.messages(stage)

    def _commit(
        self,
        topic: Topic,
        messages: Sequence[Message],
        reading: Reading,
        progress: Progress,
        again: int | None = None,
    ) -> None:
        target, cursor = self._target, self._cursor
        if target.snapshot is None and not messages:
            return
        topic.check_same(self._held)
        self._tombstones.check_arrived(messages, reading.ranges)
        delivery = again or self._last + bool(messages)
        with self._staging() as staging:
            with explaining_misfits(target.name):
                for rows in read_messages(
                    self._source,
                    messages,
                    staging.columns,
                    staging.events.as_sent,
                    staging.twins,
                    self._registry,
                ):
                    staging.insert(rows, delivery)
                    progress.add_rows(rows.height)
            if not again:
                cursor = self._moved_past(messages, reading.ranges, staging.transaction)
            gaps, count = (*cursor.gaps, *reading.gaps), cursor.gap_count + len(reading.gaps)
            cursor = replace(cursor, loaded=delivery, gaps=gaps[-_GAPS_KEPT:], gap_count=count)
            note = f" With a gap: {self._describe(reading.gaps)}." if reading.gaps else ""
            reason = self._count(len(messages), is_repeat=bool(again)) + note
            self._cursor, self._last = cursor, max(self._last, delivery)
            staging.commit(cursor, self._last, reason)
        reached = progress.done + reading.size
        progress.reach(reached, self._tally.rows, announce=reached < progress.total)

    def _moved_past(
        self, messages: Sequence[Message], ranges: Ranges, transaction: Transaction
    ) -> KafkaCursor:
        cursor, held = self._cursor, self._held
        if messages:
            spans = json.dumps([[at, it.start, it.stop] for at, it in ranges.items() if it])
            row = pl.DataFrame(
                {"delivery": self._last + 1, "topic_id": held.topic_id, "ranges": spans}
            )
            cursor = replace(cursor, ledger=self._ledger.replacing(transaction, row).parts)
        is_caught_up = all(it.stop == self._new.ranges[at].stop for at, it in ranges.items())
        return replace(
            cursor,
            topic=self._source.topic,
            cluster=held.cluster,
            topic_id=held.topic_id,
            offsets={at: it.stop for at, it in ranges.items()},
            last_messages={**cursor.last_messages, **last_messages(messages)},
            caught_up_at=self._began if is_caught_up else cursor.caught_up_at,
            stale_keys=self._tombstones.accepted(transaction),
        )

    def _undone_deliveries(self) -> dict[int, Reading]:
        if self._cursor.loaded == self._last:
            return {}
        later = self._ledger.scan().filter(pl.col("delivery") > self._cursor.loaded).collect()
        undone = [
            (delivery, topic_id, {at: range(*ends) for at, *ends in json.loads(spans)})
            for delivery, topic_id, spans in later.sort("delivery").rows()
        ]
        return repeated_readings(undone, self._held, self._new)

    @property
    def _ledger(self) -> KeyedRows:
        """The topic id and the offset ranges of each delivery."""
        return KeyedRows(self._target.log, ["delivery"], self._cursor.ledger)

    def _allowed_gaps(self, *, has_lost_deletes: bool = False) -> list[str]:
        gaps = [gap for it in (*self._undone.values(), self._new) for gap in it.gaps]
        if gaps and not self._source.allow_gaps:
            raise self._refusal(gaps, has_lost_deletes=has_lost_deletes)
        return gaps

    def _gap_warnings(self, gaps: Sequence[str]) -> list[str]:
        return [f"{self._target.name}: {self._describe(gaps)}."] if gaps else []

    def _decide(self, *, has_news: bool, is_known: bool) -> Decision:
        topic, size = self._source.topic, self._new.size
        if self._undone:
            undone = f"{len(self._undone):,} batch(es) that a restore took out"
            return Decision("incremental", f"{undone}, and up to {size:,} new message(s).")
        if has_news:
            return Decision("incremental", f"Up to {size:,} new message(s) in {topic}.")
        if size and is_known:
            # Recorded, so that they are not taken for a gap once Kafka has dropped them.
            return Decision("incremental", f"{size:,} new offset(s) in {topic} hold no message.")
        waiting = f"Waiting for messages in {topic}."
        return Decision("skip", "No message is new." if is_known else waiting)

    def _count(self, messages: int, *, is_repeat: bool) -> str:
        note = ", with those that a restore took out" if is_repeat else ""
        return f"{messages:,} new message{'s' * (messages != 1)} in {self._source.topic}{note}."

    def _describe(self, gaps: Sequence[str]) -> str:
        more = f"; and {len(gaps) - 3:,} more" if len(gaps) > 3 else ""
        return f'messages of "{self._source.topic}" may be lost: {"; ".join(gaps[:3])}{more}'

    def _refusal(self, gaps: Sequence[str], *, has_lost_deletes: bool) -> HistoryError:
        is_restored = any(reading.gaps for reading in self._undone.values())
        back = " Or restore the version that had those messages." if is_restored else ""
        if has_lost_deletes:
            back += (
                " Deleted keys then stay. To be rid of them, load the topic afresh: give this "
                "dataset another name, and reset the streaming tables that read it with force."
            )
        return HistoryError(
            f"{self._target.name}: {self._describe(gaps)}. To go on with what Kafka holds, and "
            f"record the gap, pass allow_gaps=True to lh.Kafka.{back}"
        )
