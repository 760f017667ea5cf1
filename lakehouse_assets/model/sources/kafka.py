"""The options of `lh.Kafka`, and their checks."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from types import MappingProxyType
from typing import Any, Literal, get_args

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.sources.database_url import DatabaseUrl
from lakehouse_assets.model.sources.schema import CONVENTIONS, DateOrder, DecimalMark, EpochUnit
from lakehouse_assets.model.sources.source import Source

MessageFormat = Literal["json", "avro", "debezium", "text", "bytes"]

MESSAGE_COLUMNS = ("_key", "_headers", "_tombstone", "_timestamp", "_partition", "_offset")
DECODED_KEY = "_decoded_key"
OF_REGISTRY = "schema.registry."
"""The start of the names in `config` that are for the registry's client."""
FIXED_SETTINGS = {
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "allow.auto.create.topics": False,
}
_FORMATS_OF_OPTION = {
    **dict.fromkeys(("schema", *CONVENTIONS), ("json", "avro", "debezium")),
    "registry": ("avro", "debezium"),
}
_TOPIC = re.compile(r"[A-Za-z0-9._-]{1,249}")


@dataclass(frozen=True, eq=False)
class KafkaOptions(Source):
    """The fields of `lh.Kafka`, which is in `refresh.bronze.kafka.source`."""

    topic: str
    _: KW_ONLY
    bootstrap_servers: str | Sequence[str]
    format: MessageFormat = "json"
    registry: Any = None
    """Text or a `dagster.EnvVar`, which is kept as a `DatabaseUrl`."""
    schema: Mapping[str, Any] | None = None
    start: datetime | None = None
    allow_gaps: bool = False
    config: Mapping[str, Any] | None = field(default=None, repr=False)
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None
    epoch_unit: EpochUnit | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.topic, str) or not _TOPIC.fullmatch(self.topic):
            raise DeclarationError(
                f'lh.Kafka takes the name of one topic, such as "orders", not {self.topic!r}.'
            )
        with self._named():
            self._check_format(get_args(MessageFormat), _FORMATS_OF_OPTION)
            self._check_flag("allow_gaps")
            object.__setattr__(self, "registry", self._registry())
            self._check_typing((*MESSAGE_COLUMNS, *[DECODED_KEY] * bool(self.registry)))
            start = self.start
            if start is not None and not (isinstance(start, datetime) and start.tzinfo):
                raise self._wrong("start", "a time with a zone: datetime(2026, 3, 1, tzinfo=UTC)")
            object.__setattr__(self, "bootstrap_servers", self._servers())
            object.__setattr__(self, "config", MappingProxyType(self._settings()))

    def _registry(self) -> DatabaseUrl | None:
        if self.registry is None and self.format != "avro":
            return None
        with suppress(DeclarationError):
            if (url := DatabaseUrl(self.registry)).address.startswith(("http://", "https://", "$")):
                return url
        raise DeclarationError(
            'registry takes the URL of one schema registry, as "https://user:password@host:8081". '
            "In a user or a password, write @ as %40 and / as %2F."
        )

    def _servers(self) -> str:
        given = self.bootstrap_servers
        servers: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
        if not servers or not all(type(it) is str and it.strip(", ") for it in servers):
            raise self._wrong("bootstrap_servers", 'text such as "broker1:9092,broker2:9092"')
        return ",".join(servers)

    def _settings(self) -> dict[str, Any]:
        """No message here may quote a value, which may be a secret."""
        given = {} if self.config is None else self.config
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise DeclarationError('config takes names and values, as in {"client.id": "lake"}.')
        for name in given:
            if name in ("bootstrap.servers", "metadata.broker.list"):
                raise DeclarationError(f'config has "{name}". Pass bootstrap_servers instead.')
            if name.removeprefix("topic.") in (*FIXED_SETTINGS, "default.topic.config", "error_cb"):
                raise DeclarationError(
                    f'config has "{name}", which the table must set itself to load each message '
                    "once. Leave it out."
                )
        return dict(given)
