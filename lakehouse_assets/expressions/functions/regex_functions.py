"""Spark's functions of regular expressions. RE2 runs them, but for the rows where Java differs."""

import re

import polars as pl

from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.rowwise import patterns
from lakehouse_assets.expressions.rowwise.calling import rowwise_sql
from lakehouse_assets.expressions.typing.binding import bound, with_bound
from lakehouse_assets.expressions.typing.casts import implicitly
from lakehouse_assets.expressions.typing.signatures import Function, literal_of, templated
from lakehouse_assets.expressions.typing.types import BOOLEAN, INT, STRING, Type
from lakehouse_assets.expressions.typing.values import Value, is_column, number, text, typed

_ONE, _TEXTS = number("1"), pl.List(STRING)
_ENDS_A_LINE = f"regexp_matches({{}}, '[{patterns.BREAKS}]$')"


def _as_in_java(
    in_re2: Function, function: str, argument: object, *given: Value, result: str = "{}"
) -> Value:
    """`in_re2` takes what is `given`: the text, the pattern, and the limit of a split.

    `function` and `argument` are for `patterns.java_regex`, whose SQL goes into `result`.
    """
    value, pattern, *limit = given
    written, value = pattern.literal, implicitly(value, STRING)
    if not isinstance(written, str):
        return in_re2(*given)
    pattern = text(patterns.portable(written))
    # An empty pattern splits into characters in both.
    takes_all = function in ("extract_all", "replace") or (function == "split" and bool(written))
    always = takes_all and patterns.may_match_nothing(written)
    if argument is None or not (always or patterns.has_dollar(written)):
        return in_re2(value, pattern, *limit)

    def either(subject: Value, *rest: Value) -> Value:
        usual, sqls = in_re2(subject, pattern, *rest), (it.sql for it in (subject, *rest))
        sql = rowwise_sql(patterns.java_regex, [function, written, argument], *sqls)
        if function in ("extract_all", "split"):
            sql = f"""json_transform({sql}, '["VARCHAR"]')"""
        exact = typed(result.format(sql), usual.dtype)
        # RE2 always gets the pattern, so that what it lacks is refused whatever the rows.
        differs = f"{subject.sql} IS NOT NULL" if always else _ENDS_A_LINE.format(subject.sql)
        return typed(f"CASE WHEN {differs} THEN {exact.sql} ELSE {usual.sql} END", usual.dtype)

    return either(value) if is_column(value) and not limit else with_bound(either, value, *limit)


def _of_two(template: str, gives: Type, function: str, result: str = "{}") -> Function:
    in_re2 = templated(template, [STRING, STRING], gives)
    return lambda value, pattern: _as_in_java(in_re2, function, 0, value, pattern, result=result)


def _replace(value: Value, pattern: Value, replacement: Value) -> Value:
    def in_re2(match: re.Match[str]) -> str:
        return f"\\{match[1]}" if match[1] else match[2].replace("\\", "\\\\")

    java = literal_of(replacement, str, "the replacement")
    if re.search(r"(?<!\\)\$(\D|$)", java):
        raise SqlError(r"In the replacement, write $1 for a group and \\$ for a dollar sign.")
    for group in filter(None, re.findall(r"\$(\d)|\\.", java)):
        _check_group(pattern, number(group))
    ours = text(re.sub(r"\$(\d)|\\(.)", in_re2, java))
    replace = templated("regexp_replace({0}, {1}, {2}, 'g')", [STRING] * 3, STRING)
    return _as_in_java(lambda *given: replace(*given, ours), "replace", java, value, pattern)


def _check_group(pattern: Value, group: Value) -> None:
    """Refuse a group that the pattern lacks, for which DuckDB would give an empty string."""
    if isinstance(pattern.literal, str) and isinstance(group.literal, int):
        bare = re.sub(r"\\.|\[(\\.|[^]])*]", "", pattern.literal)
        if not 0 <= group.literal <= (count := len(re.findall(r"\((?!\?[^<P])", bare))):
            raise SqlError(f"The pattern has {count} group(s). For the whole match, pass 0.")


def _extracting(template: str, gives: Type, function: str) -> Function:
    in_re2 = templated(template, [STRING, STRING, INT], gives)

    def extract(value: Value, pattern: Value, group: Value = _ONE) -> Value:
        _check_group(pattern, group)
        return _as_in_java(
            lambda *given: in_re2(*given, group), function, group.literal, value, pattern
        )

    return extract


def _split(value: Value, pattern: Value, limit: Value | None = None) -> Value:
    more = [implicitly(limit, INT)] if limit else []
    return _as_in_java(_split_in_re2, "split", 0, value, pattern, *more)


def _split_in_re2(value: Value, pattern: Value, limit: Value | None = None) -> Value:
    """With a limit, the last part is all that is left."""
    parts, between = "regexp_split_to_array({0}, {1})", "regexp_extract_all({0}, {1})"
    if limit is None:
        return templated(f"if({{1}} IS NULL, NULL, {parts})", [STRING] * 2, _TEXTS)(value, pattern)
    taken = " + ".join(f"length(array_to_string({it}[:{{2}} - 1], ''))" for it in (parts, between))
    template = (
        f"CASE WHEN {{2}} <= 0 OR len({parts}) <= {{2}} THEN {parts} WHEN {{2}} = 1 THEN [{{0}}] "
        f"ELSE list_concat({parts}[:{{2}} - 1], [substr({{0}}, {taken} + 1)]) END"
    )
    return bound(template, _TEXTS, value, implicitly(pattern, STRING), limit, needs=3)


_ALL = "list_transform(regexp_extract_all({0}, {1}, {2}), lambda e: coalesce(e, ''))"

REGEX_FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(
        ("rlike", "regexp", "regexp_like"), _of_two("regexp_matches({0}, {1})", BOOLEAN, "matches")
    ),
    "regexp_count": _of_two("len(regexp_extract_all({0}, {1}))", INT, "extract_all", "len({})"),
    "regexp_substr": _of_two(
        "nullif(regexp_extract({0}, {1}), '')", STRING, "extract", "nullif({}, '')"
    ),
    "regexp_extract": _extracting("regexp_extract({0}, {1}, {2})", STRING, "extract"),
    "regexp_extract_all": _extracting(_ALL, _TEXTS, "extract_all"),
    "regexp_replace": _replace,
    "split": _split,
}
