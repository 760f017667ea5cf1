"""Spark's functions that reshape and combine arrays."""

from functools import partial

import polars as pl

from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.functions.collection_functions import element_type
from lakehouse_assets.expressions.functions.text_functions import joined_text
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.binding import bound
from lakehouse_assets.expressions.typing.casts import cast, implicitly, struct_of, unified
from lakehouse_assets.expressions.typing.signatures import Function
from lakehouse_assets.expressions.typing.types import BIGINT, BOOLEAN, INT, STRING, Type
from lakehouse_assets.expressions.typing.values import Value, error_sql, typed

_NEVER = error_sql("The sequence's step does not lead to its end.")
_FIRST = "list_position({0}, e) = i"
_IN_OTHER = "list_position({1}, e) IS NOT NULL"
_HAS_NULL = "list_count({0}) < len({0}) OR list_count({1}) < len({1})"


def _of_two(template: str, one: Value, other: Value, *, gives: Type = None) -> Value:
    inner = types.common_type(map(element_type, (one, other)), reading_text=False)
    arrays = (cast(each, pl.List(inner)) for each in (one, other))
    return bound(template, gives or pl.List(inner), *arrays, needs=2)


def _with_element(
    template: str, array: Value, element: Value, *, gives: Type = None, needs: int = 1
) -> Value:
    inner = types.common_type([element_type(array), element.dtype], reading_text=False)
    both = cast(array, pl.List(inner)), cast(element, inner)
    return bound(template, gives or pl.List(inner), *both, needs=needs)


def _flatten(arrays: Value) -> Value:
    inner = element_type(arrays)
    element_type(Value("", inner))
    return bound("CASE WHEN list_count({0}) = len({0}) THEN flatten({0}) END", inner, arrays)


def _slice(array: Value, start: Value, length: Value) -> Value:
    first = "if({1} < 0, len({0}) + 1 + {1}, {1})"
    template = (
        f"CASE WHEN {{1}} = 0 THEN {error_sql('slice counts from 1, or back from -1.')} "
        f"WHEN {{2}} < 0 THEN {error_sql('The length of a slice cannot be negative.')} "
        f"WHEN {first} < 1 THEN [] ELSE list_slice({{0}}, {first}, {first} + {{2}} - 1) END"
    )
    sizes = (implicitly(each, INT) for each in (start, length))
    return bound(template, pl.List(element_type(array)), array, *sizes, needs=3)


def _insert(array: Value, place: Value, element: Value) -> Value:
    """A place beyond either end is reached with nulls, and -1 appends."""
    inner = types.common_type([element_type(array), element.dtype], reading_text=False)
    at = "if({1} < 0, len({0}) + 2 + {1}, {1})"
    each = f"if(i = {at}, {{2}}, if(i < {at}, {{0}}[i], if(i > 1, {{0}}[i - 1], NULL)))"
    places = f"generate_series(least({at}, 1), greatest({at}, len({{0}}) + 1))"
    template = (
        f"CASE WHEN {{1}} = 0 THEN {error_sql('array_insert counts from 1, or back from -1.')} "
        f"ELSE list_transform({places}, lambda i: {each}) END"
    )
    given = cast(array, pl.List(inner)), implicitly(place, INT), cast(element, inner)
    return bound(template, pl.List(inner), *given, needs=2)


def _repeat(element: Value, count: Value) -> Value:
    template = "list_transform(range({0}), lambda e: {1})"
    return bound(template, pl.List(element.dtype), implicitly(count, INT), element, needs=1)


def _join(array: Value, between: Value, for_null: Value | None = None) -> Value:
    element_type(array)
    given = [cast(array, pl.List(STRING)), implicitly(between, STRING)]
    if for_null is None:
        return bound(joined_text("{0}", "{1}"), STRING, *given)
    filled = joined_text("list_transform({0}, lambda e: coalesce(e, {2}))", "{1}")
    return bound(filled, STRING, *given, implicitly(for_null, STRING), needs=3)


def _sequence(start: Value, stop: Value, step: Value | None = None) -> Value:
    first, last = unified([start, stop])
    if types.is_moment(first.dtype):
        return _moments(first, last, step)
    if not first.dtype.is_integer():
        raise SqlError("It takes whole numbers, dates or timestamps.")
    by = implicitly(step, BIGINT).sql if step else f"if({first.sql} <= {last.sql}, 1, -1)"
    wrong = f"{first.sql} <> {last.sql} AND sign({last.sql} - {first.sql}) <> sign({by})"
    numbers = f"generate_series({first.sql}, {last.sql}, {by})"
    return typed(f"CASE WHEN {wrong} THEN {_NEVER} ELSE {numbers} END", pl.List(first.dtype))


def _moments(first: Value, last: Value, step: Value | None) -> Value:
    """Each is reckoned from the first, so that a short month does not shift those after it."""
    if step is not None and step.dtype != pl.Duration:
        raise SqlError("The step is an interval, such as INTERVAL 1 DAY.")
    if step is not None and (first.dtype, step.dtype) == (types.DATE, types.SECONDS):
        raise SqlError("Dates go by days, weeks or months. Cast them to TIMESTAMP.")
    by = "{2}" if step else "if({0} <= {1}, 86400000000, -86400000000)"
    span, moved = "(epoch_us({1}) - epoch_us({0}))", f"to_microseconds(e * {by})"
    if step and step.dtype == types.MONTHS:
        span, moved = "date_diff('month', {0}, {1})", "to_months(CAST(e * {2} AS INTEGER))"
    each = f"list_transform(generate_series(0, {span} // {by}), lambda e: {{0}} + {moved})"
    template = (
        f"CASE WHEN {{0}} = {{1}} THEN [{{0}}] WHEN {by} = 0 OR ({{0}} < {{1}}) <> ({by} > 0) "
        f"THEN {_NEVER} "
        f"ELSE list_filter({each}, lambda e: if({by} > 0, e <= {{1}}, e >= {{1}})) END"
    )
    given = [*(cast(it, types.TIMESTAMP_NTZ) for it in (first, last)), *filter(None, [step])]
    return bound(template, pl.List(first.dtype), *given, needs=len(given))


def zipped(names: list[str], arrays: list[Value]) -> Value:
    """An array of structs, as long as the longest of the arrays."""
    if not arrays or len({name.lower() for name in names}) < len(names):
        raise SqlError("It takes arrays that have different names.")
    places = range(len(arrays))
    longest = f"greatest({', '.join(f'len({{{at}}})' for at in places)})"
    # A cast between structs goes by name, and the names must not stand in the template.
    row = struct_of({f"f{at}": f"{{{at}}}[i + 1]" for at in places})
    inner = list(map(element_type, arrays))
    plain = pl.List(pl.Struct({f"f{at}": inner[at] for at in places}))
    rows = bound(
        f"list_transform(range({longest}), lambda i: {row})", plain, *arrays, needs=len(arrays)
    )
    return cast(rows, pl.List(pl.Struct(dict(zip(names, inner, strict=True)))))


ARRAY_FUNCTIONS: dict[str, Function] = {
    "flatten": _flatten,
    "slice": _slice,
    "sequence": _sequence,
    "array_insert": _insert,
    "array_repeat": _repeat,
    "array_join": _join,
    "array_compact": lambda array: bound(
        "list_filter({0}, lambda e: e IS NOT NULL)", pl.List(element_type(array)), array
    ),
    "array_append": partial(_with_element, "list_concat({0}, [{1}])"),
    "array_prepend": partial(_with_element, "list_concat([{1}], {0})"),
    "array_remove": partial(
        _with_element, "list_filter({0}, lambda e: e IS DISTINCT FROM {1})", needs=2
    ),
    "array_position": partial(
        _with_element, "coalesce(list_position({0}, {1}), 0)", gives=BIGINT, needs=2
    ),
    "array_union": partial(
        _of_two,
        "list_filter(list_concat({0}, {1}), lambda e, i: "
        "list_position(list_concat({0}, {1}), e) = i)",
    ),
    "array_intersect": partial(
        _of_two, f"list_filter({{0}}, lambda e, i: {_FIRST} AND {_IN_OTHER})"
    ),
    "array_except": partial(
        _of_two, f"list_filter({{0}}, lambda e, i: {_FIRST} AND NOT {_IN_OTHER})"
    ),
    "arrays_overlap": partial(
        _of_two,
        f"CASE WHEN len(list_filter({{0}}, lambda e: e IS NOT NULL AND {_IN_OTHER})) > 0 THEN true "
        f"WHEN len({{0}}) = 0 OR len({{1}}) = 0 OR NOT ({_HAS_NULL}) THEN false END",
        gives=BOOLEAN,
    ),
}
