"""Landed files as a listing found them, held in columns, since most are only compared."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from lakehouse_assets.ingest.files.bucket import Bucket

COLUMNS = {
    "name": pl.String(),
    "size": pl.Int64(),
    "stamp": pl.String(),
    "modified": pl.Int64(),
    "inode": pl.Int64(),
}


class LandedFile(NamedTuple):
    """A file as it was when it was found."""

    name: str
    """Its path under the landing folder; for an absolute pattern or a URL, its full path."""
    size: int
    stamp: str
    """Changes whenever the content may have."""
    path: str
    bucket: Bucket | None = None
    modified: int = 0
    """Its modification time, in nanoseconds since 1970."""
    inode: int | None = None
    """On a disk, identifies the file across renames."""


@dataclass(frozen=True, eq=False)
class FoundFiles(Mapping[str, LandedFile]):
    """The files by name, in no order. A `LandedFile` is made only when it is asked for."""

    frame: pl.DataFrame
    """Has the `COLUMNS`."""
    shown: str
    """The start of every name, which stands for `root` in the file's path."""
    root: str
    other_paths: Mapping[str, str]
    """The paths that do not follow from their names."""
    bucket: Bucket | None = None

    def __len__(self) -> int:
        return self.frame.height

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __getitem__(self, name: str) -> LandedFile:
        return self._file(*self.frame.row(self._rows[name]))

    def among(self, rows: pl.DataFrame) -> list[LandedFile]:
        """The files of some of the frame's rows."""
        return [self._file(*row) for row in rows.iter_rows()]

    @cached_property
    def per_folder(self) -> dict[str, int]:
        """How many files each folder has."""
        folders = self.frame["name"].str.replace(r"/?[^/]*$", "")
        return dict(folders.value_counts().iter_rows())

    @cached_property
    def _rows(self) -> dict[str, int]:
        return dict(zip(self.frame["name"].to_list(), range(len(self)), strict=True))

    def _file(
        self, name: str, size: int, stamp: str, modified: int, inode: int | None
    ) -> LandedFile:
        path = self.other_paths.get(name) or self.root + name.removeprefix(self.shown)
        return LandedFile(name, size, stamp, path, self.bucket, modified, inode)
