"""100 new rows of a streaming table, joined to a lookup and to one ten times as large."""

import argparse
import os
import resource
import tempfile
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from benchmarks import harness, orders

NEW_ROWS = 100
COLUMNS = "order_id", "customer_id", "amount"


@lh.silver(lh.external("source.returns"), lh.external("source.orders"), write=lh.Append())
def refunds(returns, orders):
    return returns.join(orders.select(COLUMNS), on="order_id", how="left")


def returned(rows, keys):
    """Orders from all over the table."""
    ids = pl.int_range(rows, eager=True).sample(NEW_ROWS, seed=1)
    return orders.orders(ids, uuids=keys == "UUID").select(COLUMNS)


def build(folder, rows, keys):
    lake, new = lh.Lakehouse(folder), returned(rows, keys).select("order_id")
    lookup = orders.lazy_orders(pl.int_range(rows, eager=True), uuids=keys == "UUID")
    lake.create("source.orders", lookup, properties={"delta.enableDeletionVectors": "true"})
    returns = lake.create("source.returns", new.head(1))
    lake.refresh(refunds)
    returns.append(new.tail(-1))


def refresh(folder):
    """Gives the megabytes that the kernel read, with none of the lookup in its cache."""
    for path in (folder / "source/orders").glob("*.parquet"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def run():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        lh.Lakehouse(folder).refresh(refunds)
        return (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before) * 512 / 1e6

    return run


def is_right(folder, rows, keys):
    found = lh.Lakehouse(folder).table(refunds).scan()
    return orders.checksum(found) == orders.checksum(returned(rows, keys))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000, help="Of the larger lookup.")
    parser.add_argument("--repeats", type=int, default=3)
    options, lines = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch, harness.process() as run:
        for keys in ("integer", "UUID"):
            first = None
            for rows in (options.rows // 10, options.rows):
                run(build, folder := Path(scratch, f"{keys} {rows}"), rows, keys)
                measured = harness.measure(refresh, folder, repeats=options.repeats)
                assert run(is_right, harness.copy_of(folder), rows, keys)
                stored = sum(it.stat().st_size for it in folder.glob("source/orders/*.parquet"))
                first = first or measured
                figures = f"{stored / 1e6:.0f}", f"{measured.result:.1f}", measured.cells()[0]
                ratio = f"{measured.seconds / first.seconds:.2f}"
                lines.append([keys, f"{rows:,}", *figures, ratio, "at most 2"])
    header = ["Keys", "Lookup's rows", "Its MB", "MB read", "Seconds", "Time / smaller", "Target"]
    harness.print_table(header, lines)


if __name__ == "__main__":
    main()
