"""Bronze beside plain Polars: loading clean CSV, and finding one new file among many."""

import argparse
import os
import tempfile
from pathlib import Path

import polars as pl

from benchmarks import harness

SCHEMA = {
    "order_id": pl.Int64,
    "customer_id": pl.Int64,
    "amount": pl.Decimal(10, 2),
    "ordered_at": pl.Datetime("us", "UTC"),
}
_ROWS_A_WRITE = 200_000


def raw_orders():
    import lakehouse_assets as lh

    return lh.bronze("raw_orders", lh.Files("*.csv", schema=SCHEMA))


def orders(first, count):
    number = pl.int_range(first, first + count, dtype=pl.Int64)

    def random(seed, limit):
        return (number.hash(seed) % limit).cast(pl.Int64)

    return pl.select(
        order_id=number,
        customer_id=random(1, 1_000_000),
        status=random(2, 3).replace_strict({0: "open", 1: "paid", 2: "shipped"}),
        amount=pl.format("{}.{}", random(3, 5000), random(4, 90) + 10),
        ordered_at=pl.from_epoch(1_700_000_000 + number).dt.to_string("%Y-%m-%dT%H:%M:%SZ"),
        note=pl.format("leave at door {} of street {}", random(5, 200), random(6, 100_000)),
    )


def write_csv(landing, megabytes, files):
    rows = 0
    for number in range(files):
        with (landing / f"{number:05}.csv").open("wb") as file:
            while (size := os.fstat(file.fileno()).st_size) < megabytes * 1e6 / files:
                orders(rows, _ROWS_A_WRITE).write_csv(file, include_header=not size)
                file.flush()
                rows += _ROWS_A_WRITE
    return rows


def ours(root, landing):
    import lakehouse_assets as lh

    lake, raw = lh.Lakehouse(root, landing), raw_orders()
    return lambda: lake.refresh(raw)[raw.name].rows_added


def theirs(root, landing):
    import deltalake  # noqa: F401  Its import is not timed, as ours is not.

    rows = pl.scan_csv(landing / "*.csv", schema_overrides=SCHEMA)
    return lambda: rows.sink_delta(root / "bronze/raw_orders")


def checksum(root):
    rows = pl.scan_delta(root / "bronze/raw_orders").select(*SCHEMA, "status", "note")
    sums = rows.select((pl.all().hash() % 2**32).sum(), pl.len())
    return sums.collect(engine="streaming").row(0)


def compare_loads(folder, megabytes, files):
    (root := folder / "lake").mkdir(parents=True)
    (landing := folder / "landing").mkdir()
    rows = harness.in_fresh_process(write_csv, landing, megabytes, files)
    each = {"Polars": (theirs, root, landing), "bronze": (ours, root, landing)}
    measured = harness.in_turn(each, 3, checksum)
    assert measured["bronze"].result == rows
    size = sum(path.stat().st_size for path in landing.iterdir()) / 1e6
    plain = measured["Polars"].seconds
    return [
        [f"{size:,.0f} MB in {files} file(s)", name, *m.cells(), f"{m.seconds / plain:.2f}"]
        for name, m in measured.items()
    ]


def load_small_files(root, landing, files):
    text = orders(0, 1).write_csv()
    for number in range(files):
        (landing / f"{number:06}.csv").write_text(text)
    assert ours(root, landing)() == files
    (landing / "new.csv").write_text(text)


def finding(root, landing):
    import lakehouse_assets as lh

    lake, raw = lh.Lakehouse(root, landing), raw_orders()
    lake.plan(raw)  # A sensor's process is warm.
    return lambda: lake.plan(raw)[raw.name].reason


def listing(_, landing):
    def work():
        return len([(entry.name, entry.stat().st_size) for entry in os.scandir(landing)])

    work()
    return work


def compare_finding(folder, files):
    (landing := folder / "landing").mkdir(parents=True)
    harness.in_fresh_process(load_small_files, root := folder / "lake", landing, files)
    bare, found = (harness.measure(it, root, landing, repeats=3) for it in (listing, finding))
    assert (bare.result, found.result) == (files + 1, "1 new file: new.csv.")
    contenders = {"A listing with sizes": bare, "Finding the new file": found}
    return [[it, m.cells()[0], f"{m.seconds / bare.seconds:.2f}"] for it, m in contenders.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=400, help="of CSV to load")
    parser.add_argument("--parts", type=int, default=1, help="files that the CSV is cut into")
    parser.add_argument("--files", type=int, default=5000, help="already loaded")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        harness.print_table(
            ["CSV", "Loader", "Seconds", "Peak MB", "MB written", "Time / Polars"],
            compare_loads(Path(scratch, "load"), options.megabytes, options.parts),
        )
        harness.print_table(
            [f"With {options.files:,} files loaded", "Seconds", "Time / listing"],
            compare_finding(Path(scratch, "find"), options.files),
        )


if __name__ == "__main__":
    main()
