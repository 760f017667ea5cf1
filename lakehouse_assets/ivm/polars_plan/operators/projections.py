"""Parses select, with_columns and filter into row-wise, window or aggregate nodes."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import polars as pl

from lakehouse_assets.ivm.algebra.nodes import Apply, Join, Keyed, Node, Order, RowWise, Turn
from lakehouse_assets.ivm.polars_plan.expressions.columns import (
    columns_read,
    expanded,
    output_names,
    plain_column,
    resolved,
)
from lakehouse_assets.ivm.polars_plan.expressions.date_formats import without_ambiguous_dates
from lakehouse_assets.ivm.polars_plan.expressions.dependence import Dependence, Shape
from lakehouse_assets.ivm.polars_plan.expressions.division import is_constant, with_steady_division
from lakehouse_assets.ivm.polars_plan.expressions.turning import turning_rows
from lakehouse_assets.ivm.polars_plan.format.codec import Raw, encode_expression, placeholder
from lakehouse_assets.ivm.polars_plan.format.days import on_days, zones_in
from lakehouse_assets.ivm.polars_plan.operators.aggregates import read_totals
from lakehouse_assets.ivm.polars_plan.operators.joins import with_filter
from lakehouse_assets.ivm.polars_plan.operators.parts import (
    after_ties,
    kept_order,
    order_uses,
    origins,
    read_keys,
)


def read_projection(
    method: str, raws: list[Raw], child: Node, *, keeps_height: bool, lenient: bool
) -> Node:
    """Parse one step, whose `method` is "select", "with_columns" or "filter"."""
    schema = child.schema
    raws = resolved(raws, schema)
    if method != "filter":
        raws = expanded(raws, schema)
    constants = child.constants
    if not child.is_one_row:
        raws = with_steady_division(raws, schema, constants)
    dependence = Dependence(schema, bool(child.order.keys), allows_inferred_formats=lenient)
    shapes = [dependence.shape(raw) for raw in raws]
    shape = dependence.combined([*shapes, *[Shape.ALIGNED] * keeps_height], f"a value in {method}")
    expressions = [encode_expression(without_ambiguous_dates(it) if lenient else it) for it in raws]
    apply = _applying(method, expressions)
    produced = apply(placeholder(schema), ()).collect_schema()
    passes = {} if method == "select" else {name: (0, name) for name in schema}
    lineage = {name: origins([name]) for name in passes}
    named = [] if method == "filter" else [(raw, output_names(raw, schema)) for raw in raws]
    for raw, names in named:
        for name in names:
            lineage[name] = origins(columns_read(raw, schema))
            passes.pop(name, None)
            if column := plain_column(raw):
                passes[name] = (0, column)
    used = columns_read(raws, schema) if method == "filter" else set()
    common: dict[str, Any] = {"schema": produced, "inputs": (child,), "lineage": lineage}
    common |= {"passes": passes, "order": kept_order(child.order, passes)}
    fixed = (names for raw, names in named if is_constant(raw, schema, constants))
    common["literals"] = frozenset().union(*fixed)
    if not dependence.windows and shape is Shape.ALIGNED:
        if method == "filter" and isinstance(child, Join) and child.how == "cross":
            return with_filter(child, expressions[0], used)
        condition = expressions[0] if method == "filter" else None

        def turn(before: Mapping[str, date], needed: Sequence[str]) -> Turn | None:
            live = [raw for raw, names in named if any(it in needed for it in names)]
            if not zones_in(live := raws if method == "filter" else live):
                return None
            earlier = [encode_expression(on_days(raw, before.get)) for raw in raws]
            return Turn(_applying(method, earlier), *turning_rows(live, schema, before))

        common |= {"condition": condition, "turn": turn}
        return RowWise(label=method, uses=origins(used), apply=apply, **common)
    windows = dependence.windows or [[]]
    shared = [part for part in windows[0] if all(part in window for window in windows)]
    shared = expanded(shared, schema)
    keys = {f"__lh_key{n}": key for n, key in enumerate(read_keys("over", shared, schema))}
    used |= columns_read(shared, schema)
    if dependence.uses_order:
        used |= order_uses(f"a window in {method}", child.order, stable=dependence.is_stable)
        if child.order.keys and method != "filter":
            common["order"] = after_ties(common["order"])
    if shape in (Shape.BAG, Shape.SORTED) and not keeps_height:
        used |= columns_read(raws, schema)  # Any of them may set the number of rows.
        if Shape.ALIGNED not in shapes:
            common["order"] = Order(lost="sort just before it")
    is_aggregate = shape is Shape.SCALAR
    return Keyed(
        label="aggregate" if is_aggregate else f"window in {method}",
        uses=origins(used),
        keys=keys,
        apply=apply,
        breaks_ties=dependence.uses_order,
        is_aggregate=is_aggregate,
        **(read_totals({}, named, schema, produced) if is_aggregate else {}),
        **common,
    )


def _applying(method: str, expressions: Sequence[pl.Expr]) -> Apply:
    def apply(rows: pl.LazyFrame, hidden: Sequence[str]) -> pl.LazyFrame:
        if method == "filter":
            return rows.filter(expressions)
        if method == "select":
            return rows.select(*expressions, *hidden)
        return rows.with_columns(expressions)

    return apply
