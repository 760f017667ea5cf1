"""A real Kafka broker on loopback, and a topic on it."""

import base64
import os
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, IsolationLevel, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

import lakehouse_assets as lh
from tests.kafka.security.certificates import write_certificates

JARS = Path(__file__).parents[2] / "build" / "kafka"
PASSWORD = "dummy-password"
COMPACTED = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}

_PROPERTIES = """
process.roles=broker,controller
node.id=1
log.dirs={folder}/data
listeners=PLAIN://{plain},SASL://{sasl},TLS://{tls},BOTH://{both},CONTROLLER://{controller}
advertised.listeners=PLAIN://{plain},SASL://{sasl},TLS://{tls},BOTH://{both}
listener.security.protocol.map=PLAIN:PLAINTEXT,SASL:SASL_PLAINTEXT,\
TLS:SSL,BOTH:SASL_SSL,CONTROLLER:PLAINTEXT
inter.broker.listener.name=PLAIN
controller.listener.names=CONTROLLER
controller.quorum.voters=1@{controller}
sasl.enabled.mechanisms=PLAIN
listener.name.sasl.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_lake="{password}";
listener.name.both.sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.both.scram-sha-512.sasl.jaas.config=\
org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.tls.ssl.client.auth=required
ssl.keystore.type=PEM
ssl.keystore.location={folder}/broker.pem
ssl.truststore.type=PEM
ssl.truststore.location={folder}/authority.pem
auto.create.topics.enable=true
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.cleaner.backoff.ms=200
log.cleaner.dedupe.buffer.size=4000000
log.retention.ms=-1
"""


def until(condition, what):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.05)


@contextmanager
def running_broker(folder):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(5)]
        ports = (f"127.0.0.1:{it.getsockname()[1]}" for it in sockets)
        places = dict(zip(("plain", "sasl", "tls", "both", "controller"), ports, strict=True))
    write_certificates(folder, PASSWORD)
    settings, log = folder / "server.properties", folder / "broker.log"
    settings.write_text(_PROPERTIES.format(folder=folder, password=PASSWORD, **places))
    java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{JARS}/*"]
    cluster = base64.urlsafe_b64encode(b"a" + os.urandom(15)).decode().rstrip("=")
    with log.open("w") as output:
        quiet = {"stdout": output, "stderr": output, "cwd": folder}
        formatting = ["kafka.tools.StorageTool", "format", "-t", cluster, "-c", settings]
        formatting += ["--add-scram", f"SCRAM-SHA-512=[name=lake,password={PASSWORD}]"]
        assert subprocess.call([*java, *formatting], **quiet) == 0, log.read_text()
    broker = Broker(places, folder, [*java, "kafka.Kafka", settings])
    try:
        broker.start()
        yield broker
    finally:
        broker.kill()


class Broker:
    def __init__(self, listeners, folder, command):
        self.listeners = listeners
        self.address = address = listeners["plain"]
        self.folder, self._command = folder, command
        self.settings = {"bootstrap.servers": address, "enable.metrics.push": False, "log_level": 0}

    def start(self):
        log = self.folder / "broker.log"
        with log.open("a") as output:
            self.process = subprocess.Popen(
                self._command, stdout=output, stderr=output, cwd=self.folder
            )

        def is_listening():
            assert self.process.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", int(self.address.partition(":")[2]))) == 0

        until(is_listening, "the broker")
        self.admin = AdminClient(self.settings)
        until(lambda: self.admin.list_topics(timeout=60).brokers, "the broker")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def topic(self, partitions=1, name=None, config=None):
        topic = Topic(self, name or f"t{uuid.uuid4().hex[:8]}")
        topic.create(partitions, config)
        return topic


class Topic:
    def __init__(self, broker, name):
        self.broker, self.name = broker, name

    @property
    def _admin(self):
        return self.broker.admin

    def create(self, partitions=1, config=None):
        new = NewTopic(self.name, partitions, 1, config=config or {})
        self._admin.create_topics([new])[self.name].result()
        self._await(partitions)

    def delete(self):
        self._admin.delete_topics([self.name])[self.name].result()
        until(lambda: self.name not in self._admin.list_topics(timeout=60).topics, "the deletion")

    def grow(self, partitions):
        self._admin.create_partitions([NewPartitions(self.name, partitions)])[self.name].result()
        self._await(partitions)

    def drop_before(self, offset, partition=0):
        """As retention does."""
        for done in self._admin.delete_records([self._place(partition, offset)]).values():
            done.result()

    def end(self, partition=0):
        asked = {self._place(partition): OffsetSpec.latest()}
        committed = IsolationLevel.READ_COMMITTED
        [found] = self._admin.list_offsets(asked, isolation_level=committed).values()
        return None if found.exception() else found.result().offset

    def offsets(self):
        """Those of the first partition's messages."""
        quick = {"enable.partition.eof": True, "fetch.wait.max.ms": 10, "enable.auto.commit": False}
        consumer = Consumer(self.broker.settings | {"group.id": "probe"} | quick)
        consumer.assign([self._place(0, OFFSET_BEGINNING)])
        found = []
        while not (message := consumer.poll(60)).error():
            found.append(message.offset())
        consumer.close()
        return found

    def compact_away(self, *offsets):
        """The cleaner runs when a segment is closed, which takes another message."""

        def are_gone():
            self.send(0, key="filler")
            return set(offsets).isdisjoint(self.offsets())

        until(are_gone, "compaction")

    def producer(self, settings=None):
        return Producer(self.broker.settings | {"linger.ms": 1} | (settings or {}))

    def send(self, *values, partition=0, producer=None, **envelope):
        """A number is sent as the JSON object with that id."""
        producer, failures = self.producer() if producer is None else producer, []
        for value in values:
            producer.produce(
                self.name,
                f'{{"id":{value}}}' if isinstance(value, int) else value,
                partition=partition,
                on_delivery=lambda error, _: failures.append(error),
                **envelope,
            )
        assert producer.flush(60) == 0
        assert not any(failures)

    def bronze(self, **options):
        return lh.bronze(
            "raw", lh.Kafka(self.name, bootstrap_servers=self.broker.address, **options)
        )

    def _await(self, partitions):
        def is_ready():
            # Asked too early, the client remembers that a partition is missing.
            known = self._admin.list_topics(timeout=60).topics.get(self.name)
            is_known = known and len(known.partitions) == partitions
            return is_known and all(self.end(at) is not None for at in range(partitions))

        until(is_ready, "the partitions")

    def _place(self, *position):
        return TopicPartition(self.name, *position)
