"""Schema enforcement: casting rows to a table's schema, and refusing any cast that loses data."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import polars as pl

from lakehouse_assets.errors import DataError
from lakehouse_assets.model.quoting import quoted

ADD_COLUMN_ADVICE = "Pass merge_schema=True to add it, or drop it from the data."


def fit(table: str, rows: pl.DataFrame, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """`rows` with the columns of `schema`, in its order. Missing ones are null."""
    if rows.schema == schema and rows.columns == list(schema):
        return rows
    _check_names(table, "", rows.columns, schema)
    return pl.DataFrame(
        [
            enforce_type(table, rows[name], dtype)
            if name in rows.columns
            else pl.Series(name, [None], dtype).new_from_index(0, rows.height)
            for name, dtype in schema.items()
        ]
    )


def enforce_type(table: str, values: pl.Series, dtype: pl.DataType) -> pl.Series:
    _check_values(table, values.name, values, dtype)
    # Not strict, because only that cast matches struct fields by name and fills missing ones.
    return values.cast(dtype, strict=False)


def missing_parts(given: Any, wanted: Any, column: str = "") -> Iterator[str]:
    """The columns and struct fields of the type `wanted` that `given` lacks."""
    if isinstance(given, pl.Struct) and isinstance(wanted, pl.Struct):
        fields = given.to_schema()
        for field in wanted.fields:
            path = f"{column}.{field.name}" if column else field.name
            if field.name in fields:
                yield from missing_parts(fields[field.name], field.dtype, path)
            else:
                yield path
    elif isinstance(given, pl.List | pl.Array) and isinstance(wanted, pl.List):
        yield from missing_parts(given.inner, wanted.inner, column)


def _check_names(table: str, parent: str, names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            twin = next((other for other in known if other.lower() == name.lower()), None)
            advice = f'Rename it to "{twin}".' if twin else ADD_COLUMN_ADVICE
            raise DataError(f'{table}: column "{parent}{name}" is not in the table. {advice}')


def _check_values(table: str, column: str, values: pl.Series, target: Any) -> None:
    source = values.dtype
    if source in (target, pl.Null):
        return
    if isinstance(source, pl.Struct) and isinstance(target, pl.Struct):
        fields = target.to_schema()
        _check_names(table, f"{column}.", values.struct.fields, fields)
        for name in values.struct.fields:
            _check_values(table, f"{column}.{name}", values.struct.field(name), fields[name])
    elif isinstance(source, pl.List | pl.Array) and isinstance(target, pl.List):
        _check_values(table, column, values.explode(), target.inner)
    elif isinstance(source, pl.Map) and isinstance(target, pl.Map):
        _check_values(table, column, values.map.keys().explode(), target.key)
        _check_values(table, column, values.map.values().explode(), target.value)
    elif isinstance(source, pl.Categorical | pl.Enum) and target == pl.String:
        return
    elif _same_family(source, target):
        _check_round_trip(table, column, values, target)
    else:
        raise DataError(
            f'{table}: column "{column}" is {source}, but the table holds {target}. '
            f"Convert it yourself, for instance with .cast(pl.{target})."
        )


def _same_family(source: pl.DataType, target: pl.DataType) -> bool:
    if isinstance(source, pl.Datetime) and isinstance(target, pl.Datetime):
        return (source.time_zone is None) == (target.time_zone is None)
    # A decimal such as 0.1 comes back from a float, although no float equals it.
    inexact = source.is_decimal() and target.is_float()
    return source.is_numeric() and target.is_numeric() and not inexact


def _check_round_trip(table: str, column: str, values: pl.Series, target: pl.DataType) -> None:
    changed = values.cast(target, strict=False).cast(values.dtype, strict=False).ne_missing(values)
    if not changed.any():
        return
    if isinstance(values.dtype, pl.Datetime):
        advice = 'Delta keeps microseconds: truncate it with .dt.truncate("1us").'
    elif values.dtype == pl.UInt64 and target == pl.Int64:
        advice = "Delta has no unsigned types: store it as .cast(pl.Decimal(20, 0))."
    else:
        advice = "Round or cast it yourself, or give the table a wider type."
    example = quoted(values.filter(changed).head(1).cast(pl.String).item())
    raise DataError(
        f'{table}: column "{column}" holds {example} ({values.dtype}), which {target} cannot '
        f"hold exactly. {advice}"
    )
