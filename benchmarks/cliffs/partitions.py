"""Writing to thousands of partitions, and scanning hundreds of small ones."""

import argparse
import os
import tempfile
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from benchmarks import harness
from benchmarks import orders as data

NAME = "shop.orders"
PROPERTIES = {"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": "true"}
ROWS_A_PARTITION = 250


def placed(rows):
    return rows.with_columns(day=pl.col("order_id") // ROWS_A_PARTITION)


def stored(partitions):
    return placed(data.first_orders(partitions * ROWS_A_PARTITION))


def changed(partitions, updates):
    """Spread evenly, so that every partition has some."""
    ids = pl.int_range(updates, eager=True) * (partitions * ROWS_A_PARTITION) // updates
    return placed(data.orders(ids, revision=1))


def upsert(folder, partitions, updates):
    table, rows = lh.Lakehouse(folder).table(NAME), changed(partitions, updates)
    return lambda: table.upsert(rows, keys=["order_id"])


def bare_write(folder, partitions, updates, syncs):
    """The files of that commit, a data file and a change file in each partition, and no more."""
    rows, top = changed(partitions, updates), Path(lh.Lakehouse(folder).table(NAME).uri)
    feed = pl.concat(rows.with_columns(_change_type=pl.lit(kind)) for kind in ("old", "new"))

    def work():
        for root, frame in ((top, rows), (top / "_change_data", feed)):
            for (day,), part in frame.partition_by("day", as_dict=True, include_key=False).items():
                path = root / f"day={day}" / "bare.parquet"
                is_new = not path.parent.exists()
                path.parent.mkdir(parents=True, exist_ok=True)
                part.write_parquet(path, compression="snappy")
                for each in (path, path.parent, *[root] * is_new) if syncs else ():
                    descriptor = os.open(each, os.O_RDONLY)
                    os.fsync(descriptor)
                    os.close(descriptor)

    return work


def scan(folder):
    table = lh.Lakehouse(folder).table(NAME)
    return lambda: table.scan().collect().height


def polars_rows(folder):
    files = sorted(Path(lh.Lakehouse(folder).table(NAME).uri).glob("day=*/*.parquet"))
    return lambda: pl.scan_parquet(files, hive_partitioning=True).collect()


def polars_scan(folder):
    rows = polars_rows(folder)
    return lambda: rows().height


def updating(folder, partitions, updates, repeats):
    before, change = stored(partitions), changed(partitions, updates)
    lh.Lakehouse(folder).create(NAME, before, ["day"], properties=PROPERTIES)
    sizes = folder, partitions, updates
    contenders = {
        "synced": (bare_write, *sizes, True),
        "unsynced": (bare_write, *sizes, False),
        "ours": (upsert, *sizes),
    }
    took = {name: it.seconds for name, it in harness.in_turn(contenders, repeats).items()}
    found = lh.Lakehouse(harness.copy_of(folder)).table(NAME).scan()
    assert data.checksum(found) == data.checksum(before.update(change, on="order_id"))
    what, peer = f"{updates:,} updates over {partitions:,} partitions", f"{2 * partitions:,} files"
    yield line(what, took["ours"], f"A bare write of {peer}", took["synced"], "3")
    yield line(what, took["ours"], "The same, unsynced", took["unsynced"], "")


def scanning(folder, partitions, repeats, *, at_once):
    rows = stored(partitions)
    first, *rest = [rows] if at_once else rows.partition_by("day")
    table = lh.Lakehouse(folder).create(NAME, first, ["day"], properties=PROPERTIES)
    for part in rest:
        table.append(part)
    assert data.checksum(table.scan()) == data.checksum(polars_rows(folder)())
    took = harness.in_turn({"ours": (scan, folder), "peer": (polars_scan, folder)}, repeats)
    what = f"Scanning {partitions:,} partitions of {1 if at_once else partitions:,} commit(s)"
    return line(what, took["ours"].seconds, "`pl.scan_parquet`", took["peer"].seconds, "1.5")


def line(what, ours, peer, theirs, target):
    return [what, f"{ours:.3f}", peer, f"{theirs:.3f}", f"{ours / theirs:.2f}", target]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--partitions", type=int, default=2000)
    parser.add_argument("--updates", type=int, default=10_000)
    parser.add_argument("--scanned", type=int, default=400)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        top, scans = Path(temporary), options.repeats + 2
        lines = [
            *updating(top / "updated", options.partitions, options.updates, options.repeats),
            scanning(top / "once", options.scanned, scans, at_once=True),
            scanning(top / "often", options.scanned, scans, at_once=False),
        ]
    harness.print_table(["Work", "Seconds", "Peer", "Its seconds", "Ratio", "At most"], lines)


if __name__ == "__main__":
    main()
