"""Debezium change events: one event, one row."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.change_events.encoded_columns import EncodedColumns
from lakehouse_assets.ingest.change_events.logical_types import (
    WHOLE,
    fields,
    kind_of,
    members,
    plain,
    variable_scale,
)
from lakehouse_assets.ingest.change_events.mongodb import (
    WHOLE_DOCUMENTS,
    document,
    is_mongodb,
    with_documents,
)
from lakehouse_assets.ingest.change_events.positions import position
from lakehouse_assets.ingest.formats.json.rows import RowMaker
from lakehouse_assets.ingest.schema.casts import from_epoch
from lakehouse_assets.ingest.schema.chunk import Chunk, Row, chunks_of
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.json.values import Members, Number, Values, as_text, only_value
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.sources.files import FileOptions
from lakehouse_assets.model.sources.source import Source

EVENT_COLUMNS = ("_op", "_position", "_source_ts", "_event")

# 1980 to 2100 spans less than a factor of 1000, so a count falls into it in one unit at most.
_RECENT = range(315_532_800, 4_102_444_800)
_HEARTBEAT = {"ts_ms", "ts_us", "ts_ns"}


def read_debezium(
    blocks: Iterator[bytes], source: FileOptions, columns: Columns, as_sent: Collection[str] = ()
) -> Iterator[Chunk]:
    events = Events(source, columns, as_sent=as_sent)
    rows = (events.row(*item) for item in Values(blocks))
    yield from map(events.finished, chunks_of(filter(None, rows), "line"))


class Events:
    """Turns events into rows. With `alone`, no event affects how another is read.

    The columns in `as_sent` keep Debezium's encoding, since they hold values in it. Those
    of them that are numeric have had plain numbers.
    """

    def __init__(
        self,
        source: Source,
        columns: Columns,
        *,
        alone: bool = False,
        as_sent: Collection[str] = (),
    ) -> None:
        self._schema: Mapping[str, pl.DataType] = source.schema or {}
        self._maker = RowMaker(columns, self._schema)
        self._epoch_unit, self._alone = source.epoch_unit, alone
        typed = {name for name, it in self._schema.items() if it.is_numeric() or it.is_temporal()}
        # A JSON number in any other column is what it says.
        self._encodable = {name for name, it in self._schema.items() if not it.is_numeric()}
        self._as_sent = frozenset(as_sent) - typed
        self._encoded = EncodedColumns(source, self._as_sent, typed & {*as_sent}, alone=alone)
        self._units: dict[tuple[str, str], str] = {}
        # A tombstone does not name its connector, and MongoDB's calls `_id` in a key "id".
        self._has_documents = "_id" in columns.expected and "id" not in columns.expected
        self.lacks: str | None = None
        """With `alone`, why the latest event has no row although it should."""

    def row(self, line: int, value: Any, size: int, key: bytes | None = None) -> Row | None:
        """Give the event's row. A tombstone, heartbeat, schema change or boundary has none.

        `key` is the Kafka message's, from which a delete with no `before` takes its columns.
        """
        self.lacks = None
        value, described = _unwrapped(value, line)
        event = members(value)
        if value is None or _is_notice(event):
            return None
        origin = members(event.get("source"))
        if is_document := is_mongodb(origin):
            value, described = with_documents(value, line), None
            self._has_documents = True
            event = dict(value)
        if key and event.get("op") == "d" and event.get("before") is None:
            with suppress(BadFileError, UnicodeDecodeError):
                image, described = _key(only_value(key.decode(), line), line, is_document)
                value = Members([*(it for it in value if it[0] != "before"), ("before", image)])
                event = dict(value)
        op = event.get("op")
        if is_document and op in ("u", "d") and event["after" if op == "u" else "before"] is None:
            what = "an update has no whole document" if op == "u" else "a delete has no _id"
            self.lacks = f"{what}. {WHOLE_DOCUMENTS}"
            if not self._alone:
                raise BadFileError(f"line {line}: {self.lacks}")
        return self._row(line, value, origin, described, size)

    def deletion(self, line: int, key: Any, size: int) -> Row | None:
        """The delete that a tombstone's key stands for. None if the key names no columns."""
        image, described = _key(key, line, self._has_documents)
        if image is None:
            return None
        return self._row(line, Members([("op", "d"), ("before", image)]), {}, described, size)

    def finished(self, chunk: Chunk) -> Chunk:
        """Give a chunk of its rows the types that the events fix."""
        chunk = self._encoded.read(chunk)
        when = pl.col("_source_ts").cast(pl.Int64).mul(1000).cast(pl.Datetime("us", "UTC"))
        frame = chunk.frame.with_columns(when)
        return replace(chunk, frame=frame.select(pl.exclude(EVENT_COLUMNS), *EVENT_COLUMNS))

    def _row(self, line: int, value: Any, origin: dict[str, Any], described: Any, size: int) -> Row:
        event = members(value)
        op = event.get("op")
        side = "before" if op == "d" else "after"
        image = event.get(side)
        may_lack = op in ("d", "t", "m") or self.lacks
        if not isinstance(op, str) or not (type(image) is Members or (image is None and may_lack)):
            raise BadFileError(
                f'line {line}: this is not a Debezium change event, with "op" and the row as an '
                'object in "after" or "before". For events that are already flat, use '
                'format="jsonl".'
            )
        image, is_document = image or Members(), is_mongodb(origin)
        types = fields(fields(members(described)).get(side, {})) if described else {}
        image = image if is_document else self._plain(image, types, line)
        row = self._maker.row(line, image, size)
        exact = dict(row.exact)
        for name, (key, item) in zip(row.names, image, strict=True):
            if item is not None and (
                name in self._encodable if type(item) is Number else name in self._schema
            ):
                field = types.get(key, {})
                if is_document:  # Its values are plain, and its bytes in base64.
                    field = {"type": "bytes" if self._schema[name] == pl.Binary else "string"}
                if text := self._exact(name, item, field, str(origin.get("table")), line):
                    exact[name] = text
        # An erasure looks for a column's values in `before`, so they are spelled alike.
        rest = Members([it for it in value if it[0] != side and it[0] != "op"])
        before = None if is_document or op == "d" else event.get("before")
        if type(before) is Members and (decoded := self._plain(before, types, line)) is not before:
            rest = Members((key, decoded if it is before else it) for key, it in rest)
        when = str(origin.get("ts_ms")).removesuffix(".0")
        is_time = when.isascii() and when.isdigit() and len(when) <= 14
        added = [op, position(origin), when if is_time else None, as_text(rest, line)]
        return Row(line, (*row.names, *EVENT_COLUMNS), row.texts + added, exact, size)

    def _plain(self, image: Members, types: Mapping[str, Mapping[str, Any]], line: int) -> Members:
        if not types and Members not in [type(item) for _, item in image]:
            return image
        decoded = Members()
        names = self._maker.row(line, Members((key, None) for key, _ in image), 0).names
        for name, (key, item) in zip(names, image, strict=True):
            dtype, field = self._schema.get(name), types.get(key, {})
            if name in self._as_sent or _wants_encoded(dtype, field):
                decoded.append((key, item))
            elif field or (dtype is not None and dtype.is_nested()):
                decoded.append((key, plain(item, field)))
            else:
                decoded.append((key, variable_scale(item)))
        return decoded

    def _exact(
        self, name: str, item: Any, field: Mapping[str, Any], table: str, line: int
    ) -> str | None:
        """Give the text for a declared column, where it must not be read as a file's text is."""
        dtype = self._schema[name]
        if dtype == pl.Binary:
            is_vouched = field.get("type") == "bytes" and name not in self._as_sent
            return "base64" if is_vouched else None
        if dtype.is_numeric() and type(item) is str and field:
            return "invalid" if field.get("type") == "bytes" else item
        if not dtype.is_temporal():
            return None
        if type(item) is not Number or not WHOLE.fullmatch(item):
            return None
        if kind_of(field):
            return "invalid"
        if isinstance(dtype, pl.Date):
            return from_epoch(str(int(item) * 86_400), "s") or "invalid"
        if abs(int(item)) > 9 * 10**18:  # PostgreSQL's infinity
            return "invalid"
        unit = self._epoch_unit or self._unit(table, name, item, line)
        return (unit and from_epoch(item, unit)) or "invalid"

    def _unit(self, table: str, name: str, count: str, line: int) -> str | None:
        scales = {"ms": 10**3, "us": 10**6, "ns": 10**9}
        fits = next((it for it, scale in scales.items() if int(count) // scale in _RECENT), None)
        unit = (
            self._units.setdefault((table, name), fits) if fits else self._units.get((table, name))
        )
        if int(count) == 0:
            return "ms"
        if self._alone:
            return fits
        if unit is None or fits not in (None, unit):
            raise BadFileError(
                f'line {line}: {quoted(count)} in column "{name}" is ambiguous, as the event has '
                'no schema to give its unit. Pass epoch_unit="ms", "us" or "ns" to lh.Files.'
            )
        return unit


def _unwrapped(value: Any, line: int) -> tuple[Any, Any]:
    """Give the event and its schema. A converter may have made a string of either, or both."""
    described = None
    for _ in range(4):
        envelope = members(value)
        if type(value) is str and value.lstrip().startswith("{"):
            value = only_value(value, line)
        elif "payload" in envelope and "op" not in envelope:
            value, described = envelope["payload"], envelope.get("schema")
        else:
            break
    return value, described


def _is_notice(event: Mapping[str, Any]) -> bool:
    if "op" in event or not event:
        return False
    is_schema_change = "source" in event and ("ddl" in event or "tableChanges" in event)
    is_boundary = event.get("status") in ("BEGIN", "END") and "event_count" in event
    return is_schema_change or is_boundary or event.keys() <= _HEARTBEAT


def _key(key: Any, line: int, is_document: bool) -> tuple[Members | None, Any]:
    """Give a message's key as a `before` image, with its schema."""
    envelope, described = members(key), None
    if envelope.keys() == {"schema", "payload"}:
        before = Members([*members(envelope["schema"]).items(), ("field", "before")])
        key, described = envelope["payload"], Members([("fields", [before])])
    if is_document and members(key).keys() == {"id"}:
        return Members([("_id", document(key[0][1], line))]), None
    return key if type(key) is Members and key else None, described


def _wants_encoded(dtype: Any, field: Mapping[str, Any]) -> bool:
    """Whether the declared type asks for the count, the bytes or the parts as they were sent."""
    if isinstance(dtype, pl.List):
        return _wants_encoded(dtype.inner, members(field.get("items")))
    if dtype is None or not (kind := kind_of(field)):
        return False
    return dtype in (pl.Binary, pl.Struct) or (dtype.is_numeric() and "Decimal" not in kind)
