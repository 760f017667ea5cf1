"""Change rules for aggregates, windows, unique and top rows."""

from dataclasses import dataclass
from functools import partial

import polars as pl

from lakehouse_assets.ivm.algebra.evaluation import state_of
from lakehouse_assets.ivm.algebra.multisets import Change, collect_small, having_keys, without
from lakehouse_assets.ivm.algebra.nodes import Keyed, conformed
from lakehouse_assets.ivm.algebra.small_frames import distinct, kept
from lakehouse_assets.ivm.algebra.totals import ROWS, STALE, Totals
from lakehouse_assets.ivm.arrangements.choice import (
    Accumulators,
    Arrangement,
    arrange,
    arrangements_of,
    lacking,
)
from lakehouse_assets.ivm.arrangements.groups import Groups
from lakehouse_assets.ivm.arrangements.reserve import Reserve
from lakehouse_assets.ivm.arrangements.value_counts import ValueCounts
from lakehouse_assets.ivm.change_rules.flow import Flow
from lakehouse_assets.ivm.errors import Unprovable


@dataclass(frozen=True)
class Replacement:
    """New rows that replace all rows with these keys, or the whole table if `keys` is None."""

    keys: pl.DataFrame | None
    rows: pl.DataFrame


def step(flow: Flow, node: Keyed, change: Change) -> tuple[pl.DataFrame, Replacement]:
    """Return the old and the new state of the keys that a change touches."""
    keys = touched(node, change.both)
    old = flow.collect(flow.tables.state(node, keys))
    if node.totals is not None:
        return old, Replacement(keys, _adjusted(flow, node, flow.plan.totals[node], old, change))
    is_plain_top = node.is_top and not _arranged(flow, node)
    if is_plain_top and having_keys(old, change.removed.select(old.columns)).is_empty():
        candidates = pl.concat([old, change.added], how="diagonal")
        # Ties were broken by all of the input's columns, so the old rows must have them all.
        if candidates.width == old.width:
            new = flow.collect(state_of(flow.plan, node, candidates.lazy()))
            return old, Replacement(None, new)
    return old, renewed(flow, node, change, keys)


def touched(node: Keyed, rows: pl.DataFrame) -> pl.DataFrame | None:
    if node.premise and rows.filter(node.premise.is_broken).height:
        raise Unprovable(node.premise.obstacle)
    if not node.keys:
        return None
    if all(key.column for key in node.keys.values()):
        return distinct(
            pl.DataFrame({name: rows[str(it.column)] for name, it in node.keys.items()})
        )
    values = [key.value.alias(name) for name, key in node.keys.items()]
    return collect_small(rows.lazy().select(values).unique())[0]


def renewed(flow: Flow, node: Keyed, change: Change, keys: pl.DataFrame | None) -> Replacement:
    """The touched keys' new rows, from the operator's arrangement or else from its input."""
    store = flow.tables.arrangements
    match _arranged(flow, node):
        case [Accumulators() as sums, *_]:
            old = sums.find(store, keys)
            new = _adjusted(flow, node, sums.totals, old, change)
            sums.replace(store, old, new)
            rows = sums.totals.finish(new.lazy()).select(flow.plan.needed[node])
            return Replacement(keys, *collect_small(rows))
        case [Groups() as groups] if keys is not None:
            held = groups.update(store, change, keys)
        case [Reserve() as reserve]:
            held = reserve.update(store, change, partial(flow.rows, node.inputs[0], None))
        case _:
            rows = state_of(flow.plan, node, _read(flow, node, keys))
            return Replacement(keys, flow.collect(rows))
    return Replacement(keys, *collect_small(state_of(flow.plan, node, held.lazy())))


def _arranged(flow: Flow, node: Keyed) -> list[Arrangement]:
    return [it for it in arrangements_of(flow.plan, node) if it.name in flow.tables.arrangements]


def _read(flow: Flow, node: Keyed, keys: pl.DataFrame | None) -> pl.LazyFrame:
    """The input's rows with these keys. If it is worth it, this is the last time they are read."""
    store, (child,) = flow.tables.arrangements, node.inputs
    if missing := lacking(flow.plan, node, store, extremes=True):
        arrange(missing, store, flow.rows(child, None))
    plain = {key.column: name for name, key in node.keys.items() if key.column}
    narrowing = None
    if keys is not None and plain:
        narrowing = keys.select(pl.col(name).alias(own) for own, name in plain.items()).unique()
    rows = flow.rows(child, narrowing)
    if keys is not None and len(plain) < len(node.keys):
        # A join whose key calls a UDF deadlocks if that UDF uses Polars, so the keys are columns.
        values = {f"__lh_on{n}": key.value for n, key in enumerate(node.keys.values())}
        rows = rows.with_columns(**values).join(
            keys.lazy(), left_on=list(values), right_on=keys.columns, how="semi", nulls_equal=True
        )
        rows = rows.drop(values)
    return rows


def _adjusted(
    flow: Flow, node: Keyed, totals: Totals, old: pl.DataFrame, change: Change
) -> pl.DataFrame:
    def accumulated(rows: pl.LazyFrame) -> pl.LazyFrame:
        return totals.accumulate(conformed(rows, node.inputs[0].schema))

    sides = collect_small(accumulated(change.added.lazy()), accumulated(change.removed.lazy()))
    merged = totals.adjust(old, *sides)
    if (merged[ROWS] < 0).any():
        raise Unprovable(f"{node.label} was to lose more rows than it had")
    if counted := [it for it in _arranged(flow, node) if isinstance(it, ValueCounts)]:
        for counts in counted:
            merged = counts.update(flow.tables.arrangements, change, merged)
        settled = [measure for counts in counted for measure in counts.measures]
        if all(measure in settled for measure in totals.measures if measure.is_extreme):
            merged = merged.with_columns(totals.is_inexact.alias(STALE))
    if node.keys:
        merged = kept(merged, merged[ROWS] > 0)
    if not merged[STALE].any():
        return without(merged, STALE)
    stale = merged.filter(STALE)
    again = accumulated(_read(flow, node, stale.select(*node.keys) if node.keys else None))
    return pl.concat([merged.filter(~pl.col(STALE)).drop(STALE), flow.collect(again)])
