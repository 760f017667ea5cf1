"""Inputs and operator state in memory, so that the change rules can run without tables."""

from collections.abc import Sequence

import polars as pl

from lakehouse_assets.ivm.algebra.multisets import Change, consolidate, having_keys, lacking_keys
from lakehouse_assets.ivm.algebra.nodes import Join, Keyed
from lakehouse_assets.ivm.arrangements.store import Arrangements
from lakehouse_assets.ivm.change_rules.keyed_rules import Replacement
from lakehouse_assets.ivm.change_rules.propagation import Outcome
from lakehouse_assets.ivm.errors import Unprovable


class CountingValues(Arrangements):
    """Arranges for holistic aggregates, whose results are then ours and not Polars' own."""

    def is_worth(self, node: Keyed | Join) -> bool:
        return isinstance(node, Keyed) and node.summary is not None


class InMemoryTables:
    """`Tables` over two versions of the inputs, with the operator state of the earlier one."""

    def __init__(
        self,
        before: Sequence[pl.DataFrame],
        now: Sequence[pl.DataFrame],
        states: dict[Keyed, pl.DataFrame],
        arrangements: Arrangements,
    ) -> None:
        self._before, self._now, self._states = before, now, states
        self.arrangements = arrangements

    def change(self, source: int, columns: Sequence[str]) -> Change:
        return consolidate(self._now[source][list(columns)], self._before[source][list(columns)])

    def rows(self, source: int, columns: Sequence[str], keys: pl.DataFrame | None) -> pl.LazyFrame:
        return _narrowed(self._now[source][list(columns)], keys)

    def matching(self, source: int, columns: Sequence[str], where: pl.Expr) -> pl.LazyFrame:
        return self.rows(source, columns, None).filter(where)

    def is_tiny(self, source: int) -> bool:
        return False  # The lookups are among what is checked.

    def state(self, node: Keyed, keys: pl.DataFrame | None) -> pl.LazyFrame:
        return _narrowed(self._states[node], keys)

    def states_after(self, outcome: Outcome) -> dict[Keyed, pl.DataFrame]:
        changed = {
            node: apply_change(self._states[node], it) for node, it in outcome.states.items()
        }
        return self._states | changed


def apply_change(rows: pl.DataFrame, change: Change | Replacement) -> pl.DataFrame:
    if isinstance(change, Replacement):
        kept = rows.clear() if change.keys is None else lacking_keys(rows, change.keys)
        return pl.concat([kept, change.rows])
    left = consolidate(rows, change.removed)
    if left.removed.height:
        raise Unprovable("a row to be removed is not in the view")
    return pl.concat([left.added, change.added])


def _narrowed(rows: pl.DataFrame, keys: pl.DataFrame | None) -> pl.LazyFrame:
    return rows.lazy() if keys is None else having_keys(rows.lazy(), keys)
