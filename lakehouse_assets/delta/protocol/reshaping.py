"""Converting Arrow columns between a table's logical schema and the physical one in its files.

This is the slow way, for what Polars misreads or cannot express: INT96 timestamps, and column
mapping or schema changes inside nested types.
"""

import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.protocol.schema import FIELD_ID, physical_name

_PARQUET_ID = b"PARQUET:field_id"
_ARROW_TYPES = {
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "void": pa.null(),
}


def arrow_field(field: Json, mapping: str = "none") -> pa.Field:
    """A Delta field as an Arrow field: with physical names, given a column mapping mode."""
    mapped = mapping != "none"
    number = field["metadata"].get(FIELD_ID) if mapped else None
    meta = None if number is None else {_PARQUET_ID: str(number)}
    name = physical_name(field, mapped=mapped)
    return pa.field(name, _arrow_type(field["type"], mapping), metadata=meta)


def _arrow_type(kind: Any, mapping: str) -> pa.DataType:
    match kind:
        case {"type": "struct", "fields": fields}:
            return pa.struct([arrow_field(field, mapping) for field in fields])
        case {"type": "array", "elementType": element}:
            return pa.list_(_arrow_type(element, mapping))
        case {"type": "map", "keyType": key, "valueType": value}:
            return pa.map_(_arrow_type(key, mapping), _arrow_type(value, mapping))
        case str() if kind.startswith("decimal"):
            return pa.decimal128(*map(int, re.findall(r"\d+", kind)))
    return _ARROW_TYPES[kind]


def stored_name(field: Json, stored: pa.Schema | pa.StructType, mapping: str) -> str | None:
    """The name under which a file has the field, if it has it."""
    if mapping == "id":
        names = {(each.metadata or {}).get(_PARQUET_ID): each.name for each in stored}
        if set(names) - {None}:
            return names.get(str(field["metadata"][FIELD_ID]).encode())
    wanted = physical_name(field, mapped=mapping != "none")
    alike = [each.name for each in stored if each.name.lower() == wanted.lower()]
    return wanted if wanted in alike else next(iter(alike), None)


def reshape(
    values: pa.Array,
    kind: Any,
    *,
    source: str,
    target: str,
    convert: Callable[[pa.Array], pa.Array] = lambda leaf: leaf,
) -> pa.Array:
    """`values` of the Delta type `kind`, from one column mapping mode's shape to another's.

    `convert` is applied to each part that is not nested.
    """
    wanted = _arrow_type(kind, target)
    if pa.types.is_null(values.type):
        return pa.nulls(len(values), wanted)
    if isinstance(kind, str):
        if values.type == pa.date32():
            return convert(values).cast(wanted)  # Before any widening to a timestamp.
        return convert(values.cast(wanted, safe=not pa.types.is_timestamp(wanted)))
    # Starts the offsets at zero. concat_arrays fails on the empty slices that Polars can leave.
    values = values.take(pa.arange(0, len(values)))
    mask = values.is_null()

    def inner(part: pa.Array, part_kind: Any) -> pa.Array:
        return reshape(part, part_kind, source=source, target=target, convert=convert)

    if kind["type"] == "struct":
        names = [stored_name(field, values.type, source) for field in kind["fields"]]
        children = [
            inner(pa.nulls(len(values)) if name is None else values.field(name), field["type"])
            for name, field in zip(names, kind["fields"], strict=True)
        ]
        return pa.StructArray.from_arrays(children, fields=list(wanted), mask=mask)
    if kind["type"] == "array":
        offsets, elements = values.offsets.cast(pa.int32()), values.values
        elements = inner(elements, kind["elementType"])
        return pa.ListArray.from_arrays(offsets, elements, wanted, mask=mask)
    keys, items = inner(values.keys, kind["keyType"]), inner(values.items, kind["valueType"])
    return pa.MapArray.from_arrays(values.offsets, keys, items, wanted, mask=mask)
