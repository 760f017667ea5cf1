"""A file's bytes, with gzip undone."""

import gzip
import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest import limits
from lakehouse_assets.model.quoting import foreign


def blocks(stream: IO[bytes]) -> Iterator[bytes]:
    if not _is_gzip(stream):
        yield from iter(lambda: stream.read(limits.BLOCK_BYTES), b"")
        return
    size, expanded, line = os.fstat(stream.fileno()).st_size, 0, 1
    measured = False
    try:
        with gzip.GzipFile(fileobj=stream, mode="rb") as unpacked:
            while block := unpacked.read(limits.BLOCK_BYTES):
                expanded += len(block)
                limits.check_expansion(size, expanded)
                if not measured and expanded > limits.EXPANSION * stream.tell() / 2:
                    _measure(stream, size)
                    measured = True
                line += block.count(b"\n")
                yield block
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BadFileError(
            f"line {line} or later: the gzip data is cut short or corrupt ({foreign(error)}). "
            "Deliver the file again."
        ) from error


def first_bytes(stream: IO[bytes]) -> bytes:
    """Give enough of the content to tell its kind."""
    try:
        if _is_gzip(stream):
            with gzip.GzipFile(fileobj=stream, mode="rb") as unpacked:
                return unpacked.read(64)
        return stream.read(64)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return b""  # `blocks` reports it.
    finally:
        stream.seek(0)


@contextmanager
def seekable(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """Give the content for a format that is read from its end."""
    if not _is_gzip(stream):
        yield stream
        return
    with tempfile.TemporaryFile() as copy:
        copy.writelines(blocks(stream))
        copy.seek(0)
        yield copy


def _measure(stream: IO[bytes], size: int) -> None:
    """Expanding is much quicker than parsing, so a file that looks too big is expanded first."""
    resume, expanded = stream.tell(), 0
    stream.seek(0)
    with gzip.GzipFile(fileobj=stream, mode="rb") as unpacked:
        while block := unpacked.read(limits.BLOCK_BYTES):
            expanded += len(block)
            limits.check_expansion(size, expanded)
    stream.seek(resume)


def _is_gzip(stream: IO[bytes]) -> bool:
    magic = stream.read(2)
    stream.seek(0)
    return magic == b"\x1f\x8b"
