"""Finds the columns that each operator must give, so that no other is read or computed."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from lakehouse_assets.expressions.typing.values import Value
from lakehouse_assets.sql.plan.nodes import Adding, Aggregate, Explode, Node, Reuse, Union
from lakehouse_assets.sql.plan.traversal import columns_in, each_node


def needed_columns(root: Node, shown: Sequence[str]) -> dict[Node, list[str]]:
    wanted: dict[Node, set[str]] = defaultdict(set, {root: set(shown)})
    needed = {}
    for node in each_node(root):
        needed[node] = names = [name for name in node.schema if name in wanted[node]]
        if isinstance(node, Reuse):
            wanted[node.plan].update(node.columns[name] for name in names)
        for place, child in enumerate(node.inputs):
            wanted[child].update(_read(node, place, names))
    return needed


def computed(node: Adding, needed: Collection[str]) -> Mapping[str, Value]:
    return _chosen(node.columns, needed, at_least_one=isinstance(node, Explode))


def called(node: Aggregate, needed: Collection[str]) -> Mapping[str, Value]:
    return _chosen(node.calls, needed, at_least_one=not node.keys)


def _read(node: Node, place: int, needed: list[str]) -> list[str]:
    match node:
        case Adding():
            return [*needed, *columns_in(computed(node, needed).values())]
        case Aggregate():
            return columns_in([*node.keys.values(), *called(node, needed).values()])
        case Union():
            return columns_in(node.columns[name][place] for name in needed)
    return [*needed, *columns_in(node.values)]


def _chosen(
    columns: Mapping[str, Value], needed: Collection[str], *, at_least_one: bool
) -> Mapping[str, Value]:
    chosen = {name: value for name, value in columns.items() if name in needed}
    return chosen if chosen or not at_least_one else dict([next(iter(columns.items()))])
