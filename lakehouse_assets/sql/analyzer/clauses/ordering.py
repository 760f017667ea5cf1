"""Analyzes ORDER BY, LIMIT and OFFSET."""

from collections.abc import Sequence

from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError, allow_only
from lakehouse_assets.expressions.typing.scope import Field, Scope
from lakehouse_assets.expressions.typing.values import Value
from lakehouse_assets.sql.analyzer.clauses.analyzer import Analyzer
from lakehouse_assets.sql.plan.nodes import Node, Sort, SortKey
from lakehouse_assets.sql.plan.traversal import order_of

ORDER_AND_LIMIT = ("order", "sort", "cluster", "distribute", "limit", "offset")


def sort_keys(
    analyzer: Analyzer, query: exp.Expr, result: Sequence[Field], scope: Scope
) -> list[SortKey]:
    # The result is one partition, so DISTRIBUTE BY does nothing, and SORT BY sorts it all.
    for key in query.args["distribute"].expressions if query.args.get("distribute") else ():
        analyzer.value(key.this, scope)
    if not (order := order_clause(query)):
        return []
    allow_only(order, "expressions")
    keys = []
    for written in order.expressions:
        is_bare = not isinstance(written, exp.Ordered)
        key = exp.Ordered(this=written.copy(), nulls_first=True) if is_bare else written
        # sqlglot has filled in the dialect's place for nulls.
        allow_only(key, "this", "desc", "nulls_first")
        if _is_all(key.this):
            values = [field.value for field in result]
        else:
            values = [by_ordinal(key.this, result) or analyzer.value(key.this, scope)]
        direction = bool(key.args.get("desc")), bool(key.args.get("nulls_first"))
        keys += [SortKey(value, *direction) for value in values]
    return keys


def order_clause(query: exp.Expr) -> exp.Expr | None:
    clauses = [it for word in ("order", "sort", "cluster") if (it := query.args.get(word))]
    if clauses[1:]:
        raise SqlError("A query takes one of ORDER BY, SORT BY and CLUSTER BY.", clauses[1])
    return clauses[0] if clauses else None


def ordered(analyzer: Analyzer, query: exp.Expr, plan: Node, keys: Sequence[SortKey]) -> Node:
    """The plan sorted by `keys`, and cut by the query's LIMIT and OFFSET."""
    limit, offset = (_count(analyzer, query, word) for word in ("limit", "offset"))
    if not keys and limit is None and not offset:
        return plan
    return Sort(plan, keys or order_of(plan), limit, offset or 0)


def by_ordinal(node: exp.Expr, result: Sequence[Field]) -> Value | None:
    if not (isinstance(node, exp.Literal) and node.is_int):
        return None
    if not 1 <= int(node.name) <= len(result):
        raise SqlError(f"The result has no column {node.name}: it has {len(result)}.", node)
    return result[int(node.name) - 1].value


def _count(analyzer: Analyzer, query: exp.Expr, word: str) -> int | None:
    if (clause := query.args.get(word)) is None:
        return None
    allow_only(clause, "expression")
    if _is_all(clause.expression):
        return None
    count = analyzer.constant(clause.expression)
    if type(count) is not int or count < 0:
        raise SqlError(f"{word.upper()} takes a whole number, from 0 up.", clause)
    return count


def _is_all(node: exp.Expr) -> bool:
    return isinstance(node, exp.Var) and node.name.upper() == "ALL"
