"""Reading and writing deletion vectors: the positions of a data file's deleted rows."""

import array
import struct
import uuid
import zlib
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa
from pyroaring import BitMap64

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.vector_names import file_name, from_z85, to_z85, vector_path
from lakehouse_assets.delta.protocol.actions import DataFile, Json
from lakehouse_assets.errors import StorageError

_MAGIC = struct.pack("<I", 1681511377)
_FILE_VERSION = b"\x01"


def dead_positions(log: Log, file: DataFile) -> BitMap64:
    if (descriptor := file.vector) is None:
        return BitMap64()
    try:
        positions = _decode(log, descriptor)
        if len(positions) != descriptor["cardinality"]:
            raise ValueError("it holds another number of rows than the log says")
        rows = file.stored_rows
        if positions and rows is not None and positions.max() >= rows:
            raise ValueError(f"it marks a row past the file's {rows}")
    except (ValueError, LookupError, TypeError, struct.error, FileNotFoundError) as error:
        raise StorageError(
            f"{log.name}: the deletion vector of {file.path} is missing or damaged: {error}. "
            "Restore it from a backup, or restore the table to an earlier version."
        ) from None
    return positions


def _decode(log: Log, descriptor: Json) -> BitMap64:
    size, offset = descriptor["sizeInBytes"], descriptor.get("offset") or len(_FILE_VERSION)
    is_placed = all(type(it) is int and 0 < it < 2**31 for it in (size, offset))
    is_named = isinstance(descriptor["pathOrInlineDv"], str)
    if not (is_placed and is_named and descriptor["storageType"] in ("u", "p", "i")):
        raise ValueError("its entry in the log is not valid")
    if (path := vector_path(descriptor)) is None:
        data = from_z85(descriptor["pathOrInlineDv"])[:size]
    else:
        with log.store.open(path) as source:
            source.seek(offset)
            framed = source.read(size + 8)
        length, data, checksum = struct.unpack(f">I{size}sI", framed)
        if length != size or checksum != zlib.crc32(data):
            raise ValueError("its size or checksum is wrong")
    if not data.startswith(_MAGIC):
        raise ValueError("it is not in the portable Roaring format")
    return BitMap64.deserialize(data[len(_MAGIC) :])


def encode_vectors(vectors: Sequence[BitMap64]) -> tuple[str, bytes, list[Json]]:
    """One file for all the vectors of a commit: its path, its content, and their descriptors."""
    identifier = uuid.uuid4()
    encoded = to_z85(identifier.bytes)
    content = bytearray(_FILE_VERSION)
    descriptors = []
    for vector in vectors:
        vector.run_optimize()
        data = _MAGIC + vector.serialize()
        descriptors.append(
            {
                "storageType": "u",
                "pathOrInlineDv": encoded,
                "offset": len(content),
                "sizeInBytes": len(data),
                "cardinality": len(vector),
            }
        )
        content += struct.pack(f">I{len(data)}sI", len(data), data, zlib.crc32(data))
    return file_name(identifier), bytes(content), descriptors


def to_series(positions: BitMap64) -> pl.Series:
    buffer = pa.py_buffer(positions.to_array())
    values = pa.Array.from_buffers(pa.uint64(), len(positions), [None, buffer])
    # Handed a pyarrow array itself, Polars first imports pyarrow.compute, which takes 50 ms.
    return pl.Series(SimpleNamespace(__arrow_c_array__=values.__arrow_c_array__)).cast(
        pl.get_index_type()
    )


def from_series(positions: pl.Series) -> BitMap64:
    # A bitmap is built five times as fast in order.
    return BitMap64(array.array("Q", np.sort(positions.to_numpy()).astype(np.uint64).tobytes()))
