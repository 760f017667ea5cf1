"""A Kafka topic: what it holds, and its messages. The only importer of confluent-kafka."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

from lakehouse_assets.errors import ConflictError, DeclarationError, StorageError, UnreachableError
from lakehouse_assets.model.environment import from_environment
from lakehouse_assets.model.sources.kafka import FIXED_SETTINGS, OF_REGISTRY, KafkaOptions
from lakehouse_assets.model.sources.source import GIVE_UP
from lakehouse_assets.storage.redaction import SENSITIVE_IN_KAFKA, mask_settings

Ranges = Mapping[int, range]
"""Offsets, by partition."""

_DEFAULT_SETTINGS = {
    # The client demands a group, but never joins it or commits to it.
    "group.id": "lakehouse-assets",
    "client.id": "lakehouse-assets",
    "check.crcs": True,
    "enable.metrics.push": False,
    "log_level": 0,
    "socket.timeout.ms": 15_000,
    # We read up to a known end, so waiting for more only delays.
    "fetch.wait.max.ms": 20,
    "fetch.queue.backoff.ms": 20,
}
# "All brokers are down" is also said while only the first of a name's addresses has been tried.
_SECONDS_ONCE_DOWN = 2


class Message(NamedTuple):
    partition: int
    offset: int
    timestamp: int
    """In milliseconds, or -1."""
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]] | None
    has_unread_headers: bool = False
    epoch: int | None = None
    """The epoch of the partition's leader when the message was written."""


class Cleanup(NamedTuple):
    """A topic's settings. They are None if the brokers do not tell."""

    is_compacted: bool | None = None
    tombstone_ms: int | None = None


@dataclass(frozen=True)
class Holdings:
    """The identity of a topic, and the offsets that it holds now."""

    cluster: str | None
    topic_id: str
    offsets: Ranges
    """Up to the first transaction that is still open."""


class Topic:
    """A connection to one topic, made by `connect`."""

    def __init__(self, source: KafkaOptions, settings: Mapping[str, Any]) -> None:
        self._kafka, admin = map(import_module, ("confluent_kafka", "confluent_kafka.admin"))
        self._specs, self._resource = admin.OffsetSpec, admin.ConfigResource
        self._name, self._errors = source.topic, _BrokerErrors()
        self._settings = {**settings, "error_cb": self._errors.note}
        self._admin = admin.AdminClient(self._settings)
        self._patience = int(settings["socket.timeout.ms"]) / 1000
        self._consumer: Any = None

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
        # It has no `close`, and a traceback would keep its threads alive.
        del self._admin

    def holdings(self) -> Holdings:
        described = self._described()
        cluster = self._answer(self._admin.describe_cluster()).cluster_id
        partitions = [it.id for it in described.partitions]
        firsts = self._offsets(partitions, self._specs.earliest())
        ends = self._offsets(partitions, self._specs.latest())
        offsets = {at: range(firsts[at], max(firsts[at], ends[at])) for at in sorted(partitions)}
        return Holdings(cluster, str(described.topic_id), offsets)

    @cached_property
    def cleanup(self) -> Cleanup:
        [asked] = self._admin.describe_configs([self._resource("topic", self._name)]).values()
        try:
            told = {name: it.value for name, it in self._answer(asked).items()}
        except self._kafka.KafkaException:  # Reading a topic needs no right to its settings.
            return Cleanup()
        policy, kept = told.get("cleanup.policy"), told.get("delete.retention.ms")
        return Cleanup(None if policy is None else "compact" in policy, int(kept) if kept else None)

    def offsets_at(self, time_ms: int, held: Holdings) -> dict[int, int]:
        """The first offset of each partition whose message is no older, or else the end."""
        spec = self._specs.for_timestamp(max(0, time_ms))
        found = self._offsets(list(held.offsets), spec)
        return {at: found[at] if found[at] in it else it.stop for at, it in held.offsets.items()}

    def first_times(self, partitions: list[int]) -> list[int]:
        """The time of each partition's first message, in milliseconds."""
        return [
            it.timestamp for it in self._listed(partitions, self._specs.for_timestamp(0)).values()
        ]

    def check_same(self, held: Holdings) -> None:
        if str(self._described().topic_id) != held.topic_id:
            raise ConflictError(f'the topic "{self._name}" was recreated while it was read.')

    def messages(self, ranges: Ranges) -> Iterator[Message]:
        """Every committed message in the ranges. Markers and compaction leave offsets unused."""
        codes, place = self._kafka.KafkaError, self._kafka.TopicPartition
        ends = {at: offsets.stop for at, offsets in ranges.items() if offsets}
        if not ends:
            return
        consumer = self._assigned({at: ranges[at].start for at in ends})
        while ends:
            event = self._event()
            error = event.error()
            if error and error.code() == codes._AUTO_OFFSET_RESET:
                raise ConflictError(f'Kafka dropped offsets of "{self._name}" as they were read.')
            if error and error.code() != codes._PARTITION_EOF:
                raise self._kafka.KafkaException(error)
            at, offset = event.partition(), event.offset()
            if at not in ends:
                continue
            if not error and offset < ends[at]:
                yield _message(event)
            # The end of a partition carries the next offset, and a message its own.
            if offset + (not error) >= ends[at]:
                del ends[at]
                consumer.incremental_unassign([place(self._name, at)])

    def is_truncated(self, partition: int, offset: int, epoch: int | None) -> bool:
        """Whether what the leader of that epoch wrote now ends before `offset`."""
        consumer = self._assigned({partition: offset})
        # librdkafka checks an epoch only on a seek, and seeks only once it has begun to fetch.
        self._event()
        consumer.seek(self._kafka.TopicPartition(self._name, partition, offset, leader_epoch=epoch))
        error = self._event().error()
        return bool(error) and "log truncation" in error.str()

    def _assigned(self, starts: Mapping[int, int]) -> Any:
        if self._consumer is None:
            self._consumer = self._kafka.Consumer(self._settings)
        place = self._kafka.TopicPartition
        self._consumer.assign([place(self._name, at, offset) for at, offset in starts.items()])
        return self._consumer

    def _event(self) -> Any:
        """The next message, end of a partition or error."""
        consumer, idle_since, positions = self._consumer, 0.0, None
        while (event := consumer.poll(0.1)) is None:
            # Passing over aborted messages gives no event, but the markers move the position.
            now = [it.offset for it in consumer.position(consumer.assignment())]
            if now != positions:
                idle_since, positions = time.monotonic(), now
            self._check_patience(idle_since + 2 * self._patience)
        return event

    def _check_patience(self, deadline: float) -> None:
        if time.monotonic() > deadline or ((ended := GIVE_UP.get()) and ended.is_set()):
            raise self._errors.no_answer()

    def _described(self) -> Any:
        asked = self._admin.describe_topics(self._kafka.TopicCollection([self._name]))
        return self._answer(asked[self._name])

    def _offsets(self, partitions: list[int], spec: Any) -> dict[int, int]:
        return {at: it.offset for at, it in self._listed(partitions, spec).items()}

    def _listed(self, partitions: list[int], spec: Any) -> dict[int, Any]:
        asked = self._admin.list_offsets(
            {self._kafka.TopicPartition(self._name, at): spec for at in partitions},
            isolation_level=self._kafka.IsolationLevel.READ_COMMITTED,
        )
        return {place.partition: self._answer(future) for place, future in asked.items()}

    def _answer(self, future: Future[Any]) -> Any:
        deadline = time.monotonic() + self._patience
        while not wait([future], 0.05).done:
            self._admin.poll(0)  # Runs the error callback.
            if self._errors.all_down:
                deadline = min(deadline, time.monotonic() + _SECONDS_ONCE_DOWN)
            self._check_patience(deadline)
        self._errors.all_down = False
        if (error := future.exception()) and error.args[0].name() == "_TIMED_OUT":
            raise self._errors.no_answer()
        return future.result()


class _BrokerErrors:
    """The errors that librdkafka passes to its callback while it retries."""

    all_down = False
    _cause = "it did not answer in time"

    def note(self, error: Any) -> None:
        if error.name() == "_ALL_BROKERS_DOWN":
            self.all_down = True
        else:
            self._cause = error.str()

    def no_answer(self) -> TimeoutError:
        return TimeoutError(self._cause)


@contextmanager
def connect(source: KafkaOptions) -> Iterator[Topic]:
    """Open the topic. librdkafka's errors come out as ours, with no secret in them."""
    try:
        from confluent_kafka import KafkaException
    except ImportError:
        raise DeclarationError(
            "lh.Kafka needs confluent-kafka. Run: pip install 'lakehouse-assets[kafka]'"
        ) from None
    given = {
        name: from_environment(value, f'"{name}" in config', "the table is refreshed")
        for name, value in (source.config or {}).items()
        if not name.startswith(OF_REGISTRY)
    }
    servers = {"bootstrap.servers": source.bootstrap_servers}
    try:
        topic = Topic(source, _DEFAULT_SETTINGS | given | FIXED_SETTINGS | servers)
    except (KafkaException, TypeError, ValueError) as error:
        raise DeclarationError(
            f"librdkafka refuses lh.Kafka's config: {_cause(error, given)}. Mend that setting."
        ) from None
    try:
        yield topic
    except (KafkaException, TimeoutError) as error:
        place = f'the topic "{source.topic}" at {source.bootstrap_servers}'
        if isinstance(error, KafkaException) and error.args[0].name() == "UNKNOWN_TOPIC_OR_PART":
            raise StorageError(f"{place} does not exist. Create it, or mend its name.") from None
        raise (UnreachableError if isinstance(error, TimeoutError) else StorageError)(
            f"{place} cannot be read: {_cause(error, given)}. Check that the brokers are up, and "
            "that bootstrap_servers and the security settings in config are right."
        ) from None
    finally:
        topic.close()


def _message(event: Any) -> Message:
    fields = event.partition(), event.offset(), event.timestamp()[1], event.key(), event.value()
    epoch = event.leader_epoch()
    try:
        return Message(*fields, event.headers(), epoch=epoch)
    except (SystemError, UnicodeDecodeError):  # The client cannot give a name that is not UTF-8.
        return Message(*fields, None, has_unread_headers=True, epoch=epoch)


def _cause(error: Exception, config: Mapping[str, Any]) -> str:
    detail = error.args[0] if error.args else ""
    text = str(detail.str() if hasattr(detail, "str") else detail)
    text = mask_settings(text, config, SENSITIVE_IN_KAFKA)
    # Dagster shows even an exception that `from None` hides.
    error.args = (text,)
    return text.rstrip(". ")
