"""How much of a table goes on the page."""

from dataclasses import dataclass, fields, replace
from typing import Self

PAGE_BYTES = 9_000_000
"""For all the tables' data. The script and the styles come on top."""
MOST_TABLES = 500

_SAMPLES_ON_A_PAGE = 400
_SMALL_TABLE_BYTES = 200_000


def share(room: int, tables: int) -> int:
    """For the next of these tables. Most are small, so one may take more than an equal part."""
    return max(room // tables, min(room // 2, room - _SMALL_TABLE_BYTES * (tables - 1)))


@dataclass(frozen=True)
class Limits:
    versions: int = 1_000
    files: int = 12_000
    ranges: int = 120_000
    """Files times columns."""
    sampled_versions: int = 40
    logged_versions: int = 200
    rows: int = 20
    columns: int = 64
    actions_of_a_kind: int = 12
    vacuumed_files: int = 200

    @classmethod
    def among(cls, tables: int) -> Self:
        """Samples take the time, and JSON and paths the room, so many tables get few each."""
        few = max(1, _SAMPLES_ON_A_PAGE // tables)
        return cls(
            sampled_versions=min(cls.sampled_versions, few),
            logged_versions=min(cls.logged_versions, 2 * few),
            vacuumed_files=min(cls.vacuumed_files, 5 * few),
        )

    def halved(self) -> Self:
        return replace(self, **{f.name: max(1, getattr(self, f.name) // 2) for f in fields(self)})
