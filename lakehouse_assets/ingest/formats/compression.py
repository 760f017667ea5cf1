"""Decompressing gzip, bzip2, xz and Zstandard, within the limits on expansion."""

import bz2
import gzip
import lzma
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, NamedTuple

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.libraries import corrupt
from lakehouse_assets.ingest.schema import limits

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_FAULTS = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError)
_START_BYTES = 512


class Codec(NamedTuple):
    endings: tuple[str, ...]
    signature: re.Pattern[bytes]
    expand: Callable[[IO[bytes], int], Iterator[bytes]]
    """Yields the decompressed bytes, in pieces of at most that size."""


def _gzip_members(stream: IO[bytes], size: int) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=stream, mode="rb") as unpacked:
        yield from iter(lambda: unpacked.read(size), b"")


def _streams(new: Callable[[], Any], stream: IO[bytes], size: int) -> Iterator[bytes]:
    """Decompress concatenated streams. BZ2File and LZMAFile stop silently at a damaged one."""
    data = b""
    while data or (data := stream.read(1 << 16)):
        if not (data := data.lstrip(b"\0")):  # Padding.
            continue
        decompressor = new()
        while not decompressor.eof:
            if decompressor.needs_input and not (data := data or stream.read(1 << 16)):
                raise EOFError("it ends inside a stream")
            yield decompressor.decompress(data, size)
            data = b""
        data = decompressor.unused_data


def _xz() -> lzma.LZMADecompressor:
    return lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=limits.WINDOW_BYTES + (1 << 20))


def _zstd() -> zstd.ZstdDecompressor:
    window = limits.WINDOW_BYTES.bit_length() - 1
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: window})


CODECS = {
    "gzip": Codec((".gz", ".gzip", ".tgz"), re.compile(rb"\x1f(\x8b|\Z)"), _gzip_members),
    "bzip2": Codec(
        (".bz2", ".bzip2"),
        re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90|.{0,5}\Z)", re.DOTALL),
        partial(_streams, bz2.BZ2Decompressor),
    ),
    "xz": Codec((".xz",), re.compile(rb"\xfd7zXZ"), partial(_streams, _xz)),
    "zstandard": Codec(
        (".zst", ".zstd"),
        re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # A frame, or a skippable one.
        partial(_streams, _zstd),
    ),
}
ENDINGS = tuple(ending for codec in CODECS.values() for ending in codec.endings)


def codec_of(stream: IO[bytes]) -> str | None:
    """Detect the codec by content: browsers and stores decompress a file and keep its name."""
    start = stream.read(16)
    stream.seek(0)
    return next((name for name, it in CODECS.items() if it.signature.match(start)), None)


def blocks(stream: IO[bytes], expansion: limits.Expansion | None = None) -> Iterator[bytes]:
    """The content in blocks, decompressed if it is compressed."""
    codec = codec_of(stream)
    if codec is None:
        yield from iter(lambda: stream.read(limits.BLOCK_BYTES), b"")
        return
    expansion = expansion or limits.Expansion(os.fstat(stream.fileno()).st_size)
    expanded, measured = 0, False
    for block in _decompressed(codec, stream):
        expansion.add(len(block))
        expanded += len(block)
        if not measured and expanded > limits.EXPANSION * stream.tell() / 2:
            # Decompressing is much quicker than parsing, so check the whole size first.
            resume, whole, measured = stream.tell(), expansion.anew(), True
            stream.seek(0)
            for ahead in _decompressed(codec, stream):
                whole.add(len(ahead))
            stream.seek(resume)
        yield block


def _decompressed(codec: str, stream: IO[bytes]) -> Iterator[bytes]:
    """Decompress into full blocks, however small the streams are."""
    block, line = bytearray(), 1
    try:
        for piece in CODECS[codec].expand(stream, limits.BLOCK_BYTES):
            block += piece
            if len(block) >= limits.BLOCK_BYTES:
                whole = bytes(block[: limits.BLOCK_BYTES])
                del block[: limits.BLOCK_BYTES]
                line += whole.count(b"\n")
                yield whole
    except _FAULTS as error:
        if isinstance(error, OSError) and error.errno:
            raise
        if re.search("Memory usage limit|too much memory", str(error)):
            raise BadFileError(
                f"its {codec} window is larger than the limit of {limits.WINDOW_BYTES >> 20} MiB. "
                "Compress it with the default settings."
            ) from error
        raise corrupt(codec, error, f"line {line} or later") from error
    if block:
        yield bytes(block)


def first_bytes(stream: IO[bytes]) -> bytes:
    """Enough of the decompressed content to detect its format."""
    codec, start = codec_of(stream), b""
    with suppress(*_FAULTS):  # `blocks` reports them.
        pieces = (
            CODECS[codec].expand(stream, _START_BYTES) if codec else [stream.read(_START_BYTES)]
        )
        for piece in pieces:
            if len(start := start + piece) >= _START_BYTES:
                break
    stream.seek(0)
    return start


@contextmanager
def seekable(stream: IO[bytes], expansion: limits.Expansion) -> Iterator[IO[bytes]]:
    """The decompressed content as a seekable file."""
    if codec_of(stream) is None:
        yield stream
        return
    with tempfile.TemporaryFile() as copy:
        copy.writelines(blocks(stream, expansion))
        copy.seek(0)
        yield copy
