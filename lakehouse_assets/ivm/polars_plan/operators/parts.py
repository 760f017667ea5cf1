"""Parses what several operators share: options, keys, sort orders and durations."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import polars as pl

from lakehouse_assets.ivm.algebra.nodes import Key, Order, Origin, SortKey
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.polars_plan.expressions.columns import outputs, plain_column
from lakehouse_assets.ivm.polars_plan.expressions.dependence import Dependence
from lakehouse_assets.ivm.polars_plan.format.codec import Raw, encode_expression
from lakehouse_assets.ivm.polars_plan.format.unreadable import unreadable

AFTER_TIES = "compute both in one step, or sort again between them"
_AFTER_LAYOUT = "sort just before it, without maintain_order, by columns that give the order"


def check_fields(label: str, body: Raw, understood: str, **expected: object) -> None:
    """Refuse an option that we do not know, or that is not at its expected value."""
    for name, value in body.items():
        if name not in understood.split() and (name not in expected or expected[name] != value):
            if name == "apply":
                raise Unprovable("map_groups is an opaque function; use agg with expressions")
            raise unreadable(f"the option {name} of {label}")


def origins(columns: Iterable[str], number: int = 0) -> frozenset[Origin]:
    return frozenset((number, column) for column in columns)


def order_uses(label: str, order: Order, *, stable: bool = False) -> set[str]:
    """The sort columns that an operator depends on. Raises if columns do not define the order."""
    if order.lost or (stable and order.is_laid_out):
        advice = order.lost or _AFTER_LAYOUT
        raise Unprovable(f"{label} depends on an order of the rows that no column shows; {advice}")
    return order.columns


def sorted_order(keys: Sequence[SortKey], before: Order, *, stable: bool) -> Order:
    if not stable:
        return Order(tuple(keys))
    return Order(
        (*keys, *before.keys), before.lost or (_AFTER_LAYOUT if before.is_laid_out else None)
    )


def kept_order(before: Order, passes: Mapping[str, Origin]) -> Order:
    """The input's order after a step, provided that its sort columns pass through."""
    renamed = {origin: name for name, (_, origin) in passes.items()}
    keys = []
    for key in before.keys:
        if all(passes.get(column) == (0, column) for column in key.columns):
            keys.append(key)
        elif key.value.meta.is_column() and (name := renamed.get(min(key.columns))):
            keys.append(SortKey(pl.col(name), frozenset([name]), key.descending, key.nulls_last))
        else:
            return before.blurred()
    return replace(before, keys=tuple(keys))


def after_ties(order: Order) -> Order:
    """Mark the order as lost, so that a later step cannot break the same ties differently."""
    return replace(order, lost=AFTER_TIES)


def read_keys(label: str, raws: Sequence[Raw], schema: pl.Schema) -> list[Key]:
    keys = []
    for raw in raws:
        dtypes = outputs(raw, schema).dtypes()
        if len(dtypes) != 1 or not Dependence.is_row_wise(raw, schema):
            raise Unprovable(f"a key of {label} is not one value of one row; compute it first")
        keys.append(Key(encode_expression(raw), dtypes[0], plain_column(raw)))
    return keys


def duration(raw: Raw) -> str:
    check_fields("a duration", raw, "months weeks days nsecs negative parsed_int")
    units = {"mo": "months", "w": "weeks", "d": "days", "i" if raw["parsed_int"] else "ns": "nsecs"}
    text = "".join(f"{raw[name]}{unit}" for unit, name in units.items() if raw[name])
    return ("-" if raw["negative"] else "") + (text or ("0i" if raw["parsed_int"] else "0ns"))
