"""Decoding a Parquet file of one flat column, and picking a few of its values.

The picking is done on Arrow's buffers. pyarrow's own `take` first imports pyarrow.compute, which
takes 50 ms, and Polars would first convert all of the text.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse_assets.delta.index.arrays import Array, as_series, from_arrow, runs

# pyarrow's own pool reuses its memory, but clears megabytes at each thread's first use of it.
_BYTES_WORTH_POOLING = 256 << 10


def all_numbers(file: bytes) -> Array:
    """Of a column of integers, with zero for null."""
    values = _whole(_chunks(file))
    stored = _data(values, f"<i{values.type.byte_width}")
    return (stored * _bits(values, 0) if values.null_count else stored).astype(np.int64, copy=False)


def picked(file: bytes, indices: Array, *, by_dictionary: bool) -> pl.Series:
    """With `by_dictionary`, text is not spelled out for the other rows."""
    chunks = _chunks(file, by_dictionary=by_dictionary)
    if not pa.types.is_dictionary(chunks[0].type):
        return _picked(_whole(chunks), indices)
    dictionaries = [chunk.dictionary for chunk in chunks]
    firsts = np.cumsum([0, *map(len, dictionaries)])
    chunk_of = np.cumsum([len(chunk) for chunk in chunks]).searchsorted(indices, "right")
    codes = _picked(_whole([chunk.indices for chunk in chunks]), indices)
    return from_arrow(_whole(dictionaries)).gather(codes + as_series(firsts[chunk_of]))


def _chunks(file: bytes, *, by_dictionary: bool = False) -> list[pa.Array]:
    is_small = len(file) < _BYTES_WORTH_POOLING
    reader = pq.ParquetReader(memory_pool=pa.system_memory_pool() if is_small else None)
    reader.open(pa.BufferReader(file), read_dictionary=[0] if by_dictionary else None)
    return list(reader.read_column(0).chunks)


def _whole(chunks: Sequence[pa.Array]) -> pa.Array:
    """One array, which starts at the start of its buffers."""
    if len(chunks) == 1 and not chunks[0].offset:
        return chunks[0]
    return pa.concat_arrays(chunks, pa.system_memory_pool())


def _picked(values: pa.Array, indices: Array) -> pl.Series:
    kind = values.type
    if kind in (pa.string(), pa.binary()):
        offsets = np.frombuffer(values.buffers()[1], "<i4", len(values) + 1)
        lengths = offsets[indices + 1] - offsets[indices]
        content = np.frombuffer(values.buffers()[2] or b"", np.uint8)[
            runs(offsets[indices], lengths)
        ]
        data = [np.append(0, lengths.cumsum()).astype("<i4"), content]
    elif kind == pa.bool_():
        data = [np.packbits(_bits(values, 1)[indices], bitorder="little")]
    else:
        data = [_data(values, f"V{kind.byte_width}")[indices].view(np.uint8)]
    valid = None
    if values.null_count:
        valid = pa.py_buffer(np.packbits(_bits(values, 0)[indices], bitorder="little"))
    return from_arrow(pa.Array.from_buffers(kind, len(indices), [valid, *map(pa.py_buffer, data)]))


def _data(values: pa.Array, dtype: str) -> Array:
    return np.frombuffer(values.buffers()[1], dtype, len(values))


def _bits(values: pa.Array, buffer: int) -> Array:
    packed = np.frombuffer(values.buffers()[buffer], np.uint8)
    return np.unpackbits(packed, count=len(values), bitorder="little")
