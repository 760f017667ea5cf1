"""Looking at tables from outside the package."""

import json
import math
from collections import Counter
from decimal import Decimal
from pathlib import Path

import polars as pl
from deltalake import DeltaTable


def bag(rows):
    """Rows as a multiset of plain values, in which NaN equals NaN."""
    if isinstance(rows, pl.LazyFrame | pl.DataFrame):
        rows = rows.lazy().collect().iter_rows()
    return Counter(_plain(row) for row in rows)


def _plain(value):
    if isinstance(value, dict):
        return tuple((key, _plain(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(_plain(item) for item in value)
    if isinstance(value, float | Decimal) and math.isnan(value):
        return "NaN"
    return value


def rows_of(lake, table):
    return sorted(lake.table(table).scan().collect().rows(), key=repr)


def by_delta_rs(table, version=None):
    return pl.DataFrame(DeltaTable(table.uri, version=version).scan().read_all())


def actions(table, kind, version=None):
    version = table.version if version is None else version
    lines = Path(table.uri, "_delta_log", f"{version:020}.json").read_text().splitlines()
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def files_under(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


def replayed(feed, columns):
    """The rows that a change feed leaves."""
    feed = feed.lazy().collect()
    adds = pl.col("_change_type").is_in(["insert", "update_postimage"])
    rows = bag(feed.filter(adds).select(columns))
    rows.subtract(bag(feed.remove(adds).select(columns)))
    assert min(rows.values(), default=0) >= 0
    return +rows


def expire_log(table):
    """Leave the log as clean-up does: a checkpoint at the latest version, and that commit."""
    DeltaTable(table.uri).create_checkpoint()
    latest = table.version
    for path in Path(table.uri, "_delta_log").glob("0*"):
        if int(path.name[:20]) < latest:
            path.unlink()


def vacuum_all(table):
    DeltaTable(table.uri).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)


def land(lake_folder, name, text):
    path = Path(lake_folder, "landing", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path
