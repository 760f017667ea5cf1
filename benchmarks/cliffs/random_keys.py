"""20 updates and 1,000 new rows with random text keys, in a table and in one ten times as large."""

import argparse
import tempfile
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from benchmarks import harness, orders, pipeline

UPDATES, INSERTS = 20, 1000
TARGETS = {"The upsert": pipeline.orders, "With its join and sums": pipeline.revenue}


def build(folder, rows):
    pipeline.build(folder, rows, uuids=True)
    lh.Lakehouse(folder).table(pipeline.events).append(orders.batch(rows, "UUID", UPDATES, INSERTS))


def refresh(folder, name):
    lake = lh.Lakehouse(folder)
    return lambda: {report.mode for report in lake.refresh(TARGETS[name]).values()}


def is_right(folder, rows):
    batch = orders.batch(rows, "UUID", UPDATES, INSERTS)
    kept = orders.first_orders(rows, uuids=True).join(batch, "order_id", "anti")
    tables = (lh.Lakehouse(folder).table(it).scan() for it in (pipeline.orders, pipeline.sales))
    found = {orders.checksum(table.select(batch.columns)) for table in tables}
    return found == {orders.checksum(pl.concat([kept, batch]))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000, help="Of the larger table.")
    parser.add_argument("--repeats", type=int, default=3)
    options, lines = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        folders = {rows: Path(scratch, str(rows)) for rows in (options.rows // 10, options.rows)}
        for rows, folder in folders.items():
            harness.in_fresh_process(build, folder, rows)
        for name in TARGETS:
            each = {rows: (refresh, folder, name) for rows, folder in folders.items()}
            small, large = harness.in_turn(each, options.repeats).values()
            assert small.result == large.result == {"incremental"}
            ratio = f"{large.seconds / small.seconds:.2f}"
            lines.append([name, small.cells()[0], large.cells()[0], ratio, "at most 2"])
        for rows, folder in folders.items():
            assert harness.in_fresh_process(is_right, harness.copy_of(folder), rows)
    sizes = (f"Seconds at {rows:,} rows" for rows in folders)
    harness.print_table(["Refresh", *sizes, "Ratio", "Target"], lines)


if __name__ == "__main__":
    main()
