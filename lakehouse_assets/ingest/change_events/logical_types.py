"""The plain spelling of the values that Debezium encodes, by the schema in their envelope."""

import base64
import re
from collections.abc import Mapping
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

from lakehouse_assets.ingest.schema.json.values import Members, Number

WHOLE = re.compile(r"-?[0-9]{1,30}")
LEFT_OUT = "__debezium_unavailable_value"
"""Debezium's placeholder for a large value that an update did not change."""
LEFT_OUT_FORMS = (LEFT_OUT, base64.b64encode(LEFT_OUT.encode()).decode(), LEFT_OUT.encode().hex())

_NANOSECONDS = {"": 10**6, "Micro": 10**3, "Nano": 1}
_COUNTED = re.compile("(|Micro|Nano)(Timestamp|Time|Duration)")
# As PostgreSQL's driver counts them, and as the connector does in nanoseconds.
_INFINITE = {
    9223372036825200000: "infinity",
    -9223372036832400000: "-infinity",
    2**63 - 1: "infinity",
    -(2**63): "-infinity",
}


def members(value: Any) -> dict[str, Any]:
    return dict(value) if type(value) is Members else {}


def fields(described: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    listed = described.get("fields")
    found = map(members, listed) if type(listed) is list else ()
    return {str(it.get("field")): it for it in found}


def kind_of(field: Mapping[str, Any]) -> str:
    """Give the logical type's own name, such as "MicroTimestamp", or "" for none."""
    name = field.get("name")
    return name.rpartition(".")[2] if isinstance(name, str) else ""


def plain(value: Any, field: Mapping[str, Any]) -> Any:
    """Decode a JSON value. One that is plain already, or that cannot be decoded, stays."""
    if type(value) is list:
        items = members(field.get("items"))
        return [plain(it, items) for it in value] if kind_of(items) else value
    if value is None or not (kind := kind_of(field)):
        return value
    try:
        return _decoded(value, kind, members(field.get("parameters"))) or value
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return value


def variable_scale(value: Any) -> Any:
    """Decode a decimal that carries its own scale, and so needs no schema."""
    is_one = members(value).keys() == {"scale", "value"}
    return plain(value, {"name": "io.debezium.data.VariableScaleDecimal"}) if is_one else value


def moment(nanoseconds: int) -> str:
    """Spell a time since 1970 in UTC, as the connector's own ISO mode does."""
    seconds, fraction = divmod(nanoseconds, 10**9)
    time = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    return f"{time.isoformat()}{_fraction(fraction)}Z"


def _decoded(value: Any, kind: str, parameters: Mapping[str, Any]) -> str | None:
    if type(value) is Members:
        parts = dict(value)
        if kind == "VariableScaleDecimal":
            return _decimal(parts["value"], parts["scale"])
        return _structured(parts, kind) if kind.startswith("Structured") else None
    if type(value) is str and kind == "Decimal":
        return _decimal(value, parameters["scale"])
    if type(value) is str and kind == "Bits" and value not in LEFT_OUT_FORMS:
        bits = int.from_bytes(base64.b64decode(value, validate=True), "little")
        length = int(parameters.get("length", 0))
        return f"{bits:b}".zfill(length if length < 2**16 else 0)  # BIT VARYING has 2**31 - 1.
    return _counted(int(value), kind) if type(value) is Number and WHOLE.fullmatch(value) else None


def _decimal(encoded: str, scale: str) -> str | None:
    if encoded in LEFT_OUT_FORMS:
        return LEFT_OUT
    if not encoded or abs(int(scale)) >= 999:
        return None
    unscaled = int.from_bytes(base64.b64decode(encoded, validate=True), signed=True)
    return Number(format(Decimal(f"{unscaled}e{-int(scale)}"), "f"))


def _counted(count: int, kind: str) -> str | None:
    if kind == "Date":
        return (date(1970, 1, 1) + timedelta(days=count)).isoformat()
    if not (found := _COUNTED.fullmatch(kind)):
        return None
    nanoseconds = count * _NANOSECONDS[found[1]]
    if found[2] == "Timestamp":
        return _INFINITE.get(count) or moment(nanoseconds)
    # MySQL's TIME is a span, from -838:59:59 to 838:59:59.
    sign, (seconds, fraction) = "-" * (count < 0), divmod(abs(nanoseconds), 10**9)
    if found[2] == "Duration":
        return f"{sign}PT{seconds}{_fraction(fraction)}S"
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return sign + clock + _fraction(fraction)


def _structured(parts: Mapping[str, Any], kind: str) -> str | None:
    if special := parts.get("specialValue"):
        return "-infinity" if str(special).lower().startswith(("neg", "-")) else "infinity"
    if kind == "StructuredDate":
        return date(*(int(parts[it]) for it in ("year", "month", "day"))).isoformat()
    if not kind.endswith("Timestamp"):
        return None
    year, month, day = (int(parts[it]) for it in ("year", "month", "day"))
    hour, minute, second = (int(parts[it]) for it in ("hour", "minute", "second"))
    offset = parts.get("offsetSeconds")
    zone = None if offset is None else timezone(timedelta(seconds=int(offset)))
    text = datetime(year, month, day, hour, minute, second, tzinfo=zone).isoformat()
    return text[:19] + _fraction(int(parts.get("nanos") or 0)) + (text[19:] or "Z")


def _fraction(nanoseconds: int) -> str:
    return f".{nanoseconds:09}".rstrip("0") if nanoseconds else ""
