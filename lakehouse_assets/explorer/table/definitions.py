"""A table's columns, layout, properties and protocol, and how a commit changed them."""

from collections.abc import Iterator
from typing import Any

from lakehouse_assets.delta.features import clustering
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.protocol.schema import physical_name
from lakehouse_assets.explorer.limits import Limits
from lakehouse_assets.explorer.table.replay import Definition
from lakehouse_assets.explorer.text import clipped, log_pairs, log_text


def describe_definition(definition: Definition, limits: Limits) -> Json:
    columns, protocol = list(_columns(definition).values()), definition.protocol
    return {
        "columns": columns[: limits.columns],
        "columnCount": len(columns),
        "partitionBy": list(definition.metadata.partition_by),
        "clusterBy": _cluster_by(definition),
        "properties": log_pairs(definition.metadata.properties, limits.entries),
        "reader": log_text(protocol.get("minReaderVersion")),
        "writer": log_text(protocol.get("minWriterVersion")),
        "features": _features(definition),
    }


def definition_changes(old: Definition, new: Definition, most: int) -> list[list[str]]:
    """A topic and a sentence for each change of schema, protocol, layout or properties."""
    found = [
        *(["schema", text] for text in _schema_changes(old, new)),
        *(["protocol", text] for text in _protocol_changes(old, new)),
        *(["layout", text] for text in _layout_changes(old, new)),
        *(["property", text] for text in _property_changes(old, new)),
    ]
    more = len(found) - most
    rest = [["more", f"{more:,} more changes are left out."]] if more > 0 else []
    return [[topic, clipped(text, 400)] for topic, text in found[:most]] + rest


def type_name(kind: Any) -> str:
    match kind:
        case {"type": "struct", "fields": fields}:
            inner = ", ".join(f"{it['name']}: {type_name(it['type'])}" for it in fields)
            return f"struct<{inner}>"
        case {"type": "array", "elementType": element}:
            return f"array<{type_name(element)}>"
        case {"type": "map", "keyType": key, "valueType": value}:
            return f"map<{type_name(key)}, {type_name(value)}>"
    return str(kind)


def _columns(definition: Definition) -> dict[str, Json]:
    """The columns by physical name, which survives a rename. Unsupported types are included."""
    mapped = definition.metadata.mapping != "none"
    return {
        (stored := physical_name(field, mapped=mapped)): {
            "name": field["name"],
            "type": clipped(type_name(field["type"]), 300),
            "nullable": bool(field.get("nullable", True)),
            "stored": stored,
        }
        for field in definition.metadata.struct["fields"]
    }


def _cluster_by(definition: Definition) -> list[str]:
    keys = clustering.stored_keys(definition.domains)
    return list(clustering.logical_names(definition.metadata, keys)) if keys else []


def _features(definition: Definition) -> list[str]:
    sides = ("readerFeatures", "writerFeatures")
    return sorted({log_text(it) for side in sides for it in definition.protocol.get(side) or ()})


def _schema_changes(old: Definition, new: Definition) -> Iterator[str]:
    before, after = _columns(old), _columns(new)
    for stored, column in after.items():
        name, was = column["name"], before.get(stored)
        if was is None:
            yield f"Column {name} ({column['type']}) was added."
            continue
        if was["name"] != name:
            yield f"Column {was['name']} was renamed to {name}."
        if was["type"] != column["type"]:
            yield f"Column {name} changed from {was['type']} to {column['type']}."
        if was["nullable"] != column["nullable"]:
            yield f"Column {name} {'may now' if column['nullable'] else 'may no longer'} be null."
    yield from (f"Column {it['name']} was dropped." for at, it in before.items() if at not in after)


def _protocol_changes(old: Definition, new: Definition) -> Iterator[str]:
    for side, key in (("Readers", "minReaderVersion"), ("Writers", "minWriterVersion")):
        if (was := old.protocol.get(key)) != (now := new.protocol.get(key)):
            yield f"{side} now need protocol version {now}, not {was}."
    before, after = _features(old), _features(new)
    yield from (f"The feature {it} was added." for it in after if it not in before)
    yield from (f"The feature {it} was dropped." for it in before if it not in after)


def _layout_changes(old: Definition, new: Definition) -> Iterator[str]:
    if old.metadata.partition_by != (names := new.metadata.partition_by):
        yield f"The table is now partitioned by {', '.join(names) or 'nothing'}."
    if clustering.stored_keys(old.domains) != clustering.stored_keys(new.domains):
        yield f"The table is now clustered by {', '.join(_cluster_by(new)) or 'nothing'}."


def _property_changes(old: Definition, new: Definition) -> Iterator[str]:
    before, after = old.metadata.properties, new.metadata.properties
    changed = {key: value for key, value in after.items() if before.get(key) != value}
    yield from (f"{key} was set to {value}." for key, value in log_pairs(changed))
    yield from (f"{key} was unset." for key in before if key not in after)
