"""`Table.upsert` beside delta-rs' MERGE: 8,000 updates and 2,000 inserts."""

import argparse
import tempfile
from pathlib import Path

import polars as pl

from benchmarks import harness, orders


def build(folder, rows):
    import lakehouse_assets as lh
    from benchmarks import peers

    data = orders.first_orders(rows)
    properties = peers.FEED | {"delta.enableDeletionVectors": "true"}
    lh.Lakehouse(folder).create(folder / "ours", data, properties=properties)
    # Without the change feed, which would only slow it down.
    for size in peers.FILE_SIZES_MB:
        peers.create(folder / f"delta-rs {size} MB files", data, size, feed=False)
    for keys in ("scattered", "recent"):
        orders.batch(rows, keys).write_parquet(folder / f"{keys}.parquet")


def ours(table, batch):
    import lakehouse_assets as lh

    rows = pl.read_parquet(batch)
    return lambda: lh.Lakehouse(table.parent).table(table).upsert(rows, keys=["order_id"])


def theirs(table, batch):
    from benchmarks import peers

    rows = pl.read_parquet(batch)
    return lambda: peers.upsert(table, rows, ["order_id"])


def scan(table, version):
    import lakehouse_assets as lh

    rows = lh.Lakehouse(table.parent).table(table).scan(version)
    return lambda: rows.select(pl.all().max()).collect().height


def checksum(table):
    from deltalake import DeltaTable

    return orders.checksum(pl.DataFrame(DeltaTable(table).scan().read_all()))


def compare(folder, keys, repeats):
    from benchmarks import bare

    batch = folder / f"{keys}.parquet"
    # Ours goes after the bare trial, so that its copy is the one that is left.
    each = {"bare trial": (bare.upsert, folder / "ours", batch)}
    each["ours"] = ours, folder / "ours", batch
    each |= {it.name: (theirs, it, batch) for it in sorted(folder.glob("delta-rs*files"))}
    measured = harness.in_turn(each, repeats, checksum)
    own = measured["ours"]
    return [
        [keys, name, *m.cells(), f"{m.seconds / own.seconds:.1f}"] for name, m in measured.items()
    ]


def build_small(folder, rows):
    import lakehouse_assets as lh

    properties = {"delta.enableDeletionVectors": "true"}
    lh.Lakehouse(folder).create(folder / "ours", orders.first_orders(rows), properties=properties)
    orders.batch(rows, "scattered", updates=100, inserts=0).write_parquet(folder / "batch")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    rows = options.rows
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        harness.in_fresh_process(build, folder, rows)
        header = ["Keys", "Writer", "Seconds", "Peak MB", "MB written", "Time / ours"]
        lines = [compare(folder, keys, options.repeats) for keys in ("recent", "scattered")]
        harness.print_table(header, lines[0] + lines[1])
        best = min(float(line[-1]) for line in lines[0] if line[1].startswith("delta-rs"))
        print(f"With recent keys delta-rs takes {best} times as long at best. The target is 5.")
        scans = [harness.measure(scan, harness.copy_of(folder / "ours"), at) for at in (0, 1)]
        print(
            f"A full scan takes {scans[0].seconds:.2f} s before the scattered upsert and "
            f"{scans[1].seconds:.2f} s after it: {scans[1].seconds / scans[0].seconds:.2f} times."
        )
        for size in (rows // 10, rows * 4 // 10):
            harness.in_fresh_process(build_small, small := folder / str(size), size)
            peak = harness.measure(ours, small / "ours", small / "batch", repeats=1).peak_mb
            print(f"100 updates into {size:,} rows peak at {peak:.0f} MB.")


if __name__ == "__main__":
    main()
