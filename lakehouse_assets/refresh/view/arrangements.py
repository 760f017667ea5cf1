"""A view's stored arrangements, and which of its operators are worth one."""

from collections.abc import Mapping, Sequence
from functools import partial

import polars as pl

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.operations import sorted_runs
from lakehouse_assets.delta.scan.index_search import indexed_key
from lakehouse_assets.delta.scan.scanning import reader
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.algebra.evaluation import Scan, each_operator
from lakehouse_assets.ivm.algebra.nodes import Join, Keyed, Node, Source, Union
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.arrangements.choice import (
    arrange,
    arranged_input,
    arrangements_of,
    lacking,
)
from lakehouse_assets.ivm.arrangements.store import Arrangements
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.view.locality import lies_in_order
from lakehouse_assets.state.records import Parts

# A smaller input is sooner read than arranged. A larger one would not be sorted in memory.
_FEWEST_ROWS = 200_000
_MOST_VALUES = 100_000_000


class StoredArrangements(Arrangements):
    """`operators` is the operator state. Without `may_build`, none is added to those in `parts`."""

    def __init__(
        self,
        log: Log,
        plan: ViewPlan,
        inputs: Sequence[Input],
        parts: Mapping[str, Parts],
        operators: Mapping[Keyed, Parts],
        *,
        may_build: bool,
    ) -> None:
        super().__init__()
        self._log, self._plan, self._inputs, self._may_build = log, plan, inputs, may_build
        self.parts = dict(parts)
        self.state_rows = {node: sum(it.rows for it in own) for node, own in operators.items()}

    def __contains__(self, name: str) -> bool:
        return name in self.parts or name in self.added

    def stored(self, name: str, wanted: pl.DataFrame | None) -> list[pl.DataFrame]:
        return sorted_runs.find(self._log, self.parts.get(name, ()), wanted)

    def is_worth(self, node: Keyed | Join) -> bool:
        child = arranged_input(node)
        rows = self._rows(child)
        if not self._may_build:
            return False
        if isinstance(node, Keyed) and node.reach:  # A reserve is small, and soon pays.
            return rows >= _FEWEST_ROWS // 10 and abs(node.reach) <= max(rows // 100, 100)
        if rows < _FEWEST_ROWS:
            return False
        if isinstance(node, Join):
            keys = node.keys[1 - node.linear_sides[0]]
            columns = {key.column for key in keys if key.column}
            return rows * len(keys) <= _MOST_VALUES and not self._is_found_by(child, columns)
        if rows * len(self._plan.needed[child]) > _MOST_VALUES:
            return False
        columns = {key.column for key in node.keys.values() if key.column}
        return node in self._plan.summaries or not self._is_found_by(child, columns)

    def sizes(self) -> dict[Keyed, int | None]:
        """The operators that are or will be arranged, with their arrangement's rows if known."""
        sizes: dict[Keyed, int | None] = {}
        for node in self._plan.nodes:
            if isinstance(node, Keyed) and not node.totals:
                for each in arrangements_of(self._plan, node)[:1]:
                    if each.name in self.parts:
                        sizes[node] = sum(part.rows for part in self.parts[each.name])
                    elif (node.summary or node.reach) and self.is_worth(node):
                        sizes[node] = None
        return sizes

    def build(
        self, transaction: Transaction, scan: Scan, states: Mapping[Keyed, pl.DataFrame]
    ) -> Mapping[str, Parts]:
        """Arrange the inputs of a view that has just been computed, with these states."""
        plan = self._plan
        nodes = (node for node in plan.nodes if isinstance(node, Keyed | Join))
        wanted = {node: it for node in nodes if (it := lacking(plan, node, self, extremes=False))}
        frames = dict(each_operator(plan, scan, dict(states))) if wanted else {}
        for node, missing in wanted.items():
            arrange(missing, self, frames[arranged_input(node)], partial(self.stage, transaction))
        return self.parts

    def stage(self, transaction: Transaction) -> None:
        """Move what has been added into `parts`."""
        while self.added:
            name, added = self.added.popitem()
            before, order = self.parts.get(name, ()), self.orders[name]
            self.parts[name] = sorted_runs.with_rows(transaction, before, added, order)

    def _rows(self, node: Node) -> int:
        """The size of the largest table or state that has to be read for the node's rows."""
        if isinstance(node, Source):
            return self._inputs[node.number].rows
        if isinstance(node, Keyed) and node in self.state_rows:
            return self.state_rows[node]
        return max(map(self._rows, node.inputs), default=0)

    def _is_found_by(self, node: Node, columns: set[str]) -> bool:
        """Whether that table or state is ordered or indexed by some of the node's `columns`."""
        if isinstance(node, Source):
            table = self._inputs[node.number].snapshot
            is_indexed = bool(indexed_key(reader(table, columns), table.files))
            return is_indexed or any(lies_in_order(table, it) for it in columns)
        if isinstance(node, Keyed):
            return node.shown_keys.get(next(iter(node.keys), "")) in columns
        if not node.inputs:
            return False
        number, child = max(enumerate(node.inputs), key=lambda pair: self._rows(pair[1]))
        if isinstance(node, Union):
            return self._is_found_by(child, columns & set(child.schema))
        origins = (node.passes[name] for name in columns if name in node.passes)
        return self._is_found_by(child, {name for side, name in origins if side == number})
