"""Reads and writes JSON as Spark's Jackson does. Numbers keep their digits, and fields repeat."""

import json
import math
import re
from decimal import Decimal
from typing import Any

MALFORMED = object()


class Fields(tuple[tuple[str, Any], ...]):
    """An object, as its names and values in order."""

    __slots__ = ()


_LENIENT = re.compile(
    r""""(?:[^"\\]|\\.)*"|'((?:[^'\\]|\\.)*)'|([+-])(?:INF|Infinity)\b""", re.DOTALL
)
_QUOTES = {'"': '\\"', "\\'": "'"}


def _no_constant(name: str) -> None:
    raise ValueError(name)


_FOR_SCHEMAS = json.JSONDecoder(object_pairs_hook=Fields, parse_float=Decimal)
_FOR_PATHS = json.JSONDecoder(
    object_pairs_hook=Fields, parse_float=Decimal, parse_constant=_no_constant, strict=False
)


def parse(text: str, *, for_path: bool = False) -> Any:
    """The text's first value, or `MALFORMED`. Paths take raw control characters, and no NaN."""
    decoder, text = _FOR_PATHS if for_path else _FOR_SCHEMAS, text.lstrip(" \t\r\n")
    try:
        try:
            value, end = decoder.raw_decode(text)
        except ValueError:
            value, end = decoder.raw_decode(text := _LENIENT.sub(_standard, text))
    except (ValueError, ArithmeticError, RecursionError):
        return MALFORMED
    # What follows the value is ignored, unless it is glued to a number or a word.
    return MALFORMED if text[end : end + 1].strip() and text[end - 1] not in '"]}' else value


def _standard(match: re.Match[str]) -> str:
    if match[2]:
        return match[2].strip("+") + "Infinity"
    inside = match[0][1:-1]
    return '"' + re.sub(r'\\.|"', lambda it: _QUOTES.get(it[0], it[0]), inside) + '"'


def written(value: Any) -> str:
    """Compact JSON, in which a fraction has gone through a double."""
    match value:
        case Fields():
            return "{" + ",".join(f"{written(name)}:{written(it)}" for name, it in value) + "}"
        case list():
            return "[" + ",".join(map(written, value)) + "]"
        case Decimal() | float():
            text = _java_double(float(value))
            return text if text[-1].isdigit() else f'"{text}"'
        case str():
            text = json.dumps(value, ensure_ascii=False)
            return re.sub(r"\\(\\|u00..)", lambda it: it[0][:2] + it[0][2:].upper(), text)
    return json.dumps(value)


def as_string(value: Any) -> str:
    return value if isinstance(value, str) else written(value)


def _java_double(number: float) -> str:
    if not math.isfinite(number) or number == 0 or 1e-3 <= abs(number) < 1e7:
        return json.dumps(number)
    digits, _, exponent = f"{Decimal(repr(number)).normalize():E}".partition("E")
    return f"{digits if '.' in digits else digits + '.0'}E{int(exponent)}"
