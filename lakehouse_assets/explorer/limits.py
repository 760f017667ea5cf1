"""Limits on how much of a table goes on the page."""

from dataclasses import dataclass, fields, replace
from typing import Self

PAGE_BYTES = 9_000_000
"""The size limit for all the tables' data, without the script and the styles."""
MOST_TABLES = 500

_SAMPLES_ON_A_PAGE = 400
_SMALL_TABLE_BYTES = 200_000


def share(room: int, tables: int) -> int:
    """The byte budget of the next table. Most are small, so one may exceed an equal share."""
    return max(room // tables, min(room // 2, room - _SMALL_TABLE_BYTES * (tables - 1)))


@dataclass(frozen=True)
class Limits:
    versions: int = 1_000
    files: int = 12_000
    ranges: int = 120_000
    """The most min/max ranges: files times columns."""
    sampled_versions: int = 40
    logged_versions: int = 200
    rows: int = 20
    columns: int = 64
    actions_of_a_kind: int = 12
    vacuumed_files: int = 200
    entries: int = 100
    """Of properties, or of a commit's parameters, metrics, checkpoint files or redefinitions."""

    @classmethod
    def among(cls, tables: int) -> Self:
        """Limits for one of many tables: fewer samples to save time, less JSON to save space."""
        few = max(1, _SAMPLES_ON_A_PAGE // tables)
        return cls(
            sampled_versions=min(cls.sampled_versions, few),
            logged_versions=min(cls.logged_versions, 2 * few),
            vacuumed_files=min(cls.vacuumed_files, 5 * few),
        )

    def halved(self) -> Self:
        return replace(self, **{f.name: max(1, getattr(self, f.name) // 2) for f in fields(self)})
