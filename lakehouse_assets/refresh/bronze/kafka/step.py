"""The step of a bronze table that a topic feeds: offsets commit with their rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.errors import DataError, HistoryError
from lakehouse_assets.ingest.kafka.batches import batches, in_order
from lakehouse_assets.ingest.kafka.messages import read_messages
from lakehouse_assets.ingest.kafka.topic import Message, Ranges, Topic, connect
from lakehouse_assets.model.report import Check
from lakehouse_assets.model.sources.kafka import NO_GAPS, Kafka
from lakehouse_assets.model.sources.schema import NOTHING_RESCUED
from lakehouse_assets.refresh.bronze.kafka.offsets import (
    Reading,
    far_apart,
    first_reading,
    is_recreated,
    late_start,
    next_reading,
    repeated_readings,
    split,
)
from lakehouse_assets.refresh.bronze.kafka.tombstones import TombstoneCheck
from lakehouse_assets.refresh.bronze.kafka.topic_ledger import TopicLedger
from lakehouse_assets.refresh.bronze.kafka.topic_rows import TopicRows
from lakehouse_assets.refresh.bronze.kafka.truncation import (
    first_replaced,
    last_messages,
    truncated,
)
from lakehouse_assets.refresh.bronze.rescued import Tally, rescued_check
from lakehouse_assets.refresh.bronze.staging import Staging, misfit
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.progress import Progress
from lakehouse_assets.refresh.steps.step import Done
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.storage import clock

_GAPS_KEPT = 20


class KafkaStep:
    """Each commit is one delivery. Deliveries never change: a restore takes only `loaded` back."""

    def __init__(self, target: Target, source: Kafka) -> None:
        self._target, self._source, self._tally = target, source, Tally()
        standing = target.standing
        furthest = standing.undone.content if standing.undone else standing.content
        known = furthest if "topic" in furthest else {}
        self._state: Json = {"delivery": 0, "ledger": [], "gaps": [], "gap_count": 0}
        self._state |= {"last": {}, "stale_keys": [], **known}
        self._state["loaded"] = standing.content.get("loaded", 0)
        self._state["caught_up_at"] = standing.content.get("caught_up_at")
        self._began = clock.now_ms()
        with connect(source) as topic:
            held = self._held = topic.holdings()
            if known:
                self._new = next_reading(source, known, held)
            else:
                starts = (
                    None
                    if source.start is None
                    else topic.offsets_at(round(source.start.timestamp() * 1000), held)
                )
                self._new = first_reading(held, starts)
            self._continues = bool(known) and not is_recreated(known, held)
            if not self._continues:
                self._state |= {"last": {}, "stale_keys": [], "caught_up_at": self._began}
            self._undone = self._undone_deliveries()
            gaps = self._allowed_gaps()
            # Offsets alone do not tell: an aborted transaction takes some, and has no message.
            has_news = bool(gaps or self._undone or any(topic.messages(self._new.ranges)))
        self.decision = self._decide(has_news=has_news, is_known=bool(known))
        self.inputs: Sequence[Input] = ()
        self.operators: tuple[str, ...] = ()
        self._rows = TopicRows(target, self._state)
        self._tombstones = TombstoneCheck(self._rows, self._state["caught_up_at"])
        self.warnings = self._gap_warnings(gaps)
        if source.start and not known and has_news:
            self.warnings += [f"{target.name}: {it}" for it in late_start(held, self._new)]
        self.follows_changes = True
        # Not the offsets, or a busy topic would never let a failing load back off.
        self.work: object = repr(source)

    @cached_property
    def checks(self) -> Mapping[str, Check]:
        """Read on request, since a sensor has no use for them."""
        checks = {NOTHING_RESCUED: rescued_check(self._target, ("_partition", "_offset"))}
        if self._source.allow_gaps:
            count, sample = self._state["gap_count"], [{"gap": it} for it in self._state["gaps"]]
            checked = max(count, self._state["delivery"])
            checks[NO_GAPS] = Check(
                action="drop", checked=checked, failed=count, sample=tuple(sample)
            )
        return checks

    def look_for_losses(self) -> None:
        """The gaps that only messages show. That may read much, so a sensor leaves it to a run."""
        if not self._continues:
            return
        held, state, ranges = self._held, self._state, dict(self._new.ranges)
        with connect(self._source) as topic:
            replaced = list(truncated(topic, held, state, self._rows))
            gaps = [
                f"partition {at} was truncated, and has other messages before offset "
                f"{state['offsets'][str(at)]} than were loaded"
                for at in replaced
            ]
            shorter = [at for at in ranges if state["offsets"].get(str(at), 0) > ranges[at].stop]
            for at in (*replaced, *shorter) if self._source.allow_gaps else ():
                start = first_replaced(topic, at, held.offsets[at], state, self._rows)
                ranges[at] = range(start, ranges[at].stop)
                state["last"] = {k: v for k, v in state["last"].items() if k != str(at)}
            self._new = replace(self._new, ranges=ranges)
            self._undone = self._undone_deliveries()
            readings = [it.ranges for it in (*self._undone.values(), self._new)]
            deletes = self._tombstones.gaps(topic, held, readings)
            topic.check_same(held)
        self._new = replace(self._new, gaps=(*self._new.gaps, *gaps, *deletes))
        if found := self._allowed_gaps(has_lost_deletes=bool(deletes)):
            self.decision = self._decide(has_news=True, is_known=True)
        self.warnings = self._gap_warnings(found)
        self.warnings += [f"{self._target.name}: {it}" for it in self._tombstones.warnings]

    def carry_out(self) -> Done:
        before, gaps = self._target.snapshot, self._new.gaps
        total = sum(it.size for it in (*self._undone.values(), self._new))
        with connect(self._source) as topic, Progress(self._target.name, total, "offsets") as bar:
            for delivery, reading in self._undone.items():
                messages = in_order(topic.messages(reading.ranges))
                self._commit(topic, messages, reading, bar, again=delivery)
            if self._new.size or gaps:
                for messages, ranges in batches(self._new_messages(topic), self._new.ranges):
                    self._commit(topic, messages, Reading(ranges, gaps), bar)
                    gaps = ()
        vars(self).pop("checks", None)
        self.warnings += self._tally.warnings(self._target, self.checks, before)
        reason = self._count(self._tally.rows, is_repeat=bool(self._undone))
        return Done(Decision("incremental", reason), self._target.snapshot, self._tally.rows)

    def _new_messages(self, topic: Topic) -> Iterator[Message]:
        """Adding partitions moves keys, so what is older than a partition is read before it."""
        ranges, offsets = self._new.ranges, self._state["offsets"] if self._continues else {}
        filled = [at for at, it in ranges.items() if it]
        unread = [at for at in filled if not offsets.get(str(at))]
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
        target, state = self._target, dict(self._state)
        if target.snapshot is None and not messages:
            return
        topic.check_same(self._held)
        self._tombstones.check_arrived(messages, reading.ranges)
        delivery = again or state["delivery"] + bool(messages)
        with Staging(target, self._tally) as staging:
            try:
                for rows in read_messages(
                    self._source, messages, staging.columns, staging.events.as_sent, staging.twins
                ):
                    staging.insert(rows, delivery)
                    progress.add_rows(rows.height)
            except DataError as error:
                raise DataError(f"{target.name}: {misfit(target.name, error)}") from error
            if not again:
                state |= self._position(reading.ranges) | {"delivery": delivery}
                state["last"] = state["last"] | last_messages(messages)
                if all(it.stop == self._new.ranges[at].stop for at, it in reading.ranges.items()):
                    state["caught_up_at"] = self._began
                state["stale_keys"] = self._tombstones.accepted(staging.transaction)
            if messages and not again:
                state["ledger"] = TopicLedger(target.log, state["ledger"]).with_delivery(
                    staging.transaction, delivery, self._held.topic_id, reading.ranges
                )
            state["loaded"] = delivery
            state["gaps"] = [*state["gaps"], *reading.gaps][-_GAPS_KEPT:]
            state["gap_count"] += len(reading.gaps)
            note = f" With a gap: {self._describe(reading.gaps)}." if reading.gaps else ""
            done = staging.commit(state, self._count(len(messages), is_repeat=bool(again)) + note)
        self._target = replace(target, snapshot=done.snapshot)
        self._state, self._tally = state, staging.tally
        reached = progress.done + reading.size
        progress.reach(reached, self._tally.rows, announce=reached < progress.total)

    def _position(self, ranges: Ranges) -> Json:
        return {
            "topic": self._source.topic,
            "cluster": self._held.cluster,
            "topic_id": self._held.topic_id,
            "offsets": {str(at): offsets.stop for at, offsets in ranges.items()},
        }

    def _undone_deliveries(self) -> dict[int, Reading]:
        if self._state["loaded"] == self._state["delivery"]:
            return {}
        later = TopicLedger(self._target.log, self._state["ledger"]).after(self._state["loaded"])
        return repeated_readings(list(later), self._held, self._new)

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
                "dataset another name, and reset the tables that accumulate from it with force."
            )
        return HistoryError(
            f"{self._target.name}: {self._describe(gaps)}. To go on with what Kafka holds, and "
            f"record the gap, pass allow_gaps=True to lh.Kafka.{back}"
        )
