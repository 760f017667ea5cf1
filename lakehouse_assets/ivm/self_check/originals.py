"""Runs a plan's original steps in plain Polars, one at a time, with our tie-breaking."""

from collections.abc import Sequence

import polars as pl

from lakehouse_assets.ivm.algebra.multisets import collect_small
from lakehouse_assets.ivm.algebra.nodes import Constant, Join, Keyed, Node, Source, in_order
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan


class OutOfOrderError(Exception):
    """Polars returned a node's rows in another order than the parsed plan claims."""

    def __init__(self, node: Node) -> None:
        self.node = node


def run_originals(plan: ViewPlan, inputs: Sequence[pl.DataFrame]) -> dict[Node, pl.DataFrame]:
    """The rows that Polars computes for each node that has an original step, inputs first."""
    tied = {it.inputs[-1] for it in plan.nodes if isinstance(it, Join | Keyed) and it.breaks_ties}
    frames: dict[Node, pl.DataFrame] = {}

    def visit(node: Node) -> pl.LazyFrame:
        if node not in frames:
            if isinstance(node, Source):
                rows = inputs[node.number].lazy()
            elif isinstance(node, Constant):
                rows = node.frame
            else:
                assert node.original is not None
                given = [visit(child) for child in node.original.inputs]
                for side, key in enumerate(node.sorts_by):
                    (ordered,) = collect_small(given[side].sort(key, maintain_order=True))
                    given[side] = ordered.lazy()
                rows = node.original.run(given)
            (found,) = collect_small(rows)
            frames[node] = _settled(plan, node, found) if node in tied else found
        return frames[node].lazy()

    visit(plan.root)
    return frames


def _settled(plan: ViewPlan, node: Node, rows: pl.DataFrame) -> pl.DataFrame:
    (ordered,) = collect_small(in_order(rows.lazy(), node.order.keys, plan.needed[node]))
    keys = [key.value.alias(str(number)) for number, key in enumerate(node.order.keys)]
    if keys and not rows.select(keys).equals(ordered.select(keys)):
        raise OutOfOrderError(node)
    return ordered
