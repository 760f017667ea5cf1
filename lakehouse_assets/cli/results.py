"""Runs a SQL script and prints its results as a table, JSON or CSV."""

import sys
import unicodedata
from itertools import chain
from typing import Any

import click
import polars as pl

from lakehouse_assets.cli.escaping import escape_formula, escape_json, print_csv, printable
from lakehouse_assets.cli.output import print_stderr
from lakehouse_assets.model.cells import sql_json, sql_text, within_python_range
from lakehouse_assets.sql.session import Session

_MOST_ROWS_ON_A_TERMINAL = 1000


def run_script(session: Session, script: str, output: str) -> int:
    """Run the script, print its results, and return the number of statements."""
    count, last, is_first = 0, None, True
    for count, result in enumerate(session.results(script), 1):  # noqa: B007
        last = within_python_range(result.rows)
        if output == "table" and last.width:
            click.echo(
                ("" if is_first else "\n") + as_table(last, is_whole=not sys.stdout.isatty())
            )
            is_first = False
        for note in result.notes:
            if output != "table" or "note" not in last.columns:
                print_stderr(f"Note: {note}")
    if last is not None and output == "json":
        records = ",\n".join(f"  {sql_json(row)}" for row in last.iter_rows(named=True))
        click.echo(f"[\n{escape_json(records)}\n]" if records else "[]")
    elif last is not None and output == "csv" and last.width:
        print_csv(map(_csv_cell, row) for row in chain([last.columns], last.iter_rows()))
    return count


def as_table(rows: pl.DataFrame, *, is_whole: bool = True) -> str:
    shown = rows if is_whole else rows.head(_MOST_ROWS_ON_A_TERMINAL)
    columns = []
    for values in shown.get_columns():
        cells = [printable(each) for each in (values.name, *map(sql_text, values.to_list()))]
        widths = [_width(cell) for cell in cells]
        room = max(widths)
        pads = (" " * (room - width) for width in widths)
        is_number = values.dtype.is_numeric()
        padded = [p + cell if is_number else cell + p for cell, p in zip(cells, pads, strict=True)]
        columns.append([padded[0], "-" * room, *padded[1:]])
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    if shown.height < rows.height:
        lines.append(f"... and {rows.height - shown.height:,} more rows. A pipe gets them all.")
    return "\n".join(lines)


def _csv_cell(value: Any) -> str | None:
    if value is None:
        return None
    # Base64 can start with a plus.
    return escape_formula(sql_text(value)) if isinstance(value, str | bytes) else sql_text(value)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return len(text) + wide - sum(bool(unicodedata.combining(each)) for each in text)
