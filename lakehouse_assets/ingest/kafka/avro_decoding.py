"""Decoding keys and values in the schema registry's framing, each by the schema that it names."""

import io
import uuid
from dataclasses import dataclass
from typing import Any, NamedTuple

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.change_events.avro_events import connect_schema, is_envelope
from lakehouse_assets.ingest.formats.avro_schema import Layout, row_layout
from lakehouse_assets.ingest.kafka.registry import Registered, Registry
from lakehouse_assets.ingest.kafka.topic import Message
from lakehouse_assets.ingest.schema.json.values import Members

_PREFIX_BYTES, _GUID_BYTES = 5, 17
UNKNOWN = "the registry has no schema with its id"


@dataclass(frozen=True, eq=False)
class Writer:
    """The schema that a message was written with."""

    layout: Layout
    wire: Any
    is_record: bool
    """Otherwise its value is the one field "value"."""
    described: Members
    """As Kafka Connect describes it."""
    is_envelope: bool


class Decoded(NamedTuple):
    writer: Writer
    record: dict[str, Any]


class Decoder:
    """It remembers each schema, so it should last for one batch."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._writers: dict[int | str, Writer | str] = {}

    def decoded(self, message: Message, side: str) -> Decoded | str | None:
        """The message's "key" or "value", or else why it is none. None if it is null."""
        from fastavro import schemaless_reader

        if (data := getattr(message, side)) is None:
            return None
        name: int | str
        stream, guid = io.BytesIO(data), dict(message.headers or ()).get(f"__{side}_schema_id")
        if guid and len(guid) == _GUID_BYTES:
            name = str(uuid.UUID(bytes=guid[1:]))
        elif len(data) >= _PREFIX_BYTES and data[0] == 0 and any(data[:_PREFIX_BYTES]):
            name = int.from_bytes(stream.read(_PREFIX_BYTES))
        else:
            return "it does not start with a schema's id"
        if name not in self._writers:
            # The API's ids have 31 bits, and it answers a larger one with another error.
            is_possible = isinstance(name, str) or name < 2**31
            self._writers[name] = writer_of(self._registry.schema(name) if is_possible else None)
        if isinstance(writer := self._writers[name], str):
            return writer
        try:
            record: Any = schemaless_reader(stream, writer.wire)
        except Exception:  # On damaged input it raises every type.
            return "it is cut short, or does not follow its schema"
        return "it is longer than its schema allows" if stream.read(1) else Decoded(writer, record)


def writer_of(registered: Registered | None) -> Writer | str:
    """The schema, or else why it gives no rows."""
    from fastavro import parse_schema

    if registered is None:
        return UNKNOWN
    if registered.kind != "AVRO":
        return f"its schema is {registered.kind}, and not Avro"
    try:
        schema, references = registered.parsed()
        layout, described = row_layout(schema, references), connect_schema(schema, references)
        is_record = isinstance(schema, dict) and schema.get("type") == "record"
        wire = parse_schema(layout.wire)
    except BadFileError as error:
        return str(error).partition(". ")[0]
    except (LookupError, TypeError, ValueError, AttributeError):
        return "its schema is not valid Avro"
    return Writer(layout, wire, is_record, described, is_envelope(described))
