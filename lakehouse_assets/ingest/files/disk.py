"""Listing landed files on a disk.

Each file's status is read every time: no folder's time shows that a file was written in place.
So no line of Python runs for each file: they pass through `map` in batches, and then as columns.
"""

import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import compress, islice, starmap
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pyarrow as pa

from lakehouse_assets.ingest.files.found import FoundFiles
from lakehouse_assets.ingest.names.patterns import MARKER, name_test

_NUMBERS = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")
_PACKED = struct.Struct("=qqqQ")
_LARGEST = (1 << 63) - 1
_NAME = attrgetter("name")
_ENTRIES_AT_ONCE = 256


def stamp_of(status: os.stat_result) -> str:
    # The change time catches a rewrite that puts the old modification time back.
    size, modified, changed, _ = _in_range(status)
    return f"{size}:{modified}:{changed}"


def _in_range(status: os.stat_result) -> tuple[int, int, int, int]:
    """Its `_NUMBERS` in 64 bits. Archives and Windows shares give files years such as 1601."""
    size, *times, inode = _NUMBERS(status)
    modified, changed = (max(-_LARGEST, min(it, _LARGEST)) for it in times)
    return size, modified, changed, inode & _LARGEST


def files_on_disk(path: str, shown: str, wild: Sequence[str]) -> tuple[FoundFiles, set[str]]:
    """The files under `path` that match, named as if it were `shown`, and the marked folders."""
    walk = _walked(path, shown, wild)
    frame = walk.frame()
    if wild.count("**") > 1:
        frame = frame.unique("name")
    return FoundFiles(frame, shown, path.rstrip("/") + "/", walk.other_paths), walk.marked


def signature_on_disk(path: str, wild: Sequence[str]) -> int:
    """A hash of all that `files_on_disk` would find, good within this process."""
    walk = _walked(path, "", wild)
    return hash((tuple(walk.names), bytes(walk.numbers), frozenset(walk.marked)))


def _walked(path: str, shown: str, wild: Sequence[str]) -> "_Walk":
    walk = _Walk()
    if not wild and Path(path).is_file():
        walk.names.append(name := shown.rstrip("/"))
        walk.numbers += _PACKED.pack(*_in_range(Path(path).stat()))
        walk.other_paths[name] = path
    else:
        walk.visit(path.rstrip("/") + "/", shown, wild or ("**", "*"))
    return walk


class _Walk:
    def __init__(self) -> None:
        self.names: list[str] = []
        self.numbers = bytearray()
        self.other_paths: dict[str, str] = {}
        self.marked: set[str] = set()

    def visit(self, folder: str, shown: str, parts: Sequence[str]) -> None:
        own = parts
        while own[0] == "**":
            own = own[1:]
        takes, rest, is_deep = name_test(own[0]), own[1:], own is not parts
        below: list[tuple[str, Sequence[str]]] = []
        with _entries(folder) as entries:
            while batch := list(islice(entries, _ENTRIES_AT_ONCE)):
                names = list(map(_NAME, batch))
                if MARKER in names:
                    self.marked.add(shown.rstrip("/"))
                taken = list(compress(batch, map(takes, names)))
                files = [] if rest else list(filter(os.DirEntry.is_file, taken))
                self._add(folder, shown, files)
                if rest:
                    below += ((it.name, rest) for it in taken if it.is_dir())
                if is_deep and len(files) < len(batch):
                    # Links are not followed here: one that points upwards would load files twice.
                    folders = (it.name for it in batch if it.is_dir(follow_symlinks=False))
                    below += ((name, parts) for name in filter(name_test("*"), folders))
        for name, left in below:
            self.visit(f"{folder}{name}/", f"{shown}{name}/", left)

    def frame(self) -> pl.DataFrame:
        buffers = [None, pa.py_buffer(self.numbers)]
        flat = pa.Array.from_buffers(pa.int64(), 4 * len(self.names), buffers)
        # Handed a pyarrow array itself, Polars first imports pyarrow.compute.
        numbers = pl.Series(SimpleNamespace(__arrow_c_array__=flat.__arrow_c_array__))
        size, modified, changed, inode = (numbers.gather_every(4, at) for at in range(4))
        inode &= _LARGEST
        return pl.select(
            name=pl.Series(self.names, dtype=pl.String),
            size=size,
            stamp=pl.format("{}:{}:{}", pl.lit(size), pl.lit(modified), pl.lit(changed)),
            modified=modified,
            inode=pl.when(inode != 0).then(inode),
        )

    def _add(self, folder: str, shown: str, files: Sequence[os.DirEntry[str]]) -> None:
        try:
            statuses = list(map(os.DirEntry.stat, files))
        except FileNotFoundError:
            files = list(filter(_is_there, files))
            statuses = list(map(os.DirEntry.stat, files))  # An entry remembers its status.
        try:
            self.numbers += b"".join(starmap(_PACKED.pack, map(_NUMBERS, statuses)))
        except struct.error:
            self.numbers += b"".join(starmap(_PACKED.pack, map(_in_range, statuses)))
        names = list(map(_NAME, files))
        if shown.isascii() and "".join(names).isascii():
            self.names += map(shown.__add__, names) if shown else names
            return
        for name in names:
            # A name may hold bytes that are not UTF-8, and a table cannot.
            self.names.append(spelt := os.fsencode(shown + name).decode(errors="backslashreplace"))
            if spelt != shown + name:
                self.other_paths[spelt] = folder + name


def _is_there(entry: os.DirEntry[str]) -> bool:
    with suppress(FileNotFoundError):
        return bool(entry.stat())
    return False


@contextmanager
def _entries(folder: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """Empty if it is no folder. By its descriptor, so that no file's path is resolved again."""
    with ExitStack() as stack:
        entries: Iterator[os.DirEntry[str]] = iter(())
        with suppress(FileNotFoundError, NotADirectoryError):
            place: str | int = folder
            if os.scandir in os.supports_fd:
                stack.callback(os.close, place := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            entries = stack.enter_context(os.scandir(place))
        yield entries
