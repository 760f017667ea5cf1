"""Analyzes ORDER BY, LIMIT and OFFSET."""

from collections.abc import Sequence

from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError, allow_only
from lakehouse_assets.expressions.typing.scope import Field, Scope
from lakehouse_assets.expressions.typing.values import Value
from lakehouse_assets.sql.analyzer.clauses.analyzer import Analyzer
from lakehouse_assets.sql.plan.nodes import Node, Sort, SortKey
from lakehouse_assets.sql.plan.traversal import order_of

ORDER_AND_LIMIT = ("order", "limit", "offset")


def sort_keys(
    analyzer: Analyzer, query: exp.Expr, result: Sequence[Field], scope: Scope
) -> list[SortKey]:
    if not (order := query.args.get("order")):
        return []
    allow_only(order, "expressions")
    keys = []
    for key in order.expressions:
        # sqlglot has filled in the dialect's place for nulls.
        allow_only(key, "this", "desc", "nulls_first")
        if _is_all(key.this):
            values = [field.value for field in result]
        else:
            values = [by_ordinal(key.this, result) or analyzer.value(key.this, scope)]
        direction = bool(key.args.get("desc")), bool(key.args.get("nulls_first"))
        keys += [SortKey(value, *direction) for value in values]
    return keys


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
