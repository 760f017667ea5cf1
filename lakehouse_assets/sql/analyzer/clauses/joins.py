"""Analyzes a FROM clause, with its joins and lateral views."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError, allow_only, excerpt, unsupported
from lakehouse_assets.expressions.functions.scalar import FUNCTIONS
from lakehouse_assets.expressions.typing.arithmetic import comparable
from lakehouse_assets.expressions.typing.scope import Field, Scope
from lakehouse_assets.expressions.typing.values import Value, conjuncts, operation
from lakehouse_assets.sql.analyzer.clauses.analyzer import Analyzer, Planned
from lakehouse_assets.sql.analyzer.clauses.blocks import Block
from lakehouse_assets.sql.analyzer.clauses.generators import is_generator
from lakehouse_assets.sql.analyzer.clauses.pivots import pivoted
from lakehouse_assets.sql.analyzer.clauses.sources import aliased, generated, source_of
from lakehouse_assets.sql.plan.nodes import Filter, Join, JoinKind, Node

_KINDS: dict[tuple[str, str], JoinKind] = {
    **{("", kind): "inner" for kind in ("", "INNER", "CROSS")},
    **{("LEFT", kind): "left" for kind in ("", "OUTER")},
    **{("RIGHT", kind): "right" for kind in ("", "OUTER")},
    **{("FULL", kind): "full" for kind in ("", "OUTER")},
    **{(side, "SEMI"): "semi" for side in ("", "LEFT")},
    **{(side, "ANTI"): "anti" for side in ("", "LEFT")},
}


def from_clause(analyzer: Analyzer, select: exp.Expr, outer: Scope) -> Planned:
    if clause := select.args.get("from_"):
        found = _joined(analyzer, clause.this, select.args.get("joins") or (), outer)
    else:
        found = Planned(analyzer.one_row(), [])
    for view in select.args.get("laterals") or ():
        allow_only(view, "this", "view", "outer", "alias")
        if not is_generator(view.this):
            raise unsupported(f"LATERAL VIEW {excerpt(view.this)}", view)
        scope, is_outer = outer.within(found.fields), bool(view.args.get("outer"))
        rows = aliased(generated(analyzer, view.this, scope, found.plan, is_outer=is_outer), view)
        found = Planned(rows.plan, [*found.fields, *rows.fields])
    return found


def _joined(
    analyzer: Analyzer, first: exp.Expr, joins: Sequence[exp.Expr], outer: Scope
) -> Planned:
    found = _side(analyzer, first, outer)
    for join in joins:
        allow_only(join, "this", "side", "kind", "method", "on", "using", "pivots")
        kind = _KINDS.get((join.text("side").upper(), join.text("kind").upper()))
        if kind is None or join.text("method").upper() not in ("", "NATURAL"):
            raise unsupported(f"`{excerpt(join)}`", join)
        is_lateral = isinstance(join.this, exp.Lateral)
        if is_lateral and kind in ("right", "full"):
            raise unsupported(f"A {kind} join with LATERAL", join)
        right = _side(analyzer, join.this, outer.within(found.fields) if is_lateral else outer)
        if is_lateral:
            found, right = _correlated(analyzer, found, right)
        found = pivoted(analyzer, _join(analyzer, join, kind, found, right, outer), join, outer)
    return found


def _correlated(analyzer: Analyzer, left: Planned, right: Planned) -> tuple[Planned, Planned]:
    block = Block(analyzer.engine)
    plan = analyzer.correlated(right.plan, left.fields, block.held)
    held = [Value(name, each.dtype) for name, each in block.pending.items()]
    return replace(left, plan=block.computed(left.plan, held)), replace(right, plan=plan)


def _side(analyzer: Analyzer, node: exp.Expr, scope: Scope) -> Planned:
    if isinstance(node, exp.Lateral):
        allow_only(node, "this", "alias")
        return aliased(source_of(analyzer, node.this, scope), node)
    if isinstance(node, exp.Subquery) and isinstance(node.this, exp.Table):
        allow_only(node, "this", "pivots")
        first = node.this.copy()
        joins = first.args.pop("joins", None)
        return pivoted(analyzer, _joined(analyzer, first, joins or (), scope), node, scope)
    return pivoted(analyzer, source_of(analyzer, node, scope, "pivots"), node, scope)


def _join(
    analyzer: Analyzer, join: exp.Expr, kind: JoinKind, left: Planned, right: Planned, outer: Scope
) -> Planned:
    shared = [each.name for each in join.args.get("using") or ()]
    if join.text("method"):
        theirs = {field.name.lower() for field in right.fields}
        shared = [f.name for f in left.fields if f.name.lower() in theirs and not f.is_merged]
    fields, conditions, merged = [*left.fields, *right.fields], [], []
    with analyzer.block() as block:
        block.source = left.plan.schema | right.plan.schema
        if on := join.args.get("on"):
            if shared:
                raise SqlError("A join takes one of NATURAL, USING and ON.", join)
            condition = block.of_each_row(analyzer.condition(on, outer.within(fields)), "ON", on)
            block.note_condition(condition)
            conditions += conjuncts(condition)
    for name in shared:
        pair = [Scope(side.fields).resolve([name], join) for side in (left, right)]
        conditions.append(operation("=", comparable(pair)))
        value = FUNCTIONS["coalesce"](*pair) if kind == "full" else pair[kind == "right"]
        spelling = next(field.name for field in left.fields if field.value == pair[0])
        merged.append(Field(spelling, value))
        fields = [replace(f, is_merged=True) if f.value in pair else f for f in fields]
    if kind in ("semi", "anti"):
        fields = fields[: len(left.fields)]
    elif kind != "inner":
        for field in fields:
            if field.value.origin:
                field.value.origin[0].is_padded = True
    plan = Join(kind, left.plan, right.plan, conditions, isinstance(join.this, exp.Lateral))
    return Planned(
        _with_subqueries(plan, block, join) if block.pending else plan, [*merged, *fields]
    )


def _with_subqueries(join: Join, block: Block, at: exp.Expr) -> Node:
    """Compute the subqueries of ON before the join, each on the side that it reads."""
    if join.kind == "inner":
        pairs = block.computed(replace(join, conditions=()), join.conditions)
        return Filter(pairs, join.conditions)
    left, right, is_lateral = join.left, join.right, join.is_lateral
    for name, subquery in block.pending.items():
        column = [Value(name, subquery.dtype)]
        read = block.reads(column)
        if not any(each in join.right.schema for each in read):
            left = block.computed(left, column)
            continue
        right = block.computed(right, column)
        is_lateral = is_lateral or any(each in join.left.schema for each in read)
    if is_lateral and join.kind in ("right", "full"):
        raise unsupported(f"In a {join.kind} join's ON, a subquery that reads both sides", at)
    return replace(join, left=left, right=right, is_lateral=is_lateral)
