"""The base of every stored record, and the Parquet parts that records name."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

Json = dict[str, Any]
STATE_FOLDER = "_lakehouse"


class Record(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Defaults are not stored, so changing one changes the format."""


class PartIndex(Record, frozen=True, kw_only=True):
    """How the file of a part that has an index stores its columns."""

    halved: tuple[str, ...] = ()
    """Those of 128-bit integers, each as its high half and a further column with the low one."""
    nulls: tuple[str, ...] = ()
    """The nested ones that hold only nulls."""


class Part(Record, frozen=True, kw_only=True):
    """Rows of state in a Parquet file, or in `pieces` that share no key."""

    path: str = ""
    rows: int
    pieces: tuple["Part", ...] = ()
    memory: int = 0
    """The rows' bytes in memory. Zero if that was not recorded."""
    index: PartIndex | None = None

    @property
    def paths(self) -> list[str]:
        return [piece.path for piece in self.pieces or [self]]


Parts = tuple[Part, ...]


def paths_in(value: object) -> Iterator[str]:
    """The files of all parts at any depth, also where they are still JSON."""
    match value:
        case Part():
            yield from value.paths
        case Struct():
            yield from paths_in(astuple(value))
        case {"path": str(path), "rows": int()} if f"/{STATE_FOLDER}/" in f"/{path}":
            yield path
        case dict():
            yield from paths_in(list(value.values()))
        case list() | tuple():
            for item in value:
                yield from paths_in(item)
