"""Fits JSON text to a schema, as from_json does, and infers one, as schema_of_json does."""

import base64
import json
import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import reduce
from typing import Any

from lakehouse_assets.errors import DataError
from lakehouse_assets.expressions.rowwise.json_text import MALFORMED, Fields, as_string, parse
from lakehouse_assets.model.quoting import quoted

Shape = list[Any]
"""A type, as JSON: ["int"], ["decimal", 10, 2], ["array", shape], ["map", shape] for its values,
or ["struct", {name: shape}]."""

_BITS = {"tinyint": 8, "smallint": 16, "int": 32, "bigint": 64}
_NOT_FINITE = ("NaN", "+INF", "-INF", "Infinity", "+Infinity", "-Infinity")
_ZONED = re.compile(r":\d+(\.\d*)? ?[A-Z+-]")


class _MismatchError(Exception):
    """A value is not of its type. The nearest field of a struct stays null."""


def from_json(shape: Shape, fails_fast: bool) -> Callable[[str], str | None]:
    """Gives JSON that DuckDB casts exactly: each field is there, and each fraction is a string.

    A date or time stays text, after "t" if it was text and "s" if it was a number of seconds.
    """

    def fitted(text: str) -> str | None:
        if not text.strip(" \t\r\n"):
            return None
        value = parse(text)
        if shape[0] == "array" and shape[1][0] == "struct" and isinstance(value, Fields):
            value = [value]
        try:
            if value is None or value is MALFORMED:
                raise _MismatchError
            found = _fit(value, shape, fails_fast)
        except _MismatchError:
            if fails_fast:
                raise DataError(
                    f"from_json(): {quoted(text[:200])} does not fit the schema. Without FAILFAST, "
                    "what does not fit becomes null"
                ) from None
            found = dict.fromkeys(shape[1]) if shape[0] == "struct" else None
        return None if found is None else json.dumps(found, ensure_ascii=False)

    return fitted


def _fit(value: Any, shape: Shape, fails_fast: bool) -> Any:
    kind = shape[0]
    if value is None:
        return None
    if kind == "struct" and isinstance(value, Fields):
        found = dict.fromkeys(shape[1])
        for name, inner in value:
            try:
                if name in found:
                    found[name] = _fit(inner, shape[1][name], fails_fast)
            except _MismatchError:
                if fails_fast:
                    raise
        return found
    if kind == "map" and isinstance(value, Fields):
        return {name: _fit(it, shape[1], fails_fast) for name, it in value}
    if kind == "array" and isinstance(value, list):
        return [_fit(it, shape[1], fails_fast) for it in value]
    try:
        if (leaf := _leaf(value, *shape)) is not None:
            return leaf
    except (ValueError, ArithmeticError):
        pass
    raise _MismatchError


def _leaf(value: Any, kind: str, *sizes: Any) -> Any:
    given = type(value)
    if kind == "string":
        return as_string(value)
    if kind in _BITS:
        limit = 1 << _BITS[kind] - 1
        return value if given is int and -limit <= value < limit else None
    if kind == "boolean":
        return value if given is bool else None
    if kind in ("double", "float"):
        return str(float(value)) if given in (int, Decimal, float) or value in _NOT_FINITE else None
    if kind == "decimal" and given in (int, Decimal, str):
        if given is str and not re.fullmatch(r"[+-]?[\d,.]+([eE][+-]?\d+)?", value):
            return None
        number = Decimal(value.replace(",", "") if given is str else value)
        digits = Context(prec=sizes[0], rounding=ROUND_HALF_UP)
        return f"{digits.quantize(number, Decimal(1).scaleb(-sizes[1])):f}"
    if kind == "binary" and given is str:
        return "".join(f"\\x{byte:02x}" for byte in base64.b64decode(value, validate=True))
    if kind == "timestamp" and given is int:
        return f"s{value}"
    if kind in ("date", "timestamp", "timestamp_ntz") and given is str:
        return None if kind == "timestamp_ntz" and _ZONED.search(value) else f"t{value}"
    return None


def schema_of(text: str) -> str | None:
    """The schema of a document, in Spark's words. None if it is not JSON."""
    value = parse(text)
    if value is MALFORMED:
        return None if text.strip() else "STRING"
    return _spelled(_inferred(value))


def _inferred(value: Any) -> Shape:
    match value:
        case None | "":
            return ["VOID"]
        case bool():
            return ["BOOLEAN"]
        case int() if -(2**63) <= value < 2**63:
            return ["BIGINT"]
        case int() if len(str(abs(value))) <= 38:
            return ["DECIMAL", len(str(abs(value)))]
        case Fields():
            each = (["STRUCT", {name: _inferred(it)}] for name, it in value)
            return reduce(_merged, each, ["STRUCT", {}])
        case list():
            return ["ARRAY", reduce(_merged, map(_inferred, value), ["VOID"])]
    return ["STRING" if isinstance(value, str) else "DOUBLE"]


def _merged(one: Shape, other: Shape) -> Shape:
    kinds = {one[0], other[0]}
    if one == other or "VOID" in kinds:
        return other if one[0] == "VOID" else one
    if kinds == {"STRUCT"}:
        both = {name: _merged(it, other[1].get(name, it)) for name, it in one[1].items()}
        return ["STRUCT", other[1] | both]
    if kinds == {"ARRAY"}:
        return ["ARRAY", _merged(one[1], other[1])]
    if kinds <= {"BIGINT", "DECIMAL"}:
        return ["DECIMAL", max(it[1] if it[1:] else 20 for it in (one, other))]
    return ["DOUBLE" if kinds <= {"BIGINT", "DECIMAL", "DOUBLE"} else "STRING"]


def _spelled(shape: Shape) -> str:
    match shape:
        case ["STRUCT", fields]:
            kept = sorted(name for name, it in fields.items() if name and not _is_empty(it))
            return f"STRUCT<{', '.join(f'{_name(it)}: {_spelled(fields[it])}' for it in kept)}>"
        case ["ARRAY", inner]:
            return f"ARRAY<{_spelled(inner)}>"
        case ["DECIMAL", digits]:
            return f"DECIMAL({digits},0)"
    return "STRING" if shape[0] == "VOID" else str(shape[0])


def _is_empty(shape: Shape) -> bool:
    """Spark drops a field that holds only structs without fields."""
    if shape[0] == "STRUCT":
        return all(map(_is_empty, shape[1].values()))
    return shape[0] == "ARRAY" and _is_empty(shape[1])


def _name(name: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)
    return name if is_plain else f"`{name.replace('`', '``')}`"
