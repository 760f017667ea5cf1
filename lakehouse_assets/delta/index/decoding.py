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
# Shorter texts are gathered byte by byte, which takes 24 bytes of memory for each.
_LONG_TEXT_BYTES = 64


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
    return _checked(_whole(dictionaries)).gather(codes + as_series(firsts[chunk_of]))


def _chunks(file: bytes, *, by_dictionary: bool = False) -> list[pa.Array]:
    is_small = len(file) < _BYTES_WORTH_POOLING
    reader = pq.ParquetReader(memory_pool=pa.system_memory_pool() if is_small else None)
    reader.open(pa.BufferReader(file), read_dictionary=[0] if by_dictionary else None)
    values = reader.read_column(0)
    if len(values) != reader.metadata.num_rows:
        raise ValueError("a page's header does not agree with the index")
    return list(values.chunks)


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
        content = _joined(values.buffers()[2] or b"", offsets[indices], lengths)
        data = [np.append(0, lengths.cumsum()).astype("<i4"), content]
    elif kind == pa.bool_():
        data = [np.packbits(_bits(values, 1)[indices], bitorder="little")]
    else:
        data = [_data(values, f"V{kind.byte_width}")[indices].view(np.uint8)]
    valid = None
    if values.null_count:
        valid = pa.py_buffer(np.packbits(_bits(values, 0)[indices], bitorder="little"))
    return _checked(pa.Array.from_buffers(kind, len(indices), [valid, *map(pa.py_buffer, data)]))


def _joined(content: pa.Buffer, starts: Array, lengths: Array) -> Array:
    if lengths.sum() <= _LONG_TEXT_BYTES * len(lengths):
        return np.frombuffer(content, np.uint8)[runs(starts, lengths)]
    spans = map(slice, starts.tolist(), (starts + lengths).tolist())
    return np.frombuffer(b"".join(map(memoryview(content).__getitem__, spans)), np.uint8)


def _checked(values: pa.Array) -> pl.Series:
    """Unlike a scan, neither library would notice damaged text, and it could be written again."""
    if values.type == pa.string():
        values.validate(full=True)
    return from_arrow(values)


def _data(values: pa.Array, dtype: str) -> Array:
    return np.frombuffer(values.buffers()[1], dtype, len(values))


def _bits(values: pa.Array, buffer: int) -> Array:
    packed = np.frombuffer(values.buffers()[buffer], np.uint8)
    return np.unpackbits(packed, count=len(values), bitorder="little")
