"""Values as text. JavaScript's numbers would round 64-bit integers and decimals."""

import json
from typing import Any

import polars as pl

from lakehouse_assets.delta.actions import Json
from lakehouse_assets.explorer.redaction import clipped
from lakehouse_assets.model.samples import with_times_as_text

_LONGEST_CELL = 200
_MOST_ITEMS = 20


def grid(rows: pl.DataFrame) -> Json:
    columns = [texts(values) for values in rows.get_columns()]
    return {
        "columns": rows.columns,
        "numeric": [dtype.is_numeric() for dtype in rows.dtypes],
        "rows": [
            [None if cell is None else clipped(cell, _LONGEST_CELL) for cell in row]
            for row in zip(*columns, strict=True)
        ],
    }


def texts(values: pl.Series) -> list[str | None]:
    dtype = values.dtype
    if isinstance(dtype, pl.Datetime):
        # Not through Python, whose years end at 9999.
        zone = "%:z" if dtype.time_zone else ""
        return values.dt.to_string(f"%Y-%m-%d %H:%M:%S%.f{zone}").to_list()
    if dtype == pl.Binary:
        return [None if it is None else f"0x{it[:_LONGEST_CELL].hex()}" for it in values]
    if dtype.is_nested():
        return [None if it is None else _nested(it) for it in with_times_as_text(values).to_list()]
    return values.cast(pl.String).to_list()


def _nested(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + _joined([f"{key}: {_nested(it)}" for key, it in value.items()]) + "}"
    if isinstance(value, list | tuple):
        return "[" + _joined([_nested(it) for it in value[: _MOST_ITEMS + 1]]) + "]"
    if isinstance(value, bytes):
        return f"0x{value[:_LONGEST_CELL].hex()}"
    if value is None or isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False)
    return str(value)


def _joined(items: list[str]) -> str:
    return ", ".join(items[:_MOST_ITEMS] + ["…"] * (len(items) > _MOST_ITEMS))
