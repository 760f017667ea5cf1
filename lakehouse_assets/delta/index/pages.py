"""The pages of a flat Parquet column: listing them, and decoding a chosen few.

Neither Polars nor pyarrow can seek to a page. So the chosen pages are copied, as they are, into a
Parquet file in memory, whose footer is written here in Thrift's compact protocol.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from lakehouse_assets.delta.index.arrays import Array, distinct
from lakehouse_assets.delta.index.decoding import all_numbers, picked

PAGE = np.dtype([("rows", "<u4"), ("start", "<u4"), ("end", "<u4")])
"""A page's rows, and its bytes in the file. A dictionary is a page with no rows."""

_BYTES_AT_ONCE = 4 << 20
_NUMBER = rb"[\x80-\xff]*[\x00-\x7f]"
# The header of a dictionary, or of a data page of version 2 with no statistics.
_HEADER = re.compile(
    rb"\x15[\x04\x06]\x15N\x15(N)(?:\x4c\x15N\x15N|\x5c\x15N\x15N\x15(N)\x15N\x15N\x15N)"
    rb"[\x11\x12]?\x00\x00".replace(b"N", _NUMBER)
)
# The codes of Parquet's own enumerations.
_TYPES = {"BOOLEAN": 0, "INT32": 1, "INT64": 2, "FLOAT": 4, "DOUBLE": 5, "BYTE_ARRAY": 6}
_FIXED_LENGTH, _UTF8, _DECIMAL = 7, 0, 5
_CODECS = {"UNCOMPRESSED": 0, "SNAPPY": 1}


def list_pages(content: memoryview, footer: pq.FileMetaData, leaf: int) -> Array | None:
    """A column's `PAGE` records. None if its headers are not as expected."""
    pages = []
    for group in map(footer.row_group, range(footer.num_row_groups)):
        chunk = group.column(leaf)
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        last = start + chunk.total_compressed_size
        while start < last and (header := _HEADER.match(content, start)):
            end = header.end() + _from_varint(header[1])
            pages.append((_from_varint(header[2] or b""), start, end))
            start = end
        if start != last or chunk.compression not in _CODECS:
            return None
    listed = np.array(pages, PAGE)
    return listed if listed["rows"].sum() == footer.num_rows else None


def first_rows(pages: Array) -> Array:
    """The position of each data page's first row."""
    heights = pages["rows"][pages["rows"] > 0].astype(np.int64)
    return np.asarray(np.cumsum(heights) - heights)


@dataclass(frozen=True, eq=False)
class PagedColumn:
    content: memoryview
    """The whole file."""
    pages: Array
    leaf: pq.ColumnSchema
    codec: str
    dtype: pl.DataType
    has_nulls: bool

    def take(self, positions: Array) -> pl.Series:
        """The values of the rows at these ascending positions."""
        page_of = self._firsts.searchsorted(positions, "right") - 1
        taken = []
        for chosen, file in self._files(distinct(page_of)):
            own = slice(*page_of.searchsorted([chosen[0], chosen[-1] + 1]))
            indices = positions[own] - self._skipped(chosen)[chosen.searchsorted(page_of[own])]
            taken.append(picked(file, indices, by_dictionary=not self._rows[0]))
        values = taken[0] if len(taken) == 1 else pl.concat(taken)
        if values.dtype == self.dtype:
            return values
        # Parquet keeps an unsigned integer's bits in a signed one.
        return values.cast(self.dtype, wrap_numerical=self.dtype.is_unsigned_integer())

    def numbers(self, chosen: Array) -> Iterator[tuple[Array, Array]]:
        """Some of these ascending data pages at a time, with their integers. Null is zero."""
        for some, file in self._files(chosen):
            yield some, all_numbers(file)

    def _files(self, chosen: Array) -> Iterator[tuple[Array, bytes]]:
        """Some of the pages at a time, each time as a Parquet file."""
        pages = self.pages[chosen]
        weights = (pages["rows"] * 8 + (pages["end"] - pages["start"])).cumsum(dtype=np.int64)
        cuts = distinct(weights.searchsorted(np.arange(0, weights[-1:].sum(), _BYTES_AT_ONCE)))
        for start, end in pairwise([*cuts.tolist(), len(chosen)]):
            yield chosen[start:end], self._spliced(chosen[start:end])

    def positions(self, chosen: Array, indices: Array) -> Array:
        """Convert indices among the rows of these pages to positions in the file."""
        ends = np.cumsum(self._rows[chosen])
        return indices + self._skipped(chosen)[np.searchsorted(ends, indices, "right")]

    @cached_property
    def _rows(self) -> Array:
        return self.pages["rows"].astype(np.int64)

    @cached_property
    def _firsts(self) -> Array:
        return np.asarray(np.cumsum(self._rows) - self._rows)

    def _skipped(self, chosen: Array) -> Array:
        """For each of these pages, the rows before it that are in none of them."""
        rows = self._rows[chosen]
        return np.asarray(self._firsts[chosen] - (np.cumsum(rows) - rows))

    def _spliced(self, chosen: Array) -> bytes:
        """A Parquet file of these pages, with a row group for each dictionary that they use."""
        dictionaries, firsts = np.flatnonzero(self._rows == 0), np.zeros(1, np.int64)
        if len(dictionaries):
            used = distinct(np.searchsorted(dictionaries, chosen) - 1)
            chosen = np.sort(np.concatenate([chosen, dictionaries[used]]))
            firsts = np.flatnonzero(self._rows[chosen] == 0)
        starts, ends = self.pages["start"][chosen], self.pages["end"][chosen]
        rows = np.add.reduceat(self._rows[chosen], firsts).tolist()
        sizes = np.add.reduceat(ends - starts, firsts).tolist()
        # A page of version 2 states the size of its levels, so a reader can pass over them.
        footer = _footer(self.leaf, self.codec, rows, sizes, is_optional=self.has_nulls)
        is_apart = np.ones(len(chosen) + 1, bool)
        is_apart[1:-1] = starts[1:] != ends[:-1]
        spans = map(slice, starts[is_apart[:-1]].tolist(), ends[is_apart[1:]].tolist())
        ending = footer, len(footer).to_bytes(4, "little"), b"PAR1"
        return b"".join([b"PAR1", *map(self.content.__getitem__, spans), *ending])


def _footer(
    leaf: pq.ColumnSchema,
    codec: str,
    rows: Sequence[int],
    sizes: Sequence[int],
    *,
    is_optional: bool,
) -> bytes:
    """The `FileMetaData` of one column, with the fields that readers insist on.

    A field starts with a byte for its id's step and its type, and a struct ends with a zero.
    """
    kind = b"\x15" + _varint(_TYPES.get(leaf.physical_type, _FIXED_LENGTH))
    # SchemaElement: type, type_length, repetition_type, name, converted_type, scale, precision.
    element = (
        kind
        + _next_fields(max(leaf.length, 0), leaf.max_definition_level * is_optional)
        + b"\x18\x01v"
    )
    if leaf.converted_type == "UTF8":
        element += b"\x25" + _varint(_UTF8)
    elif leaf.converted_type == "DECIMAL":
        element += b"\x25" + _varint(_DECIMAL) + _next_fields(leaf.scale, leaf.precision)
    # RowGroup.columns, ColumnChunk.file_offset, ColumnMetaData: type, encodings, path, codec.
    chunk = b"\x19\x1c\x26\x00\x1c%b\x19\x15\x00\x19\x18\x01v" % kind + _next_fields(_CODECS[codec])
    groups, offset = [], 4
    for height, size in zip(rows, sizes, strict=True):
        count, length = _varint(height), _varint(size)
        # num_values, both sizes, data_page_offset; then the row group's size and num_rows.
        fields = chunk, count, length, length, _varint(offset), length, count
        groups.append(b"%b\x16%b\x16%b\x16%b\x26%b\x00\x00\x16%b\x16%b\x00" % fields)
        offset += size
    schema = b"\x19\x2c\x48\x01r\x15\x02\x00%b\x00" % element  # A root with one child.
    listed = b"\x19\xfc" + _unsigned(len(groups)) + b"".join(groups)
    return _next_fields(2) + schema + b"\x16" + _varint(sum(rows)) + listed + b"\x00"


def _next_fields(*numbers: int) -> bytes:
    """Fields of 32 bits whose ids each follow the last."""
    return b"".join(b"\x15" + _varint(number) for number in numbers)


def _varint(number: int) -> bytes:
    """Thrift keeps the lowest bit for the sign."""
    return _unsigned(number << 1)


def _unsigned(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _from_varint(encoded: bytes) -> int:
    number = 0
    for byte in reversed(encoded):
        number = number << 7 | byte & 0x7F
    return number >> 1
