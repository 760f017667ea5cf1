"""Spark's functions of text."""

from functools import partial

import polars as pl

from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.binding import bound
from lakehouse_assets.expressions.typing.casts import cast, implicitly, unified
from lakehouse_assets.expressions.typing.signatures import Function, templated
from lakehouse_assets.expressions.typing.types import BIGINT, BINARY, BOOLEAN, INT, STRING
from lakehouse_assets.expressions.typing.values import (
    NULL,
    Value,
    bind_once,
    error_sql,
    number,
    text,
    typed,
)

_SPACE, _ALL = text(" "), number(str(2**31 - 1))
_TEXTS = pl.List(STRING)
# Spark counts a start before the text's beginning against the length, and takes 0 for 1.
_START = "CASE WHEN {1} > 0 THEN {1} - 1 WHEN {1} < 0 THEN length({0}) + {1} ELSE {1} END"
_SUBSTRING = (
    f"substring({{0}}, greatest({_START}, 0) + 1, "
    f"if({{1}} IS NULL OR {{2}} IS NULL, NULL, greatest({{2}} + least({_START}, 0), 0)))"
)


def concat(*values: Value) -> Value:
    if values and all(isinstance(value.dtype, pl.List) for value in values):
        lists = unified(list(values))
        some_null = " OR ".join(f"{each.sql} IS NULL" for each in lists)
        joined = f"list_concat({', '.join(each.sql for each in lists)})"
        return Value(f"CASE WHEN NOT ({some_null}) THEN {joined} END", lists[0].dtype)
    dtype = BINARY if values and all(value.dtype == BINARY for value in values) else STRING
    return typed(" || ".join(implicitly(each, dtype).sql for each in values) or "''", dtype)


def _concat_ws(separator: Value, *values: Value) -> Value:
    parts = [
        cast(each, _TEXTS).sql if each.dtype.is_nested() else f"[{implicitly(each, STRING).sql}]"
        for each in values
    ]
    between = implicitly(separator, STRING).sql
    return typed(joined_text(f"list_concat({', '.join(parts or ['[]'])})", between), STRING)


def joined_text(texts: str, between: str) -> str:
    """SQL that joins a list of strings with a separator, skipping nulls."""
    marked = f"list_transform({texts}, lambda e: {between} || e)"
    whole = f"coalesce(list_aggregate({marked}, 'string_agg', ''), '')"
    return f"CASE WHEN {texts} IS NOT NULL THEN substr({whole}, length({between}) + 1) END"


def _length(value: Value) -> Value:
    if value.dtype == BINARY:
        return typed(f"octet_length({value.sql})", INT)
    return typed(f"length({implicitly(value, STRING).sql})", INT)


def _trim(name: str, first: Value, second: Value | None = None) -> Value:
    """Trim a string. With two arguments, the characters to remove come first."""
    given = (first, _SPACE) if second is None else (second, first)
    return templated(name + "({0}, {1})", [STRING, STRING], STRING)(*given)


def _reverse(value: Value) -> Value:
    if isinstance(value.dtype, pl.List):
        return Value(f"if({value.sql} IS NULL, NULL, list_reverse({value.sql}))", value.dtype)
    return _of_text("array_to_string(list_reverse(string_split({0}, '')), '')")(value)


def _substring_index(value: Value, between: Value, count: Value) -> Value:
    kept = "list_slice(string_split({0}, {1}), if({2} > 0, 1, {2}), if({2} > 0, {2}, -1))"
    template = f"if({{1}} = '' OR {{2}} = 0, '', {joined_text(kept, '{1}')})"
    given = implicitly(value, STRING), implicitly(between, STRING), implicitly(count, INT)
    return bound(template, STRING, *given, needs=3)


def _locate(wanted: Value, value: Value, start: Value | None = None) -> Value:
    if start is None:
        return _of_text("strpos({1}, {0})", INT, 2)(wanted, value)
    found = "nullif(strpos(substr({1}, {2}), {0}), 0) + {2} - 1"
    template = (
        "CASE WHEN {2} IS NULL THEN 0 WHEN {0} || {1} IS NULL THEN NULL WHEN {2} < 1 THEN 0 "
        f"WHEN {{0}} = '' THEN 1 ELSE coalesce({found}, 0) END"
    )
    texts = (implicitly(each, STRING) for each in (wanted, value))
    return bound(template, INT, *texts, implicitly(start, INT))


def like(value: Value, pattern: Value, *, escape: str = "\\", any_case: bool = False) -> Value:
    left, right = (implicitly(each, STRING).sql for each in (value, pattern))
    has_escapes = not isinstance(pattern.literal, str) or escape in pattern.literal
    clause = f" ESCAPE {text(escape).sql}" if has_escapes else ""
    return Value(f"({left} {'ILIKE' if any_case else 'LIKE'} {right}{clause})", types.BOOLEAN)


def _of_text(template: str, gives: types.Type = STRING, count: int = 1) -> Function:
    return templated(template, [STRING] * count, gives)


_NOT_NEGATIVE = "if({1} < 0, 0, {1})"
_PAD = "({0}, if({2} = '' AND {1} > length({0}), CAST(length({0}) AS INTEGER), {1}), {2})"
_NO_PART = error_sql("split_part counts from 1, or back from -1.")
_PART = "if({1} = '', if(abs({2}) = 1, {0}, ''), split_part({0}, {1}, {2}))"
_CHARACTER = "if({0} < 0, '', chr(CAST({0} & 255 AS INTEGER)))"
_MASKED = (
    "list_aggregate(list_transform(string_split({0}, ''), lambda e: coalesce(CASE "
    r"WHEN e ~ '\p{{Lu}}' THEN {1} WHEN e ~ '\p{{Ll}}' THEN {2} WHEN e ~ '\p{{Nd}}' THEN {3} "
    "WHEN e <> '' THEN {4} END, e)), 'string_agg', '')"
)

TEXT_FUNCTIONS: dict[str, Function] = {
    "concat": concat,
    "concat_ws": _concat_ws,
    **dict.fromkeys(("length", "len", "char_length", "character_length"), _length),
    **dict.fromkeys(("upper", "ucase"), _of_text("upper(replace({0}, 'ß', 'SS'))")),
    **dict.fromkeys(("lower", "lcase"), _of_text("lower({0})")),
    "initcap": _of_text(
        bind_once(
            "string_split(lower({0}), ' ')",
            "array_to_string(list_transform(v, lambda e: upper(left(e, 1)) || substr(e, 2)), ' ')",
        )
    ),
    **{name: partial(_trim, name) for name in ("trim", "ltrim", "rtrim")},
    "btrim": templated("trim({0}, {1})", [STRING, STRING], STRING, _SPACE),
    **dict.fromkeys(
        ("substring", "substr"), templated(_SUBSTRING, [STRING, INT, INT], STRING, _ALL)
    ),
    **{
        name: templated(f"{name}({{0}}, {_NOT_NEGATIVE})", [STRING, INT], STRING)
        for name in ("left", "right", "repeat")
    },
    **{n: templated(n + _PAD, [STRING, INT, STRING], STRING, _SPACE) for n in ("lpad", "rpad")},
    "replace": templated("replace({0}, {1}, {2})", [STRING] * 3, STRING, text("")),
    "translate": _of_text("translate({0}, {1}, {2})", count=3),
    "reverse": _reverse,
    "ascii": _of_text("ascii({0})", INT),
    "instr": _of_text("strpos({0}, {1})", INT, 2),
    **dict.fromkeys(("locate", "position"), _locate),
    "contains": _of_text("contains({0}, {1})", BOOLEAN, 2),
    "startswith": _of_text("starts_with({0}, {1})", BOOLEAN, 2),
    "endswith": _of_text("ends_with({0}, {1})", BOOLEAN, 2),
    "split_part": templated(
        f"CASE WHEN {{2}} = 0 THEN {_NO_PART} WHEN {{0}} || {{1}} || {{2}} IS NOT NULL "
        f"THEN {_PART} END",
        [STRING, STRING, INT],
        STRING,
    ),
    "substring_index": _substring_index,
    **dict.fromkeys(("chr", "char"), templated(_CHARACTER, [BIGINT], STRING)),
    "space": templated("repeat(' ', {0})", [INT], STRING),
    "mask": templated(_MASKED, [STRING] * 5, STRING, *map(text, "Xxn"), NULL),
}
