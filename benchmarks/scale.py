"""The headline pipeline at 100 million rows: its memory, and its time beside a tenth as many."""

import argparse
import shutil
import tempfile
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from benchmarks import harness, orders, pipeline

TARGETS = {"recent": 2, "scattered": 4}


def compact(folder):
    tables = [lh.Lakehouse(folder).table(each) for each in (pipeline.orders, pipeline.sales)]
    return lambda: [table.optimize() for table in tables]


def verify(folder):
    return lambda: lh.Lakehouse(folder).verify(pipeline.revenue)


def count_orders(folder):
    return lh.Lakehouse(folder).table(pipeline.revenue).scan().select(pl.sum("orders")).collect()


def advance(folder, step, *arguments):
    """Measure a step once, and keep what it leaves."""
    measured = harness.measure(step, folder, *arguments, repeats=1)
    shutil.rmtree(folder)
    harness.copy_of(folder).rename(folder)
    return measured


def check_incremental(measured):
    assert "rebuild" not in {report.mode for report in measured.result.values()}


def growth(folders, keys, repeats, strategy):
    each = {it: (pipeline.refresh, it / "lake", it / "changes" / keys, strategy) for it in folders}
    small, large = harness.in_turn(each, repeats).values()
    for measured in (small, large):
        check_incremental(measured)
    ratio = f"{large.seconds / small.seconds:.2f}"
    return [keys, small.cells()[0], large.cells()[0], ratio, TARGETS[keys]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--strategy", help="`incremental`, where so few rows are sooner rebuilt")
    options = parser.parse_args()
    rows, steps = options.rows, {}
    with tempfile.TemporaryDirectory() as scratch:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        folder = large / "lake"
        orders.write_changes(small / "changes", rows // 10)
        orders.write_changes(large / "changes", rows)
        harness.in_fresh_process(pipeline.build, small / "lake", rows // 10)
        harness.in_fresh_process(pipeline.create_sources, folder, rows)
        steps["First build"] = advance(folder, pipeline.first_build)
        ratios = [
            growth((small, large), keys, options.repeats, options.strategy) for keys in TARGETS
        ]
        for change in ("scattered", "recent", "100 customers"):
            measured = advance(
                folder, pipeline.refresh, large / "changes" / change, options.strategy
            )
            check_incremental(measured)
            steps[f"Refresh: {change}"] = measured
        steps["Compaction"] = advance(folder, compact)
        steps["`verify`"] = advance(folder, verify)
        assert count_orders(folder).item() == rows + orders.INSERTS
    header = ["Keys", *(f"Seconds at {it:,} rows" for it in (rows // 10, rows))]
    harness.print_table([*header, "Larger / smaller", "Target, at most"], ratios)
    lines = [[name, f"{it.seconds:.2f}", *it.cells()[1:]] for name, it in steps.items()]
    harness.print_table(["Step", "Seconds", "Peak MB", "MB written"], lines)


if __name__ == "__main__":
    main()
