"""Reading Parquet files batch by batch, and turning Arrow batches into chunks."""

import json
from collections.abc import Iterator, Mapping
from datetime import date
from decimal import Decimal
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.libraries import corrupt
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.ingest.schema.casts import without_exponents
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.model.quoting import foreign

_FARTHEST_SECONDS = 8 * 10**12
_A_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}


def read_parquet(
    stream: IO[bytes], schema: Mapping[str, pl.DataType], columns: Columns
) -> Iterator[Chunk]:
    rows = 0
    try:
        # Read as nanoseconds, Spark's year 9999 would silently overflow.
        file = pq.ParquetFile(
            stream,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
            buffer_size=1 << 20,
            pre_buffer=False,
        )
        names = columns.names_for(file.schema_arrow.names, "the footer")
        if any(_depth(it.type) > limits.NESTING for it in file.schema_arrow):
            raise limits.too_deep("the footer")
        # `empty_table` would import pandas, which takes longer than a small load.
        yield arrow_chunk(pa.Table.from_batches([], file.schema_arrow), names, schema, 0)
        for batch in _batches(file):
            yield arrow_chunk(batch, names, schema, rows)
            rows += batch.num_rows
    except pl.exceptions.PanicException as error:
        raise BadFileError(
            f"the footer: a column's type cannot be read ({foreign(error)}). Deliver it as text."
        ) from None
    except (pa.ArrowException, OSError, UnicodeError, pl.exceptions.PolarsError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        cause = str(error).partition("\n")[0].rstrip(".")
        raise corrupt("Parquet", cause, f"row {rows + 1} or later") from error


def _batches(file: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
    for group in range(file.num_row_groups):
        # The footer's sizes are of encoded data, where a repeated value counts once.
        sample = next(file.iter_batches(64, row_groups=[group]), None)
        if sample is None:
            continue
        about = file.metadata.row_group(group)
        row_bytes = max(sample.nbytes / len(sample), about.total_byte_size / about.num_rows)
        size = int(2 * limits.BLOCK_BYTES / (row_bytes + 32)) + 1
        for batch in file.iter_batches(size, row_groups=[group]):
            batch.validate(full=True)
            yield batch


def _depth(kind: pa.DataType) -> int:
    return max((1 + _depth(kind.field(at).type) for at in range(kind.num_fields)), default=0)


def arrow_chunk(
    batch: pa.RecordBatch | pa.Table,
    names: tuple[str, ...],
    schema: Mapping[str, pl.DataType],
    before: int,
) -> Chunk:
    """Make a chunk, with text for columns declared as another type. `before` rows precede it."""
    series, exact = [], {}
    for name, array in zip(names, batch.columns, strict=True):
        column = pl.Series(name, _convertible(array))
        wanted = schema.get(name)
        if wanted is None:
            if isinstance(column.dtype, pl.Datetime) and column.dtype.time_unit == "ms":
                _check_range(column, before)
            # Delta has no type for these, and text holds them exactly.
            if isinstance(column.dtype, pl.Categorical | pl.Enum | pl.Time | pl.Duration):
                column = _as_text(column, before)
        elif wanted != column.dtype or (wanted == pl.UInt64 and (column >= 2**63).any()):
            numbers = column.dtype.is_numeric() and wanted.is_numeric()
            if wanted == pl.Float64 and column.dtype.is_float():
                column = column.cast(wanted)
            else:
                column = _as_text(column, before)
                if numbers:
                    exact[name] = column if wanted.is_float() else without_exponents(column)
        series.append(column)
    return Chunk(pl.DataFrame(series), lambda at: f"row {before + at + 1}", exact)


def _convertible(array: pa.Array) -> pa.Array:
    """Recast, exactly, the Arrow types that Polars cannot take or give back."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return array.cast(kind.storage_type)
    if pa.types.is_decimal256(kind):
        return array.cast(
            pa.decimal128(kind.precision, kind.scale) if kind.precision <= 38 else pa.string()
        )
    if pa.types.is_fixed_size_list(kind):
        return array.cast(pa.large_list(kind.value_type))
    if pa.types.is_timestamp(kind) and (kind.tz or "").startswith(("+", "-")):
        return array.cast(pa.timestamp(kind.unit, "UTC"))
    return array


def _out_of_range(times: pl.Series) -> pl.Series:
    """A mask of the times that Polars panics on formatting, such as the largest long."""
    assert isinstance(times.dtype, pl.Datetime)
    most = min(_FARTHEST_SECONDS * _A_SECOND[times.dtype.time_unit], 2**63 - 1)
    return ~times.to_physical().is_between(-most, most).fill_null(True)


def _check_range(times: pl.Series, before: int) -> None:
    if (far := _out_of_range(times)).any():
        raise BadFileError(
            f'row {before + far.arg_true()[0] + 1}: column "{times.name}" holds a time that is '
            "out of range. Give the column a type in schema, and such values go to _rescued."
        )


def _as_text(column: pl.Series, before: int) -> pl.Series:
    dtype = column.dtype
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        # An old local time's offset can have seconds, which ISO 8601 would cut off.
        column = column.dt.convert_time_zone("UTC")
    if isinstance(dtype, pl.Datetime):
        far = _out_of_range(column)
        text = column.set(far, None).dt.to_string("iso:strict")
        if not far.any():
            return text
        counts = column.to_physical().cast(pl.String) + f" {dtype.time_unit}"
        return text.zip_with(~far, counts)
    if dtype.is_temporal():
        return column.dt.to_string("iso")
    try:
        if not dtype.is_nested():
            return column.cast(pl.String)
        texts = [None if it is None else json.dumps(it, default=_leaf) for it in column.to_list()]
        return pl.Series(column.name, texts, dtype=pl.String)
    except (pl.exceptions.PolarsError, UnicodeDecodeError):
        raise BadFileError(
            f'row {before + 1} or later: column "{column.name}" holds bytes that are not text. '
            "Declare it as pl.Binary in schema, or leave it out."
        ) from None


def _leaf(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Decimal):
        return format(value, "f")
    return value.isoformat() if isinstance(value, date) else str(value)
