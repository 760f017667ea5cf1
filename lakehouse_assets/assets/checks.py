"""Expectations, and a bronze source's own checks, as asset checks."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import dagster as dg

from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.report import Check
from lakehouse_assets.resources.portrait import as_table, code_span
from lakehouse_assets.schedules.history import asset_key

_FATES = {
    "warn": "Rows that break it are kept.",
    "drop": "Rows that break it are dropped.",
    "quarantine": "Rows that break it go to the quarantine table.",
    "fail": "A row that breaks it stops the commit.",
}


def check_specs(dataset: Dataset) -> list[dg.AssetCheckSpec]:
    described = dict(dataset.source.checks) if dataset.source else {}
    for rule in dataset.expect:
        described[rule.name] = f"{code_span(str(rule.expr))}\n\n{_FATES[rule.action]}"
    key = asset_key(dataset.name)
    return [dg.AssetCheckSpec(name, asset=key, description=it) for name, it in described.items()]


def check_results(
    dataset: Dataset, checks: Mapping[str, Check], selected: Collection[dg.AssetCheckKey]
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
                metadata=_metadata(check),
            )


def _metadata(check: Check) -> dict[str, Any]:
    counts: dict[str, Any] = {"checked": check.checked, "failed": check.failed}
    return counts | ({"sample": as_table(check.sample)} if check.sample else {})
