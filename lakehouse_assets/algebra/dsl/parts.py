"""Pieces that several kinds of plan node have."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from lakehouse_assets.algebra.dsl.codec import Raw, encode_expression
from lakehouse_assets.algebra.dsl.dependence import Dependence
from lakehouse_assets.algebra.dsl.expressions import outputs, plain_column
from lakehouse_assets.algebra.nodes import Key, Node, Origin, SortKey
from lakehouse_assets.algebra.unprovable import Unprovable


def check_fields(label: str, body: Raw, understood: str, **expected: object) -> None:
    """Refuse an option that we do not know, or that is not at its expected value."""
    for name, value in body.items():
        if name not in understood.split() and (name not in expected or expected[name] != value):
            advice = "; use agg with expressions in place of map_groups" * (name == "apply")
            raise Unprovable(f"{label} has an option that is not known ({name}){advice}")


def origins(columns: Iterable[str], number: int = 0) -> frozenset[Origin]:
    return frozenset((number, column) for column in columns)


def sort_columns(node: Node) -> set[str]:
    return {column for key in node.order for column in key.columns}


def kept_order(child: Node, passes: Mapping[str, Origin]) -> tuple[SortKey, ...]:
    """The input's order, if the columns that define it come through."""
    renamed = {origin: name for name, (_, origin) in passes.items()}
    order = []
    for key in child.order:
        if all(passes.get(column) == (0, column) for column in key.columns):
            order.append(key)
        elif key.value.meta.is_column() and (name := renamed.get(min(key.columns))):
            order.append(SortKey(pl.col(name), frozenset([name]), key.descending, key.nulls_last))
        else:
            return ()
    return tuple(order)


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
