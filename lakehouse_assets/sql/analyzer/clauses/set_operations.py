"""Analyzes UNION, INTERSECT and EXCEPT. The last two count each row's copies on both sides."""

from collections.abc import Sequence

import polars as pl
from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError, unsupported
from lakehouse_assets.expressions.functions.aggregates import aggregate_call
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.casts import cast
from lakehouse_assets.expressions.typing.scope import Field, Scope
from lakehouse_assets.expressions.typing.values import NULL, Value, number, operation, typed
from lakehouse_assets.sql.analyzer.clauses.analyzer import Analyzer, Planned
from lakehouse_assets.sql.plan.building import compared_with, distinct
from lakehouse_assets.sql.plan.nodes import Aggregate, Explode, Filter, Node, Union


def combined(analyzer: Analyzer, node: exp.Expr, scope: Scope) -> Planned:
    chain = [node]  # Generated SQL may have hundreds, which are too deep to recurse into.
    while isinstance(first := chain[-1].this, exp.SetOperation) and _is_bare(first):
        chain.append(first)
    rows = analyzer.planned(first, scope)
    for each in reversed(chain):
        rows = _pair(analyzer, each, [rows, analyzer.planned(each.expression, scope)])
    return rows


def _is_bare(node: exp.Expr) -> bool:
    given = {key for key, part in node.args.items() if part}
    return given <= {"this", "expression", "distinct", "by_name"}


def _pair(analyzer: Analyzer, node: exp.Expr, sides: Sequence[Planned]) -> Planned:
    left, right = (side.fields for side in sides)
    if node.args.get("by_name"):
        if not analyzer.is_duckdb:
            raise unsupported("BY NAME in Spark's dialect", node.expression)
        left, right = _by_name(left, right, node)
    if len(left) != len(right):
        raise SqlError(f"{node.key.upper()} joins {len(left)} column(s) to {len(right)}.", node)
    fields = []
    columns: dict[str, Sequence[Value]] = {}
    for pair in zip(left, right, strict=True):
        try:
            dtype = analyzer.common_type(each.value.dtype for each in pair)
        except SqlError as error:
            raise SqlError(
                f'{node.key.upper()} of "{pair[0].name}": {error}', node.expression
            ) from None
        fields.append(analyzer.new_field(pair[0].name, dtype))
        columns[fields[-1].value.sql] = [analyzer.cast(each.value, dtype) for each in pair]
    union = Union([side.plan for side in sides], columns)
    is_distinct = bool(node.args.get("distinct"))
    if isinstance(node, exp.Union):
        union = _flattened(union, is_distinct=is_distinct)
        return Planned(distinct(union, list(columns)) if is_distinct else union, fields)
    return Planned(_counted(analyzer, union, node.key, is_distinct=is_distinct), fields)


def _flattened(union: Union, *, is_distinct: bool) -> Union:
    """Merge a union with one that is its first part, so that a view keeps one state for both."""
    first, second = union.parts
    if is_distinct and isinstance(first, Aggregate) and not first.calls and first.sets is None:
        first = first.input
    if not isinstance(first, Union):
        return union
    if any(own.sql not in first.columns for own, _ in union.columns.values()):
        return union
    columns = {n: [*first.columns[own.sql], other] for n, (own, other) in union.columns.items()}
    return Union([*first.parts, second], columns)


def _by_name(
    left: Sequence[Field], right: Sequence[Field], at: exp.Expr
) -> tuple[list[Field], list[Field]]:
    """Both sides' columns under the names that either has, with null for those that it lacks."""
    ours, theirs = ({field.name.lower(): field for field in side} for side in (left, right))
    if len(ours) < len(left) or len(theirs) < len(right):
        raise SqlError("With BY NAME, each column needs a name of its own.", at)
    absent = {key: Field(field.name, NULL) for key, field in (ours | theirs).items()}
    return list((absent | ours).values()), list((absent | theirs).values())


def _counted(analyzer: Analyzer, union: Union, operator: str, *, is_distinct: bool) -> Node:
    new_name = analyzer.engine.new_name
    there, absent = number("1"), cast(NULL, types.INT)
    tags = {new_name("side"): [there, absent], new_name("side"): [absent, there]}
    tagged = Union(union.parts, {**union.columns, **tags})
    calls = {new_name("count"): aggregate_call("count", tagged.column(name)) for name in tags}
    counts = Aggregate(tagged, {name: union.column(name) for name in union.columns}, calls)
    left, right = map(counts.column, calls)
    if operator == "intersect":
        tests = [compared_with(left, ">", 0), compared_with(right, ">", 0)]
        copies = f"least({left.sql}, {right.sql})"
    else:
        tests = [compared_with(right, "=", 0) if is_distinct else operation(">", [left, right])]
        copies = f"{left.sql} - {right.sql}"
    kept = Filter(counts, tests)
    if is_distinct:
        return kept
    return Explode(kept, {new_name("copy"): typed(f"range({copies})", pl.List(types.BIGINT))})
