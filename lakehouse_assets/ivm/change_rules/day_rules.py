"""The change rule for a turn of the day: the rows that a row-wise step now treats otherwise."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from lakehouse_assets.ivm.algebra.evaluation import run
from lakehouse_assets.ivm.algebra.multisets import Change, collect_small, consolidate
from lakehouse_assets.ivm.algebra.nodes import (
    Join,
    Node,
    RowWise,
    Source,
    Span,
    Turn,
    Union,
    conformed,
)
from lakehouse_assets.ivm.change_rules import join_rules
from lakehouse_assets.ivm.change_rules.flow import Flow


def change(flow: Flow, node: Node, turn: Turn) -> Change:
    """The input's change as the old day saw it, and then what the new day does to the new rows."""
    (child,), needed = node.inputs, flow.plan.needed[node]

    def as_before(rows: pl.DataFrame) -> pl.LazyFrame:
        return turn.apply(conformed(rows.lazy(), child.schema), ()).select(needed)

    moved = flow.change(child)
    found = _within(flow, child, turn.spans)
    if turn.differs is not None:
        found = conformed(found, child.schema).filter(turn.differs).select(flow.plan.needed[child])
    turned = found.collect()
    added = pl.concat([as_before(moved.added), run(flow.plan, node, [turned.lazy()])])
    removed = pl.concat([as_before(moved.removed), as_before(turned)])
    return consolidate(*collect_small(added, removed))


def _within(flow: Flow, node: Node, spans: Sequence[Span]) -> pl.LazyFrame:
    """Some of the node's current rows: at least those in one of the spans, or all with no span."""
    if not spans:
        return flow.rows(node, None)
    if isinstance(node, Source):
        where = pl.any_horizontal(pl.col(it.column).is_between(it.low, it.high) for it in spans)
        return flow.tables.matching(node.number, flow.plan.needed[node], where)
    if isinstance(node, Union):
        parts = [_within(flow, it, spans if _has(it, node, spans) else ()) for it in node.inputs]
        return run(flow.plan, node, parts)
    origins = [node.passes[it.column] for it in spans if it.column in node.passes]
    if len(origins) == len(spans) and len({side for side, _ in origins}) == 1:
        side = origins[0][0]
        own = [replace(it, column=name) for it, (_, name) in zip(spans, origins, strict=True)]
        if isinstance(node, RowWise):
            return run(flow.plan, node, [_within(flow, node.inputs[0], own)])
        if isinstance(node, Join) and side in node.linear_sides:
            return join_rules.with_partners(flow, node, side, _within(flow, node.inputs[side], own))
    return flow.rows(node, None)


def _has(child: Node, union: Union, spans: Sequence[Span]) -> bool:
    return all(child.schema.get(it.column) == union.schema[it.column] for it in spans)
