"""Which arrangements each operator can have."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.errors import DataError
from lakehouse_assets.ivm.algebra.holistic import Holistic, is_orderable
from lakehouse_assets.ivm.algebra.multisets import WEIGHT, Change, by_sign
from lakehouse_assets.ivm.algebra.nodes import Join, Keyed, Node, conformed
from lakehouse_assets.ivm.algebra.totals import Measure, Totals
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.arrangements.groups import Groups
from lakehouse_assets.ivm.arrangements.matches import Matches
from lakehouse_assets.ivm.arrangements.reserve import Reserve
from lakehouse_assets.ivm.arrangements.store import Arrangements, in_key_order, present, weighted
from lakehouse_assets.ivm.arrangements.value_counts import ValueCounts


@dataclass(frozen=True, eq=False)
class Accumulators:
    """The running totals of an aggregate whose own state is only its rows."""

    name: str
    node: Keyed
    totals: Totals

    def build(self, store: Arrangements, rows: pl.LazyFrame) -> None:
        totals = self.totals.accumulate(conformed(rows, self.node.inputs[0].schema)).collect()
        self._add(store, totals.with_columns(pl.lit(1, pl.Int64).alias(WEIGHT)))

    def find(self, store: Arrangements, keys: pl.DataFrame | None) -> pl.DataFrame:
        return by_sign(present(store.find(self.name, keys))).added

    def replace(self, store: Arrangements, old: pl.DataFrame, new: pl.DataFrame) -> None:
        self._add(store, weighted(Change(new, old)))

    def _add(self, store: Arrangements, rows: pl.DataFrame) -> None:
        store.add(self.name, in_key_order(rows, list(self.node.keys)), list(self.node.keys))


Arrangement = Accumulators | Groups | Matches | Reserve | ValueCounts


def arrangements_of(plan: ViewPlan, node: Keyed | Join) -> list[Arrangement]:
    """Those other than value counts come first. Their names start with the node's number."""
    name = str(plan.nodes.index(node))
    if isinstance(node, Join):
        return [counts] if (counts := matches_of(plan, node)) else []
    if not all(is_orderable(key.dtype) for key in node.keys.values()):
        return []
    if node in plan.totals:
        return [*_value_counts(name, plan.totals[node])]
    if summary := plan.summaries.get(node):
        return [Accumulators(f"{name}.totals", node, summary), *_value_counts(name, summary)]
    if node.reach:
        return [Reserve(f"{name}.top", node, node.reach)]
    return [Groups(f"{name}.rows", node)] if node.keys else []


def matches_of(plan: ViewPlan, join: Join) -> Matches | None:
    if join.how not in ("left", "right", "semi", "anti") or not _has_exact_keys(join):
        return None
    return Matches(f"{plan.nodes.index(join)}.matches", join, 1 - join.linear_sides[0])


def arranged_input(node: Keyed | Join) -> Node:
    return node.inputs[0 if isinstance(node, Keyed) or node.how == "right" else 1]


def lacking(
    plan: ViewPlan, node: Keyed | Join, store: Arrangements, *, extremes: bool
) -> list[Arrangement]:
    """Those that are worth building. Only with `extremes`, any that serve just `min` and `max`."""
    missing = [
        each
        for each in arrangements_of(plan, node)
        if each.name not in store
        and (extremes or not (isinstance(each, ValueCounts) and each.is_for_extremes))
    ]
    return missing if missing and store.is_worth(node) else []


def arrange(
    missing: Sequence[Arrangement],
    store: Arrangements,
    rows: pl.LazyFrame,
    after_each: Callable[[], None] = lambda: None,
) -> None:
    """Build what one operator lacks from its input's rows.

    None is built if the function fails on a row, which Polars may spare by moving a later filter.
    """
    for each in missing:
        try:
            each.build(store, rows)
        except (pl.exceptions.PolarsError, DataError):
            if each is missing[0]:
                return
            raise  # Accumulators would be wrong without their value counts.
        after_each()


def _has_exact_keys(join: Join) -> bool:
    """Whether rows match on equal keys alone, with no cast, and may do so more than once."""
    pairs = [(left.dtype, right.dtype) for left, right in zip(*join.keys, strict=True)]
    is_exact = all(
        (left == right and is_orderable(left)) or (left.is_integer() and right.is_integer())
        for left, right in pairs
    )
    is_exact = is_exact and not join.has_residual
    return bool(pairs) and is_exact and 1 - join.linear_sides[0] not in join.unique_sides


def _value_counts(name: str, totals: Totals) -> Iterator[ValueCounts]:
    left: list[Measure] = [
        it
        for it in totals.measures
        if isinstance(it, Holistic) or (it.is_extreme and is_orderable(it.value_dtype))
    ]
    while left:
        shared = [it for it in left if it.counted.meta.eq(left[0].counted)]
        left = [it for it in left if it not in shared]
        yield ValueCounts(f"{name}.{shared[0].name.removeprefix('__lh_')}", totals.keys, shared)
