"""Prints reports and records as a table, JSON or CSV."""

import json
import shutil
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, TextIO

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lakehouse_assets.cli.escaping import escape_formula, print_csv, printable
from lakehouse_assets.model.report import Report

Row = Mapping[str, Any]

_COLOURS = {
    "skip": "dim",
    "incremental": "green",
    "rebuild": "yellow",
    "failed": "red",
    "blocked": "red",
}


def print_records(rows: Sequence[Row], output: str) -> None:
    """Print JSON or CSV. In CSV, a nested value is a cell of JSON."""
    if output == "json":
        click.echo(json.dumps(rows, indent=2, default=str))
    elif rows:
        names = list(rows[0])
        print_csv(map(_cell, cells) for cells in (names, *(map(row.get, names) for row in rows)))


def print_line(name: str, report: Report, output: str, to: TextIO, *, is_first: bool) -> None:
    """Print one report of an endless series, as a line of text, of JSON or of CSV."""
    now = datetime.now().astimezone()
    record = {"time": now.isoformat(timespec="milliseconds"), **_record(name, report)}
    if output == "json":
        click.echo(json.dumps(record, default=str), to)
    elif output == "csv":
        lines = [record, record.values()] if is_first else [record.values()]
        print_csv((map(_cell, cells) for cells in lines), to)
        to.flush()
    else:
        counts = f"+{report.rows_added:,} -{report.rows_removed:,} in {report.seconds:.2f} s"
        done = [counts] if report.mode in ("incremental", "rebuild") else []
        reason = printable(report.reason.removeprefix(f"{name}: "), keep="\n")
        click.echo("  ".join([f"{now:%H:%M:%S}", printable(name), report.mode, *done, reason]), to)


def print_aligned(lines: Sequence[Sequence[str]]) -> None:
    lines = [[printable(cell, keep="\n") for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def print_reports(reports: Mapping[str, Report], output: str = "table") -> None:
    if output != "table":
        print_records([_record(name, report) for name, report in reports.items()], output)
        return
    table = Table(box=None, pad_edge=False)
    table.add_column("table", no_wrap=True)
    table.add_column("mode", no_wrap=True)
    for heading in ("rows", "added", "removed", "seconds"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("reason", overflow="fold")
    for name, report in reports.items():
        counts = (report.rows, report.rows_added, report.rows_removed)
        table.add_row(
            Text(printable(name)),
            Text(report.mode, _COLOURS[report.mode]),
            *("-" if count is None else f"{count:,}" for count in counts),
            f"{report.seconds:.2f}",
            Text(printable(report.reason, keep="\n")),
        )
    # Never so narrow that a reason is lost, and not wrapped at all for a pipe.
    narrowest = max(map(len, reports), default=0) + 70
    width = max(shutil.get_terminal_size().columns, narrowest) if sys.stdout.isatty() else 10_000
    console = Console(width=width, highlight=False)
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().splitlines():
        click.echo(line.rstrip())


def print_warnings(reports: Mapping[str, Report]) -> None:
    for name, report in reports.items():
        for warning in report.warnings:
            print_stderr(f"Warning: {name}: {warning.removeprefix(f'{name}: ')}")


def print_stderr(message: str) -> None:
    """Print to standard error, escaped, since a message may quote cells and file names."""
    click.echo(printable(message, keep="\n"), err=True)


def _record(name: str, report: Report) -> Row:
    return {
        "table": name,
        "mode": report.mode,
        "reason": report.reason,
        "version": report.version,
        "rows": report.rows,
        "rows_added": report.rows_added,
        "rows_removed": report.rows_removed,
        "seconds": round(report.seconds, 3),
        "inputs": {key: {"from": old, "to": new} for key, (old, new) in report.inputs.items()},
        "operators": list(report.operators),
        "estimates": dict(report.estimates),
        "warnings": list(report.warnings),
    }


def _cell(value: object) -> object:
    if isinstance(value, dict | list):
        return json.dumps(value, default=str)
    return escape_formula(value) if isinstance(value, str) else value
