"""Parses group_by and whole-frame aggregates into nodes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl
from polars.lazyframe.group_by import LazyGroupBy

from lakehouse_assets.ivm.algebra.holistic import Distinct, Holistic, Quantile
from lakehouse_assets.ivm.algebra.nodes import Key, Keyed, Node, Order
from lakehouse_assets.ivm.algebra.totals import Measure, Totals
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.polars_plan.expressions.columns import (
    columns_read,
    expanded,
    outputs,
    resolved,
    stated_name,
)
from lakehouse_assets.ivm.polars_plan.expressions.dependence import (
    Dependence,
    Shape,
    children,
    operation_name,
)
from lakehouse_assets.ivm.polars_plan.expressions.division import with_steady_division
from lakehouse_assets.ivm.polars_plan.format.codec import (
    Raw,
    decode_expression,
    encode_expression,
    placeholder,
    rewrite,
    split,
)
from lakehouse_assets.ivm.polars_plan.operators.holistic import quantile_options, read_ends
from lakehouse_assets.ivm.polars_plan.operators.parts import (
    check_fields,
    duration,
    order_uses,
    origins,
    read_keys,
)
from lakehouse_assets.ivm.polars_plan.operators.time_windows import fixed_windows

_KINDS: dict[str, Any] = {
    "Sum": "sum",
    "Mean": "mean",
    "Count": "count",
    "Min": "min",
    "Max": "max",
}
_KEPT_BY: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "DropNulls": lambda value: value.is_not_null(),
    "DropNans": lambda value: value.is_nan().ne_missing(True),
}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_STARTS: dict[str, Any] = {"WindowBound": "window", "DataPoint": "datapoint"}


def read_group_by(body: Raw, child: Node) -> Node:
    check_fields("group_by", body, "input keys aggs predicates maintain_order options", apply=None)
    check_fields("group_by", body["options"], "dynamic rolling", slice=None)
    schema = child.schema
    steady = partial(with_steady_division, schema=schema, constants=child.constants, in_groups=True)
    raw_keys = steady(expanded(resolved(body["keys"], schema), schema))
    by = [encode_expression(raw) for raw in raw_keys]
    names = placeholder(schema).select(by).collect_schema().names()
    keys = dict(zip(names, read_keys("group_by", raw_keys, schema), strict=True))
    label, index, group = _grouping(body["options"], by)

    def result(*aggs: pl.Expr) -> pl.Schema:
        return group(placeholder(schema)).agg(aggs).collect_schema()

    leading = result().names()

    def own(raw: Raw) -> list[str]:
        if (name := stated_name(raw)) is not None:
            return [name]
        return result(encode_expression(raw)).names()[len(leading) :]

    def selected(selector: Raw) -> list[str]:
        # In an aggregate, most selectors leave the keys out.
        probe = result(encode_expression(selector).name.prefix("__lh_")).names()[len(leading) :]
        return [name.removeprefix("__lh_") for name in probe]

    aggs = steady(expanded(resolved(body["aggs"], schema, selected), schema))
    having = steady(resolved(body["predicates"], schema, selected))
    dependence = Dependence(schema, is_sorted=bool(child.order.keys) or index is not None)
    for raw in [*aggs, *having]:
        if dependence.shape(raw) not in (Shape.SCALAR, Shape.SORTED):
            dependence.need_order("a list of a group's values")
    expressions = [encode_expression(raw) for raw in aggs]
    conditions = [encode_expression(raw) for raw in having]

    def apply(rows: pl.LazyFrame, _hidden: Sequence[str]) -> pl.LazyFrame:
        grouped = group(rows if index is None else rows.sort(index, maintain_order=True))
        return (grouped.having(*conditions) if conditions else grouped).agg(expressions)

    produced = result(*expressions)
    grouping = columns_read([raw_keys, having], schema) | ({index} if index else set())
    named = [(raw, own(raw)) for raw in aggs]
    lineage = {name: origins(grouping) for name in leading}
    lineage |= {name: origins(columns_read(raw, schema)) for raw, names in named for name in names}
    premise = None
    if index is not None and (fixed := fixed_windows(body["options"]["dynamic"], schema[index])):
        keys[index], premise = fixed
    ordering: set[str] = set()
    if dependence.uses_order:
        stable = dependence.is_stable or (index is not None and not child.order.keys)
        ordering = order_uses(label, child.order, stable=stable)
    order = child.order.blurred(lays_out=index is not None) if body["maintain_order"] else Order()
    simple = set(keys) == set(leading)
    return Keyed(
        label=label,
        schema=produced,
        inputs=(child,),
        lineage=lineage,
        uses=origins(grouping | ordering),
        passes={name: (0, key.column) for name, key in keys.items() if key.column},
        order=order,
        keys=keys,
        apply=apply,
        breaks_ties=dependence.uses_order,
        sorts_by=(pl.col(index),) if index else (),
        premise=premise,
        **(read_totals(keys, named, schema, produced, having) if simple else {}),
    )


def _grouping(
    options: Raw, by: list[pl.Expr]
) -> tuple[str, str | None, Callable[[pl.LazyFrame], LazyGroupBy]]:
    if window := options["dynamic"]:
        fields = "index_column every period offset label include_boundaries closed_window start_by"
        check_fields("group_by_dynamic", window, fields)
        start = window["start_by"]
        arguments = {name: duration(window[name]) for name in ("every", "period", "offset")} | {
            "label": window["label"].lower(),
            "include_boundaries": window["include_boundaries"],
            "closed": window["closed_window"].lower(),
            "start_by": start.lower() if start in _WEEKDAYS else _STARTS[start],
        }
        method = "group_by_dynamic"
    elif window := options["rolling"]:
        check_fields("rolling", window, "index_column period offset closed_window")
        arguments = {name: duration(window[name]) for name in ("period", "offset")}
        arguments["closed"] = window["closed_window"].lower()
        method = "rolling"
    else:
        return "group_by", None, lambda rows: rows.group_by(by)
    index = window["index_column"]
    return (
        method,
        index,
        lambda rows: getattr(rows, method)(index, group_by=by or None, **arguments),
    )


def read_totals(
    keys: Mapping[str, Key],
    aggs: Sequence[tuple[Raw, Sequence[str]]],
    schema: pl.Schema,
    produced: pl.Schema,
    having: Sequence[Raw] = (),
) -> dict[str, Any]:
    """The node's `totals` or its `summary`. Neither, if an aggregate needs a group's rows."""
    measures: dict[str, Measure] = {}
    dependence = Dependence(schema)

    def column(raw: Raw, ends: Measure | None = None) -> Raw:
        if repr(raw) not in measures:
            measures[repr(raw)] = ends or _measure(f"__lh_m{len(measures)}", raw, schema)
        return {"Column": measures[repr(raw)].name}

    def measured(raw: Raw, *, is_whole: bool = False) -> Raw:
        kind, operation = split(raw)[0], operation_name(raw)
        if kind in ("Alias", "KeepName", "RenameAlias"):
            return measured(children(raw)[0], is_whole=is_whole)
        ends = read_ends(f"__lh_m{len(measures)}", raw, schema)
        if ends and (is_whole or dependence.shape(raw) is Shape.SCALAR):
            return column(raw, ends)
        if operation == "NUnique":
            nulls = decode_expression(encode_expression(children(raw)[0]).null_count())
            count, null_count = (encode_expression(column(it)) for it in (raw, nulls))
            return decode_expression(count + (null_count > 0))
        if kind in ("Len", "Agg") or operation in ("NullCount", "Quantile"):
            return column(raw)
        if kind == "Literal" and dependence.shape(raw) is Shape.SCALAR:
            return raw
        if kind in ("Column", "Selector", "Over") or not dependence.is_elementwise(raw):
            raise Unprovable(kind)
        parts = children(raw)
        return rewrite(raw, lambda p: measured(p) if any(p is part for part in parts) else None)

    try:
        results = {name: encode_expression(measured(raw, is_whole=True)) for raw, (name,) in aggs}
        conditions = [encode_expression(measured(raw)) for raw in having]
        totals = Totals(
            {name: key.value for name, key in keys.items()},
            [*measures.values()],
            results,
            conditions,
        )
        finished = totals.finish(totals.accumulate(placeholder(schema))).collect_schema()
    except (Unprovable, ValueError, pl.exceptions.PolarsError):
        return {}
    is_holistic = any(isinstance(measure, Holistic) for measure in totals.measures)
    return {"summary" if is_holistic else "totals": totals} if finished == produced else {}


def _measure(name: str, raw: Raw, schema: pl.Schema) -> Measure:
    operation, (dtype,) = operation_name(raw), outputs(raw, schema).dtypes()
    value, conditions = pl.lit(True), []
    if operation != "Len":
        inner = children(raw)[0]
        while (thinning := operation_name(inner)) in ("Filter", *_KEPT_BY):
            inner, *by = children(inner)
            conditions += by or [decode_expression(_KEPT_BY[thinning](encode_expression(inner)))]
        options = split(raw["Agg"])[1] if "Agg" in raw else {}
        adjustable = operation in (*_KINDS, "NullCount", "NUnique", "Median", "Quantile")
        if not adjustable or options.get("propagate_nans") or not columns_read(inner, schema):
            raise Unprovable(operation)
        if not all(Dependence.is_row_wise(part, schema) for part in [inner, *conditions]):
            raise Unprovable(operation)
        if operation == "NullCount":
            value = pl.when(encode_expression(inner).is_null()).then(True)
        elif not options.get("include_nulls"):
            value = encode_expression(inner)
    for condition in conditions:
        value = pl.when(encode_expression(condition)).then(value)
    (value_dtype,) = placeholder(schema).select(value).collect_schema().dtypes()
    measure = Measure(name, _KINDS.get(operation, "count"), value, value_dtype, dtype)
    if operation == "NUnique":
        measure = Distinct(name, "holistic", value, value_dtype, dtype)
    elif operation in ("Median", "Quantile"):
        measure = Quantile(name, "holistic", value, value_dtype, dtype, *quantile_options(raw))
    if not measure.is_adjustable:
        raise Unprovable(operation)
    return measure
