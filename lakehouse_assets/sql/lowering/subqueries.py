"""Rewrites scalar subqueries, EXISTS and IN as joins or windows, with SQL's nulls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import permutations

import polars as pl

from lakehouse_assets.expressions.functions.aggregates import aggregate_call
from lakehouse_assets.expressions.functions.scalar import case
from lakehouse_assets.expressions.lowering.scalars import is_safe
from lakehouse_assets.expressions.typing import values
from lakehouse_assets.expressions.typing.casts import cast
from lakehouse_assets.expressions.typing.types import BOOLEAN, Type
from lakehouse_assets.expressions.typing.values import (
    NULL,
    Over,
    Value,
    error_sql,
    operation,
    substituted,
)
from lakehouse_assets.sql.lowering.conditions import factored, join_key, reads_only
from lakehouse_assets.sql.lowering.correlation import Correlation
from lakehouse_assets.sql.lowering.join_order import flattened
from lakehouse_assets.sql.plan.building import (
    FALSE,
    TRUE,
    NewName,
    compared_with,
    count_of_rows,
    filtered,
    is_known,
)
from lakehouse_assets.sql.plan.nodes import (
    Aggregate,
    Apply,
    Extend,
    Filter,
    Join,
    JoinKind,
    Node,
    Reuse,
    Scan,
    Sort,
    Subquery,
    Window,
)
from lakehouse_assets.sql.plan.traversal import columns_in, outer_columns_of, with_inputs

IsTwin = Callable[[Scan, Scan], bool]
"""Whether two scans read one table."""

_ROOMY_DIGITS = 28
_SEVERAL_ROWS = "A subquery that stands for a value gave more than one row. Aggregate it."


@dataclass(frozen=True)
class Unnesting:
    rows: Reuse
    """The rows that the subquery is asked of."""
    new_name: NewName

    def with_value(self, name: str, subquery: Subquery) -> Node:
        """The rows, with the subquery's value in the column `name`."""
        if subquery.kind == "scalar":
            plan, value = self._scalar(self.rows, subquery.plan, subquery.results[0])
        else:
            plan, value = self._found(self.rows, subquery)
        if subquery.kind == "in" and not subquery.may_be_false_for_null:
            plan, is_unknown = self._unknown(plan, subquery)
            value = case([value, is_unknown], [TRUE, cast(NULL, BOOLEAN)], FALSE)
        return Extend(plan, {name: value})

    def where(self, name: str, subquery: Subquery, *, truth: bool) -> Node:
        """Those of the rows for which the subquery is true, or is false."""
        if subquery.kind == "scalar" or not outer_columns_of(subquery):
            plan = self.with_value(name, subquery)
            return Filter(
                plan, [plan.column(name) if truth else operation("not", [plan.column(name)])]
            )
        plan = self._matched("semi" if truth else "anti", subquery)
        if subquery.kind == "in" and not truth:
            plan, is_unknown = self._unknown(plan, subquery)
            plan = Filter(plan, [operation("not", [is_unknown])])
        return Extend(plan, {name: TRUE if truth else FALSE})

    def _matched(self, kind: JoinKind, subquery: Subquery) -> Node:
        plan = _essential(subquery)
        correlation = Correlation(self.rows, plan, self.new_name)
        pairs = zip(subquery.operands, subquery.results, strict=True)
        tests = [operation("=", pair) for pair in pairs]
        if isinstance(plan, Filter) and not correlation.is_correlated(plan.input):
            conditions = factored(plan.conditions)
            own = [it for it in conditions if all(n in plan.schema for n in columns_in([it]))]
            shared = [each for each in conditions if each not in own]
            return Join(kind, self.rows, filtered(plan.input, own), [*shared, *tests])
        bound = correlation.bound(plan)
        return Join(kind, self.rows, bound.plan, [*bound.matching(correlation.outer), *tests])

    def _found(self, rows: Node, subquery: Subquery) -> tuple[Node, Value]:
        """Whether the subquery has a row, or one that equals the operands. It is never null."""
        plan = _essential(subquery)
        correlation = Correlation(self.rows, plan, self.new_name)
        if not correlation.outer and not subquery.operands:
            count, name = self.new_name("count"), self.new_name("found")
            total = Aggregate(plan, {}, {count: count_of_rows()})
            # Only the answer is joined, so that another count changes nothing.
            answer = Extend(total, {name: compared_with(total.column(count), ">", 0)})
            return Join("inner", rows, answer), answer.column(name)
        bound, name = correlation.bound(plan), self.new_name("found")
        results = {self.new_name("result"): each for each in subquery.results}
        keys = {each.sql: each for each in bound.columns.values()} | results
        marked = Extend(Aggregate(bound.plan, keys), {name: TRUE})
        pairs = zip(subquery.operands, map(marked.column, results), strict=True)
        tests = [*bound.matching(correlation.outer), *(operation("=", pair) for pair in pairs)]
        return Join("left", rows, marked, tests), is_known(marked.column(name))

    def _unknown(self, rows: Node, subquery: Subquery) -> tuple[Node, Value]:
        """Whether IN's comparison with some row is null. The answer itself is never null."""
        if len(subquery.operands) > 1:
            pairs = zip(subquery.operands, subquery.results, strict=True)
            unknown = operation(
                "is null", [operation("and", [operation("=", pair) for pair in pairs])]
            )
            return self._found(rows, Subquery("exists", Filter(subquery.plan, [unknown]), BOOLEAN))
        name = self.new_name("has null")
        call = aggregate_call("bool_or", operation("is null", subquery.results))
        total = Aggregate(subquery.plan, {}, {name: call})
        plan, has_null = self._scalar(rows, total, total.column(name))
        either = operation("or", [has_null, operation("is null", subquery.operands)])
        return plan, operation("and", [is_known(has_null), either])

    def _scalar(self, rows: Node, plan: Node, result: Value) -> tuple[Node, Value]:
        correlation = Correlation(self.rows, plan, self.new_name)
        above, total = [], plan
        while isinstance(total, Extend) or _keeps_a_row(total):
            above += [total] if isinstance(total, Extend) else []
            total = total.inputs[0]
        if not (isinstance(total, Aggregate) and not total.keys and total.sets is None):
            return self._scalar(rows, *self._only_row(plan, result))
        if not correlation.outer:
            return Join("inner", rows, plan), result
        # What is computed from the aggregate is computed for each outer row, and only for those.
        found = correlation.with_total(rows, correlation.outer, total)
        for node in reversed(above):
            found = with_inputs(node, [found])
        return found, result

    def _only_row(self, plan: Node, result: Value) -> tuple[Node, Value]:
        """An aggregate that gives the plan's one value, or null, or an error if it has several."""
        count, most, name = map(self.new_name, ("count", "value", "value"))
        total = Aggregate(plan, {}, {most: aggregate_call("max", result)})
        if isinstance(plan, Sort) and plan.limit == 1:
            return total, total.column(most)
        total = Aggregate(plan, {}, {**total.calls, count: count_of_rows()})
        failure = Value(error_sql(_SEVERAL_ROWS), result.dtype)
        value = case([compared_with(total.column(count), ">", 1)], [failure], total.column(most))
        return Extend(total, {name: value}), Value(name, result.dtype)


def as_window(node: Apply, conditions: Sequence[Value], is_twin: IsTwin) -> Node | None:
    """The rows that pass the conditions, with an average of their own table as a window.

    In `t JOIN d ON t.k = d.k WHERE d.x = 1`, the subquery `avg(v) FROM t WHERE k = d.k` is then
    computed for the keys that are left, and not for all of `t`. A key that `d` has twice repeats
    all of its rows alike, which changes no average, minimum or maximum.
    """
    above: list[Node] = []
    total = node.subquery.plan
    while isinstance(total, Extend):
        above, total = [total, *above], total.input
    if node.subquery.kind != "scalar" or not isinstance(total, Aggregate):
        return None
    match total:
        case Aggregate(input=Filter(input=Scan() as inner, conditions=[test]), sets=None):
            is_plain = is_safe(test) and not total.keys and total.calls
        case _:
            return None
    if not is_plain or not all(_ignores_repeats(call, inner) for call in total.calls.values()):
        return None
    tables, written = flattened(node.input)
    conditions = [*factored(written), *conditions]
    for fact, other in permutations([it for it in tables if isinstance(it, Scan)], 2):
        key = join_key(test, inner.schema, other.schema)
        if not (key and is_twin(inner, fact)) or key.nulls_equal or not _is_exact(key.left.dtype):
            continue
        twins = {its: fact.column(own) for its, own in zip(inner.schema, fact.schema, strict=True)}
        key = replace(key, left=substituted(key.left, twins))
        on = [it for it in conditions if join_key(it, fact.schema, other.schema) == key]
        thinning = [it for it in conditions if reads_only(it, other.schema) and is_safe(it)]
        if on and any(it.op == "=" for it in thinning):
            over = Over(window=values.Window((key.left,)))
            calls = {
                name: aggregate_call(call.op, substituted(call.args[0], twins), over=over)
                for name, call in total.calls.items()
            }
            both = Window(Join("inner", fact, other, [*on, *thinning]), calls)
            rest = [both if it is fact else it for it in tables if it is not other]
            plan = reduce(lambda left, right: Join("inner", left, right), rest)
            plan = filtered(plan, [it for it in conditions if it not in (*on, *thinning)])
            for step in above:
                plan = with_inputs(step, [plan])
            return Extend(plan, {node.name: node.subquery.results[0]})
    return None


def _ignores_repeats(call: Value, table: Scan) -> bool:
    if call.op not in ("avg", "min", "max") or len(call.args) != 1:
        return False
    (value,) = call.args
    # A sum of repeated rows must neither round nor overflow.
    is_small = value.dtype in (pl.Int8, pl.Int16, pl.Int32) or (
        isinstance(value.dtype, pl.Decimal) and value.dtype.precision <= _ROOMY_DIGITS
    )
    is_taken = is_small if call.op == "avg" else _is_exact(value.dtype)
    if not (is_taken and reads_only(value, table.schema) and is_safe(value)):
        return False
    return call == aggregate_call(call.op, value)  # It has no modifier, and Spark's meaning.


def _is_exact(dtype: Type) -> bool:
    return dtype.is_integer() or dtype.is_decimal() or dtype in (pl.String, pl.Date)


def _keeps_a_row(node: Node) -> bool:
    return isinstance(node, Sort) and node.limit != 0 and not node.offset


def _essential(subquery: Subquery) -> Node:
    """The subquery's plan, less the last steps that do not change its answer."""
    plan, read = subquery.plan, columns_in(subquery.results)
    while _is_idle(plan, read):
        plan = plan.inputs[0]
    return plan


def _is_idle(node: Node, read: Sequence[str]) -> bool:
    if isinstance(node, Sort):
        return not node.drops_rows if read else _keeps_a_row(node)
    is_grouped = isinstance(node, Aggregate) and bool(node.keys) and node.sets is None
    is_plain = is_grouped or isinstance(node, Extend)
    return is_plain and all(name in node.inputs[0].schema for name in read)
