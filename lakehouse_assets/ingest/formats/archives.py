"""Extracting the data files of a zip or tar archive."""

import re
import struct
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.compression import blocks
from lakehouse_assets.ingest.formats.detection import ending_of
from lakehouse_assets.ingest.formats.libraries import located, parsing
from lakehouse_assets.ingest.names.file_order import name_key, orders_by_name
from lakehouse_assets.ingest.names.patterns import takes_path
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.model.sources.files import FileOrder

_READMES = re.compile(r"(?i)(^|/)(read_?me|licen[cs]e|copying|notice)(\.(txt|md|rst|pdf|html))?$")
_LONGEST_DESCRIPTOR = 24


class _Entry(NamedTuple):
    name: str
    modified: Any
    open: Callable[[], IO[bytes] | None]


@contextmanager
def members(
    kind: str, stream: IO[bytes], order: FileOrder | None, expansion: limits.Expansion
) -> Iterator[list[tuple[str, Path]]]:
    """Yield each data file's name and a temporary, decompressed copy of it, in load order.

    All are expanded first, so that damage and excess show before any row is parsed.
    """
    with tempfile.TemporaryDirectory() as folder:
        with parsing(kind):
            listed = (_in_zip if kind == "zip" else _in_tar)(stream, expansion)
        copies = []
        for number, entry in enumerate(_in_order(_data_files(listed), order)):
            path = Path(folder, str(number))
            with located(f'member "{entry.name}": '), parsing(kind):
                if (content := entry.open()) is None:
                    raise BadFileError("it is a link or a device. Deliver the file itself.")
                with content, path.open("wb") as copy:
                    copy.writelines(blocks(content, expansion))
            copies.append((entry.name, path))
        yield copies


def open_zip(stream: IO[bytes], expansion: limits.Expansion) -> zipfile.ZipFile:
    """Open a zip archive, refusing members that cannot be read in bounded memory."""
    archive = zipfile.ZipFile(stream)
    # zipfile gives no more of a member than its stated size.
    expansion.add(sum(it.file_size for it in archive.infolist()))
    for it in archive.infolist():
        if it.flag_bits & 1:
            raise BadFileError(f'member "{it.filename}" has a password. Deliver it without one.')
        # zipfile expands the other methods with no bound, if it knows them.
        if it.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BadFileError(
                f'member "{it.filename}" is compressed with zip method {it.compress_type}. '
                "Zip it with the usual method, Deflate, or deliver it unpacked."
            )
    return archive


def _in_zip(stream: IO[bytes], expansion: limits.Expansion) -> list[_Entry]:
    archive = open_zip(stream, expansion)
    _check_count(len(archive.infolist()))
    # A damaged directory can leave members out, or list the same bytes twice.
    end, slack = 0, 0
    for it in sorted(archive.infolist(), key=lambda it: it.header_offset):
        if not 0 <= it.header_offset - end <= slack:
            raise ValueError("its directory does not match its members")
        archive.open(it).close()  # Compares the member's two names.
        stream.seek(it.header_offset + 26)
        end = it.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4))) + it.compress_size
        slack = _LONGEST_DESCRIPTOR
    if not 0 <= archive.start_dir - end <= slack:
        raise ValueError("its directory does not match its members")
    return [
        _Entry(it.filename.replace("\\", "/"), it.date_time, partial(archive.open, it))
        for it in archive.infolist()
        if not it.filename.endswith(("/", "\\"))
    ]


def _in_tar(stream: IO[bytes], expansion: limits.Expansion) -> list[_Entry]:
    archive = tarfile.TarFile(fileobj=stream, errors="backslashreplace")
    entries = []
    for count, it in enumerate(archive, 1):
        _check_count(count)
        if it.size < 0:
            raise ValueError("a member's size is negative")
        if it.issparse():
            expansion.add(it.size)
        if not it.isdir():
            content = partial(archive.extractfile, it) if it.isfile() else lambda: None
            entries.append(_Entry(it.name, it.mtime, content))
    # tarfile takes a missing or damaged header for the end of the archive.
    stream.seek(archive.offset)
    rest = iter(lambda: stream.read(1 << 20), b"")
    if stream.read(512) != bytes(512) or any(block.strip(b"\0") for block in rest):
        raise ValueError("it does not end as an archive does")
    return entries


def _check_count(count: int) -> None:
    if count > limits.MEMBERS:
        raise BadFileError(
            f"it has more members than the limit of {limits.MEMBERS:,}. Deliver smaller archives."
        )


def _data_files(entries: Sequence[_Entry]) -> list[_Entry]:
    def is_data(name: str) -> bool:
        parts = [part for part in name.split("/") if part not in ("", ".", "..")]
        return takes_path(("**", "*"), parts) and not _READMES.search(name)

    found = [it for it in entries if is_data(it.name)]
    if entries and not found:
        raise BadFileError(
            f'it holds only hidden or temporary files and notes, such as "{entries[0].name}". '
            "Rename the data in it, or narrow the pattern."
        )
    for one, other in pairwise(sorted(it.name for it in found)):
        if one == other:
            raise BadFileError(f'it has two members named "{one}". Deliver it with one of them.')
        if ending_of(one) != ending_of(other):
            raise BadFileError(
                f'its members "{one}" and "{other}" are of different kinds, so one may not be '
                "data. Unpack it and choose by the pattern, or deliver one kind in an archive."
            )
    return found


def _in_order(entries: Sequence[_Entry], order: FileOrder | None) -> list[_Entry]:
    by_name = sorted(entries, key=lambda it: name_key(it.name))
    if order == "modified":
        return sorted(by_name, key=lambda it: it.modified)
    for one, other in pairwise(by_name if order is None else ()):
        by_time = {one.modified < other.modified} if one.modified != other.modified else set()
        told = orders_by_name(one.name, other.name)
        if False in ((told & by_time) or told or by_time):
            raise BadFileError(
                f'its member "{one.name}" sorts before "{other.name}", but may be the later one. '
                'Pass order="name" or order="modified" to lh.Files.'
            )
    return by_name
