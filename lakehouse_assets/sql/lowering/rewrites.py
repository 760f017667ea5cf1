"""Rewrites a plan for Polars: filters move down, subqueries become joins, joins get an order."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lakehouse_assets.expressions.lowering.in_engine import unseen_in
from lakehouse_assets.expressions.lowering.scalars import is_safe
from lakehouse_assets.expressions.typing.values import Value, columns_of, operation, substituted
from lakehouse_assets.sql.lowering.conditions import (
    factored,
    implied,
    is_equality,
    reads_only,
    rejects_nulls,
)
from lakehouse_assets.sql.lowering.correlation import Correlation
from lakehouse_assets.sql.lowering.grouping_sets import expanded
from lakehouse_assets.sql.lowering.join_order import flattened, is_inner, joined
from lakehouse_assets.sql.lowering.subqueries import IsTwin, Unnesting, as_window
from lakehouse_assets.sql.plan.building import NewName, extended, filtered, window_of
from lakehouse_assets.sql.plan.nodes import (
    Aggregate,
    Apply,
    Explode,
    Extend,
    Filter,
    Join,
    Node,
    Reuse,
    Sort,
    Unary,
    Union,
    Values,
    Window,
)
from lakehouse_assets.sql.plan.traversal import (
    columns_in,
    each_node,
    outer_columns,
    outer_columns_of,
    with_inputs,
)

Conditions = Sequence[Value]
_MOST_GROWTH = 1000


class Rewriter:
    """Its result has no subquery, lateral join, right join or grouping set.

    A condition that can fail stays where it is, unless a join below needs it as its key.
    """

    def __init__(self, new_name: NewName, is_twin: IsTwin) -> None:
        self._new_name, self._is_twin = new_name, is_twin
        self._reused: dict[Node, Node] = {}

    def rewritten(self, node: Node, above: Conditions = ()) -> Node:
        """The rows of `node` that pass the conditions `above`."""
        match node:
            case Filter():
                return self.rewritten(node.input, [*factored(node.conditions), *above])
            case Apply():
                return self._apply(node, above)
            case Join():
                return self._join(node, above)
            case Union():
                return self._union(node, above)
            case Aggregate() if node.sets is not None:
                return self.rewritten(expanded(node, self._new_name), above)
            case Unary():
                moved, stay = _parted(above, [_below(node, each) for each in above], node.input)
                return filtered(
                    replace(node, input=self.rewritten(node.input, factored(moved))), stay
                )
            case Reuse():
                if node.plan not in self._reused:
                    self._reused[node.plan] = self.rewritten(node.plan)
                return filtered(replace(node, plan=self._reused[node.plan]), above)
        return filtered(node, above)

    def _union(self, node: Union, above: Conditions) -> Node:
        def within(place: int, condition: Value) -> Value:
            return substituted(condition, {n: values[place] for n, values in node.columns.items()})

        places = range(len(node.parts))
        moved, stay = _split(above, lambda it: all(is_safe(within(place, it)) for place in places))
        parts = [self.rewritten(node.parts[n], [within(n, it) for it in moved]) for n in places]
        return filtered(replace(node, parts=parts), stay)

    def _join(self, node: Join, above: Conditions) -> Node:
        if node.is_lateral:
            return self._lateral(node, above)
        if node.kind in ("right", "full") and rejects_nulls(above, node.left.schema):
            return self._join(
                replace(node, kind="inner" if node.kind == "right" else "left"), above
            )
        if node.kind in ("left", "full") and rejects_nulls(above, node.right.schema):
            return self._join(
                replace(node, kind="inner" if node.kind == "left" else "right"), above
            )
        if node.kind == "right":
            return self._join(Join("left", node.right, node.left, node.conditions), above)
        tables, conditions = flattened(node)
        if len(tables) > 1:
            return self._inner(tables, [*factored(conditions), *above])
        left: list[Value] = []
        right: list[Value] = []
        on = factored(node.conditions)
        if node.kind != "full":
            left, above = _entering(above, node.left)
            right, on = _split(on, lambda it: reads_only(it, node.right.schema) and is_safe(it))
        sides = self.rewritten(node.left, left), self.rewritten(node.right, right)
        return filtered(Join(node.kind, *sides, on), above)

    def _inner(self, tables: Sequence[Node], conditions: Conditions) -> Node:
        rewritten = []
        for table in tables:
            own, conditions = _entering(conditions, table)
            own += filter(None, (implied(each, table.schema) for each in conditions))
            rewritten.append(self.rewritten(table, own))
        return joined(rewritten, conditions)

    def _lateral(self, node: Join, above: Conditions) -> Node:
        if not outer_columns(node.right):
            return self._join(replace(node, is_lateral=False), above)
        if node.kind == "inner" and (steps := _continued(node.left, node.right)):
            return self.rewritten(steps, [*node.conditions, *above])
        own, above = _entering(above, node.left)
        rows = self._finished(node.left, own)
        correlation = Correlation(rows, node.right, self._new_name)
        right = correlation.bound(node.right)
        on = [*right.matching(correlation.outer), *node.conditions]
        return self._join(Join(node.kind, rows, right.plan, on), above)

    def _apply(self, node: Apply, above: Conditions) -> Node:
        column = node.column(node.name)
        tests = [each for each in above if node.name in columns_of(each)]
        if tests and all(map(is_safe, [*tests, *node.subquery.operands])):
            read = [name for name in columns_in(tests) if name != node.name]
            if not outer_columns(node.subquery.plan) and node.input is not (
                table := _owner(node.input, [*read, *outer_columns_of(node.subquery)])
            ):
                # It filters one table of a join, so it is asked of that table's rows.
                return self.rewritten(
                    _grafted(node.input, table, replace(node, input=table)), above
                )
        # What is written before the subquery may guard it.
        first = above.index(tests[0]) if tests else 0
        own, later = _entering(above[first:], node.input)
        own, above = [*above[:first], *own], later
        if windowed := as_window(node, own, self._is_twin):
            return self.rewritten(windowed, above)
        unnesting = Unnesting(self._finished(node.input, own), self._new_name)
        for test, truth in ((column, True), (operation("not", [column]), False)):
            if test in above:
                plan = unnesting.where(node.name, node.subquery, truth=truth)
                return self.rewritten(plan, [each for each in above if each != test])
        return self.rewritten(unnesting.with_value(node.name, node.subquery), above)

    def _finished(self, node: Node, above: Conditions) -> Reuse:
        """Rewrite a plan for good, so that it can be read twice."""
        plan = self.rewritten(node, above)
        self._reused[plan] = plan
        return Reuse(plan, {name: name for name in node.schema})


def _below(node: Unary, condition: Value) -> Value | None:
    """The condition as one on the operator's input, if it would remove the same rows there."""
    match node:
        case Extend():
            moved = substituted(condition, node.columns)
            # Through a chain of CASEs it would grow exponentially.
            is_small = len(moved.sql) - len(condition.sql) < _MOST_GROWTH
            return moved if is_small else None
        case Aggregate() if reads_only(condition, node.keys):
            moved = substituted(condition, node.keys)
            return moved if is_safe(moved) else None
        case Window():
            partitions = ({key.sql for key in window_of(call).partition} for call in node.values)
            is_whole = all(reads_only(condition, keys) for keys in partitions)
            return condition if is_whole and is_safe(condition) else None
        case Explode() if reads_only(condition, node.input.schema):
            return condition
        case Sort() if not node.drops_rows:
            return condition
    return None


def _continued(rows: Node, lateral: Node) -> Node | None:
    """A lateral query that reads no table, as steps over the outer rows themselves."""
    if isinstance(lateral, Values) and all(len(cells) == 1 for cells in lateral.columns.values()):
        return extended(rows, {name: cells[0] for name, cells in lateral.columns.items()})
    if isinstance(lateral, Extend | Explode | Filter | Apply):
        below = _continued(rows, lateral.input)
        return below and replace(lateral, input=below)
    return None


def _entering(conditions: Conditions, table: Node) -> tuple[list[Value], list[Value]]:
    """The conditions that go into one input of an operator, and the others."""
    own = [each if reads_only(each, table.schema) else None for each in conditions]
    return _parted(conditions, own, table)


def _parted(
    conditions: Conditions, restated: Sequence[Value | None], below: Node
) -> tuple[list[Value], list[Value]]:
    """Those that move down, as they are restated for that, and those that stay.

    A key must reach its join even if it can fail, as in Spark, or every pair would be made. The
    conditions before it go with it, since they may guard it.
    """
    risky = {place: it for place, it in enumerate(restated) if it and not is_safe(it)}
    keys = [place for place, each in risky.items() if is_equality(each)]
    last = keys[-1] if keys and any(map(is_inner, each_node(below))) else -1
    held = {place for place, each in risky.items() if place > last or unseen_in(each)}
    moved = {place: it for place, it in enumerate(restated) if it and place not in held}
    return list(moved.values()), [it for place, it in enumerate(conditions) if place not in moved]


def _owner(node: Node, columns: Sequence[str]) -> Node:
    """The least side of the inner joins in `node` that has all the columns, or else `node`."""
    sides = node.inputs if is_inner(node) or isinstance(node, Apply) else ()
    for side in sides if columns else ():
        if all(name in side.schema for name in columns):
            found = _owner(side, columns)
            return node if found is side and isinstance(node, Apply) else found
    return node


def _grafted(node: Node, old: Node, new: Node) -> Node:
    if node is old or not (is_inner(node) or isinstance(node, Apply)):
        return new if node is old else node
    return with_inputs(node, [_grafted(each, old, new) for each in node.inputs])


def _split(
    conditions: Conditions, test: Callable[[Value], bool]
) -> tuple[list[Value], list[Value]]:
    passed = [test(each) for each in conditions]
    return (
        [each for each, passes in zip(conditions, passed, strict=True) if passes],
        [each for each, passes in zip(conditions, passed, strict=True) if not passes],
    )
