"""Kafka messages into rows: one message, one row, whatever it holds."""

import base64
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, compress

import polars as pl
import pyarrow as pa

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.change_events.debezium import EVENT_COLUMNS, Events
from lakehouse_assets.ingest.formats.json.flat import read_flat_lines
from lakehouse_assets.ingest.formats.json.rows import RowMaker
from lakehouse_assets.ingest.kafka.avro_rows import AvroRows, Placed
from lakehouse_assets.ingest.kafka.batches import BEFORE_YEAR_10000
from lakehouse_assets.ingest.kafka.registry import Registry
from lakehouse_assets.ingest.kafka.topic import Message
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.ingest.schema.chunk import Chunk, Row, chunks_of
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.json.values import Members, only_value
from lakehouse_assets.ingest.schema.twins import Twins
from lakehouse_assets.ingest.schema.typed import Typer
from lakehouse_assets.model.sources.kafka import MESSAGE_COLUMNS, KafkaOptions

_HEADERS = pa.list_(pa.struct({"key": pa.string(), "value": pa.binary()}))
_MESSAGES_A_BLOCK = 10_000
# The readers' errors are worded for files: a line, the cause, and then advice.
_AROUND_THE_CAUSE = re.compile(r"^line \d+: |\. [A-Z].*")


def read_messages(
    source: KafkaOptions,
    messages: Sequence[Message],
    known: Mapping[str, pl.DataType],
    as_sent: Collection[str] = (),
    twins: Twins | None = None,
    registry: Registry | None = None,
) -> Iterator[pl.DataFrame]:
    """Give the rows in chunks: the data columns, the message's own, `_row` and `_rescued`.

    With a `registry`, only `_row` gives their order.
    """
    reader = _Reader(source, messages, known, as_sent, twins)
    if registry:
        avro = AvroRows(source, messages, registry, known, twins, reader.rescued)
        typed: Iterable[Placed] = chain.from_iterable(map(avro.typed, reader.blocks()))
    else:
        typed = _in_order(reader.chunks(), Typer(source))
    for span, data in typed:
        rows = data.with_columns(reader.envelopes(span))
        if any(at in reader.rescued for at in span):
            found = (reader.rescued.get(at) for at in span)
            rows = rows.with_columns(_rescued=_merged(rows["_rescued"], found))
        yield rows


def _in_order(chunks: Iterable[Chunk], typer: Typer) -> Iterator[Placed]:
    start = 0
    for chunk in chunks:
        yield range(start, start := start + chunk.frame.height), typer.rows(chunk)


class _Reader:
    def __init__(
        self,
        source: KafkaOptions,
        messages: Sequence[Message],
        known: Mapping[str, pl.DataType],
        as_sent: Collection[str],
        twins: Twins | None,
    ) -> None:
        self._format, self._schema, self._messages = source.format, source.schema or {}, messages
        self._added = EVENT_COLUMNS if source.format == "debezium" else ()
        self._columns = Columns([*self._schema, *known], (*self._added, *MESSAGE_COLUMNS), twins)
        self._maker = (
            Events(source, self._columns, alone=True, as_sent=as_sent)
            if source.format == "debezium"
            else RowMaker(self._columns, self._schema)
        )
        self._tombstones: set[int] = set()
        self.rescued: dict[int, dict[str, str]] = {}
        """What no column can hold, by the message's place in the batch."""

    def chunks(self) -> Iterator[Chunk]:
        for block in self.blocks():
            if self._format in ("text", "bytes"):
                yield self._whole(block)
            elif isinstance(self._maker, Events):
                yield from map(self._maker.finished, chunks_of(map(self._row, block), "message"))
            elif flat := self._flat(block):
                yield flat
            else:
                yield from chunks_of(map(self._row, block), "message")

    def envelopes(self, span: Sequence[int]) -> pl.DataFrame:
        partitions, offsets, times, keys, values, headers, unread, _ = zip(
            *map(self._messages.__getitem__, span), strict=True
        )
        for at, time in zip(span, times, strict=True):
            if time != -1 and time not in BEFORE_YEAR_10000:
                self.rescued.setdefault(at, {})["_timestamp"] = str(time)
        for at in compress(span, unread):
            self.rescued.setdefault(at, {})["_headers"] = "unreadable: a name is not UTF-8"
        moments = [time * 1000 if time in BEFORE_YEAR_10000 else None for time in times]
        empty = [it is None or at in self._tombstones for at, it in zip(span, values, strict=True)]
        return pl.DataFrame(
            {
                "_key": pl.Series(keys, dtype=pl.Binary),
                "_headers": pl.Series(pa.array(headers, _HEADERS)),
                "_tombstone": empty,
                "_timestamp": pl.Series(moments, dtype=pl.Int64).cast(pl.Datetime("us", "UTC")),
                "_partition": pl.Series(partitions, dtype=pl.Int32),
                "_offset": pl.Series(offsets, dtype=pl.Int64),
            }
        )

    def blocks(self) -> Iterator[range]:
        start = size = 0
        for end, message in enumerate(self._messages, 1):
            size += len(message.value or b"")
            is_full = size >= limits.BLOCK_BYTES or end - start >= _MESSAGES_A_BLOCK
            if is_full or end == len(self._messages):
                yield range(start, end)
                start, size = end, 0

    def _whole(self, block: range) -> Chunk:
        if self._format == "bytes":
            values = pl.Series([self._messages[at].value for at in block], dtype=pl.Binary)
        else:
            values = pl.Series([self._text(at) for at in block], dtype=pl.String)
        return Chunk(values.to_frame("value"), lambda at: f"message {block[at]}")

    def _flat(self, block: range) -> Chunk | None:
        lines = b"\n".join(self._messages[at].value or b"" for at in block) + b"\n"
        if lines.count(b"\n") != len(block):
            return None
        try:
            return read_flat_lines(lines, block.start, self._schema, self._columns)
        except BadFileError:
            return None

    def _row(self, at: int) -> Row:
        if (text := self._text(at)) is not None:
            try:
                value = only_value(text.removeprefix("\ufeff"), at)
                if row := self._parsed(at, value, len(text)):
                    return row
                if _is_null(value):
                    self._tombstones.add(at)
                else:
                    self.rescued[at] = {"_value": text, "_error": "it is not a change event"}
            except BadFileError as error:
                cause = _AROUND_THE_CAUSE.sub("", str(error))
                self.rescued[at] = {"_value": text, "_error": cause}
        is_tombstone = self._messages[at].value is None or at in self._tombstones
        deletion = self._deletion(at) if is_tombstone else None
        return deletion or Row(at, self._added, [None] * len(self._added), {}, 0)

    def _parsed(self, at: int, value: object, size: int) -> Row | None:
        if not isinstance(self._maker, Events):
            return self._maker.row(at, value, size)
        row = self._maker.row(at, value, size, self._messages[at].key)
        if self._maker.lacks:  # It keeps its `_op`: to set it aside would leave a stale row.
            self.rescued[at] = {"_error": self._maker.lacks}
        return row

    def _deletion(self, at: int) -> Row | None:
        """A tombstone as a delete, since compaction drops the delete event before it."""
        if isinstance(self._maker, Events) and (key := self._messages[at].key):
            with suppress(BadFileError, UnicodeDecodeError):
                return self._maker.deletion(at, only_value(key.decode(), at), len(key))
        return None

    def _text(self, at: int) -> str | None:
        if (value := self._messages[at].value) is None:
            return None
        try:
            return value.decode()
        except UnicodeDecodeError:
            encoded = base64.b64encode(value).decode()
            self.rescued[at] = {"_value_base64": encoded, "_error": "it is not UTF-8 text"}
            return None


def _is_null(value: object) -> bool:
    """Whether it is JSON's null, bare or in an envelope: Kafka Connect's tombstone."""
    return (dict(value).get("payload", value) if type(value) is Members else value) is None


def _merged(misfits: pl.Series, others: Iterable[Mapping[str, str] | None]) -> pl.Series:
    texts = [
        json.dumps(json.loads(own or "{}") | dict(more), ensure_ascii=False, separators=(",", ":"))
        if more
        else own
        for own, more in zip(misfits, others, strict=True)
    ]
    return pl.Series(texts, dtype=pl.String)
