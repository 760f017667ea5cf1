"""Cells as text, for samples in reports, for the explorer's page, and for SQL results."""

import base64
import json
import math
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from itertools import islice
from typing import Any

import polars as pl

Sample = tuple[Mapping[str, str | None], ...]
LONGEST_CELL = 200
_MOST_ITEMS = 20


def as_text(rows: pl.DataFrame) -> Iterator[Mapping[str, str | None]]:
    """Rows for a report: each cell as Python prints it, cut to `LONGEST_CELL` characters."""
    moments = (pl.selectors.date() | pl.selectors.datetime()).cast(pl.String)
    rows = rows.with_columns(moments.str.replace(r"\.0+(\D|$)", "$1"))
    rows = rows.select(map(_with_dates_as_text, rows.get_columns()))
    for row in rows.iter_rows(named=True):
        yield {k: None if v is None else str(v)[:LONGEST_CELL] for k, v in row.items()}


def page_texts(values: pl.Series) -> list[str | None]:
    """A column for the explorer. JavaScript's numbers would round 64-bit integers and decimals."""
    dtype = values.dtype
    if isinstance(dtype, pl.Datetime):
        # Not through Python, whose years end at 9999.
        zone = "%:z" if dtype.time_zone else ""
        return values.dt.to_string(f"%Y-%m-%d %H:%M:%S%.f{zone}").to_list()
    if dtype == pl.Binary or dtype.is_nested():
        cells = _with_dates_as_text(values).to_list()
        return [None if it is None else _nested(it, _page_leaf, str, _MOST_ITEMS) for it in cells]
    return values.cast(pl.String).to_list()


def sql_text(value: Any) -> str:
    """A cell of a SQL result, for a table or CSV."""
    match value:
        case None:
            return "NULL"
        case bool() | dict() | list():
            return sql_json(value)
        case Decimal():
            return f"{value:f}"
        case bytes():
            return base64.b64encode(value).decode()
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
        case datetime():
            return value.isoformat()
        case float() if not math.isfinite(value):
            return json.dumps(value)
    return str(value)


def sql_json(value: Any) -> str:
    """Unlike `json.dumps`, this keeps a decimal exact and writes no NaN, which JSON lacks."""
    return _nested(value, _json_leaf, lambda key: _json_leaf(sql_text(key)))


def within_python_range(rows: pl.DataFrame) -> pl.DataFrame:
    """Cast to text each column that has a date outside Python's years 1 to 9999."""
    for values in rows.get_columns():
        if values.dtype.is_temporal() or values.dtype.is_nested():
            try:
                values.to_list()
            except (ValueError, OverflowError, pl.exceptions.PanicException):
                rows = rows.with_columns(_with_dates_as_text(values))
    return rows


def _nested(
    value: Any, leaf: Callable[[Any], str], key: Callable[[Any], str], most: int | None = None
) -> str:
    """Format a value at any depth, with at most `most` items of each list, struct or map."""
    if isinstance(value, dict):
        items = (f"{key(name)}: {_nested(it, leaf, key, most)}" for name, it in value.items())
    elif isinstance(value, list | tuple):
        items = (_nested(it, leaf, key, most) for it in value)
    else:
        return leaf(value)
    text = ", ".join(islice(items, most)) + (", …" if most and len(value) > most else "")
    return f"{{{text}}}" if isinstance(value, dict) else f"[{text}]"


def _page_leaf(value: Any) -> str:
    if isinstance(value, bytes):
        return f"0x{value[:LONGEST_CELL].hex()}"
    return _json_leaf(value) if isinstance(value, str | bool | None) else str(value)


def _json_leaf(value: Any) -> str:
    if isinstance(value, Decimal):
        return sql_text(value)
    is_finite = isinstance(value, float) and math.isfinite(value)
    is_plain = is_finite or isinstance(value, str | int | None)
    return json.dumps(value if is_plain else sql_text(value), ensure_ascii=False)


def _with_dates_as_text(values: pl.Series) -> pl.Series:
    """Cast dates and timestamps to text at any depth, since Python's end in the year 9999."""
    return values.cast(_text_for_dates(values.dtype))


def _text_for_dates(dtype: Any) -> Any:
    if isinstance(dtype, pl.Map):
        return pl.Map(_text_for_dates(dtype.key), _text_for_dates(dtype.value))
    if isinstance(dtype, pl.List | pl.Array):
        return pl.List(_text_for_dates(dtype.inner))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _text_for_dates(field.dtype) for field in dtype.fields})
    return pl.String if dtype in (pl.Date, pl.Datetime) else dtype
