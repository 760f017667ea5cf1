"""The memory that the headline pipeline takes at 100 million rows, one step after another."""

import argparse
import shutil
import tempfile
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from benchmarks import harness, headline, pipeline


def compact(folder):
    tables = [lh.Lakehouse(folder).table(each) for each in (pipeline.orders, pipeline.sales)]
    return lambda: [table.optimize() for table in tables]


def verify(folder):
    return lambda: lh.Lakehouse(folder).verify(pipeline.revenue)


def count_orders(folder):
    return lh.Lakehouse(folder).table(pipeline.revenue).scan().select(pl.sum("orders")).collect()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        folder, changes = Path(scratch, "lake"), Path(scratch, "changes")
        harness.in_fresh_process(headline.write_changes, changes, rows)
        harness.in_fresh_process(pipeline.create_sources, folder, rows)
        steps = {
            "First build": (pipeline.first_build,),
            **{f"Refresh: {it}": (pipeline.refresh, changes / it) for it in headline.CHANGES},
            "Compaction": (compact,),
            "`verify`": (verify,),
        }
        lines = []
        for name, (step, *arguments) in steps.items():
            measured = harness.measure(step, folder, *arguments, repeats=1)
            if name.startswith("Refresh"):
                assert "rebuild" not in {report.mode for report in measured.result.values()}
            lines.append([name, f"{measured.seconds:.2f}", *measured.cells()[1:]])
            shutil.rmtree(folder)
            harness.copy_of(folder).rename(folder)
        assert count_orders(folder).item() == rows + pipeline.data.INSERTS
    harness.print_table(["Step", "Seconds", "Peak MB", "MB written"], lines)


if __name__ == "__main__":
    main()
