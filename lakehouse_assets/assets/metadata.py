"""What a materialisation shows."""

from typing import Any

import dagster as dg
import polars as pl

from lakehouse_assets.model.report import Report


def report_metadata(report: Report) -> dict[str, Any]:
    """The report under its own names, but for the one that Dagster has a standard key for."""
    inputs = {name: now for name, (_, now) in report.inputs.items()}
    metadata = {
        "mode": report.mode,
        "reason": report.reason,
        "version": report.version,
        "dagster/row_count": report.rows,
        "rows_added": report.rows_added,
        "rows_removed": report.rows_removed,
        "seconds": round(float(report.seconds), 3),
        "inputs": inputs or None,
        "warnings": " ".join(report.warnings) or None,
    }
    return {key: value for key, value in metadata.items() if value is not None}


def table_metadata(uri: str, schema: pl.Schema | None) -> dict[str, Any]:
    columns = [dg.TableColumn(name, str(dtype)) for name, dtype in (schema or {}).items()]
    return {"dagster/uri": uri, "dagster/column_schema": dg.TableSchema(columns)}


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
