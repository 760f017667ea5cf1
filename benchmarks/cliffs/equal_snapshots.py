"""A snapshot that repeats the last one, or nearly, through `lambda raw: raw`."""

import argparse
import shutil
import tempfile
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from benchmarks import harness
from benchmarks.harness import copy_of, in_turn, print_table

RAW = lh.bronze("raw", lh.Files("*.parquet"))
WRITES = {
    "Upsert": lh.Upsert("id", snapshot=True),
    "Scd2": lh.Scd2("id", sequence_by="_ingested_at", snapshot=True),
}


def tables(mode):
    items = lh.silver(RAW, name="items", write=WRITES[mode])(lambda raw: raw)
    return items, lh.gold(items, name="total")(lambda items: items.select(pl.col("price").sum()))


def open_lake(folder):
    return lh.Lakehouse(folder / "lake", folder / "landing")


def snapshot(rows, changed):
    number = pl.int_range(rows)
    price = number * 7919 % 1000 + (number < changed)
    return pl.select(id=number, name=pl.format("item {}", number), price=price)


def build(folder, mode, rows, changes):
    """A lake for each number of changed rows, whose bronze has loaded the second snapshot."""
    (folder / "first/landing").mkdir(parents=True)
    snapshot(rows, 0).write_parquet(folder / "first/landing/2026-03-01.parquet")
    open_lake(folder / "first").refresh(tables(mode)[1])
    for changed in changes:
        own = Path(shutil.copytree(folder / "first", folder / str(changed)))
        snapshot(rows, changed).write_parquet(own / "landing/2026-03-02.parquet")
        open_lake(own).refresh(RAW)


def refresh(folder, mode):
    lake, (items, total) = open_lake(folder), tables(mode)

    def work():
        reports = lake.refresh(total)
        return reports[items.name].rows_added, reports[total.name].mode

    return work


def check(folder, mode, rows, changed):
    held = open_lake(folder).table("silver.items").scan()
    held = held.filter(pl.col("valid_to").is_null()) if mode == "Scd2" else held
    assert held.select("id", "name", "price").sort("id").collect().equals(snapshot(rows, changed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=1)
    options, lines = parser.parse_args(), []
    targets = {0: "no data, gold skips", 10: "10 rows", options.rows: "for comparison"}
    with tempfile.TemporaryDirectory() as scratch, harness.process() as run:
        for mode in WRITES:
            folder = Path(scratch, mode)
            run(build, folder, mode, options.rows, list(targets))
            contenders = {it: (refresh, folder / str(it), mode) for it in targets}
            for changed, found in in_turn(contenders, options.repeats, run=run).items():
                run(check, copy_of(folder / str(changed)), mode, options.rows, changed)
                (written, gold), (seconds, _, megabytes) = found.result, found.cells()
                cells = seconds, f"{written:,}", megabytes, gold, targets[changed]
                lines.append([mode, f"{changed:,}", *cells])
    header = "Write mode", "Rows that differ", "Seconds", "Rows written", "MB written", "Gold"
    print_table([*header, "Target"], lines)


if __name__ == "__main__":
    main()
