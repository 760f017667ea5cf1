"""`lh.Kafka`."""

from collections.abc import Mapping
from dataclasses import dataclass

from lakehouse_assets.model.sources.kafka import KafkaOptions
from lakehouse_assets.model.sources.schema import NOTHING_RESCUED
from lakehouse_assets.refresh.bronze.kafka.step import NO_GAPS, KafkaStep
from lakehouse_assets.refresh.steps.target import Target


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Kafka(KafkaOptions):
    """The messages of a topic, each loaded once.

    `schema` types some columns, as for `Files`. The first load begins at the time `start`, or else
    with the oldest message. `config` holds librdkafka's settings, such as those for SASL.
    `registry` is the URL of the schema registry, for messages in Avro.
    """

    noun = "messages of the Kafka topic"
    asset_kind = "kafka"
    may_hang = has_ordered_keys = True

    @property
    def address(self) -> tuple[str, str]:
        return "topic", self.topic

    @property
    def checks(self) -> Mapping[str, str]:
        checks = {NOTHING_RESCUED: "Every message of the latest load parses, and fits its types."}
        if self.allow_gaps:
            checks[NO_GAPS] = "Kafka has dropped no offsets before they were loaded."
        return checks

    def step(self, target: Target, landing: str, options: Mapping[str, str] | None) -> KafkaStep:
        return KafkaStep(target, self)
