"""Encoding rows as one Parquet file."""

import base64
import io
from collections.abc import Sequence
from typing import Any, Final

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse_assets.delta.index.embedding import add_index
from lakehouse_assets.delta.protocol.reshaping import arrow_field, reshape
from lakehouse_assets.delta.protocol.schema import Column
from lakehouse_assets.memory import budget

# Small row groups let a search by key read little of a file.
ROW_GROUP_ROWS = 32 * 1024
# Finding scattered keys is mostly decompression, which takes zstd a third longer.
COMPRESSION: Final = "snappy"
_DIGITS_IN_64_BITS = 18
_SAMPLE_ROWS, _FEW_VALUES = 1024, 128
# A file with fewer rows and bytes is read whole as soon as an index is searched.
_ROWS_WORTH_INDEXING, _BYTES_WORTH_INDEXING = 32 * 1024, 4 << 20
# A lookup decodes a page of each column for a row. With smaller ones, scans would suffer.
_PAGE_ROWS, _PAGE_BYTES = 1024, 8 << 10


def parquet_bytes(rows: pl.DataFrame, footer: dict[str, str] | None = None) -> memoryview:
    buffer = io.BytesIO()
    rows.write_parquet(
        buffer, compression=COMPRESSION, row_group_size=_row_group_rows(rows), metadata=footer
    )
    return buffer.getbuffer()


def table_bytes(
    rows: pl.DataFrame,
    columns: Sequence[Column],
    mapping: str,
    *,
    may_pack: bool,
    index_by: Sequence[str] | None = None,
) -> memoryview:
    """Encode a data or change file. With `may_pack`, a large one's integers are delta-encoded.

    That halves a typical file, and the time to find keys in it, but old readers lack it. With
    `index_by` too, which has the rows' sort columns if any, it gets small pages and an index.
    """
    rows = in_utc(pl.DataFrame([rows[column.name] for column in columns]), columns)
    schema = pa.schema([arrow_field(column.field, mapping) for column in columns])
    is_indexed = may_pack and index_by is not None and _is_worth_indexing(rows)
    is_large = is_indexed or (may_pack and rows.height >= ROW_GROUP_ROWS)
    packed = [
        it.physical_name
        for it in columns
        # To pyarrow, a name with a dot can also be a struct's field.
        if is_large and "." not in it.physical_name and _is_worth_packing(rows[it.name])
    ]
    # Parquet's bounds leave NaN out, and Spark, to which it is the highest number, skips by them.
    bounded = [it.physical_name for it in columns if not _has_nan(rows[it.name])]
    is_bounded = len(bounded) == len(columns)
    if mapping == "none" and is_bounded and not (packed or is_indexed):
        if not any(dtype.is_nested() for dtype in rows.dtypes):
            return parquet_bytes(rows)
        # Polars would note 64-bit lists, in which delta-rs cannot add a struct field later.
        return parquet_bytes(rows, {"ARROW:schema": base64.b64encode(schema.serialize()).decode()})
    buffer, unpacked = io.BytesIO(), [name for name in schema.names if name not in packed]
    options = {"compression": COMPRESSION, "use_dictionary": unpacked if packed else True}
    if is_indexed:
        names = {it.name: it.physical_name for it in columns}
        stored = rows.rename(names)
        options = _for_lookups(stored, schema, packed)
    with pq.ParquetWriter(
        buffer,
        schema,
        **options,
        column_encoding=dict.fromkeys(packed, "DELTA_BINARY_PACKED") or None,
        store_decimal_as_integer=True,
        write_statistics=is_bounded or bounded,
    ) as writer:
        for group in rows.iter_slices(_row_group_rows(rows)):
            arrays = [
                reshape(
                    group[c.name].rechunk().to_arrow(),
                    c.field["type"],
                    source="none",
                    target=mapping,
                )
                for c in columns
            ]
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema))
    if is_indexed:
        add_index(buffer, stored, [names[name] for name in index_by or () if name in names])
    return buffer.getbuffer()


def in_utc(rows: pl.DataFrame, columns: Sequence[Column]) -> pl.DataFrame:
    """The rows with these columns' timestamps in UTC."""
    types = {it.name: rows[it.name].dtype for it in columns if _may_have_zone(it.dtype)}
    zoned = {name: utc for name, dtype in types.items() if (utc := _in_utc(dtype)) != dtype}
    return rows.cast(zoned) if zoned else rows  # type: ignore[arg-type]


def _may_have_zone(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Datetime) or dtype.is_nested()


def _is_worth_indexing(rows: pl.DataFrame) -> bool:
    return rows.height >= _ROWS_WORTH_INDEXING or rows.estimated_size() >= _BYTES_WORTH_INDEXING


def _for_lookups(rows: pl.DataFrame, schema: pa.Schema, packed: Sequence[str]) -> dict[str, Any]:
    """The writer's options for a file of which single pages are decoded."""
    # Each page needs its dictionary, which for varied values is as large as all the pages.
    group = rows.head(ROW_GROUP_ROWS)
    sample = group.gather_every(group.height // _SAMPLE_ROWS + 1)
    flat = [it for it in sample.iter_columns() if not it.dtype.is_nested()]
    varied = [it for it in flat if it.n_unique() > max(0.95 * it.count(), _FEW_VALUES)]
    plain = {*packed, *(it.name for it in varied)}
    random = {it.name for it in varied if _is_random_text(it)}
    leaves = _leaf_paths(schema)
    return {
        "compression": {it: "none" if it in random else COMPRESSION for it in leaves},
        "use_dictionary": [it for it in leaves if it not in plain],
        "data_page_version": "2.0",
        "write_page_index": True,  # It also takes the statistics out of the pages' headers.
        "max_rows_per_page": _PAGE_ROWS,
        "data_page_size": _PAGE_BYTES,
        "write_batch_size": 128,
    }


def _is_random_text(sample: pl.Series) -> bool:
    """Whether it hardly compresses, as with UUIDs. Decompressing it would still take time."""
    if sample.dtype not in (pl.String, pl.Binary):
        return False
    content = b"".join(sample.drop_nulls().cast(pl.Binary))
    return bool(len(pa.compress(content, COMPRESSION)) > 0.9 * len(content))


def _leaf_paths(schema: pa.Schema) -> list[str]:
    """pyarrow takes its options by these, and would leave a leaf that they lack uncompressed."""
    buffer = io.BytesIO()
    pq.write_metadata(schema, buffer)
    footer = pq.read_metadata(buffer)
    return [footer.schema.column(number).path for number in range(footer.num_columns)]


def _has_nan(values: pl.Series) -> bool:
    if values.dtype == pl.Struct:
        return any(map(_has_nan, values.struct.unnest()))
    return values.dtype.is_float() and values.is_nan().any()


def _is_worth_packing(values: pl.Series) -> bool:
    """Whether delta encoding suits a column. One with few values is better off in a dictionary."""
    dtype = values.dtype
    fits = isinstance(dtype, pl.Decimal) and (dtype.precision or 38) <= _DIGITS_IN_64_BITS
    if not (fits or dtype.is_integer() or dtype.is_temporal()):
        return False
    return values.gather_every(max(len(values) // _SAMPLE_ROWS, 1)).n_unique() > _FEW_VALUES


def _row_group_rows(rows: pl.DataFrame) -> int:
    by_size = budget.ROW_GROUP_BYTES * rows.height // max(int(rows.estimated_size()), 1)
    return max(1, min(ROW_GROUP_ROWS, by_size))


def _in_utc(dtype: Any) -> Any:
    """The type with its timestamps in UTC, as other readers expect. The schema keeps the zone."""
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return pl.Datetime("us", "UTC")
    if isinstance(dtype, pl.List):
        return pl.List(_in_utc(dtype.inner))
    if isinstance(dtype, pl.Map):
        return pl.Map(dtype.key, _in_utc(dtype.value))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _in_utc(field.dtype) for field in dtype.fields})
    return dtype
