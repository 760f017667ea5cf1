"""Every error that the package raises."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars as pl

    from lakehouse_assets.model.report import Check, Report


class LakehouseError(Exception):
    """The root of all our errors."""


class DeclarationError(LakehouseError):
    """A pipeline or a call is wrong, whatever the data."""


class TableExistsError(DeclarationError):
    """A table cannot be created where one lies."""


class DataError(LakehouseError):
    """Rows do not fit their table."""


class BadFileError(DataError):
    """A landed file cannot be read."""


class ExpectationError(DataError):
    """Rows break a rule of `lh.fail`. `checks` covers every rule of the table."""

    def __init__(self, message: str, checks: Mapping[str, Check]) -> None:
        super().__init__(message)
        self.checks = dict(checks)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.checks)


class StorageError(LakehouseError):
    """The storage failed, or holds something broken."""


class CommitUnknownError(StorageError):
    """A commit may or may not have landed, and the log cannot be read to find out."""


class TableNotFoundError(LakehouseError):
    """No Delta table lies at the location."""


class UnsupportedTableError(LakehouseError):
    """A table uses a feature or a format that we do not honour."""


class HistoryError(LakehouseError):
    """A version, or the changes between two versions, cannot be had."""


class ConflictError(LakehouseError):
    """Another writer committed first. Nothing was written."""


class ClusterError(LakehouseError):
    """Spark cannot be started or reached, or it gave a job up."""


class RefreshError(LakehouseError):
    """At least one table failed. `reports` covers every table of the run."""

    def __init__(self, message: str, reports: Mapping[str, Report]) -> None:
        super().__init__(message)
        self.reports = dict(reports)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.reports)


class VerifyError(LakehouseError):
    """Tables differ from a recomputation or a replay. `differences` has the rows, by table."""

    def __init__(self, message: str, differences: Mapping[str, pl.DataFrame]) -> None:
        super().__init__(message)
        self.differences = dict(differences)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.differences)
