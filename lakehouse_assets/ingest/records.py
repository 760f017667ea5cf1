"""The rows that a user's function yields, as chunks: dicts as JSON is read, frames as Parquet."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl
import pyarrow as pa

from lakehouse_assets.errors import DataError
from lakehouse_assets.ingest.formats.json.keys import Keys
from lakehouse_assets.ingest.formats.json.rows import RowMaker
from lakehouse_assets.ingest.formats.parquet import arrow_chunk
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.ingest.schema.chunk import Chunk, chunks_of
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.json.values import Members, Number


def read_records(
    rows: object, schema: Mapping[str, pl.DataType], columns: Columns
) -> Iterator[Chunk]:
    """No chunk is empty."""
    rows = rows.collect() if isinstance(rows, pl.LazyFrame) else rows
    if hasattr(rows, "__arrow_c_stream__"):
        table = rows.to_arrow() if isinstance(rows, pl.DataFrame) else pa.table(rows)
        if table.num_rows:
            yield arrow_chunk(table, columns.names_for(table.column_names, "the frame"), schema, 0)
        return
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        raise DataError(
            f"its function yielded a {type(rows).__name__} as rows. Yield a list of dicts or a "
            "frame, and [] for none."
        )
    objects = [_object(row, number) for number, row in enumerate(rows, 1)]
    keys = Keys(columns)
    shapes = {tuple(key for key, _ in it): number for number, it in enumerate(objects, 1)}
    keys.look_ahead([(shape, f"row {number}") for shape, number in shapes.items()])
    maker = RowMaker(keys, schema)
    yield from chunks_of((maker.row(at, it, 0) for at, it in enumerate(objects, 1)), "row")


def _object(row: object, number: int) -> Members:
    if not isinstance(row, Mapping):
        raise DataError(
            f'row {number} of a yield is a {type(row).__name__}. Yield dicts, as in [{{"id": 1}}].'
        )
    return Members((str(key), _as_json(it, number, key, 1)) for key, it in row.items())


def _as_json(value: Any, number: int, key: object, depth: int) -> Any:
    """The value as our JSON reader would give it."""
    if value is None or type(value) in (str, bool):
        return value
    if depth > limits.NESTING:
        raise limits.too_deep(f"row {number}")
    match value:
        case Enum():
            return _as_json(value.value, number, key, depth + 1)
        case np.bool_():
            return bool(value)
        case int() | Integral():
            return Number(int(value))
        case float() | Real():
            return Number(repr(float(value)))
        case Decimal():
            return Number(value)
        case str() | UUID():
            return str(value)
        case date() | time():
            return value.isoformat()
        case Mapping():
            return Members((str(k), _as_json(v, number, key, depth + 1)) for k, v in value.items())
        case list() | tuple():
            return [_as_json(it, number, key, depth + 1) for it in value]
    raise DataError(
        f'row {number} of a yield has a {type(value).__name__} in "{key}", which JSON cannot hold. '
        "Make it text, or yield a frame."
    )
