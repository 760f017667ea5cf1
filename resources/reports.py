"""A refresh's report as materialisation metadata, and back."""

from typing import Any

import dagster as dg

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.log.vector_names import vector_path
from lakehouse_assets.model.report import Report
from lakehouse_assets.resources.hiding import Redactor

_REFRESHES = ("REFRESH", "QUARANTINE")
_COUNTS = {
    "rows_added": "numRowsAdded",
    "rows_removed": "numRowsRemoved",
    "bytes_written": "numOutputBytes",
}


def report_metadata(report: Report, redactor: Redactor) -> dict[str, Any]:
    inputs = {name: now for name, (_, now) in report.inputs.items()}
    metadata = {
        "mode": report.mode,
        "reason": redactor.text(report.reason),
        "rows_added": report.rows_added,
        "rows_removed": report.rows_removed,
        "seconds": round(float(report.seconds), 3),
        "inputs": inputs or None,
        "warnings": " ".join(map(redactor.text, report.warnings)) or None,
    }
    return {key: value for key, value in metadata.items() if value is not None}


def written_metadata(before: Snapshot | None, now: Snapshot) -> dict[str, int]:
    """How many files and bytes the refreshes between two snapshots wrote."""
    start = before.version + 1 if before and before.metadata.id == now.metadata.id else 0
    known = {file.path for file in before.files} if before else set()
    paths: set[str] = set()
    size = 0
    for commit in map(now.log.commit, range(start, now.version + 1)):
        if commit.operation in _REFRESHES:
            files = commit.files("add") + commit.files("cdc")
            paths |= {file.path for file in files if file.path not in known}
            paths |= set(filter(None, (vector_path(it.vector) for it in files if it.vector)))
            size += int(commit.info["operationMetrics"]["numOutputBytes"])
    return {"files_written": len(paths), "bytes_written": size}


def logged_metadata(now: Snapshot, since: int, redactor: Redactor) -> dict[str, Any]:
    """What a run would say of the table's last refresh or write after the version `since`."""
    for commit in map(now.log.commit, range(now.version, since, -1)):
        is_refresh = commit.operation in _REFRESHES
        if is_refresh or commit.changes_data:
            counts, stated = commit.info.get("operationMetrics") or {}, commit.parameters
            reason = f"Version {commit.version} ({commit.operation}) was written outside Dagster."
            metadata = {
                "mode": stated.get("mode", "incremental") if is_refresh else None,
                "reason": redactor.text(stated.get("reason", reason) if is_refresh else reason),
                **{key: int(counts[name]) for key, name in _COUNTS.items() if name in counts},
            }
            return {key: value for key, value in metadata.items() if value is not None}
    return {"mode": "skip", "reason": "It is current, and its rows have not changed."}


def read_reports(result: dg.ExecuteInProcessResult) -> dict[str, Report]:
    """The reports of a run's steps, in the order that they ran."""
    reports = {}
    for event in result.all_events:
        data = event.event_specific_data
        found = getattr(data, "materialization", None) or getattr(data, "asset_observation", None)
        if found is not None and "mode" in found.metadata:
            values = {key: entry.value for key, entry in found.metadata.items()}
            names = ("mode", "reason", "version", "rows_added", "rows_removed", "seconds")
            reports[".".join(found.asset_key.path)] = Report(
                rows=values.get("dagster/row_count"),
                **{name: values[name] for name in names if name in values},
            )
    return reports
