"""Naming one table's files in another table's log, as a branch and a shallow clone do."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from lakehouse_assets.delta.log.vector_names import CODE_LENGTH, vector_path
from lakehouse_assets.delta.protocol.actions import DataFile, Json
from lakehouse_assets.model.locations import is_url, original_root
from lakehouse_assets.state.records import STATE_FOLDER

_TO_ORIGINAL = "../../../../"
_PREFIXES = rf"(?:{re.escape(_TO_ORIGINAL)}\w+/\w+/)*"
_INHERITED = re.compile(_PREFIXES)
_PART = re.compile(rf'(?<!\\)("path": ?")(?={_PREFIXES}{STATE_FOLDER}/parts/)'.encode())


def original_table(uri: str) -> tuple[str, str] | None:
    """For a branch's table: where the original's lies, and the relative path that leads there."""
    root, *names = uri.replace("\\", "/").rsplit("/", 2)
    if len(names) < 2 or (original := original_root(root)) is None:
        return None
    return "/".join([original, *names]), f"{_TO_ORIGINAL}{'/'.join(names)}/"


def borrowed(action: Json, prefix: str) -> Json:
    """The action for another table's log. `prefix` leads from there to this table's folder."""
    for kind in ("add", "remove", "cdc"):
        if file := action.get(kind):
            return {kind: borrowed_file(file, prefix)}
    return action


def borrowed_file(file: Mapping[str, Any], prefix: str) -> Json:
    """A relative `prefix` must need no escaping, since a deletion vector's takes none."""
    moved = dict(file)
    if not (is_url(file["path"]) or file["path"].startswith("/")):
        moved["path"] = prefix + file["path"]
    if (vector := file.get("deletionVector")) and vector["storageType"] == "u":
        text = vector["pathOrInlineDv"]
        if is_url(prefix):
            placed = {
                "storageType": "p",
                "pathOrInlineDv": prefix + quote(str(vector_path(vector))),
            }
        else:
            folder = (prefix + text[:-CODE_LENGTH]).rstrip("/")
            placed = {"pathOrInlineDv": folder + text[-CODE_LENGTH:]}
        moved["deletionVector"] = vector | placed
    return moved


def borrowed_state(content: bytes, prefix: str) -> bytes:
    """A state file, with its parts' paths as another table must spell them."""
    return _PART.sub(lambda found: found[1] + prefix.encode(), content)


def native_identity(file: DataFile) -> tuple[str, str]:
    """The identity that the file has in the table that wrote it, and so in all its branches."""
    path, vector = file.identity
    if not path.startswith(_TO_ORIGINAL):
        return path, vector
    if vector.startswith(f"u{_TO_ORIGINAL}"):
        text, _, offset = vector[1:].rpartition("@")
        folder = _native(f"{text[:-CODE_LENGTH]}/").rstrip("/")
        vector = f"u{folder}{text[-CODE_LENGTH:]}@{offset}"
    return _native(path), vector


def _native(path: str) -> str:
    return _INHERITED.sub("", path, count=1)
