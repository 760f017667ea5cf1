"""Messages in Avro as typed rows: plain records, or Debezium's events."""

import base64
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

import polars as pl
import pyarrow as pa

from lakehouse_assets.errors import BadFileError, StorageError
from lakehouse_assets.ingest.change_events.avro_events import as_json, column_types
from lakehouse_assets.ingest.change_events.debezium import EVENT_COLUMNS, Events
from lakehouse_assets.ingest.formats.parquet import arrow_chunk
from lakehouse_assets.ingest.kafka.avro_decoding import UNKNOWN, Decoded, Decoder, Writer, writer_of
from lakehouse_assets.ingest.kafka.registry import Registry
from lakehouse_assets.ingest.kafka.topic import Message
from lakehouse_assets.ingest.schema.chunk import Chunk, Row, chunks_of
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.json.values import Members, as_text
from lakehouse_assets.ingest.schema.twins import Twins
from lakehouse_assets.ingest.schema.typed import Typer
from lakehouse_assets.model.sources.kafka import DECODED_KEY, MESSAGE_COLUMNS, KafkaOptions

Placed = tuple[Sequence[int], pl.DataFrame]
"""Rows, and the places of their messages in the batch."""


class AvroRows:
    """Reads one batch, a block at a time. `rescued` gets what no column can hold, by place."""

    def __init__(
        self,
        source: KafkaOptions,
        messages: Sequence[Message],
        registry: Registry,
        known: Mapping[str, pl.DataType],
        twins: Twins | None,
        rescued: dict[int, dict[str, str]],
    ) -> None:
        self._source, self._messages, self._registry = source, messages, registry
        self._schema, self._known, self._rescued = source.schema or {}, known, rescued
        reserved = (*EVENT_COLUMNS, *MESSAGE_COLUMNS, DECODED_KEY)
        self._columns = Columns([*self._schema, *known], reserved, twins)
        self._decoder = Decoder(registry)
        self._has_events = source.format == "debezium" or "_event" in known or self._starts_events()
        self._values: dict[int, Decoded] = {}
        self._keys: dict[int, Decoded] = {}

    def typed(self, block: range) -> Iterator[Placed]:
        self._values, self._keys = {}, {}
        for at in block:
            if isinstance(key := self._decoder.decoded(self._messages[at], "key"), Decoded):
                self._keys[at] = key
            if isinstance(value := self._decoder.decoded(self._messages[at], "value"), Decoded):
                self._values[at] = value
            elif value:
                self._rescue(at, value)
        self._has_events |= any(it.writer.is_envelope for it in self._values.values())
        for places, rows in self._events(block) if self._has_events else self._records(block):
            keys = pl.Series(DECODED_KEY, [*map(self._key_text, places)], pl.String)
            yield places, rows.with_columns(keys, _row=pl.Series(places, dtype=pl.Int64) + 1)

    def _starts_events(self) -> bool:
        """Whether they are events, if no value can show it. Raises if it is another's registry."""
        causes = set()
        for message in self._messages:
            if isinstance(value := self._decoder.decoded(message, "value"), Decoded):
                return value.writer.is_envelope
            causes.add(value)
        latest = self._registry.latest(f"{self._source.topic}-value") if causes else None
        if UNKNOWN in causes and latest is None:
            raise StorageError(
                f"the schema registry at {self._registry.address} knows neither the schemas of "
                f'these messages nor "{self._source.topic}-value". Nothing of this batch was '
                "loaded. Give registry the URL that the topic's producers use."
            )
        return isinstance(writer := writer_of(latest), Writer) and writer.is_envelope

    def _records(self, block: range) -> Iterator[Placed]:
        """Each schema's messages together, as producers of two schemas may take turns."""
        groups: dict[Writer | None, dict[int, Decoded | None]] = defaultdict(dict)
        for at in block:
            found = self._values.get(at) or self._tombstones_key(at)
            groups[found and found.writer][at] = found
        empty = [*groups.pop(None, ())]
        for writer, group in groups.items():
            assert writer is not None
            yield from self._of_schema(writer, [(at, it) for at, it in group.items() if it], empty)
        if empty:
            nothing = pl.DataFrame({"_row": empty})
            yield empty, Typer(self._source).rows(Chunk(nothing, str))

    def _of_schema(
        self, writer: Writer, found: Sequence[tuple[int, Decoded]], empty: list[int]
    ) -> Iterator[Placed]:
        layout, places = writer.layout, [at for at, _ in found]
        try:
            names = self._columns.names_for(layout.arrow.names, "the schema")
            records = pa.array([layout.value(it.record) for _, it in found], layout.arrow)
            chunk = arrow_chunk(pa.RecordBatch.from_struct_array(records), names, self._schema, 0)
        except (ArithmeticError, AttributeError, BadFileError, EOFError, ValueError, TypeError):
            if len(found) == 1:
                self._rescue(places[0], "a value is beyond what its type in the schema can hold")
                empty += places
                return
            for half in (found[: len(found) // 2], found[len(found) // 2 :]):
                yield from self._of_schema(writer, half, empty)
        else:
            yield places, Typer(self._source).rows(chunk)

    def _events(self, block: range) -> Iterator[Placed]:
        """In order, since an event's position depends on those before it."""
        current: Writer | None = None

        def writer(at: int) -> Writer | None:
            nonlocal current
            current = self._values[at].writer if at in self._values else current
            return current

        for own, run in groupby(block, writer):
            places = list(run)
            keys = dict.fromkeys(self._keys[at].writer for at in places if at in self._keys)
            source = self._with_types([*keys, *filter(None, [own])])
            events = Events(source, self._columns, alone=True)
            rows = (self._event(events, at) for at in places)
            start = 0
            for chunk in map(events.finished, chunks_of(rows, "message")):
                yield places[start : (start := start + len(chunk.frame))], Typer(source).rows(chunk)

    def _with_types(self, writers: Sequence[Writer]) -> KafkaOptions:
        """The source with the schemas' types. A column that is text already stays so."""
        types = dict(pair for it in writers for pair in column_types(it.described))
        names = self._columns.names_for([*types], "the schema")
        typed = {
            name: dtype
            for name, dtype in zip(names, types.values(), strict=True)
            if pl.String not in (dtype, self._known.get(name))
        }
        return replace(self._source, schema={**typed, **self._schema})

    def _event(self, events: Events, at: int) -> Row:
        message, row = self._messages[at], None
        size = len(message.value or b"")
        try:
            if value := self._values.get(at):
                needs_key = at in self._keys and value.record.get("op") == "d"
                key = as_text(_enveloped(self._keys[at]), at) if needs_key else None
                row = events.row(at, _enveloped(value), size, key.encode() if key else None)
                if events.lacks:  # It keeps its `_op`: to set it aside would leave a stale row.
                    self._rescued[at] = {"_error": events.lacks}
            elif deleted := self._tombstones_key(at):
                row = events.deletion(at, _enveloped(deleted), size)
        except BadFileError:
            row = None
        if row is None and at in self._values:
            self._rescue(at, "it is not a change event")
        return row or Row(at, EVENT_COLUMNS, [None] * len(EVENT_COLUMNS), {}, 0)

    def _tombstones_key(self, at: int) -> Decoded | None:
        key = self._keys.get(at)
        return key if key and key.writer.is_record and self._messages[at].value is None else None

    def _key_text(self, at: int) -> str | None:
        if key := self._keys.get(at):
            with suppress(BadFileError):
                return as_text(
                    as_json(key.record if key.writer.is_record else key.record["value"]), at
                )
        return None

    def _rescue(self, at: int, cause: str) -> None:
        encoded = base64.b64encode(self._messages[at].value or b"").decode()
        self._rescued[at] = {"_value_base64": encoded, "_error": cause}


def _enveloped(decoded: Decoded) -> Members:
    return Members([("schema", decoded.writer.described), ("payload", as_json(decoded.record))])
