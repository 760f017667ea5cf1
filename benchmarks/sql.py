"""MERGE beside `Table.upsert`, and a one-row `lakehouse sql` beside its libraries' import."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from benchmarks import harness, orders, upsert

MERGE = """
MERGE INTO sales.orders t USING sales.{} s ON t.order_id = s.order_id
WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *
"""
LIBRARIES = "import click, duckdb, polars, pyarrow.parquet, pyroaring, sqlglot"
QUERY = "SELECT * FROM sales.recent WHERE order_id = {}"
KEYS = ("recent", "scattered")


def build(root, rows):
    import lakehouse_assets as lh

    lake = lh.Lakehouse(root)
    properties = {"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": "true"}
    lake.create("sales.orders", orders.first_orders(rows), properties=properties)
    for keys in KEYS:
        lake.create(f"sales.{keys}", orders.batch(rows, keys))


def by_upsert(root, keys):
    import lakehouse_assets as lh

    rows = lh.Lakehouse(root).table(f"sales.{keys}").scan().collect()
    return lambda: lh.Lakehouse(root).table("sales.orders").upsert(rows, keys=["order_id"])


def by_merge(root, keys):
    """Imports are not timed. Parsing, planning and reading the source are."""
    import lakehouse_assets as lh
    import lakehouse_assets.sql.session

    lh.Lakehouse(root).table(f"sales.{keys}").scan().collect()
    return lambda: lh.Lakehouse(root).sql(MERGE.format(keys))["version"].item()


def checksum(root):
    return upsert.checksum(root / "sales/orders")


def compare(root, keys, repeats):
    each = {"`Table.upsert`": (by_upsert, root, keys), "SQL MERGE": (by_merge, root, keys)}
    measured = harness.in_turn(each, repeats, checksum)
    base = measured["`Table.upsert`"].seconds
    return [[keys, name, *it.cells(), f"{it.seconds / base:.2f}"] for name, it in measured.items()]


def starts(root, rows, repeats):
    query = ["-m", "lakehouse_assets.cli", "sql", "--root", root, "--format", "csv"]
    commands = {
        f"`{LIBRARIES}`": ["-c", LIBRARIES],
        "`lakehouse sql`, one row": [*query, QUERY.format(rows)],
    }
    # An installed package has its bytecode, which a first round that is not counted writes.
    environment = dict(os.environ)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    times = {name: [] for name in commands}
    for _ in range(repeats + 1):
        for name, command in commands.items():
            started = time.perf_counter()
            printed = subprocess.check_output([sys.executable, *command], env=environment)
            times[name].append(time.perf_counter() - started)
    assert pl.read_csv(printed)["order_id"].to_list() == [rows]
    medians = {name: statistics.median(each[1:]) for name, each in times.items()}
    base = medians[f"`{LIBRARIES}`"]
    return [[name, f"{seconds:.3f}", f"{seconds / base:.2f}"] for name, seconds in medians.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "lake")
        harness.in_fresh_process(build, root, given.rows)
        header = ["Keys", "Writer", "Seconds", "Peak MB", "MB written", "Time / upsert"]
        harness.print_table(header, [it for k in KEYS for it in compare(root, k, given.repeats)])
        header = ["Command", "Seconds", "Time / imports"]
        harness.print_table(header, starts(root, given.rows, given.repeats))


if __name__ == "__main__":
    main()
