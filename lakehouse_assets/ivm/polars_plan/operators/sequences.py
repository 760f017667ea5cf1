"""Fuses steps that follow one sort and depend on its order, so that all break its ties alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import polars as pl

from lakehouse_assets.ivm.algebra.nodes import Key, Keyed, Node, Order, Origin, RowWise, SortKey
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.polars_plan.operators.parts import AFTER_TIES

_KEEP_ORDER = ("select", "with_columns", "filter", "rename", "unnest")
# The rows come in their order, so no column need show it.
_AS_THEY_COME = Order((SortKey(pl.lit(0), frozenset()),))


def read_in_sequence(read: Callable[[Node], Node], child: Node) -> Node:
    """Read a step over `child`. If an earlier step has broken ties, it is joined to that one."""
    try:
        return read(child)
    except Unprovable:
        if not (steps := _since_ties(child)):
            raise
        last = read(replace(child, order=_AS_THEY_COME))
        if not (isinstance(last, Keyed) and _can_follow(last)):
            raise
    fused = last
    for step in steps:
        fused = _after(step, fused)
    lost = last.order.lost or (AFTER_TIES if last.order.keys else None)
    return replace(fused, order=Order(lost=lost), breaks_ties=True)


def _since_ties(node: Node) -> list[RowWise | Keyed]:
    """The steps down to the first that broke ties. Empty unless all keep the rows' order."""
    steps = []
    while node.order.lost == AFTER_TIES:
        label = node.label.removeprefix("window in ")
        if not (isinstance(node, RowWise | Keyed) and label in _KEEP_ORDER):
            return []
        steps.append(node)
        node = node.inputs[0]
    return steps


def _can_follow(node: Keyed) -> bool:
    is_known = node.label in ("group_by", "unique", "aggregate") or "window in" in node.label
    return is_known and (node.label != "unique" or all(it.column for it in node.keys.values()))


def _after(first: RowWise | Keyed, then: Keyed) -> Keyed:
    """One operator for both, keyed by the columns that are keys of both."""
    (child,) = first.inputs
    keys = {}
    for name, key in then.keys.items():
        _, column = first.passes.get(key.column or "", (0, None))
        is_shared = isinstance(first, RowWise) or column in (k.column for k in first.keys.values())
        if column and is_shared:
            keys[name] = Key(pl.col(column), child.schema[column], column)

    def apply(rows: pl.LazyFrame, hidden: Sequence[str]) -> pl.LazyFrame:
        return then.apply(first.apply(rows, hidden), hidden)

    def traced(origins: frozenset[Origin]) -> frozenset[Origin]:
        return frozenset().union(*(first.lineage[name] for _, name in origins))

    return Keyed(
        label=then.label,
        schema=then.schema,
        inputs=(child,),
        lineage={name: traced(origins) for name, origins in then.lineage.items()},
        uses=first.uses | traced(then.uses),
        passes={k: first.passes[it] for k, (_, it) in then.passes.items() if it in first.passes},
        divides=first.divides or then.divides,
        zones=first.zones | then.zones,
        keys=keys,
        apply=apply,
        is_aggregate=then.is_aggregate,
    )
