"""Which deliveries need a widened column as wide as it is, so that a retraction can narrow it."""

from collections.abc import Collection, Mapping
from functools import reduce

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.protocol.schema import new_fields, read_columns
from lakehouse_assets.delta.protocol.widening import type_for, wider
from lakehouse_assets.state.bronze import NeededType

Needs = Mapping[str, tuple[NeededType, ...]]

_DELIVERIES_KEPT = 100


def with_rows(
    needs: Needs, rows: pl.DataFrame, delivery: int, widened: Mapping[str, pl.DataType]
) -> Needs:
    """Record what the rows need. `widened` has the former types of the columns that they widen."""
    found = {name: (_needed(name, dtype),) for name, dtype in widened.items()} | dict(needs)
    for name in (it for it in found if it in rows.schema):
        own = _needed(name, type_for(_dtype(found[name][0]), rows[name]), (delivery,))
        if any(it.field == own.field for it in found[name]):
            found[name] = tuple(
                _with_delivery(it, delivery) if it.field == own.field else it for it in found[name]
            )
        else:
            found[name] += (own,)
    return found


def types_without(needs: Needs, gone: Collection[int]) -> dict[str, pl.DataType]:
    """The type that the other deliveries need, for each column that needed more with these."""
    left = {
        name: [_dtype(it) for it in own if it.deliveries is None or {*it.deliveries} - {*gone}]
        for name, own in needs.items()
    }
    return {name: reduce(wider, own) for name, own in left.items() if len(own) < len(needs[name])}


def _needed(name: str, dtype: pl.DataType, deliveries: tuple[int, ...] | None = None) -> NeededType:
    return NeededType(field=new_fields("", {name: dtype})[0], deliveries=deliveries)


def _dtype(need: NeededType) -> pl.DataType:
    return read_columns("", [need.field], mapped=False)[need.field["name"]].dtype


def _with_delivery(need: NeededType, delivery: int) -> NeededType:
    if need.deliveries is None:
        return need
    all_ = tuple(sorted({*need.deliveries, delivery}))
    return replace(need, deliveries=all_ if len(all_) <= _DELIVERIES_KEPT else None)
