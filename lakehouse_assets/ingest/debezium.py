"""Debezium change events: one event, one row."""

import base64
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.casts import from_epoch
from lakehouse_assets.ingest.chunk import Chunk, Row, chunks_of
from lakehouse_assets.ingest.columns import Columns
from lakehouse_assets.ingest.json_file import RowMaker
from lakehouse_assets.ingest.json_values import Members, Number, Values, as_text
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.sources import Files, Source

EVENT_COLUMNS = ("_op", "_position", "_source_ts", "_event")

_UNITS = {"Timestamp": "ms", "MicroTimestamp": "us", "NanoTimestamp": "ns"}
_WHOLE = re.compile(r"-?[0-9]{1,30}")
# 1980 to 2100 spans less than a factor of 1000, so a count falls into it in one unit at most.
_RECENT = range(315_532_800, 4_102_444_800)


def read_debezium(blocks: Iterator[bytes], source: Files, columns: Columns) -> Iterator[Chunk]:
    events = Events(source, columns)
    rows = (events.row(*item) for item in Values(blocks))
    yield from map(with_event_types, chunks_of(filter(None, rows), "line"))


def with_event_types(chunk: Chunk) -> Chunk:
    when = pl.col("_source_ts").cast(pl.Int64).mul(1000).cast(pl.Datetime("us", "UTC"))
    frame = chunk.frame.with_columns(when)
    return replace(chunk, frame=frame.select(pl.exclude(EVENT_COLUMNS), *EVENT_COLUMNS))


class Events:
    """Turns events into rows. With `alone`, no event is read in the light of another."""

    def __init__(self, source: Source, columns: Columns, *, alone: bool = False) -> None:
        self._schema: Mapping[str, pl.DataType] = source.schema or {}
        self._maker = RowMaker(columns, self._schema)
        self._epoch_unit, self._alone = source.epoch_unit, alone
        self._units: dict[str, str] = {}

    def row(self, line: int, value: Any, size: int) -> Row | None:
        """None for a tombstone, which follows a delete only for Kafka's compaction."""
        envelope, described = _members(value), None
        if "payload" in envelope and "op" not in envelope:
            value, described = envelope["payload"], envelope.get("schema")
        return None if value is None else self._row(line, value, described, size)

    def deletion(self, line: int, key: Any, size: int) -> Row | None:
        """The delete that a tombstone's key stands for. None if the key names no columns."""
        envelope, described = _members(key), None
        if envelope.keys() == {"schema", "payload"}:
            before = Members([*_members(envelope["schema"]).items(), ("field", "before")])
            key, described = envelope["payload"], Members([("fields", [before])])
        if type(key) is not Members or not key:
            return None
        return self._row(line, Members([("op", "d"), ("before", key)]), described, size)

    def _row(self, line: int, value: Any, described: Any, size: int) -> Row:
        event = _members(value)
        op = event.get("op")
        side = "before" if op == "d" else "after"
        image = event.get(side)
        has_row = type(image) is Members or (image is None and op in ("d", "t", "m"))
        if not isinstance(op, str) or not has_row:
            raise BadFileError(
                f'line {line}: this is not a Debezium change event, with "op" and the row as an '
                'object in "after" or "before". For events that are already flat, use '
                'format="jsonl".'
            )
        image = image or Members()
        row = self._maker.row(line, image, size)
        exact = dict(row.exact)
        fields = _fields(_fields(described).get(side))
        for name, (key, item) in zip(row.names, image, strict=True):
            typed = name in self._schema
            if typed and (plain := self._decoded(name, item, _members(fields.get(key)), line)):
                exact[name] = plain
        origin = _members(event.get("source"))
        when = str(origin.get("ts_ms")).removesuffix(".0")
        added = [
            op,
            _position(origin),
            when if re.fullmatch("[0-9]{1,14}", when) else None,
            as_text(Members(it for it in value if it[0] not in (side, "op")), line),
        ]
        return Row(line, (*row.names, *EVENT_COLUMNS), row.texts + added, exact, size)

    def _decoded(self, name: str, item: Any, field: Mapping[str, Any], line: int) -> str | None:
        """Give the plain spelling of a value that Debezium encodes: a decimal, day or time."""
        dtype, kind = self._schema[name], str(field.get("name")).rpartition(".")[2]
        if dtype.is_numeric() and type(item) is Members:
            return _decimal(dict(item).get("value"), dict(item).get("scale"))
        if dtype.is_numeric() and kind == "Decimal" and type(item) is str:
            return _decimal(item, _members(field.get("parameters")).get("scale")) or "invalid"
        if not (dtype.is_temporal() and type(item) is Number and _WHOLE.fullmatch(item)):
            return None
        if kind == "Date" or (kind not in _UNITS and isinstance(dtype, pl.Date)):
            return from_epoch(str(int(item) * 86_400), "s")
        unit = _UNITS.get(kind) or self._epoch_unit or self._unit(name, item, line)
        return from_epoch(item, unit) if unit else "invalid"

    def _unit(self, name: str, count: str, line: int) -> str | None:
        scales = {"ms": 10**3, "us": 10**6, "ns": 10**9}
        fits = next((it for it, scale in scales.items() if int(count) // scale in _RECENT), None)
        unit = self._units.setdefault(name, fits) if fits else self._units.get(name)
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


def _members(value: Any) -> dict[str, Any]:
    return dict(value) if type(value) is Members else {}


def _fields(described: Any) -> dict[str, Any]:
    listed = _members(described).get("fields")
    return {str(_members(it).get("field")): it for it in listed} if type(listed) is list else {}


def _decimal(encoded: Any, scale: Any) -> str | None:
    try:
        unscaled = int.from_bytes(base64.b64decode(encoded, validate=True), signed=True)
        return format(Decimal(f"{unscaled}e{-int(scale)}"), "f") if abs(int(scale)) < 999 else None
    except (TypeError, ValueError):
        return None


def _position(origin: Mapping[str, Any]) -> str | None:
    """Give the event's place in the source's log, as text that sorts in the log's order."""
    if origin.get("pos") is not None:  # MySQL, MariaDB
        parts = [str(origin.get("file")).rpartition(".")[2], origin["pos"], origin.get("row")]
    elif origin.get("commit_lsn") is not None:  # SQL Server, Db2
        parts = [origin["commit_lsn"], origin.get("change_lsn"), origin.get("event_serial_no")]
    else:  # PostgreSQL, Oracle
        parts = [origin.get("lsn") or origin.get("scn")]
    if all(part is None for part in parts):
        return None
    return ":".join(str(part or "").removesuffix(".0").zfill(20) for part in parts)
