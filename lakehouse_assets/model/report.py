"""What a refresh did to a table, or would do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from lakehouse_assets.errors import DataError, LakehouseError
from lakehouse_assets.model.cells import Sample
from lakehouse_assets.model.expectations import Action

Mode = Literal["skip", "incremental", "rebuild", "failed", "blocked"]


@dataclass(frozen=True, kw_only=True)
class Check:
    """What one expectation, or one check of a bronze source, found."""

    action: Action
    checked: int
    failed: int
    sample: Sample = ()
    """A few of the rows or files that failed, as text."""

    @property
    def passed(self) -> bool:
        return not self.failed


@dataclass(frozen=True, kw_only=True)
class Report:
    """One table's outcome. In a plan, the counts of rows added and removed are zero."""

    mode: Mode
    reason: str
    version: int | None = None
    """The table's version afterwards; None while the table does not exist."""
    rows: int | None = None
    rows_added: int = 0
    rows_removed: int = 0
    seconds: float = 0.0
    inputs: Mapping[str, tuple[int | None, int | None]] = field(default_factory=dict)
    """For each input, the version consumed before and the version consumed now."""
    operators: tuple[str, ...] = ()
    """How each operator of a view is maintained."""
    estimates: Mapping[str, float] = field(default_factory=dict)
    """The relative cost of "incremental" and of "rebuild", when both were possible."""
    warnings: tuple[str, ...] = ()
    checks: Mapping[str, Check] = field(default_factory=dict)


class ExpectationError(DataError):
    """Rows break a rule of `lh.fail`. `checks` covers every rule of the table."""

    def __init__(self, message: str, checks: Mapping[str, Check]) -> None:
        super().__init__(message)
        self.checks = dict(checks)


class RefreshError(LakehouseError):
    """At least one table failed. `reports` covers every table of the run."""

    def __init__(self, message: str, reports: Mapping[str, Report]) -> None:
        super().__init__(message)
        self.reports = dict(reports)
