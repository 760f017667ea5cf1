"""Showing that a function of several feeds gives the same rows if it gets one feed at a time."""

from collections.abc import Mapping

from lakehouse_assets.ivm.algebra.nodes import Join, Node, Source, bottom_up
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.streaming.arrival import check_splittable


def check_separable(root: Node, names: Mapping[int, str]) -> None:
    """Raise `Unprovable` unless each row comes of one row of one feed. `names` are by number."""
    fed: dict[Node, set[int]] = {}
    for node in bottom_up(root):
        own = {node.number} if isinstance(node, Source) else set()
        fed[node] = own.union(*(fed[child] for child in node.inputs))
        if isinstance(node, Join) and all(map(fed.get, node.inputs)) and len(fed[node]) > 1:
            joined = " and ".join(names[it] for it in sorted(fed[node]))
            raise Unprovable(
                f"it joins {joined}, whose rows would meet only if they came in one refresh"
            )
    if unused := [name for number, name in names.items() if number not in fed[root]]:
        raise Unprovable(f"it does not use {unused[0]}")
    check_splittable(root)
