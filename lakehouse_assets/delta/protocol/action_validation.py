"""Validating the fields that we rely on in a commit's actions, once, when it is read."""

import json

from lakehouse_assets.delta.protocol.actions import Json

_FILE = {"path": str, "size": int, "partitionValues": dict, "deletionVector": dict}
_TYPES: dict[str, dict[str, type]] = {
    "add": _FILE | {"modificationTime": int},
    "remove": _FILE | {"deletionTimestamp": int},
    "cdc": _FILE,
    "metaData": {"schemaString": str, "partitionColumns": list, "configuration": dict},
    "protocol": {"minReaderVersion": int, "readerFeatures": list, "writerFeatures": list},
    "txn": {"appId": str, "version": int},
    "commitInfo": {"inCommitTimestamp": int},
}
_REQUIRED = {"path", "minReaderVersion", "appId", "version"}


def flaw(action: Json) -> str | None:
    """What is wrong with an action, in words for an error. None if it is valid."""
    for kind, body in action.items():
        if body is None or kind not in _TYPES:
            continue
        if not isinstance(body, dict):
            return f"its {kind} action is not an object"
        for name, wanted in _TYPES[kind].items():
            value = body.get(name)
            if (value is not None or name in _REQUIRED) and not isinstance(value, wanted):
                return f"its {kind} action has no valid {name}"
        # Spark lets a table have no schema until its first write.
        schema = body.get("schemaString") if kind == "metaData" else None
        if schema is not None and not _is_schema(schema):
            return "its metaData action has no valid schemaString"
    return None


def _is_schema(text: str) -> bool:
    try:
        return isinstance(json.loads(text)["fields"], list)
    except (ValueError, LookupError, TypeError):
        return False
