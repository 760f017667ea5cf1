"""Finds the rows for which row-wise expressions may give other values on another day."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

import polars as pl

from lakehouse_assets.ivm.algebra.nodes import Span
from lakehouse_assets.ivm.polars_plan.expressions.columns import columns_read, outputs
from lakehouse_assets.ivm.polars_plan.expressions.dependence import children
from lakehouse_assets.ivm.polars_plan.format.codec import Raw, encode_expression
from lakehouse_assets.ivm.polars_plan.format.days import on_days, zones_in

_COMPARISONS = ("Lt", "LtEq", "Gt", "GtEq", "Eq", "NotEq")
_BOUNDS = (pl.Date(), pl.Datetime("us"), pl.Datetime("us", "UTC"))


@dataclass(frozen=True)
class _Test:
    """A Boolean subexpression that uses the day. It may compare `subject` with `bounds`."""

    raw: Raw
    subject: Raw = None
    bounds: Sequence[Raw] = ()


def turning_rows(
    raws: Sequence[Raw], schema: pl.Schema, before: Mapping[str, date]
) -> tuple[pl.Expr | None, tuple[Span, ...]]:
    """A filter for the rows that may differ from the days `before`, and spans that hold them all.

    There is no filter if the day is used outside of tests, and no span unless they are comparisons.
    """
    if not (tests := _tests_of(raws, schema)):
        return None, ()
    differs = pl.any_horizontal(
        encode_expression(it.raw).ne_missing(encode_expression(on_days(it.raw, before.get)))
        for it in tests
    )
    if not all(it.bounds for it in tests):
        return differs, ()
    spans = [_span(it.subject, bound, schema, before) for it in tests for bound in it.bounds]
    return differs, tuple(filter(None, spans)) if all(spans) else ()


def _tests_of(raws: Sequence[Raw], schema: pl.Schema) -> list[_Test] | None:
    found = [_tests(raw, schema) for raw in raws if zones_in(raw)]
    return None if None in found else [test for tests in found for test in tests or ()]


def _tests(raw: Raw, schema: pl.Schema) -> list[_Test] | None:
    """The smallest tests through which alone the day gets into the expression."""
    if not columns_read(raw, schema):
        return None
    parts = children(raw)
    if _compares(raw):
        reading = [part for part in parts if columns_read(part, schema)]
        if len(reading) == 1 and not zones_in(reading):
            return [_Test(raw, reading[0], [part for part in parts if zones_in(part)])]
    # The body of `list.eval` is not among the parts.
    if len(zones_in(parts)) == len(zones_in(raw)) and (tests := _tests_of(parts, schema)):
        return tests
    return [_Test(raw)] if outputs(raw, schema).dtypes() == [pl.Boolean] else None


def _compares(raw: Raw) -> bool:
    match raw:
        case {"BinaryExpr": {"op": op}}:
            return op in _COMPARISONS
        case {"Function": {"function": {"Boolean": {"IsBetween": _}}}}:
            return True
    return False


def _span(subject: Raw, bound: Raw, schema: pl.Schema, before: Mapping[str, date]) -> Span | None:
    """A comparison comes out otherwise only for a value between its old bound and its new one."""
    ends = pl.concat(
        pl.select(end=encode_expression(it)) for it in (bound, on_days(bound, before.get))
    ).to_series()
    if ends.has_nulls() or len(ends) != 2 or ends.dtype not in _BOUNDS:
        return None
    low, high = sorted(ends)
    match subject:
        case {"Column": name}:
            dtype = schema[name]
        case {"Cast": {"expr": {"Column": name}}} | {
            "Function": {"input": [{"Column": name}], "function": {"TemporalExpr": "Date"}}
        } if outputs(subject, schema).dtypes()[0] in (pl.Date, pl.Datetime):
            dtype = schema[name]
        case _:
            return None
    if dtype == ends.dtype and "Column" in subject:
        return Span(name, pl.lit(low, dtype), pl.lit(high, dtype))
    if dtype not in (pl.Date, pl.Datetime):
        return None
    # Between dates, times and zones, a value moves by less than this.
    return Span(name, _near(low, -1, dtype), _near(high, 2, dtype))


def _near(end: date, days: int, dtype: pl.DataType) -> pl.Expr:
    day = (end.date() if isinstance(end, datetime) else end) + timedelta(days)
    if dtype == pl.Date:
        return pl.lit(day)
    zone = UTC if getattr(dtype, "time_zone", None) else None
    return pl.lit(datetime.combine(day, time(), zone)).cast(dtype)
