"""What maintenance did to a table, or would do."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from lakehouse_assets.errors import LakehouseError

Action = Literal["trim", "compact", "cluster", "purge", "vacuum", "clean_log"]


@dataclass(frozen=True, kw_only=True)
class Maintenance:
    """One table's outcome. A dry run rewrites nothing, so its `after` counts are as before."""

    reason: str
    actions: tuple[Action, ...] = ()
    """Empty for a table that was left alone."""
    failed: bool = False
    version: int | None = None
    files_before: int = 0
    """These four count the data files of the latest version."""
    files_after: int = 0
    bytes_before: int = 0
    bytes_after: int = 0
    rows_trimmed: int = 0
    """The rows that `keep=` took out of a bronze table."""
    files_deleted: int = 0
    """The files that the vacuum and the log's clean-up deleted from storage."""
    bytes_deleted: int = 0
    disk_bytes: int | None = None
    """The size of the table's whole folder after the vacuum."""
    held_by: tuple[str, ...] = ()
    """The consumers for which more is kept than the retention asks."""


class MaintenanceError(LakehouseError):
    """At least one table failed. `reports` covers every table."""

    def __init__(self, message: str, reports: Mapping[str, Maintenance]) -> None:
        super().__init__(message)
        self.reports = dict(reports)


def in_bytes(size: float) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:,.1f} {unit}"
    return f"{size:.0f} B"
