"""Converting a Delta schema and its partitioning to Iceberg's. Nothing here does I/O."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE

_RENAMED_TYPES = {
    "byte": "int",
    "short": "int",
    "integer": "int",
    "timestamp": "timestamptz",
    "timestamp_ntz": "timestamp",
}
_BEFORE_PARTITION_IDS = 999
# Spark leaves this column in data files, and pyiceberg refuses a name that is not mapped.
_IGNORED = {"field-id": 2_000_000_000, "names": [CHANGE_TYPE]}


@dataclass(frozen=True)
class Shape:
    schema: Json
    spec: Json
    last_column_id: int
    last_partition_id: int

    @property
    def name_mapping(self) -> list[Json]:
        """The name mapping by which readers find columns, since the files have no field ids."""
        return [*_mapped(self.schema), _IGNORED]


def shape_of(metadata: Metadata, earlier: Json | None) -> Shape:
    """The Iceberg schema and spec. A field keeps its `earlier` id while it keeps its type."""
    old_schema: Json = earlier["schemas"][0] if earlier else {"schema-id": -1}
    old_spec: Json = earlier["partition-specs"][0] if earlier else {"spec-id": -1}
    column_ids = count((earlier["last-column-id"] if earlier else 0) + 1)
    partition_ids = count((earlier["last-partition-id"] if earlier else _BEFORE_PARTITION_IDS) + 1)
    struct = _type(metadata.struct, old_schema, column_ids)
    sources = {field["name"]: field["id"] for field in struct["fields"]}
    known = {field["source-id"]: field["field-id"] for field in old_spec.get("fields", ())}
    partitioning = [
        {
            "source-id": sources[name],
            "field-id": known.get(sources[name]) or next(partition_ids),
            "name": name,
            "transform": "identity",
        }
        for name in metadata.partition_by
    ]
    return Shape(
        _numbered(struct, old_schema, "schema-id"),
        _numbered({"fields": partitioning}, old_spec, "spec-id"),
        next(column_ids) - 1,
        next(partition_ids) - 1,
    )


def full_names(kind: Any) -> Iterator[str]:
    for name, _, inner in _children(kind):
        yield name
        yield from (f"{name}.{rest}" for rest in full_names(inner))


def _numbered(new: Json, old: Json, key: str) -> Json:
    return {**new, key: old[key] + (new["fields"] != old.get("fields"))}


def _type(kind: Any, old: Any, ids: Iterator[int]) -> Any:
    """The Iceberg type, all optional: pyiceberg cannot fill a required column from a partition."""
    known = {name: (number, inner) for name, number, inner in _children(old)}

    def child(name: str, inner: Any) -> tuple[int, Any]:
        number, before = known.get(name, (0, None))
        if before is not None and _outline(before) == _outline(inner, is_delta=True):
            return number, _type(inner, before, ids)
        return next(ids), _type(inner, None, ids)

    match kind:
        case {"type": "struct", "fields": fields}:
            typed = [(each["name"], *child(each["name"], each["type"])) for each in fields]
            return {
                "type": "struct",
                "fields": [
                    {"id": number, "name": name, "required": False, "type": inner}
                    for name, number, inner in typed
                ],
            }
        case {"type": "array", "elementType": element}:
            number, inner = child("element", element)
            return {
                "type": "list",
                "element-id": number,
                "element": inner,
                "element-required": False,
            }
        case {"type": "map", "keyType": key, "valueType": value}:
            (key_id, key), (value_id, value) = child("key", key), child("value", value)
            return {
                "type": "map",
                "key-id": key_id,
                "key": key,
                "value-id": value_id,
                "value": value,
                "value-required": False,
            }
    return _outline(kind, is_delta=True)


def _outline(kind: Any, *, is_delta: bool = False) -> str:
    """Iceberg's name for a type, without what is nested in it."""
    if isinstance(kind, dict):
        return "list" if kind["type"] == "array" else str(kind["type"])
    return _RENAMED_TYPES.get(kind, str(kind)) if is_delta else str(kind)


def _children(kind: Any) -> list[tuple[str, int, Any]]:
    if not isinstance(kind, dict):
        return []
    fields = [(field["name"], field["id"], field["type"]) for field in kind.get("fields", ())]
    parts = (part for part in ("element", "key", "value") if part in kind)
    return fields + [(part, kind[f"{part}-id"], kind[part]) for part in parts]


def _mapped(kind: Any) -> list[Json]:
    return [
        {"field-id": number, "names": [name]}
        | ({"fields": _mapped(inner)} if isinstance(inner, dict) else {})
        for name, number, inner in _children(kind)
    ]
