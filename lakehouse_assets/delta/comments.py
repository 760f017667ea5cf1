"""Keeping the columns' comments when a table is given other columns."""

import copy
from typing import Any

from lakehouse_assets.delta.metadata import Metadata


def with_comments_of(old: Metadata, new: Metadata) -> Metadata:
    """Each column or struct field that keeps its name keeps its comment, whatever its type."""
    struct = copy.deepcopy(new.struct)
    _copy_comments(old.struct, struct)
    return new.with_fields(struct["fields"])


def _copy_comments(old: Any, new: Any) -> None:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return
    known = {field["name"].lower(): field for field in old.get("fields", ())}
    for field in new.get("fields", ()):
        if before := known.get(field["name"].lower()):
            if "comment" in (marks := before.get("metadata") or {}):
                field["metadata"]["comment"] = marks["comment"]
            _copy_comments(before["type"], field["type"])
    for part in ("elementType", "keyType", "valueType"):
        _copy_comments(old.get(part), new.get(part))
