"""Compiles a FROM clause, with its joins and lateral views."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError, allow_only, excerpt, unsupported
from lakehouse_assets.expressions.functions.scalar import FUNCTIONS
from lakehouse_assets.expressions.typing.arithmetic import comparable
from lakehouse_assets.expressions.typing.scope import Field, Relation, Scope
from lakehouse_assets.sql.analyzer.compiler import Compiler
from lakehouse_assets.sql.analyzer.sources import aliased, source_of
from lakehouse_assets.sql.analyzer.table_functions import is_explode, table_function

_KINDS = {
    **{("", kind): "INNER" for kind in ("", "INNER", "CROSS")},
    **{(side, kind): side for side in ("LEFT", "RIGHT", "FULL") for kind in ("", "OUTER")},
    **{(side, kind): kind for side in ("", "LEFT") for kind in ("SEMI", "ANTI")},
}


def from_clause(compiler: "Compiler", select: exp.Expr, outer: Scope) -> Relation:
    """Compile a SELECT's FROM clause. Without one, the relation's SQL is empty."""
    found = Relation("", [])
    if clause := select.args.get("from_"):
        found = _joined(compiler, clause.this, select.args.get("joins") or (), outer)
    for view in select.args.get("laterals") or ():
        allow_only(view, "this", "view", "outer", "alias")
        if not is_explode(view.this):
            raise unsupported(f"LATERAL VIEW {excerpt(view.this)}", view)
        rows = aliased(table_function(compiler, view.this, outer.within(found.fields)), view)
        kind = "LEFT" if view.args.get("outer") else "INNER"
        sql = f"{found.sql or '(SELECT 1)'} {kind} JOIN LATERAL ({rows.sql}) ON true"
        found = Relation(sql, [*found.fields, *rows.fields])
    return found


def _joined(
    compiler: "Compiler", first: exp.Expr, joins: Sequence[exp.Expr], outer: Scope
) -> Relation:
    found = _side(compiler, first, outer)
    for join in joins:
        allow_only(join, "this", "side", "kind", "method", "on", "using")
        kind = _KINDS.get((join.text("side").upper(), join.text("kind").upper()))
        if kind is None or join.text("method").upper() not in ("", "NATURAL"):
            raise unsupported(f"`{excerpt(join)}`", join)
        is_lateral = isinstance(join.this, exp.Lateral)
        right = _side(compiler, join.this, outer.within(found.fields) if is_lateral else outer)
        found = _join(compiler, join, kind, found, right, outer)
    return found


def _side(compiler: "Compiler", node: exp.Expr, scope: Scope) -> Relation:
    if isinstance(node, exp.Lateral):
        allow_only(node, "this", "alias")
        rows = aliased(source_of(compiler, node.this, scope), node)
        return Relation(f"LATERAL ({rows.sql})", rows.fields)
    if isinstance(node, exp.Subquery) and isinstance(node.this, exp.Table):
        allow_only(node, "this")
        first = node.this.copy()
        joins = first.args.pop("joins", None)
        inner = _joined(compiler, first, joins or (), scope)
        return Relation(f"({inner.sql})" if joins else inner.sql, inner.fields)
    rows = source_of(compiler, node, scope)
    return Relation(f"({rows.sql})", rows.fields)


def _join(
    compiler: "Compiler", join: exp.Expr, kind: str, left: Relation, right: Relation, outer: Scope
) -> Relation:
    shared = [each.name for each in join.args.get("using") or ()]
    if join.text("method"):
        theirs = {field.name.lower() for field in right.fields}
        shared = [f.name for f in left.fields if f.name.lower() in theirs and not f.is_merged]
    fields, conditions, merged = [*left.fields, *right.fields], [], []
    if on := join.args.get("on"):
        if shared:
            raise SqlError("A join takes one of NATURAL, USING and ON.", join)
        conditions.append(compiler.condition(on, outer.within(fields)).sql)
    for name in shared:
        pair = [Scope(side.fields).resolve([name], join) for side in (left, right)]
        conditions.append(" = ".join(value.sql for value in comparable(pair)))
        value = FUNCTIONS["coalesce"](*pair) if kind == "FULL" else pair[kind == "RIGHT"]
        spelling = next(field.name for field in left.fields if field.value == pair[0])
        merged.append(Field(spelling, value))
        fields = [replace(f, is_merged=True) if f.value in pair else f for f in fields]
    if kind in ("SEMI", "ANTI"):
        fields = fields[: len(left.fields)]
    elif kind != "INNER":
        for field in fields:
            if field.value.origin:
                field.value.origin[0].is_padded = True
    sql = f"{left.sql} {kind} JOIN {right.sql} ON {' AND '.join(conditions) or 'true'}"
    return Relation(sql, [*merged, *fields])
