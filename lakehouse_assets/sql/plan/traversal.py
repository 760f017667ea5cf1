"""Walking a logical plan, and replacing the expressions in it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from lakehouse_assets.expressions.typing.values import Value, columns_of
from lakehouse_assets.sql.plan.nodes import (
    Adding,
    Aggregate,
    Apply,
    Extend,
    Filter,
    Join,
    Node,
    Reuse,
    Sort,
    SortKey,
    Subquery,
    Unary,
    Union,
)

Change = Callable[[Value], Value]


def columns_in(values: Iterable[Value]) -> list[str]:
    return list(dict.fromkeys(name for value in values for name in columns_of(value)))


def outer_columns(node: Node) -> list[str]:
    """The columns of enclosing queries that a plan reads."""
    own = outer_columns_of(node.subquery) if isinstance(node, Apply) else columns_in(node.values)
    found = [*own, *(name for child in node.inputs for name in outer_columns(child))]
    return [n for n in dict.fromkeys(found) if not any(n in child.schema for child in node.inputs)]


def outer_columns_of(subquery: Subquery) -> list[str]:
    return list(dict.fromkeys([*columns_in(subquery.operands), *outer_columns(subquery.plan)]))


def each_node(root: Node) -> Iterator[Node]:
    """Each operator once, after all that read it. Subqueries and reused plans are included."""
    seen: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in seen:
            inner = [node.plan] if isinstance(node, Reuse) else []
            inner += [node.subquery.plan] if isinstance(node, Apply) else []
            for child in (*node.inputs, *inner):
                visit(child)
            seen[node] = None

    visit(root)
    return reversed(seen)


def with_inputs(node: Node, inputs: Sequence[Node]) -> Node:
    match node:
        case Unary():
            return replace(node, input=inputs[0])
        case Join():
            return replace(node, left=inputs[0], right=inputs[1])
        case Union():
            return replace(node, parts=inputs)
    return node


def with_values(node: Node, change: Change) -> Node:
    """The operator with its own expressions changed, and those of its subquery."""
    match node:
        case Filter() | Join():
            return replace(node, conditions=[change(each) for each in node.conditions])
        case Adding():
            return replace(node, columns={n: change(each) for n, each in node.columns.items()})
        case Aggregate():
            keys = {name: change(each) for name, each in node.keys.items()}
            return replace(node, keys=keys, calls={n: change(it) for n, it in node.calls.items()})
        case Sort():
            return replace(node, keys=[replace(it, value=change(it.value)) for it in node.keys])
        case Union():
            return replace(node, columns={n: [*map(change, it)] for n, it in node.columns.items()})
        case Apply():
            return replace(node, subquery=changed_subquery(node.subquery, change))
    return node


def changed(plan: Node, change: Change) -> Node:
    """The plan with all its expressions changed."""
    return with_values(with_inputs(plan, [changed(each, change) for each in plan.inputs]), change)


def changed_subquery(subquery: Subquery, change: Change) -> Subquery:
    operands = [change(each) for each in subquery.operands]
    return replace(subquery, plan=changed(subquery.plan, change), operands=operands)


def order_of(node: Node) -> Sequence[SortKey]:
    """The order of a plan's rows, if an ORDER BY gave them one that still holds."""
    while isinstance(node, Extend | Filter | Apply):
        node = node.input
    return node.keys if isinstance(node, Sort) else ()
