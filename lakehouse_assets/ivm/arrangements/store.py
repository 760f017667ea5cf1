"""Arrangements as the change rules see them: named multisets of rows, read by their order."""

from collections.abc import Sequence

import polars as pl

from lakehouse_assets.ivm.algebra.multisets import WEIGHT, Change, collect_small, having_keys, tally
from lakehouse_assets.ivm.algebra.nodes import Join, Keyed
from lakehouse_assets.ivm.errors import Unprovable

VALUE = "__lh_value"
LOW, HIGH = "__lh_low", "__lh_high"
"""Among the columns of a lookup, the bounds of `VALUE`. Null is no bound."""


class Arrangements:
    """Holds in memory what is added. A subclass adds what earlier refreshes stored.

    Each row has a `WEIGHT`, which is negative where it takes copies away.
    """

    def __init__(self) -> None:
        self.added: dict[str, list[pl.DataFrame]] = {}
        self.orders: dict[str, Sequence[str]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.added

    def is_worth(self, node: Keyed | Join) -> bool:
        """Whether the operator should get an arrangement that it lacks."""
        return False

    def add(self, name: str, rows: pl.DataFrame, order: Sequence[str]) -> None:
        """`rows` are sorted by `order`."""
        self.added.setdefault(name, []).append(rows)
        self.orders[name] = order

    def find(self, name: str, wanted: pl.DataFrame | None) -> pl.DataFrame:
        """The rows that match `wanted` in the first columns of the order. They are not tallied.

        Outside `LOW` and `HIGH` there may be rows too, and those may be incomplete.
        """
        rows = pl.concat([*self.stored(name, wanted), *self.added.get(name, ())])
        return rows if wanted is None else having_keys(rows, wanted.drop(LOW, HIGH, strict=False))

    def stored(self, name: str, wanted: pl.DataFrame | None) -> list[pl.DataFrame]:
        return []


def weighted(change: Change) -> pl.DataFrame:
    sides = (change.added, 1), (change.removed, -1)
    return pl.concat(it.with_columns(pl.lit(n, pl.Int64).alias(WEIGHT)) for it, n in sides)


def tallied(rows: pl.DataFrame) -> pl.DataFrame:
    return collect_small(tally(rows.lazy()))[0]


def present(rows: pl.DataFrame) -> pl.DataFrame:
    """Tally rows that were found, of which none can be there less than no times."""
    counted = tallied(rows)
    if (counted[WEIGHT] < 0).any():
        raise Unprovable("a row to be removed is not in an operator's state")
    return counted


def in_key_order(rows: pl.DataFrame, order: Sequence[str]) -> pl.DataFrame:
    return rows.sort(order) if order else rows
