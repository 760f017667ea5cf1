"""Normalizes orders in a plan that come from a set or a hash map, and so vary by process."""

from collections.abc import Callable

import polars as pl

from lakehouse_assets.ivm.polars_plan.format.codec import (
    Raw,
    Subplan,
    decode_frame,
    encode_expression,
    split,
    walk,
)

ARROW_STREAM = b"\xff\xff\xff\xff"


def normalize_order(raw: Raw, canonical: Callable[[Raw], Raw]) -> Raw | None:
    """Sort the order-insensitive lists of this part of a plan. None if it has none."""

    def ordered(pieces: list[Raw]) -> list[Raw]:
        return sorted(map(canonical, pieces), key=repr)

    def with_ordered(body: dict[str, Raw], field: str) -> Raw:
        return {k: ordered(v) if k == field else canonical(v) for k, v in body.items()}

    match raw:
        case {"HStack": {"exprs": [_, _, *_] as exprs} as body} if all(map(_is_in_place, exprs)):
            return {"HStack": with_ordered(body, "exprs")}
        case {"Join": {"input_right": Subplan(raw={"Select": right})} as body} if _is_update(body):
            return {"Join": canonical(body | {"input_right": with_ordered(right, "expr")})}
        case {"subset": [_, _, *_], "keep_strategy": _}:
            return with_ordered(raw, "subset")
        case {"Rename": {"existing": [_, _, *_] as old, "new": list(new)} as body}:
            old, new = map(list, zip(*sorted(zip(old, new, strict=True)), strict=True))
            return {"Rename": body | {"existing": old, "new": new}}
        case {"Difference": [kept, {"ByName": dict(names)}]}:
            return {"Difference": [canonical(kept), {"ByName": with_ordered(names, "names")}]}
        case {"input": list(tests), "function": {"Boolean": "AllHorizontal" | "AnyHorizontal"}}:
            return with_ordered(raw | {"input": [*map(_names_in_order, tests)]}, "input")
        case {"input": [values, old, new, *rest], "function": "Replace" | {"ReplaceStrict": _}}:
            keys, given = _list_of(old), _list_of(new)
            if keys is not None and given is not None and len(keys) == len(given):
                pairs = sorted(map(repr, zip(_exact(keys), _exact(given), strict=True)))
                mapping = repr((keys.dtype, given.dtype, pairs))
                return canonical(raw | {"input": [values, mapping], "default": rest})
    return None


def members_of(raw: Raw) -> pl.Series | None:
    """The values of a literal list or series, or None for any other expression."""
    match raw:
        case {"Literal": {"Series": bytes(data)}} if data.startswith(ARROW_STREAM):
            series = decode_frame(data).to_series()
            if not isinstance(series.dtype, pl.List | pl.Array):
                return series
            return series[0] if len(series) == 1 else None
    return _list_of(raw)


def unordered(values: pl.Series) -> list[str]:
    return sorted(map(repr, _exact(values)))


def _exact(values: pl.Series) -> list[object]:
    """The values as Python objects, with nanoseconds as integers, which datetime would round."""
    has_nanoseconds = getattr(values.dtype, "time_unit", None) == "ns"
    return (values.to_physical() if has_nanoseconds else values).to_list()


def _list_of(raw: Raw) -> pl.Series | None:
    match raw:
        case {"Literal": {"Scalar": {"List": bytes(data)}}} if data.startswith(ARROW_STREAM):
            return decode_frame(data).to_series()
    return None


def _names_in_order(test: Raw) -> Raw:
    match test:
        case {"Function": {"input": [{"Selector": {"ByName": {"names": names} as by}}]} as body}:
            selector = {"Selector": {"ByName": by | {"names": sorted(names)}}}
            return {"Function": body | {"input": [selector]}}
    return test


def _is_update(join: Raw) -> bool:
    """Whether the join comes from `LazyFrame.update`, which takes its columns from a set."""
    return "__POLARS_RIGHT" in walk(join["options"])


def _is_in_place(raw: Raw) -> bool:
    """Whether the expression overwrites a column, so that its position cannot matter."""
    match raw:
        case {"Cast": {"expr": inner}} if split(inner)[0] in ("Column", "Selector"):
            return True
    try:
        meta = encode_expression(raw).meta
        return not meta.has_multiple_outputs() and meta.output_name() in meta.root_names()
    except (TypeError, pl.exceptions.PolarsError):
        return False
