"""Listing landed files on a disk.

Each file's status is read every time: no folder's time shows that a file was written in place.
So that is all that is done for each file in Python, and the rest is done on columns.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from operator import attrgetter
from pathlib import Path

import polars as pl

from lakehouse_assets.ingest.files.found import FoundFiles
from lakehouse_assets.ingest.names.patterns import MARKER, name_test

_NUMBERS = attrgetter("st_size", "st_mtime_ns", "st_ctime_ns", "st_ino")


def stamp_of(status: os.stat_result) -> str:
    # The change time catches a rewrite that puts the old modification time back.
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def files_on_disk(path: str, shown: str, wild: Sequence[str]) -> tuple[FoundFiles, set[str]]:
    """The files under `path` that match, named as if it were `shown`, and the marked folders."""
    walk = _Walk()
    if not wild and Path(path).is_file():
        walk.names.append(name := shown.rstrip("/"))
        walk.numbers += _NUMBERS(Path(path).stat())
        walk.other_paths[name] = path
    else:
        walk.visit(path.rstrip("/") + "/", shown, wild or ("**", "*"))
    frame = walk.frame()
    if wild.count("**") > 1:
        frame = frame.unique("name")
    return FoundFiles(frame, shown, path.rstrip("/") + "/", walk.other_paths), walk.marked


class _Walk:
    def __init__(self) -> None:
        self.names: list[str] = []
        self.numbers: list[int] = []
        """Flat, since an object for each file would keep the garbage collector busy."""
        self.other_paths: dict[str, str] = {}
        self.marked: set[str] = set()

    def visit(self, folder: str, shown: str, parts: Sequence[str]) -> None:
        own = parts
        while own[0] == "**":
            own = own[1:]
        takes, rest, is_deep = name_test(own[0]), own[1:], own is not parts
        names, numbers = [], self.numbers
        below: list[tuple[str, Sequence[str]]] = []
        with _entries(folder) as entries:
            for entry in entries:
                name = entry.name
                if name == MARKER:
                    self.marked.add(shown.rstrip("/"))
                if takes(name):
                    if rest:
                        below += [(name, rest)] if entry.is_dir() else []
                    elif entry.is_file():
                        try:
                            numbers += _NUMBERS(entry.stat())
                        except FileNotFoundError:
                            continue
                        names.append(name)
                        continue
                # Links are not followed here: one that points upwards would load files twice.
                if is_deep and entry.is_dir(follow_symlinks=False) and name_test("*")(name):
                    below.append((name, parts))
        self._name(folder, shown, names)
        for name, left in below:
            self.visit(f"{folder}{name}/", f"{shown}{name}/", left)

    def frame(self) -> pl.DataFrame:
        size, modified, changed = (
            pl.Series(self.numbers[at::4], dtype=pl.Int64) for at in range(3)
        )
        inode = (pl.Series(self.numbers[3::4], dtype=pl.UInt64) & ((1 << 63) - 1)).cast(pl.Int64)
        return pl.select(
            name=pl.Series(self.names, dtype=pl.String),
            size=size,
            stamp=pl.format("{}:{}:{}", pl.lit(size), pl.lit(modified), pl.lit(changed)),
            modified=modified,
            inode=pl.when(inode != 0).then(inode),
        )

    def _name(self, folder: str, shown: str, names: Sequence[str]) -> None:
        if shown.isascii() and "".join(names).isascii():
            self.names += map(shown.__add__, names) if shown else names
            return
        for name in names:
            # A name may hold bytes that are not UTF-8, and a table cannot.
            self.names.append(spelt := os.fsencode(shown + name).decode(errors="backslashreplace"))
            if spelt != shown + name:
                self.other_paths[spelt] = folder + name


@contextmanager
def _entries(folder: str) -> Iterator[Iterable[os.DirEntry[str]]]:
    """None if it is no folder. By its descriptor, so that no file's path is resolved again."""
    with ExitStack() as stack:
        entries: Iterable[os.DirEntry[str]] = ()
        with suppress(FileNotFoundError, NotADirectoryError):
            place: str | int = folder
            if os.scandir in os.supports_fd:
                stack.callback(os.close, place := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            entries = stack.enter_context(os.scandir(place))
        yield entries
