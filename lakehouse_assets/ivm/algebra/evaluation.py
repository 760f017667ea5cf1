"""Evaluates nodes on whole inputs, reading only the columns that the view needs."""

from collections.abc import Callable, Iterator, Sequence

import polars as pl

from lakehouse_assets.ivm.algebra.nodes import (
    Constant,
    Join,
    Keyed,
    Node,
    RowWise,
    Source,
    Union,
    conformed,
    in_order,
)
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan

Scan = Callable[[int, Sequence[str]], pl.LazyFrame]
"""Scans the given columns of the input with the given number."""


def run(plan: ViewPlan, node: Node, inputs: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
    """Apply `node` to its inputs and keep the needed columns, plus a `Keyed` node's keys."""
    needed = plan.needed[node]
    if isinstance(node, Union):
        schema = {name: node.schema[name] for name in needed}
        return pl.concat([conformed(rows, schema).select(needed) for rows in inputs])
    if picks := plan.picks.get(node):
        rows = conformed(inputs[0], {it: node.inputs[0].schema[it] for it in picks.values()})
        return rows.select(pl.col(own).alias(name) for name, own in picks.items())
    # Polars prunes what is not needed, so nulls can stand in for it.
    whole = [conformed(rows, child.schema) for rows, child in zip(inputs, node.inputs, strict=True)]
    if isinstance(node, Keyed) and (summary := plan.summaries.get(node)):
        return summary.finish(summary.accumulate(whole[0])).select(needed)
    if isinstance(node, Join | Keyed) and node.breaks_ties:
        last = node.inputs[-1]
        whole[-1] = in_order(whole[-1], last.order.keys, plan.needed[last])
    match node:
        case RowWise():
            return node.apply(whole[0], ()).select(needed)
        case Join():
            return node.apply(*whole).select(needed)
        case Keyed():
            hidden = [name for name in node.keys if name not in node.schema]
            keys = [node.keys[name].value.alias(name) for name in hidden]
            return node.apply(whole[0].with_columns(keys), hidden).select(*needed, *hidden)
    raise TypeError(node)


def prefiltered(plan: ViewPlan, node: Keyed, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Reduce one slice of the input to the rows that can reach the operator's result."""
    assert node.thin is not None
    (child,) = node.inputs
    rows, needed = conformed(rows, child.schema), plan.needed[child]
    rows = in_order(rows, child.order.keys, needed) if node.breaks_ties else rows
    keys = [key.value.alias(name) for name, key in node.keys.items() if name not in node.schema]
    return node.thin(rows.with_columns(keys)).select(needed)


def state_of(plan: ViewPlan, node: Keyed, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Compute a keyed operator's state from these input rows."""
    if node not in plan.totals:
        return run(plan, node, [rows])
    return plan.totals[node].accumulate(conformed(rows, node.inputs[0].schema))


def rows_of(plan: ViewPlan, node: Keyed, state: pl.LazyFrame) -> pl.LazyFrame:
    rows = plan.totals[node].finish(state) if node in plan.totals else state
    return rows.select(plan.needed[node])


def evaluate(plan: ViewPlan, scan: Scan) -> tuple[pl.LazyFrame, dict[Keyed, pl.DataFrame]]:
    """Compute the view and its operator state from scratch."""
    states: dict[Keyed, pl.DataFrame] = {}
    return dict(each_operator(plan, scan, states))[plan.root], states


def each_operator(
    plan: ViewPlan, scan: Scan, states: dict[Keyed, pl.DataFrame] | None = None
) -> Iterator[tuple[Node, pl.LazyFrame]]:
    """Yield each node with its rows, inputs first. `states` gets the operator state it lacks."""
    frames: dict[Node, pl.LazyFrame] = {}
    for node in plan.nodes:
        inputs = [frames[child] for child in node.inputs]
        if isinstance(node, Source):
            frames[node] = scan(node.number, plan.needed[node])
        elif isinstance(node, Constant):
            frames[node] = node.frame.select(plan.needed[node])
        elif isinstance(node, Keyed) and node in plan.stateful and states is not None:
            if node not in states:
                states[node] = state_of(plan, node, inputs[0]).collect()
            frames[node] = rows_of(plan, node, states[node].lazy())
        else:
            frames[node] = run(plan, node, inputs).select(plan.needed[node])
        yield node, frames[node]


def broken_premise(plan: ViewPlan, scan: Scan) -> str | None:
    """The reason for a rebuild, if an input row violates an operator's premise."""
    premises = [(n.inputs[0], n.premise) for n in plan.nodes if isinstance(n, Keyed) and n.premise]
    frames = dict(each_operator(plan, scan)) if premises else {}
    for child, premise in premises:
        if frames[child].filter(premise.is_broken).head(1).collect().height:
            return premise.obstacle
    return None
