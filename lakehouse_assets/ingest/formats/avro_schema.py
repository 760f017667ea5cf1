"""Translating an Avro schema to Arrow types, with a converter for the decoded values."""

import io
import struct
import uuid
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.schema import limits

_PRIMITIVES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.large_binary(),
    "string": pa.large_string(),
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
# Arrow takes these as the integers that they are stored as, whatever their range.
_COUNTS = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{("long", f"timestamp-{name}"): pa.timestamp(it, "UTC") for name, it in _UNITS.items()},
    **{("long", f"local-timestamp-{name}"): pa.timestamp(it) for name, it in _UNITS.items()},
}
_DURATION = pa.struct(dict.fromkeys(("months", "days", "milliseconds"), pa.int64()))
_TEXT = _PRIMITIVES["string"]
_SCALARS = {it for name, it in _PRIMITIVES.items() if name != "bytes"}
_WIDER = {
    frozenset((pa.int32(), pa.int64())): pa.int64(),
    frozenset((pa.float32(), pa.float64())): pa.float64(),
}
_MOST_TYPES = 10 * limits.COLUMNS


class Layout(NamedTuple):
    wire: Any
    """The schema to decode with. It has no logical types, whose values fastavro would round."""
    arrow: pa.DataType
    convert: Callable[[Any], Any] | None = None
    is_empty: bool = False
    """Whether a value takes no bytes, so that a few bytes could declare endlessly many."""

    def value(self, decoded: Any) -> Any:
        return decoded if decoded is None or self.convert is None else self.convert(decoded)


def row_layout(schema: Any, references: Sequence[Any] = ()) -> Layout:
    """Translate a file's schema. One that is not a record becomes the one column "value".

    `references` define the types that it only names.
    """
    if not (isinstance(schema, dict) and schema.get("type") == "record"):
        schema = {"type": "record", "name": "", "fields": [{"name": "value", "type": schema}]}
    translation = _Translation()
    for reference in references:
        translation.of(reference, "", ())
    return translation.of(schema, "", ())


class _Translation:
    def __init__(self) -> None:
        self._named: dict[str, tuple[Any, str]] = {}
        self._count = 0

    def of(self, schema: Any, space: str, within: tuple[str, ...]) -> Layout:
        """`space` is the enclosing namespace, and `within` has the enclosing types' names."""
        self._count += 1
        if self._count > _MOST_TYPES:
            raise limits.too_many_columns("the schema")
        if len(within) > limits.NESTING:
            raise limits.too_deep("the schema")
        if isinstance(schema, list):
            return self._union([self.of(it, space, (*within, "")) for it in schema])
        schema = {"type": schema} if isinstance(schema, str) else schema
        kind = schema["type"]
        if not isinstance(kind, str):
            return self.of(kind, space, (*within, ""))
        if kind in _PRIMITIVES:
            return _logical(schema, Layout(kind, _PRIMITIVES[kind], is_empty=kind == "null"))
        if kind == "array":
            return _array(self.of(schema["items"], space, (*within, "")))
        if kind == "map":
            return _map(self.of(schema["values"], space, (*within, "")))
        if kind in ("record", "error", "enum", "fixed"):
            return self._definition(schema, space, within)
        name = f"{space}.{kind}" if f"{space}.{kind}" in self._named else kind
        if name in within:
            raise BadFileError(
                f'the schema: the type "{name}" contains itself, and a column cannot. '
                "Deliver it flattened, or as JSON."
            )
        return self._definition(*self._named[name], within)

    def _definition(self, schema: Any, space: str, within: tuple[str, ...]) -> Layout:
        name, own_space = schema["name"], schema.get("namespace", space)
        name = name if "." in name or not own_space else f"{own_space}.{name}"
        self._named[name] = schema, space
        if schema["type"] == "enum":
            return Layout(self._wire("enum", symbols=schema["symbols"]), _TEXT)
        if schema["type"] == "fixed":
            wire = self._wire("fixed", size=schema["size"])
            return _logical(schema, Layout(wire, pa.large_binary(), is_empty=not schema["size"]))
        inner = name.rpartition(".")[0], (*within, name)
        fields = {it["name"]: self.of(it["type"], *inner) for it in schema["fields"]}
        if len(fields) < len(schema["fields"]):
            raise ValueError("two fields have one name")
        return self._record(fields)

    def _record(self, fields: dict[str, Layout]) -> Layout:
        wire = self._wire("record", fields=[{"name": k, "type": v.wire} for k, v in fields.items()])
        if not fields:
            return Layout(wire, pa.null(), lambda _: None, is_empty=True)
        changing = {name: it.value for name, it in fields.items() if it.convert}

        def convert(record: dict[str, Any]) -> dict[str, Any]:
            return record | {name: value(record.get(name)) for name, value in changing.items()}

        arrow = pa.struct({name: it.arrow for name, it in fields.items()})
        is_empty = all(it.is_empty for it in fields.values())
        return Layout(wire, arrow, convert if changing else None, is_empty)

    def _union(self, branches: list[Layout]) -> Layout:
        wire = [it.wire for it in branches]
        filled = [it for it in branches if it.wire != "null"]
        kinds = frozenset(it.arrow for it in filled)
        if len(filled) < 2:
            return Layout(wire, *(filled[0][1:3] if filled else [pa.null()]))
        if kinds in _WIDER:
            return Layout(wire, _WIDER[kinds])
        if kinds <= _SCALARS and not any(it.convert for it in filled):
            return Layout(wire, _TEXT, lambda it: str(it).lower() if type(it) is bool else str(it))
        # A record of one field is encoded as that field is, and shows which branch was taken.
        members = {f"member{number}": it for number, it in enumerate(filled)}
        wrapped = (self._record({name: it}).wire for name, it in members.items())
        wire = [it if it == "null" else next(wrapped) for it in wire]
        return Layout(wire, *self._record(members)[1:3])

    def _wire(self, kind: str, **parts: Any) -> dict[str, Any]:
        self._count += 1
        return {"type": kind, "name": f"type{self._count}", **parts}


def _array(item: Layout) -> Layout:
    # A union with no branch fails on the first item, so only empty lists of these are read.
    wire = {"type": "array", "items": [] if item.is_empty else item.wire}
    convert = (lambda items: [*map(item.value, items)]) if item.convert else None
    return Layout(wire, pa.large_list(item.arrow), convert)


def _map(item: Layout) -> Layout:
    return Layout(
        {"type": "map", "values": item.wire},
        pa.map_(pa.string(), item.arrow),
        lambda entries: [(key, item.value(it)) for key, it in entries.items()],
    )


def _logical(schema: dict[str, Any], plain: Layout) -> Layout:
    """Apply a logical type. As Avro specifies, an unknown or invalid one is ignored."""
    kind, logical = schema["type"], schema.get("logicalType", "")
    if (kind, logical) in _COUNTS:
        return Layout(plain.wire, _COUNTS[kind, logical])
    precision, scale = schema.get("precision", 0), schema.get("scale", 0)
    is_valid = type(precision) is type(scale) is int and 0 <= scale <= precision > 0
    if kind in ("bytes", "fixed") and logical == "decimal" and is_valid and not plain.is_empty:
        if precision > 38:
            return Layout(plain.wire, _TEXT, lambda it: _decimal_text(it, scale))
        return Layout(plain.wire, pa.decimal128(precision, scale), lambda it: _decimal(it, scale))
    match kind, logical, schema.get("size"):
        case "bytes", "big-decimal", _:
            return Layout(plain.wire, _TEXT, _big_decimal)
        case "fixed", "uuid", 16:
            return Layout(plain.wire, _TEXT, lambda it: str(uuid.UUID(bytes=it)))
        case "fixed", "duration", 12:
            return Layout(plain.wire, _DURATION, _duration)
    return plain


def _decimal(unscaled: bytes, scale: int) -> Decimal:
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")


def _decimal_text(unscaled: bytes, scale: int) -> str:
    return format(_decimal(unscaled, scale), "f" if abs(scale) <= 1000 else "e")


def _big_decimal(encoded: bytes) -> str:
    from fastavro import schemaless_reader

    parts = io.BytesIO(encoded)
    unscaled: Any = schemaless_reader(parts, "bytes")
    scale: Any = schemaless_reader(parts, "int")
    return _decimal_text(unscaled, scale)


def _duration(encoded: bytes) -> dict[str, int]:
    return dict(zip(_DURATION.names, struct.unpack("<III", encoded), strict=True))
