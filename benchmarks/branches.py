"""Branching the headline pipeline, changing its gold function there, and comparing the two."""

import argparse
import shutil
import tempfile
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from benchmarks import harness, orders, pipeline, queries

NAME = "net-revenue"
MOST_SECONDS, MOST_MB = 1, 1


@lh.gold(pipeline.sales, name="revenue")
def net_revenue(sales):
    is_returned = (pl.col("status") == "returned") & (pl.col("region") == "Region 3")
    return queries.revenue(sales.remove(is_returned))


def branch(folder):
    def work():
        lh.Lakehouse(folder).branch(NAME)

    return work


def copy(folder):
    """The peer: a copy of the root, which is not synced to disk."""

    def work():
        schemas = list(folder.iterdir())
        for schema in schemas:
            shutil.copytree(schema, folder / "_copy" / schema.name)

    return work


def change(folder):
    lake = lh.Lakehouse(folder).branch(NAME)

    def work():
        reports = lake.refresh(net_revenue)
        return {name: it.mode for name, it in reports.items() if it.mode != "skip"}

    return work


def diff(folder):
    lake = lh.Lakehouse(folder).branch(NAME)
    return lambda: summed(lake.diff(net_revenue), lake.diff(pipeline.sales))


def compare(folder):
    """The peer: anti-joins of the whole tables, in which no row repeats."""
    lake = lh.Lakehouse(folder)

    def different(dataset):
        old, new = (it.table(dataset).scan() for it in (lake, lake.branch(NAME)))
        on = old.collect_schema().names()
        sides = {"added": new.join(old, on, how="anti"), "removed": old.join(new, on, how="anti")}
        return pl.concat(rows.with_columns(_difference=pl.lit(it)) for it, rows in sides.items())

    return lambda: summed(different(net_revenue), different(pipeline.sales))


def summed(*differences):
    return [orders.checksum(it) for it in differences]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "lake")
        harness.in_fresh_process(pipeline.build, folder, options.rows)
        made = harness.measure(branch, folder, repeats=options.repeats)
        copied = harness.measure(copy, folder, repeats=1)
        changed = harness.measure(change, folder, repeats=1)
        assert changed.result == {"gold.revenue": "rebuild"}, changed.result
        folder = harness.copy_of(folder)
        ours, plain = (harness.measure(it, folder, repeats=1) for it in (diff, compare))
        assert ours.result == plain.result, "diff differs from a plain comparison."
    differing = f"{ours.result[0][0]:,} rows differ"
    lines = {
        "Make a branch": (made, f"under {MOST_SECONDS} s and {MOST_MB} MB"),
        "Copy the root": (copied, ""),
        "Change gold's function, and refresh the branch": (changed, "only gold is recomputed"),
        f"`diff` of gold and of sales: {differing}": (ours, "the rows of a plain comparison"),
        "A plain comparison of both, in Polars": (plain, ""),
    }
    harness.print_table(
        ["Step", "Seconds", "Peak MB", "MB written", "Target"],
        [[step, *it.cells()[:2], f"{it.written_mb:.3f}", aim] for step, (it, aim) in lines.items()],
    )


if __name__ == "__main__":
    main()
