"""Parses joins into nodes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from lakehouse_assets.ivm.algebra.nodes import Join, Node, Order, Origin
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.polars_plan.expressions.columns import columns_read, expanded, resolved
from lakehouse_assets.ivm.polars_plan.expressions.dependence import Dependence
from lakehouse_assets.ivm.polars_plan.expressions.division import with_steady_division
from lakehouse_assets.ivm.polars_plan.format.codec import Raw, encode_expression, placeholder, split
from lakehouse_assets.ivm.polars_plan.format.unreadable import unreadable
from lakehouse_assets.ivm.polars_plan.operators.parts import (
    check_fields,
    kept_order,
    order_uses,
    origins,
    read_keys,
)

_Apply = Callable[[pl.LazyFrame, pl.LazyFrame], pl.LazyFrame]

_COALESCE = {"JoinSpecific": None, "CoalesceColumns": True, "KeepColumns": False}
_VALIDATION: dict[str, tuple[Any, tuple[int, ...]]] = {
    "ManyToMany": ("m:m", ()),
    "ManyToOne": ("m:1", (1,)),
    "OneToMany": ("1:m", (0,)),
    "OneToOne": ("1:1", (0, 1)),
}


def read_join(body: Raw, left: Node, right: Node) -> Join:
    check_fields("join", body, "input_left input_right condition options")
    arguments = body["options"]["args"]
    understood = "how validation suffix nulls_equal coalesce maintain_order build_side"
    check_fields("join", arguments, understood, slice=None)
    kind, detail = split(arguments["how"])
    how, sides = kind.lower(), (left, right)
    if how not in ("inner", "left", "right", "full", "semi", "anti", "cross", "asof"):
        raise unreadable(f"the join {kind}")
    form, condition = split(body["condition"])
    suffix = arguments["suffix"] or "_right"
    validate, unique_sides = _VALIDATION[arguments["validation"]]
    on: list[list[Raw]] = [[], []]
    if form == "Equi":
        on = [
            _on(condition[f"{name}_on"], side) for name, side in (("left", left), ("right", right))
        ]
    elif form != "NonEqui":
        raise unreadable(f"the join condition {form}")
    used = [columns_read(raws, side.schema) for raws, side in zip(on, sides, strict=True)]
    keys = [read_keys("a join", raws, side.schema) for raws, side in zip(on, sides, strict=True)]
    left_on, right_on = ([key.value for key in side] for side in keys)
    apply: _Apply
    nulls_equal = arguments["nulls_equal"]
    if form == "NonEqui":
        apply, used = _non_equi(condition["predicates"], how, suffix, left, right)
        pairs = [*_equalities(condition["predicates"], suffix, left.schema, right.schema)]
        keys = [
            read_keys("a join", [{"Column": pair[n]} for pair in pairs], sides[n].schema)
            for n in (0, 1)
        ]
        nulls_equal = True  # A lookup then finds the partners of `eq_missing` too.
    elif how == "asof":
        apply = _as_of(detail, left_on[0], right_on[0], suffix, _COALESCE[arguments["coalesce"]])
        by = [detail["left_by"] or [], detail["right_by"] or []]
        keys = [
            read_keys("a join", [{"Column": name} for name in names], side.schema)
            for names, side in zip(by, sides, strict=True)
        ]
        ordering = order_uses("join_asof", right.order, stable=not right.order.keys)
        used = [used[0] | set(by[0]), used[1] | set(by[1]) | ordering]
    else:
        options: dict[str, Any] = {"how": how, "suffix": suffix}
        if how != "cross":
            options |= {"left_on": left_on, "right_on": right_on, "validate": validate}
            options |= {"nulls_equal": arguments["nulls_equal"]}
            options |= {"coalesce": _COALESCE[arguments["coalesce"]]}

        def apply(a: pl.LazyFrame, b: pl.LazyFrame) -> pl.LazyFrame:
            return a.join(b, **options)

    schema = apply(placeholder(left.schema), placeholder(right.schema)).collect_schema()
    uses = origins(used[0]) | origins(used[1], 1)
    passes = _traced(apply, sides, used, schema)
    lineage = {name: frozenset([passes[name]]) if name in passes else uses for name in schema}
    if how not in ("right", "full"):
        passes |= {name: (0, name) for name in used[0] if schema.get(name) == left.schema[name]}
    if how in ("inner", "left", "cross") and len(schema) == len(left.schema) + len(right.schema):
        given = zip(schema.names()[len(left.schema) :], right.schema, strict=True)
        passes |= {name: (1, own) for name, own in given if schema[name] == right.schema[own]}
    order = Order()
    if arguments["maintain_order"] != "None" or how == "cross":
        order = left.order.blurred() if how != "right" else right.order.blurred()
    if how in ("asof", "semi", "anti"):
        order = kept_order(left.order, {n: o for n, o in passes.items() if o[0] == 0})
    return Join(
        order=order,
        label="as-of join" if how == "asof" else f"{how} join",
        schema=schema,
        inputs=sides,
        lineage=lineage,
        uses=uses,
        passes=passes,
        how=how,
        keys=(keys[0], keys[1]),
        # The `by` columns of an as-of join are groups, where nulls may meet.
        nulls_equal=nulls_equal or how == "asof",
        has_residual=form == "NonEqui",
        unique_sides=unique_sides,
        breaks_ties=how == "asof",
        sorts_by=(left_on[0], right_on[0]) if how == "asof" else (),
        apply=apply,
    )


def with_filter(join: Join, condition: pl.Expr, columns: set[str]) -> Join:
    """Fuse a cross join with its filter, so that Polars never builds the product."""
    alone, earlier = join.filtered or (join, None)
    return replace(
        join,
        filtered=(alone, condition if earlier is None else earlier & condition),
        uses=join.uses.union(*(join.lineage[name] for name in columns)),
        apply=lambda a, b: join.apply(a, b).filter(condition),
    )


def _on(raws: list[Raw], side: Node) -> list[Raw]:
    keys = expanded(resolved(raws, side.schema), side.schema)
    return [with_steady_division(key, side.schema) for key in keys]


def _non_equi(
    raws: list[Raw], how: Any, suffix: str, left: Node, right: Node
) -> tuple[_Apply, list[set[str]]]:
    pairs = placeholder(left.schema).join(placeholder(right.schema), how="cross", suffix=suffix)
    schema = pairs.collect_schema()
    raws = with_steady_division(resolved(raws, schema), schema)
    if not all(Dependence.is_row_wise(raw, schema) for raw in raws):
        raise Unprovable("a condition of join_where looks at other rows; compute it first")
    names, conditions = columns_read(raws, schema), [encode_expression(raw) for raw in raws]
    from_right = {name for name in right.schema if (name + suffix * (name in left.schema)) in names}
    return (
        lambda a, b: a.join_where(b, *conditions, how=how, suffix=suffix),
        [names & set(left.schema), from_right],
    )


def _equalities(
    raws: list[Raw], suffix: str, left: pl.Schema, right: pl.Schema
) -> Iterator[tuple[str, str]]:
    """The pairs of a left and a right column that every match has equal."""
    theirs = {name + suffix * (name in left): name for name in right}
    for raw in raws:
        match raw:
            case {"BinaryExpr": {"left": one, "op": "And" | "LogicalAnd", "right": other}}:
                yield from _equalities([one, other], suffix, left, right)
            case {
                "BinaryExpr": {
                    "left": {"Column": one},
                    "op": "Eq" | "EqValidity",
                    "right": {"Column": other},
                }
            }:
                for ours, named in ((one, other), (other, one)):
                    if ours in left and named in theirs:
                        dtype = left[ours]
                        if dtype == right[theirs[named]] and not dtype.is_nested():
                            yield ours, theirs[named]


def _as_of(raw: Raw, left: pl.Expr, right: pl.Expr, suffix: str, coalesce: bool | None) -> _Apply:
    understood = "strategy tolerance tolerance_str left_by right_by allow_eq check_sortedness"
    check_fields("join_asof", raw, understood)
    tolerance = raw["tolerance_str"]
    if raw["tolerance"] is not None:
        tolerance = pl.select(encode_expression({"Literal": {"Scalar": raw["tolerance"]}})).item()
    return lambda a, b: a.sort(left).join_asof(
        b.sort(right, maintain_order=True),
        left_on=left,
        right_on=right,
        by_left=raw["left_by"],
        by_right=raw["right_by"],
        strategy=raw["strategy"].lower(),
        suffix=suffix,
        tolerance=tolerance,
        coalesce=coalesce is not False,
        allow_exact_matches=raw["allow_eq"],
        check_sortedness=False,
    )


def _traced(
    apply: _Apply, sides: tuple[Node, Node], used: list[set[str]], joined: pl.Schema
) -> dict[str, Origin]:
    """Find each output column's input, by giving every column that is not a key a unique type."""
    owners = {name: number for number, side in enumerate(sides) for name in side.schema}
    if len(owners) == sum(len(side.schema) for side in sides) and joined.keys() <= owners.keys():
        return {it: (owners[it], it) for it in joined if it not in used[owners[it]]}  # No suffix.
    tags: dict[str, Origin] = {}
    probes = []
    for number, side in enumerate(sides):
        schema = dict(side.schema)
        for name in set(schema) - used[number]:
            tags[tag := f"__lh_{len(tags)}"] = (number, name)
            schema[name] = pl.Struct({tag: pl.Int8})
        probes.append(placeholder(schema))
    return {
        name: tags[dtype.fields[0].name]
        for name, dtype in apply(*probes).collect_schema().items()
        if isinstance(dtype, pl.Struct) and dtype.fields and dtype.fields[0].name in tags
    }
