"""Change rules for aggregates, windows, unique and top rows."""

from dataclasses import dataclass

import polars as pl

from lakehouse_assets.ivm.algebra.evaluation import state_of
from lakehouse_assets.ivm.algebra.multisets import Change, collect_small, having_keys
from lakehouse_assets.ivm.algebra.nodes import Keyed
from lakehouse_assets.ivm.algebra.totals import ROWS, STALE, Totals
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
    old = flow.tables.state(node, keys).collect()
    if node.totals is not None:
        return old, Replacement(keys, _adjusted(flow, node, flow.plan.totals[node], old, change))
    if node.is_top and having_keys(old, change.removed.select(old.columns)).is_empty():
        candidates = pl.concat([old, change.added], how="diagonal")
        # Ties were broken by all of the input's columns, so the old rows must have them all.
        if candidates.width == old.width:
            return old, Replacement(None, state_of(flow.plan, node, candidates.lazy()).collect())
    return old, recomputed(flow, node, keys)


def touched(node: Keyed, rows: pl.DataFrame) -> pl.DataFrame | None:
    if node.premise and rows.filter(node.premise.is_broken).height:
        raise Unprovable(node.premise.obstacle)
    if not node.keys:
        return None
    values = [key.value.alias(name) for name, key in node.keys.items()]
    return rows.lazy().select(values).unique().collect()


def recomputed(flow: Flow, node: Keyed, keys: pl.DataFrame | None) -> Replacement:
    plain = {key.column: name for name, key in node.keys.items() if key.column}
    narrowing = None
    if keys is not None and plain:
        narrowing = keys.select(pl.col(name).alias(own) for own, name in plain.items()).unique()
    rows = flow.rows(node.inputs[0], narrowing)
    if keys is not None and len(plain) < len(node.keys):
        values = [key.value.meta.undo_aliases() for key in node.keys.values()]
        rows = rows.join(
            keys.lazy(), left_on=values, right_on=keys.columns, how="semi", nulls_equal=True
        )
    return Replacement(keys, state_of(flow.plan, node, rows).collect())


def _adjusted(
    flow: Flow, node: Keyed, totals: Totals, old: pl.DataFrame, change: Change
) -> pl.DataFrame:
    sides = (state_of(flow.plan, node, rows.lazy()) for rows in (change.added, change.removed))
    merged = totals.adjust(old, *collect_small(*sides))
    if (merged[ROWS] < 0).any():
        raise Unprovable(f"{node.label} was to lose more rows than it had")
    if node.keys:
        merged = merged.filter(pl.col(ROWS) > 0)
    stale = merged.filter(STALE)
    if stale.is_empty():
        return merged.drop(STALE)
    settled = recomputed(flow, node, stale.select(*node.keys) if node.keys else None)
    return pl.concat([merged.filter(~pl.col(STALE)).drop(STALE), settled.rows])
