"""The rows that one snapshot has in files, or at positions, that another lacks."""

from collections.abc import Callable
from dataclasses import dataclass, field

from pyroaring import BitMap64

from lakehouse_assets.delta.log.borrowing import native_identity
from lakehouse_assets.delta.log.deletion_vectors import dead_positions
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import DataFile


@dataclass(frozen=True)
class Unshared:
    files: list[DataFile] = field(default_factory=list)
    only: dict[DataFile, BitMap64] = field(default_factory=dict)
    """Of a file that both have, the positions that only the other's deletion vector hides."""


def unshared(ours: Snapshot, theirs: Snapshot, key: Callable[[DataFile], object]) -> Unshared:
    """Files are the same if their `key` is. No data file is opened."""
    twins, found = {key(file): file for file in theirs.files}, Unshared()
    for file in ours.files:
        if (twin := twins.get(key(file))) is None:
            found.files.append(file)
        elif native_identity(twin)[1] not in ("", native_identity(file)[1]) and (
            positions := dead_positions(theirs.log, twin) - dead_positions(ours.log, file)
        ):
            found.files.append(file)
            found.only[file] = positions
    return found
