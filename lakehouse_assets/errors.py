"""The package's errors. Those that carry a report are defined beside that report."""

from collections.abc import Mapping
from typing import Any

import polars as pl


class LakehouseError(Exception):
    """The root of all our errors."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling skips `__init__`, to which subclasses add required arguments.
        return type(self).__new__, (type(self), *self.args), vars(self)


class DeclarationError(LakehouseError):
    """A pipeline or a call is wrong, whatever the data."""


class TableExistsError(DeclarationError):
    """A table already exists at the location."""


class DataError(LakehouseError):
    """Rows do not fit the table's schema or constraints."""


class BadFileError(DataError):
    """A landed file cannot be read."""


class StorageError(LakehouseError):
    """The storage failed, or holds a damaged file."""


class UnreachableError(StorageError):
    """A source's server refuses the connection, or does not answer."""


class CommitUnknownError(StorageError):
    """A commit may or may not have landed, and the log cannot be read to find out."""


class TableNotFoundError(LakehouseError):
    """There is no Delta table at the location."""


class UnsupportedTableError(LakehouseError):
    """A table uses a feature or a format that we do not support."""


class HistoryError(LakehouseError):
    """A version, or the changes between two versions, cannot be read."""


class RebuildError(LakehouseError):
    """A view whose strategy is "strict" would have to be rebuilt. Nothing was written."""


class ConflictError(LakehouseError):
    """Another writer committed first. Nothing was written."""


class ClusterError(LakehouseError):
    """Spark cannot be started or reached, or a job failed."""


class VerifyError(LakehouseError):
    """Tables differ from a recomputation or a replay. `differences` has the rows, by table."""

    def __init__(self, message: str, differences: Mapping[str, pl.DataFrame]) -> None:
        super().__init__(message)
        self.differences = dict(differences)
