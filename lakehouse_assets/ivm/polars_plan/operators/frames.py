"""Parses concat, sort, slice, unique, rename, explode, unnest, unpivot and row index into nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from lakehouse_assets.ivm.algebra.nodes import (
    Apply,
    Keyed,
    Node,
    Order,
    RowWise,
    SortKey,
    Union,
    conformed,
)
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.polars_plan.expressions.columns import (
    columns_read,
    expanded,
    outputs,
    plain_column,
    resolved,
    selected,
)
from lakehouse_assets.ivm.polars_plan.expressions.dependence import Dependence
from lakehouse_assets.ivm.polars_plan.expressions.division import with_steady_division
from lakehouse_assets.ivm.polars_plan.format.codec import Raw, encode_expression, placeholder, split
from lakehouse_assets.ivm.polars_plan.operators.parts import (
    check_fields,
    kept_order,
    order_uses,
    origins,
    read_keys,
    sorted_order,
)

_ONE_TO_ONE = ("select", "with_columns", "rename", "unnest")
ORDER_ADVICE = "depends on the order of the rows; sort just before it, and keep the sort columns"


def read_union(body: Raw, children: Sequence[Node]) -> Node:
    arguments = body["args"]
    understood = "parallel rechunk to_supertypes diagonal strict maintain_order"
    check_fields("concat", arguments, understood, from_partitioned_ds=False)
    how: Any = "diagonal" if arguments["diagonal"] else "vertical"
    how += "_relaxed" * arguments["to_supertypes"]
    schema = pl.concat([placeholder(child.schema) for child in children], how=how).collect_schema()
    lineage = {
        name: frozenset((n, name) for n, child in enumerate(children) if name in child.schema)
        for name in schema
    }
    lost = next(filter(None, (child.order.blurred().lost for child in children)), None)
    order = Order(lost=lost, is_laid_out=True)
    return Union(
        label="concat", schema=schema, inputs=tuple(children), lineage=lineage, order=order
    )


def without_inputs(union: Node, idle: Sequence[bool]) -> Node:
    """The concat with the same columns, less its `idle` inputs."""
    kept = [child for child, is_idle in zip(union.inputs, idle, strict=True) if not is_idle]
    schema = union.schema
    lineage = {
        name: frozenset((n, name) for n, child in enumerate(kept) if name in child.schema)
        for name in schema
    }
    if len(kept) != 1:
        return replace(union, inputs=tuple(kept), lineage=lineage) if kept else union
    return RowWise(
        label="concat",
        schema=schema,
        inputs=tuple(kept),
        lineage=lineage,
        passes={k: (0, k) for k, dtype in kept[0].schema.items() if schema[k] == dtype},
        apply=lambda rows, _: conformed(rows, schema),
    )


def read_sort(body: Raw, child: Node) -> Node:
    check_fields("sort", body, "input by_column sort_options", slice=None)
    options, schema = body["sort_options"], child.schema
    check_fields("sort", options, "descending nulls_last multithreaded maintain_order", limit=None)
    given = with_steady_division(resolved(body["by_column"], schema), schema)
    groups = [expanded([raw], schema) for raw in given]
    by = [raw for group in groups for raw in group]

    def flags(name: str) -> list[bool]:
        """Polars takes one flag for all, one for each column, or one for each expression."""
        stated: list[bool] = options[name]
        if len(set(stated)) == 1:
            return stated[:1] * len(by)
        if len(stated) == len(by):
            return stated
        return [flag for flag, group in zip(stated, groups, strict=True) for _ in group]

    order = Order(lost="sort by plain columns")
    if all(len(outputs(raw, schema)) == 1 and Dependence.is_row_wise(raw, schema) for raw in by):
        directed = zip(by, flags("descending"), flags("nulls_last"), strict=True)
        keys = [
            SortKey(encode_expression(raw), frozenset(columns_read(raw, schema)), *direction)
            for raw, *direction in directed
        ]
        leaves_ties = not set(schema) <= {plain_column(raw) for raw in by}
        order = sorted_order(keys, child.order, stable=options["maintain_order"] and leaves_ties)
    # A table has no order, so sorting is left to the operators that need it.
    return replace(_row_wise("sort", child, lambda rows, _: rows, _same(schema)), order=order)


def read_slice(body: Raw, child: Node) -> Node:
    check_fields("head", body, "input slice")
    if not child.order.keys and isinstance(child, RowWise) and child.label in _ONE_TO_ONE:
        # The sort columns may have been dropped on the way, so the rows are picked before that.
        return replace(child, inputs=(read_slice(body, child.inputs[0]),))
    if not child.order.keys:
        raise Unprovable(f"head, tail or slice {ORDER_ADVICE}")
    _, bounds = split(body["slice"])
    offset = bounds["offset"] if "offset" in bounds else -bounds["offset_from_end"]
    length = bounds.get("len")

    def thin(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.tail(-offset) if offset < 0 else rows.head(offset + length)

    is_bounded = offset < 0 or (length is not None and offset + length < 2**32 - 1)

    return Keyed(
        label="top rows",
        uses=origins(order_uses("head, tail or slice", child.order)),
        order=child.order,
        keys={},
        apply=lambda rows, _: rows.slice(offset, length),
        breaks_ties=True,
        is_top=offset == 0,
        thin=thin if is_bounded else None,
        reach=None if not is_bounded else offset if offset < 0 else offset + length,
        **_unchanged(child),
    )


def read_unique(body: Raw, child: Node) -> Node:
    options, schema = body["options"], child.schema
    check_fields("unique", options, "subset maintain_order keep_strategy")
    subset = resolved(options["subset"] or [{"Column": name} for name in schema], schema)
    subset = with_steady_division(expanded(subset, schema), schema)
    keys = read_keys("unique", subset, schema)
    keep: Any = options["keep_strategy"].lower()
    picks = keep != "none" and {key.column for key in keys} != set(schema)
    if picks and keep != "any" and not child.order.keys:
        raise Unprovable(f"unique(keep={keep!r}) {ORDER_ADVICE}")
    keep = "first" if picks and keep == "any" else keep
    stable = options["maintain_order"]
    ordering = order_uses("unique", child.order, stable=stable) if picks else set()
    names = [key.column or f"__lh_key{number}" for number, key in enumerate(keys)]
    return Keyed(
        label="unique",
        uses=origins(columns_read(subset, schema) | ordering),
        order=child.order if stable else Order(),
        keys=dict(zip(names, keys, strict=True)),
        apply=lambda rows, _: rows.unique(names, keep=keep),
        breaks_ties=picks,
        most_copies=2,
        thin=None if keep == "none" else lambda rows: rows.unique(names, keep=keep),
        **_unchanged(child),
    )


def read_rename(body: Raw, child: Node) -> Node:
    check_fields("rename", body, "existing new strict")
    pairs = zip(body["existing"], body["new"], strict=True)
    names = {old: new for old, new in pairs if old in child.schema}
    passes = {names.get(name, name): name for name in child.schema}
    return _row_wise("rename", child, lambda rows, _: rows.rename(names), passes)


def read_explode(body: Raw, child: Node) -> Node:
    check_fields("explode", body, "columns options allow_empty")
    names = selected(body["columns"], child.schema)

    def apply(rows: pl.LazyFrame, _hidden: Sequence[str]) -> pl.LazyFrame:
        return rows.explode(names, **body["options"]) if names else rows

    node = _row_wise("explode", child, apply, _same(child.schema, but=names), names)
    return replace(node, uses=origins(names), order=child.order.blurred(lays_out=True))


def read_unnest(body: Raw, child: Node) -> Node:
    check_fields("unnest", body, "columns separator")
    names = selected(body["columns"], child.schema)

    def apply(rows: pl.LazyFrame, _hidden: Sequence[str]) -> pl.LazyFrame:
        return rows.unnest(names, separator=body["separator"])

    return _row_wise("unnest", child, apply, _same(child.schema, but=names), names)


def read_unpivot(body: Raw, child: Node) -> Node:
    arguments = body["args"]
    check_fields("unpivot", arguments, "on index variable_name value_name")
    index = selected(arguments["index"], child.schema)
    rest = [name for name in child.schema if name not in index]
    on = rest if arguments["on"] is None else selected(arguments["on"], child.schema)
    names = {name: arguments[name] for name in ("variable_name", "value_name")}

    def apply(rows: pl.LazyFrame, hidden: Sequence[str]) -> pl.LazyFrame:
        return rows.unpivot(on, index=[*index, *hidden], **names)

    node = _row_wise("unpivot", child, apply, {name: name for name in index}, on)
    return replace(node, uses=origins(on), order=child.order.blurred(lays_out=True))


def read_row_index(body: Raw, child: Node) -> Node:
    check_fields("with_row_index", body, "name offset")
    if not child.order.keys:
        raise Unprovable(f"with_row_index {ORDER_ADVICE}")

    def apply(rows: pl.LazyFrame, _hidden: Sequence[str]) -> pl.LazyFrame:
        return rows.with_row_index(body["name"], body["offset"] or 0)

    shape = _row_wise("with_row_index", child, apply, _same(child.schema))
    numbered = Order((SortKey(pl.col(body["name"]), frozenset([body["name"]])),))
    uses = origins(order_uses("with_row_index", child.order))
    return Keyed(
        label=shape.label,
        schema=shape.schema,
        inputs=shape.inputs,
        lineage=shape.lineage,
        passes=shape.passes,
        uses=uses,
        order=numbered,
        keys={},
        apply=apply,
        breaks_ties=True,
    )


def _row_wise(
    label: str, child: Node, apply: Apply, kept: Mapping[str, str], consumed: Sequence[str] = ()
) -> RowWise:
    """Build a row-wise node. `kept` maps new names to old; other columns come from `consumed`."""
    schema = apply(placeholder(child.schema), ()).collect_schema()
    passes = {name: (0, old) for name, old in kept.items()}
    return RowWise(
        label=label,
        schema=schema,
        inputs=(child,),
        lineage={name: origins([kept[name]] if name in kept else consumed) for name in schema},
        passes=passes,
        order=kept_order(child.order, passes),
        apply=apply,
    )


def _same(schema: pl.Schema, but: Sequence[str] = ()) -> dict[str, str]:
    return {name: name for name in schema if name not in but}


def _unchanged(child: Node) -> dict[str, Any]:
    return {
        "schema": child.schema,
        "inputs": (child,),
        "lineage": {name: origins([name]) for name in child.schema},
        "passes": {name: (0, name) for name in child.schema},
    }
