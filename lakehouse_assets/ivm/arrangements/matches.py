"""How many rows have each key, on the side of a join that decides whether a row has a match."""

from dataclasses import dataclass

import polars as pl

from lakehouse_assets.ivm.algebra.multisets import WEIGHT, Change, collect_small, having_keys
from lakehouse_assets.ivm.algebra.nodes import Join
from lakehouse_assets.ivm.arrangements.store import Arrangements, weighted
from lakehouse_assets.ivm.errors import Unprovable


@dataclass(frozen=True, eq=False)
class Matches:
    """For a left, right, semi or anti join. `side` is the one in which it is not linear."""

    name: str
    node: Join
    side: int

    def build(self, store: Arrangements, rows: pl.LazyFrame) -> None:
        # Not `select`, which would give one row where all keys are constants.
        counted = rows.with_columns(**self._keys, **{WEIGHT: pl.lit(1, pl.Int64)})
        store.add(self.name, self._summed(counted).collect(), list(self._keys))

    def update(self, store: Arrangements, change: Change) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Take in the change, and return stand-ins for its keys' rows after it and before it.

        The rows that stay join alike both times, and count only by being there. So any one row
        with their key stands for them.
        """
        names, keyed = list(self._keys), weighted(change).with_columns(**self._keys)
        counts = keyed.select(*names, WEIGHT)
        before = store.find(self.name, counts.select(names).unique())
        staying = self._summed(pl.concat([before, counts.filter(pl.col(WEIGHT) < 0)]).lazy())
        kept, moved = collect_small(staying, self._summed(counts.lazy()))
        if (kept[WEIGHT] < 0).any():
            raise Unprovable("a key to be removed is not in a join's state")
        store.add(self.name, moved, names)
        stand_ins = having_keys(keyed.unique(names), kept.select(names)).select(
            change.added.columns
        )
        return pl.concat([change.added, stand_ins]), pl.concat([change.removed, stand_ins])

    def present(self, store: Arrangements, keys: pl.DataFrame) -> pl.LazyFrame:
        """Those of the keys that some row has. Each key of the side is one of their columns."""
        columns = dict(
            zip(self._keys, (it.column for it in self.node.keys[self.side]), strict=True)
        )
        wanted = pl.DataFrame({name: keys[str(own)] for name, own in columns.items()})
        counts = self._summed(store.find(self.name, wanted).lazy())
        return counts.select(pl.col(name).alias(str(own)) for name, own in columns.items())

    @property
    def _keys(self) -> dict[str, pl.Expr]:
        return {f"__lh_by{n}": key.value for n, key in enumerate(self.node.keys[self.side])}

    def _summed(self, counts: pl.LazyFrame) -> pl.LazyFrame:
        sums = counts.group_by(*self._keys).agg(pl.sum(WEIGHT))
        return sums.filter(pl.col(WEIGHT) != 0).sort(*self._keys)
