"""Delta schemas, and their conversion to and from Polars types."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.errors import DataError, UnsupportedTableError

CHANGE_TYPE = "_change_type"
COMMIT_VERSION = "_commit_version"
COMMIT_TIMESTAMP = "_commit_timestamp"
PHYSICAL_NAME = "delta.columnMapping.physicalName"
FIELD_ID = "delta.columnMapping.id"
TYPE_CHANGES = "delta.typeChanges"
TIME_ZONE = "lakehouse.timeZone"
BOUNDED_TEXT = "__CHAR_VARCHAR_TYPE_STRING"
"""Where Spark notes that a string column was declared as, say, varchar(20)."""
INNER_TYPES = ("elementType", "keyType", "valueType")
"""The keys under which an array or a map type has the types inside it."""

_DECIMAL = re.compile(r"decimal\((\d+), *(\d+)\)")
_TEXT = re.compile(r"string|(var)?char\(\d+\)")
_WIDER = (
    ("byte", "short", "integer", "long"),
    ("byte", "short", "integer", "double"),
    ("float", "double"),
    ("date", "timestamp_ntz"),
)
_AS_DECIMAL = dict.fromkeys(("byte", "short", "integer"), "decimal(10,0)") | {
    "long": "decimal(20,0)"
}
_READ_AS: dict[str, pl.DataType] = {
    "boolean": pl.Boolean(),
    "byte": pl.Int8(),
    "short": pl.Int16(),
    "integer": pl.Int32(),
    "long": pl.Int64(),
    "float": pl.Float32(),
    "double": pl.Float64(),
    "string": pl.String(),
    "binary": pl.Binary(),
    "date": pl.Date(),
    "timestamp_ntz": pl.Datetime("us"),
    "void": pl.Null(),
}
_STORED_AS: dict[Any, str] = {
    **{type(dtype): name for name, dtype in _READ_AS.items() if name != "void"},
    pl.UInt8: "short",
    pl.UInt16: "integer",
    pl.UInt32: "long",
    pl.UInt64: "long",
    pl.Int128: "decimal(38,0)",
    pl.UInt128: "decimal(38,0)",
    pl.Float16: "float",
    pl.Categorical: "string",
    pl.Enum: "string",
}
_CAST_TO_USE: dict[Any, str] = {
    pl.Null: "Cast it to the type that it should have, such as .cast(pl.String).",
    pl.Time: "Cast it with .cast(pl.Int64) for nanoseconds since midnight, or .cast(pl.String).",
    pl.Duration: "Convert it with .dt.total_microseconds(), or .cast(pl.Int64).",
}


@dataclass(frozen=True)
class Column:
    name: str
    dtype: pl.DataType
    physical_name: str
    field: Json
    """The column as Delta's schema has it."""


def read_columns(table: str, fields: Sequence[Json], *, mapped: bool) -> dict[str, Column]:
    columns = {}
    for field in fields:
        name = field["name"]
        try:
            dtype = _field_dtype(field)
        except KeyError as error:
            raise UnsupportedTableError(
                f'{table}: column "{name}" has the Delta type {error}, which is not supported. '
                "Use an engine that knows it, such as Spark."
            ) from None
        for each in (field, *nested_fields(field["type"])):
            for change in (each.get("metadata") or {}).get(TYPE_CHANGES, ()):
                if not _is_widening(old := change["fromType"], new := change["toType"]):
                    raise UnsupportedTableError(
                        f'{table}: column "{name}" was changed from {old} to {new}, which is not '
                        "supported. Use the engine that changed it."
                    )
        columns[name] = Column(name, dtype, physical_name(field, mapped=mapped), field)
    return columns


def widens(old: Any, new: Any) -> bool:
    """Whether values stored as the Polars type `old` can be read as `new`."""
    if isinstance(old, pl.Struct) and isinstance(new, pl.Struct):
        before = old.to_schema()
        return all(widens(before.get(f.name, f.dtype), f.dtype) for f in new.fields)
    if isinstance(old, pl.List) and isinstance(new, pl.List):
        return widens(old.inner, new.inner)
    if isinstance(old, pl.Map) and isinstance(new, pl.Map):
        return widens(old.key, new.key) and widens(old.value, new.value)
    if old in (new, pl.Null):
        return True
    is_plain = not (old.is_nested() or new.is_nested() or new == pl.Null)
    return is_plain and _is_widening(*(str(_delta_type("", "", each)) for each in (old, new)))


def _is_widening(old: str, new: str) -> bool:
    """Whether the protocol lets files of the one type be read as the other."""
    if _TEXT.fullmatch(old) and _TEXT.fullmatch(new):
        return True  # No file changes, but some versions of Spark record it.
    before, after = (_DECIMAL.fullmatch(kind) for kind in (_AS_DECIMAL.get(old, old), new))
    if before and after:
        more_digits, more_places = (int(after[part]) - int(before[part]) for part in (1, 2))
        return more_digits >= more_places >= 0
    return old == "void" or any(old in row and new in row[row.index(old) :] for row in _WIDER)


def physical_name(field: Json, *, mapped: bool) -> str:
    meta = field.get("metadata") or {} if mapped else {}
    return str(meta.get(PHYSICAL_NAME, field["name"]))


def _field_dtype(field: Json) -> pl.DataType:
    return _dtype(field["type"], (field.get("metadata") or {}).get(TIME_ZONE, "UTC"))


def _dtype(kind: Any, zone: str) -> pl.DataType:
    match kind:
        case {"type": "struct", "fields": fields}:
            return pl.Struct({field["name"]: _field_dtype(field) for field in fields})
        case {"type": "array", "elementType": element}:
            return pl.List(_dtype(element, zone))
        case {"type": "map", "keyType": key, "valueType": value}:
            return pl.Map(_dtype(key, "UTC"), _dtype(value, zone))
        case "timestamp":
            return pl.Datetime("us", zone)
        case str() if match := _DECIMAL.fullmatch(kind):
            return pl.Decimal(int(match[1]), int(match[2]))
    return _READ_AS[str(kind)]


def new_fields(table: str, schema: Mapping[str, Any]) -> list[Json]:
    """The nearest Delta columns for a Polars schema."""
    for name in schema:
        reserved = name.lower() in (CHANGE_TYPE, COMMIT_VERSION, COMMIT_TIMESTAMP)
        if reserved or name.startswith("__lh_"):
            raise DataError(f'{table}: the column name "{name}" is reserved. Rename the column.')
        if not name or name == "*" or (name.startswith("^") and name.endswith("$")):
            raise DataError(
                f'{table}: the column name "{name}" is empty or reads as a pattern. Rename it.'
            )
    return _fields(table, "", pl.Schema(schema))


def stored_schema(table: str, schema: Mapping[str, Any]) -> pl.Schema:
    """The types that these columns have once they are stored and read back."""
    return pl.Schema({field["name"]: _field_dtype(field) for field in new_fields(table, schema)})


def _fields(table: str, parent: str, schema: Mapping[str, Any]) -> list[Json]:
    if not schema:
        what = f'column "{parent[:-1]}" is a struct with no fields' if parent else "no columns"
        raise DataError(f"{table}: {what}. Delta needs at least one.")
    fields: dict[str, Json] = {}
    for name, dtype in schema.items():
        if twin := fields.get(name.lower()):
            raise DataError(
                f'{table}: columns "{parent}{twin["name"]}" and "{parent}{name}" differ only in '
                "case, which Delta does not allow. Rename one."
            )
        zone = _zone(dtype)
        fields[name.lower()] = {
            "name": name,
            "type": _delta_type(table, parent + name, dtype),
            "nullable": True,
            "metadata": {} if zone in (None, "UTC") else {TIME_ZONE: zone},
        }
    return list(fields.values())


def _zone(dtype: Any) -> str | None:
    if isinstance(dtype, pl.List | pl.Array):
        return _zone(dtype.inner)
    if isinstance(dtype, pl.Map):
        return _zone(dtype.value)
    return dtype.time_zone if isinstance(dtype, pl.Datetime) else None


def _delta_type(table: str, column: str, dtype: Any) -> str | Json:
    if isinstance(dtype, pl.Struct):
        return {"type": "struct", "fields": _fields(table, f"{column}.", dtype.to_schema())}
    if isinstance(dtype, pl.List | pl.Array):
        element = _delta_type(table, column, dtype.inner)
        return {"type": "array", "elementType": element, "containsNull": True}
    if isinstance(dtype, pl.Map) and _zone(dtype.key) in (None, "UTC"):
        key, value = (_delta_type(table, column, part) for part in (dtype.key, dtype.value))
        return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}
    if isinstance(dtype, pl.Decimal):
        return f"decimal({dtype.precision or 38},{dtype.scale})"
    if _zone(dtype) and isinstance(dtype, pl.Datetime):
        return "timestamp"
    if stored := _STORED_AS.get(dtype.base_type()):
        return stored
    advice = _CAST_TO_USE.get(dtype.base_type(), "Cast it to text, bytes or a number.")
    raise DataError(f'{table}: column "{column}" is {dtype}, which Delta cannot store. {advice}')


def merged_fields(table: str, fields: Sequence[Json], schema: Mapping[str, Any]) -> list[Json]:
    """`fields`, plus the columns and struct fields that only `schema` has."""
    known = {field["name"].lower() for field in fields}
    merged = [
        {**field, "type": _merged_type(table, field["type"], schema.get(field["name"]))}
        for field in fields
    ]
    # A name in another case is not new: it is left for the schema check to refuse.
    added = {name: dtype for name, dtype in schema.items() if name.lower() not in known}
    return merged + (new_fields(table, added) if added else [])


def _merged_type(table: str, kind: Any, dtype: Any) -> Any:
    match kind:
        case {"type": "struct", "fields": fields} if isinstance(dtype, pl.Struct):
            return {**kind, "fields": merged_fields(table, fields, dtype.to_schema())}
        case {"type": "array", "elementType": inner} if isinstance(dtype, pl.List | pl.Array):
            return {**kind, "elementType": _merged_type(table, inner, dtype.inner)}
        case {"type": "map", "valueType": inner} if isinstance(dtype, pl.Map):
            return {**kind, "valueType": _merged_type(table, inner, dtype.value)}
    return kind


def nested_fields(kind: Any) -> list[Json]:
    """Every struct field in a Delta type, at any depth."""
    if not isinstance(kind, dict):
        return []
    found = []
    for field in kind.get("fields", ()):
        found += [field, *nested_fields(field["type"])]
    for part in INNER_TYPES:
        found += nested_fields(kind.get(part))
    return found


def mentions_type(kind: Any, primitive: str) -> bool:
    if not isinstance(kind, dict):
        return bool(kind == primitive)
    parts = [kind.get(part) for part in INNER_TYPES]
    parts += [field["type"] for field in kind.get("fields", ())]
    return any(mentions_type(part, primitive) for part in parts)
