"""Carrying column comments over to a table's new schema."""

import copy
from typing import Any

from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import INNER_TYPES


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
