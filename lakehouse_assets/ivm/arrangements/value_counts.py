"""How often each value occurs in each group, from which its holistic aggregates follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.ivm.algebra.holistic import Distinct
from lakehouse_assets.ivm.algebra.multisets import WEIGHT, Change, collect_small, tally
from lakehouse_assets.ivm.algebra.totals import HELD, STALE, Measure
from lakehouse_assets.ivm.arrangements.ranking import GROUP, Ranking
from lakehouse_assets.ivm.arrangements.store import VALUE, Arrangements, weighted
from lakehouse_assets.ivm.errors import Unprovable

_ALL = "__lh_all"
_BEFORE = "__lh_before"


@dataclass(frozen=True, eq=False)
class ValueCounts:
    """The counts of one value, without its nulls, for all of the measures that share it."""

    name: str
    keys: Mapping[str, pl.Expr]
    measures: Sequence[Measure]

    @property
    def is_for_extremes(self) -> bool:
        """Then it is of no use until a minimum or a maximum is removed."""
        return all(measure.is_extreme for measure in self.measures)

    def build(self, store: Arrangements, rows: pl.LazyFrame) -> None:
        counts = self._counted(rows.with_columns(pl.lit(1, pl.Int64).alias(WEIGHT))).collect()
        store.add(self.name, counts, [*self._keys, VALUE])
        if self._ranking.measures:
            self._ranking.build(store, counts)

    def update(self, store: Arrangements, change: Change, totals: pl.DataFrame) -> pl.DataFrame:
        """Take in the change, and put right the measures in the touched groups' accumulators."""
        (counts,) = collect_small(self._counted(weighted(change).lazy()))
        groups = totals.with_columns(pl.lit(0).alias(_ALL)).with_row_index(GROUP)
        settled = []
        if distinct := [it.part(HELD) for it in self.measures if isinstance(it, Distinct)]:
            gained = self._gained(store, counts, groups)
            settled += [part.fill_null(0) + gained for part in distinct]
        store.add(self.name, counts, [*self._keys, VALUE])
        if (ranking := self._ranking).measures:
            asked = totals[STALE] | any(not it.is_extreme for it in ranking.measures)
            results = ranking.update(store, groups, counts, asked)
            for measure, result in zip(ranking.measures, results, strict=False):
                part = measure.part("extreme" if measure.is_extreme else HELD)
                settled.append(pl.when(~asked).then(part).otherwise(result))
        return totals.with_columns(settled)

    @property
    def _keys(self) -> list[str]:
        return list(self.keys) or [_ALL]

    @property
    def _ranking(self) -> Ranking:
        ranked = [measure for measure in self.measures if not isinstance(measure, Distinct)]
        return Ranking(self.name, self._keys, ranked)

    def _counted(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        columns = {**(self.keys or {_ALL: pl.lit(0)}), VALUE: self.measures[0].counted}
        values = rows.select(*(value.alias(name) for name, value in columns.items()), WEIGHT)
        return tally(values.drop_nulls(VALUE)).sort(*columns)

    def _gained(self, store: Arrangements, counts: pl.DataFrame, groups: pl.DataFrame) -> pl.Series:
        """For each group, how many more distinct values it has after a change."""
        before = store.find(self.name, counts.drop(WEIGHT))
        both = pl.concat(
            [before.with_columns(pl.col(WEIGHT).alias(_BEFORE)), counts], how="diagonal"
        )
        sums = both.group_by(*self._keys, VALUE).agg(pl.sum(WEIGHT, _BEFORE))
        if (sums[WEIGHT] < 0).any():
            raise Unprovable("a value to be removed is not in an operator's state")
        gain = (pl.col(WEIGHT).sign() - pl.col(_BEFORE).sign()).sum()
        gains = sums.group_by(self._keys).agg(gain)
        aligned = groups.select(self._keys).join(
            gains, self._keys, "left", nulls_equal=True, maintain_order="left"
        )
        return aligned[WEIGHT].fill_null(0)
