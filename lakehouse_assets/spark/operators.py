"""Distributing a view's plan over Spark tasks, with a shuffle only where an operator needs one."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.ivm.algebra.evaluation import prefiltered, rows_of, run, state_of
from lakehouse_assets.ivm.algebra.nodes import Constant, Join, Key, Keyed, Node, Source, Union
from lakehouse_assets.ivm.algebra.totals import STALE, Totals
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.spark.distributed_frame import DistributedFrame, chained, combined, constant
from lakehouse_assets.spark.jobs import Jobs
from lakehouse_assets.spark.partitioning import columns_as_keys, comparable, hash_of
from lakehouse_assets.state.records import Parts


class Distribution:
    """A view's plan on Spark. Each keyed operator's job runs at once; `rows` is left to run.

    An operator's state is written once and read back, so that all that follows agrees with it,
    also in a float's last digit and whatever Spark repeats. `scratch` takes the other rows that
    must be computed only once. `is_pure` says that the plan calls no Python.
    """

    def __init__(
        self,
        plan: ViewPlan,
        inputs: Sequence[Snapshot],
        jobs: Jobs,
        scratch: Jobs,
        *,
        is_pure: bool,
    ) -> None:
        self._plan, self._inputs, self._jobs, self._is_pure = plan, inputs, jobs, is_pure
        self.states: dict[Keyed, Parts] = {}
        self.gathering: list[str] = []
        """The operators that had to gather the rows of several tasks into one."""
        readers = Counter(child for node in plan.nodes for child in node.inputs)
        spreads: dict[Node, DistributedFrame] = {}
        for node in plan.nodes:
            spread = self._spread(node, [spreads[child] for child in node.inputs])
            is_read = isinstance(node, Source | Constant) or node in self.states
            if readers[node] > 1 and (spread.exchanges or not (is_pure or is_read)):
                spread, _ = scratch.keep(spread)
            spreads[node] = spread
        self.rows = spreads[plan.root]

    def _spread(self, node: Node, inputs: Sequence[DistributedFrame]) -> DistributedFrame:
        plan, needed = self._plan, self._plan.needed[node]

        def operator(*frames: pl.LazyFrame) -> pl.LazyFrame:
            return run(plan, node, frames).select(needed)

        match node:
            case Source():
                return self._jobs.scan(self._inputs[node.number], needed)
            case Constant():
                return constant(node.frame.select(needed))
            case Union():
                return chained([each.map(operator) for each in inputs])
            case Join():
                return combined(self._aligned(node, inputs), operator)
            case Keyed() if node in plan.stateful:
                state = self._state(node, inputs[0])
                kept, self.states[node] = self._jobs.keep(state, list(node.keys))
                return kept.map(partial(rows_of, plan, node))
            case Keyed():
                return self._grouped(node, inputs[0]).map(operator)
        return inputs[0].map(operator)

    def _state(self, node: Keyed, rows: DistributedFrame) -> DistributedFrame:
        state = partial(state_of, self._plan, node)
        if node not in self._plan.totals or rows.tasks == 1:
            return self._grouped(node, rows).map(state)
        partials = rows.map(state)
        keys = columns_as_keys(partials.schema, list(node.keys))
        return self._by_keys(partials, keys).map(partial(_added_up, self._plan.totals[node]))

    def _grouped(self, node: Keyed, rows: DistributedFrame) -> DistributedFrame:
        # By constants alone, Polars makes a group even of no rows, so an empty task would add one.
        keys = [key for key in node.keys.values() if key.value.meta.root_names()]
        if rows.tasks > 1 and node.thin:
            rows = rows.map(partial(prefiltered, self._plan, node))
        elif rows.tasks > 1 and not keys:
            self.gathering.append(node.label)
        return self._by_keys(rows, keys)

    def _by_keys(self, rows: DistributedFrame, keys: Sequence[Key]) -> DistributedFrame:
        if not keys:
            return rows.shuffled(None, 1)
        return rows.shuffled(hash_of(keys), self._jobs.tasks_for(rows))

    def _aligned(self, node: Join, sides: Sequence[DistributedFrame]) -> list[DistributedFrame]:
        """The sides, so that every row is in a task with all of its partners."""
        keys, tasks = comparable(*node.keys), self._jobs.tasks_for(*sides)
        # A side whose keys are validated must have equal keys in one task.
        may_stay = [side for side in node.linear_sides if side not in node.unique_sides]
        if may_stay:
            stays = max(may_stay, key=lambda side: sides[side].size)
            large, small = sides[stays], sides[1 - stays]
            if small.size <= self._jobs.cluster.broadcast_bytes or not keys[0]:
                is_plain = self._is_pure and not small.exchanges
                copies = small.repeated if is_plain else partial(small.shuffled, None)
                return [large, copies(large.tasks)][:: -1 if stays else 1]
        if not keys[0]:
            self.gathering += [node.label] * (tasks > 1)
            return [side.shuffled(None, 1) for side in sides]
        return [side.shuffled(hash_of(own), tasks) for side, own in zip(sides, keys, strict=True)]


def _added_up(totals: Totals, partials: pl.LazyFrame) -> pl.LazyFrame:
    rows = partials.collect()
    return totals.adjust(rows.clear(), rows, rows.clear()).drop(STALE).lazy()
