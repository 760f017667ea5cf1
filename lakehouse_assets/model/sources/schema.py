"""Checking a source's `schema`, and the column names that are reserved."""

from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any, Literal, get_args

import polars as pl

from lakehouse_assets.errors import DeclarationError

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]
EpochUnit = Literal["s", "ms", "us", "ns"]

CONVENTIONS = {
    "decimal_mark": get_args(DecimalMark),
    "date_order": get_args(DateOrder),
    "epoch_unit": get_args(EpochUnit),
}
NOTHING_RESCUED = "nothing_rescued"
ADDED_COLUMNS = ("_file", "_delivery", "_row", "_ingested_at", "_rescued")
RESERVED_START = "__lh_"
FEED_COLUMNS = ("_change_type", "_commit_version", "_commit_timestamp")


def is_reserved(column: str) -> bool:
    """Whether the name is one of ours, or one that Polars would take for a selector."""
    return (
        column.lower() in (*ADDED_COLUMNS, *FEED_COLUMNS)
        or column.startswith(RESERVED_START)
        or column == "*"
        or (column.startswith("^") and column.endswith("$"))
    )


def checked_schema(schema: object, taken: tuple[str, ...] = ()) -> dict[str, pl.DataType]:
    if not isinstance(schema, Mapping):
        raise DeclarationError('schema takes names and types, as in {"id": pl.Int64}.')
    check_names(schema, "schema", taken)
    return {name: _checked_type(name, given) for name, given in schema.items()}


def with_twins(schema: object) -> tuple[object, tuple[str, ...]]:
    """Rename `Id` after `id` to `Id_2`, since Delta ignores case. Also give the new names."""
    if not isinstance(schema, Mapping) or not all(isinstance(it, str) for it in schema):
        return schema, ()
    named: dict[str, object] = {}
    taken, seen = {it.lower() for it in schema}, set()
    for name, dtype in schema.items():
        free = (it for number in count(2) if (it := f"{name}_{number}").lower() not in taken)
        column = next(free) if name.lower() in seen else name
        named[column] = dtype
        taken.add(column.lower())
        seen.add(name.lower())
    return named, tuple(it for it in named if it not in schema)


def check_names(names: Iterable[object], option: str, taken: tuple[str, ...] = ()) -> None:
    seen = set()
    for name in names:
        if (
            not isinstance(name, str)
            or not name.strip()
            or is_reserved(name)
            or name.lower() in taken
        ):
            raise DeclarationError(f"{name!r} cannot name a column in {option}. Use another name.")
        if name.lower() in seen:
            raise DeclarationError(
                f'{option} has "{name}" twice, and Delta ignores case in names. Remove one.'
            )
        seen.add(name.lower())


def _checked_type(name: str, given: Any) -> pl.DataType:
    if given is pl.Decimal:
        raise DeclarationError(f'give "{name}" a precision and a scale, as in pl.Decimal(10, 2).')
    try:
        dtype = pl.Series(dtype=given).dtype
    except (TypeError, ValueError, pl.exceptions.PolarsError):
        dtype = pl.Null()
    if isinstance(dtype, pl.List):
        return pl.List(_checked_type(name, dtype.inner))
    if isinstance(dtype, pl.Struct) and dtype.fields:
        return pl.Struct({it.name: _checked_type(name, it.dtype) for it in dtype.fields})
    if isinstance(dtype, pl.Datetime) and dtype.time_unit == "ns":
        # What Delta stores, so that finer digits are rescued and do not stop the load.
        return pl.Datetime("us", dtype.time_zone)
    plain = (pl.String, pl.Binary, pl.Boolean, pl.Date, pl.Datetime, pl.Decimal)
    whole = dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128)
    if whole or isinstance(dtype, (*plain, pl.Float32, pl.Float64)):
        return dtype
    raise DeclarationError(
        f'schema gives "{name}" the type {given!r}, which a Delta table cannot hold. Use String, '
        "Binary, Boolean, an integer, a float, Decimal, Date, Datetime, List or Struct."
    )
