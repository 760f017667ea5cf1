"""How many files a lookup reads in a table clustered by two columns, and what staying so costs."""

import argparse
import tempfile
import time
from pathlib import Path

import polars as pl
from deltalake import DeltaTable

import lakehouse_assets as lh
from benchmarks import harness

KEYS = {"customer_id": 200_000, "day": 730}
BYTES_A_ROW = 14
"""A little less than a row takes, so that there are at least as many files as asked."""


def sales(start, count):
    number = pl.col("sale_id")
    return (
        pl.LazyFrame()
        .select(sale_id=pl.int_range(start, start + count))
        .with_columns(
            **{name: number.hash(seed) % size for seed, (name, size) in enumerate(KEYS.items())},
            cents=number.hash(9) % 50_000,
        )
        .cast(pl.Int64)
    )


def files(folder):
    return pl.DataFrame(DeltaTable(folder / "default/sales").get_add_actions(flatten=True))


def build(folder, rows, count):
    properties = {"delta.targetFileSize": str(rows * BYTES_A_ROW // count)}
    lh.Lakehouse(folder).create("sales", sales(0, rows), cluster_by=[*KEYS], properties=properties)


def optimize(folder):
    return lh.Lakehouse(folder).table("sales").optimize


def lookups(folder):
    """For each key: the most files that any value needs, by delta-rs' statistics, and a time."""
    found, table, cells = files(folder), lh.Lakehouse(folder).table("sales"), []
    for name, size in KEYS.items():
        low, high = found[f"min.{name}"], found[f"max.{name}"]
        most = max(((low <= value) & (high >= value)).sum() for value in low)
        started = time.perf_counter()
        table.scan().filter(pl.col(name) == size // 3).collect()
        cells += [f"{most} ({most / found.height:.0%})", f"{time.perf_counter() - started:.3f}"]
    return [found.height, *cells]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--files", type=int, default=64)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "lake")
        harness.in_fresh_process(build, folder, options.rows, options.files)
        states, costs = [["As written", *lookups(folder)]], []
        for name, more in (("Clustered", 0), ("With 1% more", options.rows // 100)):
            lh.Lakehouse(folder).table("sales").append(sales(options.rows, more))
            before = files(folder)
            measured = harness.measure(optimize, folder, repeats=1)
            folder = harness.copy_of(folder)
            rewritten = before.join(files(folder), on="path", how="anti")["size_bytes"].sum()
            states.append([name, *lookups(folder)])
            costs.append([name, f"{rewritten / before['size_bytes'].sum():.1%}", *measured.cells()])
        sums = pl.all().sum(), (pl.col("sale_id") % 97 * pl.col("cents")).sum().alias("paired")
        stored = lh.Lakehouse(folder).table("sales").scan().select(sums).collect()
        assert stored.equals(sales(0, options.rows + more).select(sums).collect())
    header = [text for name in KEYS for text in (f"Most files for a {name}", "Lookup s")]
    harness.print_table(["Table", "Files", *header], states)
    harness.print_table(["Optimize", "Bytes rewritten", "Seconds", "Peak MB", "Written MB"], costs)


if __name__ == "__main__":
    main()
