"""Column comments: setting the declared ones, and carrying all over to a new schema."""

import copy
import json
from collections.abc import Iterator, Mapping
from typing import Any

from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import INNER_TYPES

DESCRIBED = "lakehouse.describedColumns"
"""Lists the declared comments, so that one which is dropped is told from one that SQL has set."""


def with_descriptions(metadata: Metadata, descriptions: Mapping[str, str]) -> Metadata:
    """`metadata` with these comments, and without those that were declared earlier."""
    if not descriptions and DESCRIBED not in metadata.properties:
        return metadata
    wanted = {name.lower(): text for name, text in descriptions.items()}
    earlier, struct = metadata.properties.get(DESCRIBED, ""), copy.deepcopy(metadata.struct)
    described = []
    for name, field in _named_fields(struct):
        if name in wanted:
            field["metadata"] = {**(field.get("metadata") or {}), "comment": wanted[name]}
            described.append(name)
        elif json.dumps(name) in earlier:
            (field.get("metadata") or {}).pop("comment", None)
    if struct != metadata.struct:
        metadata = metadata.with_fields(struct["fields"])
    if not described:
        return metadata.without_properties([DESCRIBED])
    return metadata.with_properties({DESCRIBED: json.dumps(described)})


def unknown_columns(metadata: Metadata, descriptions: Mapping[str, str]) -> list[str]:
    known = dict(_named_fields(metadata.struct)) if descriptions else {}
    return [name for name in descriptions if name.lower() not in known]


def _named_fields(kind: object, prefix: str = "") -> Iterator[tuple[str, Json]]:
    """Each column and struct field, with its dotted name in lower case."""
    if isinstance(kind, dict):
        for field in kind.get("fields", ()):
            name = prefix + field["name"].lower()
            yield name, field
            yield from _named_fields(field["type"], f"{name}.")
        yield from _named_fields(kind.get("elementType"), prefix)


def with_comments_of(old: Metadata, new: Metadata) -> Metadata:
    """`new`, with the comment that `old` has for each column or struct field of the same name."""
    struct = copy.deepcopy(new.struct)
    _copy_comments(old.struct, struct)
    return new.with_fields(struct["fields"])


def _copy_comments(old: Any, new: Any) -> None:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return
    known = {field["name"].lower(): field for field in old.get("fields", ())}
    for field in new.get("fields", ()):
        if before := known.get(field["name"].lower()):
            if "comment" in (meta := before.get("metadata") or {}):
                field["metadata"]["comment"] = meta["comment"]
            _copy_comments(before["type"], field["type"])
    for part in INNER_TYPES:
        _copy_comments(old.get(part), new.get(part))
