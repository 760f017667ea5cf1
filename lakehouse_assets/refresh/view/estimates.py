"""Estimating the cost of an incremental refresh and of a rebuild, from row counts. No I/O.

The unit is reading one value. The weights are fitted to `benchmarks/strategies.py`.
"""

from collections.abc import Mapping

from lakehouse_assets.ivm.algebra.nodes import Join, Keyed, Node, RowWise, Source, Turn, bottom_up
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan

_READ = 1.0
_CONSOLIDATE = 11.0
_COMPARE = 6.0
_FIND_AND_MARK = 10.0
_OPERATE = 1.0
_WRITE = 6.0
_ARRANGE = 30.0
_MANY_PARTNERS = 100
# Less takes no longer than a commit.
_NOTICED = 1e6


def estimate(
    plan: ViewPlan,
    rows: Mapping[int, int],
    changed: Mapping[int, int],
    stored: int,
    arranged: Mapping[Keyed, int | None],
    states: Mapping[Keyed, int],
    turns: Mapping[Node, Turn],
) -> dict[str, float]:
    """`rows` and `changed` are by input; `stored` is the size of the view.

    `arranged` has the operators that need not search their inputs, with the rows that they keep.
    `states` has the rows of operator state, and `turns` the steps for which the day has turned.
    """
    size: dict[Node, float] = {}
    share: dict[Node, float] = {}  # Change rows for each row: 2 if every row is updated.
    rebuild = incremental = 0.0
    for node in plan.nodes:
        width = len(plan.needed[node])
        if isinstance(node, Source):
            size[node] = max(rows[node.number], 1)
            share[node] = changed[node.number] / size[node]
            rebuild += size[node] * width * _READ
            incremental += changed[node.number] * width * (_READ + _CONSOLIDATE)
            continue
        size[node] = max((size[child] for child in node.inputs), default=1)
        share[node] = sum(share[child] for child in node.inputs)
        if node in turns and turns[node].differs is None:
            share[node] = 2
            incremental += size[node] * width * (_READ + 2 * _CONSOLIDATE)
        if isinstance(node, Join) and not node.keys[0]:
            # Whatever a one-row aggregate becomes, it meets every row of the other side again.
            for one, other in (node.inputs, node.inputs[::-1]):
                if one.is_one_row and share[one] and not other.is_one_row:
                    size[node] = size[other]
                    incremental += _reading(plan, other, size)
                    if not plan.only_tests(node):
                        share[node] = 2
                        incremental += size[node] * width * 2 * _CONSOLIDATE
        if isinstance(node, Join) and node.keys[0]:
            incremental += _meeting_again(plan, node, size, share)
        if isinstance(node, Join | Keyed):
            values = sum(size[child] * len(plan.needed[child]) for child in node.inputs)
            rebuild += values * _OPERATE
            incremental += values * _OPERATE * share[node]
        if isinstance(node, Keyed) and node in arranged:
            # Filters and joins may have left it far fewer rows than the inputs have.
            kept = min(arranged[node] or size[node], size[node]) / size[node]
            if node.summary:
                incremental += values * share[node] * _ARRANGE
            elif not node.reach:
                touched = min(1, share[node] * kept * size[node] / max(stored, 1))
                incremental += values * kept * (touched * _CONSOLIDATE + share[node] * _ARRANGE)
        elif isinstance(node, Keyed) and node.totals is None and share[node]:
            incremental += (
                values * (_READ + _OPERATE) * min(1, share[node] * size[node] / max(stored, 1))
            )
        if isinstance(node, Keyed) and "group_by" in node.label:
            groups = min(size[node], max(states.get(node, stored), 1))
            # A key alone changes only when its last row goes or its first comes.
            spread = size[node] / groups if _shows_measures(plan, node) else 1
            share[node], size[node] = min(2, share[node] * spread), groups
        elif isinstance(node, Keyed) and node.is_aggregate:
            size[node] = 1
    values, touched = stored * len(plan.root.schema), min(share[plan.root], 2)
    rebuild += values * (_WRITE + 2 * _COMPARE + touched * _WRITE)
    incremental += values * touched * (_FIND_AND_MARK + 1.5 * _WRITE)
    return {"incremental": round(incremental), "rebuild": round(rebuild)}


def _meeting_again(
    plan: ViewPlan, join: Join, size: Mapping[Node, float], share: Mapping[Node, float]
) -> float:
    """The cost of a few groups that change, and so meet many finer groups again.

    Only operator state tells how many those are. A table's filters may leave any share of it.
    """

    def groups(side: Node) -> float:
        return max((size[it] for it in bottom_up(side) if isinstance(it, Keyed)), default=0)

    for few, many in (join.inputs, join.inputs[::-1]):
        if groups(few) and size[few] * _MANY_PARTNERS < (rows := groups(many)):
            pairs = rows * len(plan.needed[join]) * 2 * _CONSOLIDATE
            cost = min(1, share[few]) * (_reading(plan, many, size) + pairs)
            return cost if cost > _NOTICED else 0
    return 0


def _shows_measures(plan: ViewPlan, node: Keyed) -> bool:
    """Whether an aggregate's values outlast the row-wise steps after it, as in no INTERSECT."""
    last: Node = node
    values = set(plan.needed[node]) - set(node.keys)
    while len(readers := plan.readers[last]) == 1 and isinstance(last := readers[0], RowWise):
        read = {name: {it for _, it in last.lineage[name]} for name in plan.needed[last]}
        values = {name for name, columns in read.items() if columns & values}
    return bool(values)


def _reading(plan: ViewPlan, node: Node, size: Mapping[Node, float]) -> float:
    """The cost of all of a node's rows, from the inputs and the operator state below it."""
    own = size[node] * len(plan.needed[node])
    if isinstance(node, Source | Keyed):
        return own * _READ
    below = sum(_reading(plan, child, size) for child in node.inputs)
    return below + own * _OPERATE * isinstance(node, Join)
