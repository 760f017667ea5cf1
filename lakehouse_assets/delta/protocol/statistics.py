"""Writing and reading data files' statistics, so that no reader skips a matching row."""

import json
import math
from collections.abc import Sequence
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import polars as pl

from lakehouse_assets.delta.protocol import partitions
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.protocol.schema import TYPE_CHANGES, Column
from lakehouse_assets.storage import clock

LOW, HIGH, HAS_NULLS, HAS_VALUES = "low", "high", "has_nulls", "has_values"

_LONGEST_TEXT = 64
_LAST_CHARACTER = "\U0010ffff"
_DIGITS_IN_A_FLOAT = 15
_encode = json.JSONEncoder().encode


def is_bounded(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.String, pl.Date, pl.Datetime)


def describe(rows: pl.DataFrame, columns: Sequence[Column]) -> str:
    """The `stats` text for a file of these rows."""
    flat = [column for column in columns if not column.dtype.is_nested()]
    bounded = [column for column in flat if is_bounded(column.dtype)]
    lows, highs = {}, {}
    for column in bounded:
        if (found := _extremes(rows[column.name])) is not None:
            lows[column.physical_name], highs[column.physical_name] = found
    nulls = {column.physical_name: rows[column.name].null_count() for column in flat}
    return _to_json(
        {"numRecords": rows.height, "minValues": lows, "maxValues": highs, "nullCount": nulls}
    )


def widened(file: DataFile, stored_rows: int) -> str:
    """The `stats` text for a file that has lost rows to a deletion vector."""
    return _to_json({**file.statistics, "numRecords": stored_rows, "tightBounds": False})


def covers(file: DataFile, column: Column) -> bool:
    return column.physical_name in (file.statistics.get("nullCount") or {})


def extended(file: DataFile, rows: pl.DataFrame, columns: Sequence[Column]) -> str:
    """The file's `stats` text, with these columns too. `rows` has its dead rows as well."""
    found = DataFile({"stats": describe(rows, columns)}).statistics
    merged = {**file.statistics, "numRecords": rows.height}
    for part in ("minValues", "maxValues", "nullCount"):
        merged[part] = {**(merged.get(part) or {}), **found[part]}
    return _to_json(merged | ({"tightBounds": False} if file.vector else {}))


def _extremes(values: pl.Series) -> tuple[Any, Any] | None:
    dtype = values.dtype
    if values.null_count() == len(values):
        return None
    if dtype.is_float() and not values.is_finite().all():
        return None  # NaN is above every number, and JSON has no word for it or for infinity.
    plain = values.cast(pl.Int64) if dtype.is_temporal() else values
    low: Any = plain.min()
    high: Any = plain.max()
    try:
        if isinstance(dtype, pl.Datetime):
            return _instant_text(low, dtype), _instant_text(high, dtype)
        if dtype == pl.Date:
            return _date_text(low), _date_text(high)
    except OverflowError:
        return None
    if dtype == pl.String and len(high) > _LONGEST_TEXT:
        if high[_LONGEST_TEXT] == _LAST_CHARACTER:
            return None
        high = high[:_LONGEST_TEXT] + _LAST_CHARACTER
    return (low[:_LONGEST_TEXT] if dtype == pl.String else low), high


def _date_text(days: int) -> str:
    return (clock.EPOCH + timedelta(days)).date().isoformat()


def _instant_text(microseconds: int, dtype: pl.Datetime) -> str:
    """A timestamp bound in full, since not every reader allows for one cut to milliseconds."""
    instant = (clock.EPOCH + timedelta(microseconds=microseconds)).replace(tzinfo=None)
    text = instant.isoformat("T", "microseconds" if microseconds % 1000 else "milliseconds")
    return text + "Z" if dtype.time_zone else text


def _to_json(value: Any) -> str:
    """Like `json.dumps`, but a decimal is written as the exact number."""
    if isinstance(value, dict):
        return "{" + ",".join([f"{_encode(k)}:{_to_json(v)}" for k, v in value.items()]) + "}"
    if type(value) is int:
        return str(value)
    return f"{value:f}" if isinstance(value, Decimal) else _encode(value)


def bounds(files: Sequence[DataFile], column: Column, *, partition: bool) -> pl.DataFrame:
    """A column's bounds, a row for each file. Null is unknown, and float bounds leave NaN out."""
    name = column.physical_name
    if partition:
        texts = [file.partition_values.get(name) for file in files]
        values = partitions.from_text(texts, column.dtype)
        return pl.DataFrame(
            {
                LOW: values,
                HIGH: values,
                HAS_NULLS: values.is_null(),
                HAS_VALUES: values.is_not_null(),
            }
        )
    nulls = [(file.statistics.get("nullCount") or {}).get(name) for file in files]
    some = [n is None or n != file.stored_rows for n, file in zip(nulls, files, strict=True)]
    return pl.DataFrame(
        [
            _bound(files, column, "minValues").alias(LOW),
            _bound(files, column, "maxValues").alias(HIGH),
            pl.Series(HAS_NULLS, [count != 0 for count in nulls], pl.Boolean),
            pl.Series(HAS_VALUES, some, pl.Boolean),
        ]
    )


def _bound(files: Sequence[DataFile], column: Column, side: str) -> pl.Series:
    if column.dtype.is_float() and TYPE_CHANGES in (column.field.get("metadata") or {}):
        # The text of a float bound is another number when it is read as a double.
        return pl.Series([None] * len(files), dtype=column.dtype)
    stated = ((file.statistics.get(side) or {}).get(column.physical_name) for file in files)
    parsed = [_parse(value, column.dtype, high=side == "maxValues") for value in stated]
    if column.dtype.is_decimal():
        return pl.Series(parsed, dtype=pl.String).cast(column.dtype, strict=False)
    plain = pl.Datetime("us") if column.dtype == pl.Datetime else column.dtype
    return pl.Series(parsed, dtype=plain, strict=False).cast(column.dtype)


def _parse(value: Any, dtype: pl.DataType, *, high: bool) -> Any:
    if value is None or not is_bounded(dtype):
        return None
    try:
        if dtype == pl.String:
            # Any writer may have cut the text short.
            return value + _LAST_CHARACTER if high else str(value)
        if dtype == pl.Date:
            return date.fromisoformat(value)
        if dtype == pl.Datetime:
            return partitions.naive_utc(value) + timedelta(milliseconds=1 if high else -1)
        if isinstance(dtype, pl.Decimal):
            # delta-rs writes decimals as floats, so the last digits may be off.
            number = Decimal(value)
            if number and number.adjusted() + 1 + dtype.scale > _DIGITS_IN_A_FLOAT:
                number += abs(number).scaleb(1 - _DIGITS_IN_A_FLOAT) * (1 if high else -1)
            return f"{number:.{dtype.scale}f}"
        if dtype.is_float():
            return float(value) if math.isfinite(float(value)) else None
        return int(value)
    except (ValueError, TypeError, ArithmeticError):
        return None
