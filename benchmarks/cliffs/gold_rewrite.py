"""One changed row in a large view with no deletion vectors, beside the same in 64 MB files."""

import argparse
import tempfile
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from benchmarks import harness

SOURCE = lh.external("source.orders")
SWITCHES = {"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": "true"}
LAYOUTS = {"default": {}, "64 MB": {"delta.targetFileSize": 64 << 20}}


def view(layout):
    return lh.gold(SOURCE, name="orders", properties=LAYOUTS[layout])(lambda rows: rows)


def build(folder, layout, rows):
    lake, key = lh.Lakehouse(folder), pl.col("id")
    orders = pl.select(id=pl.int_range(rows)).with_columns(
        customer=(key.hash(1) % 100_000).cast(pl.Int64), amount=key.hash(2) % 10**7 / 100
    )
    table = lake.create(SOURCE.name, orders, properties=SWITCHES)
    lake.refresh(view(layout))
    table.update(key == rows // 3, set={"amount": 1})
    lake.refresh(view(layout))
    lake.table(view(layout)).optimize()
    table.update(key == rows // 2, set={"amount": 2})


def prepare(folder, layout, work):
    lake = lh.Lakehouse(folder)
    if work == "scan":
        return lambda: lake.table("gold.orders").scan().collect().height
    return lambda: lake.refresh(view(layout), strategy=work)["gold.orders"].mode


def answer(folder):
    return lh.Lakehouse(folder).table("gold.orders").scan().collect().hash_rows().sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options, measured = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch, harness.process() as run:
        for layout in LAYOUTS:
            run(build, Path(scratch, layout), layout, options.rows)
        for work in ("auto", "rebuild", "scan"):
            contenders = {it: (prepare, Path(scratch, it), it, work) for it in LAYOUTS}
            measured[work] = harness.in_turn(contenders, options.repeats, answer, run)
    lines = [
        [
            layout,
            f"{measured['auto'][layout].written_mb:.1f}",
            "4" if layout == "default" else "",
            *(each[layout].cells()[0] for each in measured.values()),
        ]
        for layout in LAYOUTS
    ]
    header = ["Files", "MB written", "Target", "Refresh, seconds", "Rebuild", "Scan"]
    harness.print_table(header, lines)


if __name__ == "__main__":
    main()
