"""An operator's input rows by its keys, so that a key's rows lie together."""

from dataclasses import dataclass

import polars as pl

from lakehouse_assets.ivm.algebra.multisets import WEIGHT, Change, by_sign, tally
from lakehouse_assets.ivm.algebra.nodes import Keyed
from lakehouse_assets.ivm.arrangements.store import Arrangements, present, weighted


@dataclass(frozen=True, eq=False)
class Groups:
    name: str
    node: Keyed

    def build(self, store: Arrangements, rows: pl.LazyFrame) -> None:
        counted = rows.with_columns(pl.lit(1, pl.Int64).alias(WEIGHT))
        self._add(store, (tally(counted) if self.node.most_copies else counted).collect())

    def update(self, store: Arrangements, change: Change, keys: pl.DataFrame) -> pl.DataFrame:
        """Take in the change, and return the rows that these keys have now."""
        self._add(store, weighted(change))
        wanted = keys.select(pl.col(own).alias(name) for name, own in self._columns.items())
        found = present(store.find(self.name, wanted).select(*change.added.columns, WEIGHT))
        return by_sign(found.with_columns(pl.col(WEIGHT).clip(0, self.node.most_copies))).added

    @property
    def _columns(self) -> dict[str, str]:
        """The column that holds each key, with the key's name.

        They are sorted, since the order of `unique`'s keys can change under one fingerprint.
        """
        keys = enumerate(self.node.keys.items())
        return dict(sorted((key.column or f"__lh_by{n}", name) for n, (name, key) in keys))

    def _add(self, store: Arrangements, rows: pl.DataFrame) -> None:
        keys = [self.node.keys[own].value.alias(name) for name, own in self._columns.items()]
        order, keyed = list(self._columns), rows.drop(WEIGHT).with_columns(*keys, rows[WEIGHT])
        store.add(self.name, keyed.sort(order), order)
