"""Formats and parses times by Java's patterns, such as yyyy-MM-dd."""

import re
from collections.abc import Iterator

from lakehouse_assets.expressions.errors import unsupported
from lakehouse_assets.expressions.typing.casts import UNREADABLE
from lakehouse_assets.expressions.typing.signatures import literal_of
from lakehouse_assets.expressions.typing.types import TIMESTAMP, Type
from lakehouse_assets.expressions.typing.values import Value, bind_once, text_sql, typed

_PATTERNS = {
    "yyyy": "%Y",
    "y": "%Y",
    "yy": "%y",
    "M": "%-m",
    "MM": "%m",
    "MMM": "%b",
    "MMMM": "%B",
    "d": "%-d",
    "dd": "%d",
    "D": "%-j",
    "DDD": "%j",
    "E": "%a",
    "EEE": "%a",
    "EEEE": "%A",
    "H": "%-H",
    "HH": "%H",
    "h": "%-I",
    "hh": "%I",
    "m": "%-M",
    "mm": "%M",
    "a": "%p",
    "s": "%-S",
    "ss": "%S",
    "SSS": "%g",
    "SSSSSS": "%f",
    **dict.fromkeys(("X", "XX", "XXX"), "%z"),
}
_OFFSETS = {"X": r"(Z|[+-]\d\d(\d\d)?)", "XX": r"(Z|[+-]\d{4})", "XXX": r"(Z|[+-]\d\d:\d\d)"}
_WORDS = ("MMM", "MMMM", "E", "EEE", "EEEE", "a")


def formatted(moment: str, pattern: Value) -> str:
    parts = [("", "Z") if field in _OFFSETS else (field, plain) for field, plain in _parts(pattern)]
    return f"strftime({moment}, {text_sql(_for_engine(parts))})"


def parsed(text: str, pattern: Value, dtype: Type, *, safe: bool = False) -> Value:
    """Read a date or a time. With `safe`, text of another form gives null."""
    parts = list(_parts(pattern))
    offsets = [at for at, (field, _) in enumerate(parts) if field in _OFFSETS]
    if offsets and (offsets != [len(parts) - 1] or dtype != TIMESTAMP):
        raise unsupported("An offset other than at the end of a TIMESTAMP's pattern")
    letters = {field[:1] for field, _ in parts}
    # The two disagree on the century of a year of two digits.
    if ("yy", "") in parts:
        raise unsupported('"yy" in a pattern')
    # Left to itself the engine would take the year 1900, and 12:30 for the afternoon.
    lacking = [] if "y" in letters else [("%Y", "1970")]
    lacking += [("%p", "AM")] if "h" in letters and "a" not in letters else []
    codes, defaults = ("".join(f" {each[side]}" for each in lacking) for side in (0, 1))
    # It would also read 26 as a yyyy.
    shape = text_sql(
        "".join(_shape(field) if field else re.escape(plain) for field, plain in parts)
    )
    ours = "regexp_replace(v, 'Z$', '+00')" if offsets else "v"
    checked = bind_once(text, f"if(regexp_full_match(v, {shape}), {ours}, '{UNREADABLE}' || v)")
    read = "try_strptime" if safe else "strptime"
    return typed(
        f"{read}({checked} || '{defaults}', {text_sql(_for_engine(parts) + codes)})", dtype
    )


def _parts(pattern: Value) -> Iterator[tuple[str, str]]:
    """Split a pattern into pairs, of which one side is set: a field's letters, or literal text."""
    java = literal_of(pattern, str, "the pattern")
    for match in re.finditer(r"([A-Za-z])\1*|'((?:[^']|'')*)'|.", java, re.DOTALL):
        if match[2] is not None:
            yield "", match[2].replace("''", "'") or "'"
        elif match[0] in _PATTERNS:
            yield match[0], ""
        elif match[1] or match[0] in "[]{}#'":
            raise unsupported(f'"{match[0]}" in a pattern')
        else:
            yield "", match[0]


def _for_engine(parts: list[tuple[str, str]]) -> str:
    return "".join(_PATTERNS.get(field) or plain.replace("%", "%%") for field, plain in parts)


def _shape(field: str) -> str:
    if field in _OFFSETS:
        return _OFFSETS[field]
    if field in _WORDS:
        return "[A-Za-z]+"
    return r"\d+" if len(field) == 1 or field[0] == "S" else rf"\d{{{len(field)}}}"
