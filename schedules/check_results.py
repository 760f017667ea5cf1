"""What expectations and a bronze source's checks found, for a step or a sensor to report."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import dagster as dg

from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.report import Check
from lakehouse_assets.model.sources.schema import NOTHING_RESCUED
from lakehouse_assets.resources.asset_metadata import as_table
from lakehouse_assets.resources.hiding import Redactor
from lakehouse_assets.schedules.history import asset_key

# The columns of a bronze check's sample that locate a row or a fault, and hold no row's values.
_LOCATION_COLUMNS = ("_file", "_row", "_partition", "_offset", "file", "cause", "gap")


def check_results(
    dataset: Dataset,
    checks: Mapping[str, Check],
    selected: Collection[dg.AssetCheckKey],
    redactor: Redactor,
) -> Iterator[dg.AssetCheckResult]:
    key = asset_key(dataset.name)
    for name, check in checks.items():
        if dg.AssetCheckKey(key, name) in selected:
            # A row that a rule removed has been dealt with; a file that was skipped has not.
            is_error = check.action != "warn" if dataset.source else check.action == "fail"
            yield dg.AssetCheckResult(
                asset_key=key,
                check_name=name,
                passed=check.passed,
                severity=dg.AssetCheckSeverity.ERROR if is_error else dg.AssetCheckSeverity.WARN,
                description=f"{check.failed:,} of {check.checked:,} failed.",
                metadata=_metadata(dataset, name, check, redactor),
            )


def _metadata(dataset: Dataset, name: str, check: Check, redactor: Redactor) -> dict[str, Any]:
    metadata: dict[str, Any] = {"checked": check.checked, "failed": check.failed}
    if check.sample and redactor.shows_values:
        return metadata | {"sample": as_table(check.sample)}
    if check.sample and dataset.source:
        places = (
            {
                column: text and redactor.text(text)
                for column, text in row.items()
                if column in _LOCATION_COLUMNS
            }
            for row in check.sample
        )
        metadata["sample"] = as_table(tuple(places))
    if check.failed:
        metadata["to_see_rows"] = _to_see_rows(dataset, name, check)
    return metadata


def _to_see_rows(dataset: Dataset, name: str, check: Check) -> str:
    if dataset.source and name == NOTHING_RESCUED:
        return f'lakehouse sql "SELECT * FROM {dataset.name} WHERE _rescued IS NOT NULL"'
    if check.action == "quarantine":
        query = f"SELECT * FROM {dataset.quarantine} WHERE array_contains(_failed, '{name}')"
        return f'lakehouse sql "{query}"'
    if dataset.source or check.action == "fail":
        return f"lakehouse run {dataset.name}"
    return f'lake.plan(pipeline)["{dataset.name}"].checks["{name}"].sample'
