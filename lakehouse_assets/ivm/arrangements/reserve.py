"""The top rows and those next in line, which move up when top rows are removed."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.ivm.algebra.multisets import Change, by_sign, collect_small, consolidate
from lakehouse_assets.ivm.algebra.nodes import Keyed, SortKey, in_order
from lakehouse_assets.ivm.arrangements.store import Arrangements, present, weighted
from lakehouse_assets.ivm.errors import Unprovable

_SPARE_ROWS = 2000
_IS_EDGE = "__lh_is_edge"


@dataclass(frozen=True, eq=False)
class Reserve:
    """Holds every input row that comes before its edge, a marker. With no edge, it holds all."""

    name: str
    node: Keyed
    reach: int

    def build(self, store: Arrangements, rows: pl.LazyFrame) -> None:
        held = self._cut(self._first(_unmarked(rows)).collect())
        store.add(self.name, weighted(Change(held, held.clear())), ())

    def update(
        self, store: Arrangements, change: Change, everything: Callable[[], pl.LazyFrame]
    ) -> pl.DataFrame:
        """Take in the change, and return rows that have the same top as the whole input."""
        before = by_sign(present(store.find(self.name, None))).added
        added, removed = collect_small(
            *map(_unmarked, (change.added.lazy(), change.removed.lazy()))
        )
        left = consolidate(before, removed)
        self._check_beyond(before.filter(_IS_EDGE), left.removed)
        candidates = pl.concat([left.added, added])
        held = self._cut(*collect_small(self._first(candidates.lazy())))
        if held[_IS_EDGE].any() and held.height <= abs(self.reach):
            held = self._cut(self._first(_unmarked(everything())).collect())
        store.add(self.name, weighted(consolidate(held, before)), ())
        return held.remove(_IS_EDGE).drop(_IS_EDGE)

    @property
    def _size(self) -> int:
        return 2 * abs(self.reach) + _SPARE_ROWS

    def _check_beyond(self, edge: pl.DataFrame, missed: pl.DataFrame) -> None:
        """Removed rows that were not held cannot have come before the edge."""
        if missed.height:
            (first,) = collect_small(self._first(pl.concat([edge, missed]).lazy()).head(1))
            if not consolidate(first.drop(_IS_EDGE), edge.drop(_IS_EDGE)).is_empty:
                raise Unprovable("a row to be removed is not among the top rows")

    def _first(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        # Ties go by the other columns, and the edge comes after the rows that equal it.
        ties = [
            SortKey(pl.col(name), frozenset(), descending=name == _IS_EDGE and self.reach < 0)
            for name in rows.collect_schema()
        ]
        ordered, count = (
            in_order(rows, [*self.node.inputs[0].order.keys, *ties], ()),
            self._size + 1,
        )
        return ordered.tail(count).reverse() if self.reach < 0 else ordered.head(count)

    def _cut(self, ordered: pl.DataFrame) -> pl.DataFrame:
        """End the rows at their edge. Where there are too many, the last becomes the edge."""
        edge = min([self._size, *ordered[_IS_EDGE].arg_true()])
        return ordered.head(edge + 1).with_columns((pl.int_range(pl.len()) == edge).alias(_IS_EDGE))


def _unmarked(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.with_columns(pl.lit(False).alias(_IS_EDGE))
