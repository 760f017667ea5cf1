"""The results of SQL statements on standard output."""

import base64
import json
import math
import sys
import unicodedata
from datetime import UTC, datetime
from decimal import Decimal
from itertools import chain
from typing import Any

import click
import polars as pl

from lakehouse_assets.cli.escaping import inert, inert_json, print_csv, printable
from lakehouse_assets.cli.output import print_aside
from lakehouse_assets.model.samples import with_times_as_text
from lakehouse_assets.sql.session import Session

_MOST_ROWS_ON_A_TERMINAL = 1000


def run_script(session: Session, script: str, output: str) -> int:
    """Gives the number of statements."""
    count, last, is_first = 0, None, True
    for count, result in enumerate(session.results(script), 1):  # noqa: B007
        last = _readable(result.rows)
        if output == "table" and last.width:
            click.echo(
                ("" if is_first else "\n") + as_table(last, is_whole=not sys.stdout.isatty())
            )
            is_first = False
        for note in result.notes:
            if output != "table" or "note" not in last.columns:
                print_aside(f"Note: {note}")
    if last is not None and output == "json":
        records = ",\n".join(f"  {_json(row)}" for row in last.iter_rows(named=True))
        click.echo(f"[\n{inert_json(records)}\n]" if records else "[]")
    elif last is not None and output == "csv" and last.width:
        print_csv(map(_csv_cell, row) for row in chain([last.columns], last.iter_rows()))
    return count


def _readable(rows: pl.DataFrame) -> pl.DataFrame:
    """Python's dates have only the years 1 to 9999, so a column with another is shown as text."""
    for values in rows.get_columns():
        if values.dtype.is_temporal() or values.dtype.is_nested():
            try:
                values.to_list()
            except (ValueError, OverflowError, pl.exceptions.PanicException):
                rows = rows.with_columns(with_times_as_text(values))
    return rows


def as_table(rows: pl.DataFrame, *, is_whole: bool = True) -> str:
    shown = rows if is_whole else rows.head(_MOST_ROWS_ON_A_TERMINAL)
    columns = []
    for values in shown.get_columns():
        cells = [printable(each) for each in (values.name, *map(_text, values.to_list()))]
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
    return inert(_text(value)) if isinstance(value, str | bytes) else _text(value)


def _text(value: Any) -> str:
    match value:
        case None:
            return "NULL"
        case bool() | dict() | list():
            return _json(value)
        case Decimal():
            return f"{value:f}"
        case bytes():
            return base64.b64encode(value).decode()
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
        case datetime():
            return value.isoformat()
        case float() if not math.isfinite(value):
            return json.dumps(value)
    return str(value)


def _json(value: Any) -> str:
    """Unlike `json.dumps`, this keeps a decimal exact and writes no NaN, which JSON lacks."""
    match value:
        case dict():
            pairs = (f"{_json(_text(key))}: {_json(each)}" for key, each in value.items())
            return "{" + ", ".join(pairs) + "}"
        case list():
            return "[" + ", ".join(map(_json, value)) + "]"
        case Decimal():
            return _text(value)
    is_plain = value is None or isinstance(value, str | int)
    is_plain = is_plain or (isinstance(value, float) and math.isfinite(value))
    return json.dumps(value if is_plain else _text(value), ensure_ascii=False)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return len(text) + wide - sum(bool(unicodedata.combining(each)) for each in text)
