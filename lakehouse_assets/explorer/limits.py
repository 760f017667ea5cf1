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
        """Samples take the time, so many tables get few each."""
        return cls(sampled_versions=max(1, min(cls.sampled_versions, _SAMPLES_ON_A_PAGE // tables)))

    def halved(self) -> Self:
        return replace(self, **{f.name: max(1, getattr(self, f.name) // 2) for f in fields(self)})
