"""Reading Avro container files block by block.

fastavro decodes the values. The blocks are taken apart here, because its own reader expands them
with no bound, checks no Snappy checksum, and takes some cuts for the end of the file.
"""

import io
import json
import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any

import polars as pl
import pyarrow as pa

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.avro_schema import Layout, row_layout
from lakehouse_assets.ingest.formats.compression import CODECS
from lakehouse_assets.ingest.formats.libraries import corrupt, parsing, require
from lakehouse_assets.ingest.formats.parquet import arrow_chunk
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.columns import Columns

_MAGIC = b"Obj\x01"
_MARKER_BYTES = 16
_CODECS = ("null", "deflate", "snappy", "bzip2", "xz", "zstandard")
# A decoded value takes about this many times the bytes of a short encoded one.
_GROWTH = 8


def read_avro(
    stream: IO[bytes],
    schema: Mapping[str, pl.DataType],
    columns: Columns,
    expansion: limits.Expansion,
) -> Iterator[Chunk]:
    require("fastavro", "avro")
    with parsing("Avro", "the header"):
        about, marker = _header(stream)
        layout = row_layout(json.loads(about["avro.schema"]))
        codec, start = about.get("avro.codec", b"null").decode(), stream.tell()
    if codec not in _CODECS:
        raise BadFileError(f'its codec is "{codec}". Write it with one of {", ".join(_CODECS)}.')
    rows = 0
    try:
        with parsing("Avro"):
            names = columns.names_for(layout.arrow.names, "the schema")
            # Expanding is much quicker than decoding, so damage and excess are looked for first.
            for _, data in _blocks(stream, codec, marker):
                expansion.add(len(data))
            stream.seek(start)
            for records in _batches(_blocks(stream, codec, marker), layout):
                batch = pa.RecordBatch.from_struct_array(pa.array(records, layout.arrow))
                batch.validate(full=True)
                yield arrow_chunk(batch, names, schema, rows)
                rows += len(records)
    except pl.exceptions.PanicException as error:
        raise corrupt("Avro", error, f"row {rows + 1} or later") from None


def _header(stream: IO[bytes]) -> tuple[Any, bytes]:
    from fastavro import schemaless_reader

    # From memory, a huge declared length allocates nothing.
    head = io.BytesIO(stream.read(limits.RECORD_BYTES))
    if head.read(len(_MAGIC)) != _MAGIC:
        raise ValueError("it does not start as Avro does")
    about = schemaless_reader(head, {"type": "map", "values": "bytes"})
    marker = _exactly(head, _MARKER_BYTES)
    stream.seek(head.tell())
    return about, marker


def _blocks(stream: IO[bytes], codec: str, marker: bytes) -> Iterator[tuple[int, bytes]]:
    from fastavro import schemaless_reader

    while stream.read(1):
        stream.seek(-1, io.SEEK_CUR)
        count: Any = schemaless_reader(stream, "long")
        size: Any = schemaless_reader(stream, "long")
        _check_size(size)
        data = _exactly(stream, size)
        if _exactly(stream, _MARKER_BYTES) != marker:
            raise ValueError("a block does not end with the file's marker")
        data = _expanded(codec, data)
        if not 0 <= count <= len(data):
            raise ValueError("a block has fewer bytes than records")
        yield count, data


def _expanded(codec: str, data: bytes) -> bytes:
    if codec == "null":
        return data
    if codec == "deflate":
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        whole = inflater.decompress(data, limits.AVRO_BLOCK_BYTES + 1)
        _check_size(len(whole))
        if not inflater.eof:
            raise EOFError("a block ends early")
        return whole
    if codec == "snappy":
        _check_size(size := _snappy_size(data))
        whole = pa.decompress(data[:-4], size, "snappy", asbytes=True)
        if zlib.crc32(whole) != int.from_bytes(data[-4:]):
            raise ValueError("a block's checksum is wrong")
        return bytes(whole)
    pieces = io.BytesIO()
    for piece in CODECS[codec].expand(io.BytesIO(data), limits.BLOCK_BYTES):
        _check_size(pieces.tell() + len(piece))
        pieces.write(piece)
    return pieces.getvalue()


def _snappy_size(data: bytes) -> int:
    """The decompressed size, which Snappy's data starts with as a varint."""
    last = next((at for at, byte in enumerate(data[:5]) if byte < 0x80), 4)
    return sum((byte & 0x7F) << 7 * at for at, byte in enumerate(data[: last + 1]))


def _batches(blocks: Iterator[tuple[int, bytes]], layout: Layout) -> Iterator[list[Any]]:
    """Decode the records in batches. The last may be empty, so an empty file gives columns."""
    from fastavro import parse_schema, schemaless_reader

    wire, most = parse_schema(layout.wire), limits.CHUNK_CELLS // (layout.arrow.num_fields + 8)
    records: list[Any] = []
    size = 0
    for count, data in blocks:
        block, end = io.BytesIO(data), 0
        for _ in range(count):
            records.append(layout.value(schemaless_reader(block, wire)))
            start, end = end, block.tell()
            size += end - start
            if len(records) >= most or size * _GROWTH >= limits.BLOCK_BYTES:
                yield records
                records, size = [], 0
        if end != len(data):
            raise ValueError("a block holds more than its records")
    yield records


def _check_size(size: int) -> None:
    if size > limits.AVRO_BLOCK_BYTES:
        raise BadFileError(
            f"a block is larger than the limit of {limits.AVRO_BLOCK_BYTES >> 20} MiB. "
            "Write it with a smaller sync interval, or if it is corrupt, deliver it again."
        )


def _exactly(stream: IO[bytes], size: int) -> bytes:
    if size < 0 or len(data := stream.read(size)) < size:
        raise EOFError("it ends inside a block")
    return data
