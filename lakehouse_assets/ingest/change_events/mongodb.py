"""MongoDB's change events, whose documents are texts in extended JSON."""

import base64
import uuid
from contextlib import suppress
from typing import Any

from lakehouse_assets.ingest.change_events.logical_types import WHOLE, members, moment
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.ingest.schema.json.values import Members, Number, only_value

WHOLE_DOCUMENTS = (
    "Set the connector's capture.mode to change_streams_update_full_with_pre_image, and "
    "capture.mode.full.update.type to post_image."
)

_NUMBERS = ("$numberLong", "$numberInt", "$numberDouble", "$numberDecimal")
_PARTS = ("before", "after", "patch", "filter", "updateDescription")


def is_mongodb(origin: dict[str, Any]) -> bool:
    return origin.get("connector") == "mongodb" or "ord" in origin


def with_documents(event: Members, line: int) -> Members:
    """Give the event as other databases send theirs: with objects in `before` and `after`."""
    given = dict(event)
    before = document(given.get("before") or given.get("filter"), line)
    after = document(given.get("after"), line)
    # In the oplog, a patch with no operators replaces the document.
    patch = members(found := document(given.get("patch"), line))
    if after is None and "_id" in patch and not any(it.startswith("$") for it in patch):
        after = found
    others = (it for it in event if it[0] not in _PARTS)
    return Members([("before", before), ("after", after), *others])


def document(text: Any, line: int) -> Any:
    return _plain(only_value(text, line) if type(text) is str else text, line, 0)


def _plain(value: Any, line: int, depth: int) -> Any:
    if not isinstance(value, list):
        return value
    if depth > limits.NESTING:
        raise limits.too_deep(f"line {line}")
    if type(value) is not Members:
        return [_plain(it, line, depth + 1) for it in value]
    inner = Members((key, _plain(it, line, depth + 1)) for key, it in value)
    if inner and inner[0][0].startswith("$"):
        with suppress(ArithmeticError, LookupError, TypeError, ValueError):
            return _unwrapped(dict(inner))
    return inner


def _unwrapped(wrapper: dict[str, Any]) -> Any:
    """Unwrap a value such as `$date`. Raises for one with no plain form, such as `$regex`."""
    if "$binary" in wrapper:
        parts = members(wrapper["$binary"])
        encoded = parts["base64"] if parts else wrapper["$binary"]
        if int(parts["subType"] if parts else wrapper["$type"], 16) == 4:
            return str(uuid.UUID(bytes=base64.b64decode(encoded)))
        return encoded
    [(kind, value)] = wrapper.items()
    if not isinstance(value, str):
        raise TypeError
    if kind in _NUMBERS:
        float(value)
        return Number(value) if value[-1].isdigit() else value  # Or NaN, Infinity.
    if kind == "$date":
        if WHOLE.fullmatch(value):
            return moment(int(value) * 10**6)
        # Relaxed mode pads the fraction, and one value must have one spelling.
        is_padded = "." in value and value.endswith("Z")
        return value[:-1].rstrip("0").rstrip(".") + "Z" if is_padded else value
    return dict.fromkeys(("$oid", "$symbol", "$uuid"), value)[kind]
