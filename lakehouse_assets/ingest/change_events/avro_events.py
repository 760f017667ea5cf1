"""Debezium's events in Avro, restated as Kafka Connect's JSON converter would have sent them."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from lakehouse_assets.ingest.change_events.logical_types import fields, kind_of, members
from lakehouse_assets.ingest.schema.json.values import Members, Number

# For converters that give only Avro's own logical type.
_LOGICAL = {
    "decimal": "Decimal",
    "date": "Date",
    "time-millis": "Time",
    "time-micros": "MicroTime",
    "timestamp-millis": "Timestamp",
    "timestamp-micros": "MicroTimestamp",
}
_PLAIN: Mapping[str, pl.DataType] = {
    "boolean": pl.Boolean(),
    "int": pl.Int32(),
    "long": pl.Int64(),
    "float": pl.Float32(),
    "double": pl.Float64(),
    "bytes": pl.Binary(),
    "string": pl.String(),
}
_NAMED: Mapping[str, pl.DataType] = {
    "Date": pl.Date(),
    "Year": pl.Int32(),
    "ZonedTimestamp": pl.Datetime("us", "UTC"),
    **{f"{it}Timestamp": pl.Datetime("us") for it in ("", "Micro", "Nano")},
}


def connect_schema(schema: Any, references: Sequence[Any] = ()) -> Members:
    """The parts of Connect's schema that say how values are encoded. No type may contain itself."""
    named: dict[str, Members] = {}

    def of(schema: Any, space: str) -> Members:
        if isinstance(schema, list):
            filled = [of(it, space) for it in schema if it != "null"]
            return filled[0] if len(filled) == 1 else Members()
        schema = {"type": schema} if isinstance(schema, str) else schema
        if not isinstance(kind := schema["type"], str):
            return of(kind, space)
        if known := named.get(f"{space}.{kind}") or named.get(kind):
            return known
        parameters = {
            **{it: str(schema[it]) for it in ("scale", "precision") if it in schema},
            **schema.get("connect.parameters", {}),
        }
        name = schema.get("connect.name") or _LOGICAL.get(schema.get("logicalType"))
        found = Members([("type", kind), ("name", name), ("parameters", as_json(parameters))])
        if "name" in schema:
            own, space = schema["name"], schema.get("namespace", space)
            own = own if "." in own or not space else f"{space}.{own}"
            named[own], space = found, own.rpartition(".")[0]
        if kind == "array":
            found.append(("items", of(schema["items"], space)))
        if kind == "record":
            parts = ([*of(it["type"], space), ("field", it["name"])] for it in schema["fields"])
            found.append(("fields", [*map(Members, parts)]))
        return found

    for reference in references:
        of(reference, "")
    return of(schema, "")


def is_envelope(described: Members) -> bool:
    """An audit log may have these names too, but its `source` is no record."""
    parts = fields(members(described))
    return parts.keys() >= {"op", "source", "after"} and bool(fields(parts["source"]))


def column_types(described: Members) -> Iterator[tuple[str, pl.DataType]]:
    """The columns of an envelope's row, or of a key. Those with no exact type are left out."""
    parts = fields(members(described))
    for name, field in (fields(parts["after"]) if is_envelope(described) else parts).items():
        if dtype := _type(field):
            yield name, dtype


def as_json(value: Any) -> Any:
    """A value that was decoded with no logical types, as our JSON reader would give it."""
    kind = type(value)
    if kind is dict:
        return Members([(key, as_json(it)) for key, it in value.items()])
    if kind is int or kind is float:
        return Number(repr(value).replace("inf", "Infinity").replace("nan", "NaN"))
    if kind is list:
        return [*map(as_json, value)]
    return base64.b64encode(value).decode() if kind is bytes else value


def _type(field: Mapping[str, Any]) -> pl.DataType | None:
    if field.get("type") == "array":
        item = _type(members(field.get("items")))
        return item and pl.List(item)
    if (kind := kind_of(field)) != "Decimal":
        return _NAMED.get(kind) if kind else _PLAIN.get(str(field.get("type")))
    given = members(field.get("parameters"))
    precision = int(given.get("connect.decimal.precision") or given.get("precision") or 0)
    scale = int(given.get("scale") or 0)
    return pl.Decimal(precision, scale) if 0 <= scale <= precision and 0 < precision <= 38 else None
