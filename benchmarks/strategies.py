"""`auto` beside both fixed strategies, as more and more of an input is updated."""

import argparse
import multiprocessing
import tempfile
from functools import partial
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from benchmarks import harness, queries
from benchmarks import orders as data

SHARES = (0.0001, 0.01, 0.1, 0.3, 0.6, 1.0)
STRATEGIES = ("incremental", "rebuild", "auto")

orders, customers = lh.external("source.orders"), lh.external("source.customers")
sales = lh.silver(orders, customers)(queries.sales)


@lh.gold(orders)
def daily(orders):
    return orders.group_by(day=pl.col("ordered_at").dt.date()).agg(pl.col("amount").sum())


@lh.gold(orders)
def medians(orders):
    return orders.group_by("customer_id").agg(pl.col("amount").median())


VIEWS = {"join": sales, "sums": daily, "medians": medians}


def build(folder, rows):
    lake = lh.Lakehouse(folder)
    properties = {"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": "true"}
    lake.create(orders.name, data.first_orders(rows), properties=properties)
    lake.create(customers.name, data.customers())
    lake.refresh(VIEWS.values())


def update(folder, rows, share):
    batch = data.batch(rows, "scattered", updates=int(rows * share), inserts=0)
    lh.Lakehouse(folder).table(orders).upsert(batch, keys=["order_id"])


def refresh(folder, name, strategy):
    view = VIEWS[name]
    return lambda: lh.Lakehouse(folder).refresh(view, strategy=strategy)[view.name]


def checksum(name, folder):
    return data.checksum(lh.Lakehouse(folder).table(VIEWS[name]).scan())


def in_fork(work, *arguments):
    """Imports would take most of the time, so each process starts from one that has only them."""
    with harness.process("forkserver") as run:
        return run(work, *arguments)


def main():
    multiprocessing.set_forkserver_preload(["benchmarks.orders", "lakehouse_assets.lakehouse"])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--shares", type=float, nargs="+", default=SHARES)
    options, lines = parser.parse_args(), {name: [] for name in VIEWS}
    with tempfile.TemporaryDirectory() as scratch:
        in_fork(build, Path(scratch, "lake"), options.rows)
        for share in options.shares:
            folder = harness.fresh_copy(Path(scratch, "lake"))
            in_fork(update, folder, options.rows, share)
            for name in VIEWS:
                each = {it: (refresh, folder, name, it) for it in STRATEGIES}
                answer = partial(checksum, name)
                *fixed, auto = harness.in_turn(each, options.repeats, answer, in_fork).values()
                ratio = auto.seconds / min(each.seconds for each in fixed)
                mark = " (rebuild)" if auto.result.mode == "rebuild" else ""
                lines[name].append(f"{ratio:.2f}{mark}")
    header = ["View", *(f"{share:.2%}" for share in options.shares)]
    harness.print_table(header, [[name, *cells] for name, cells in lines.items()])


if __name__ == "__main__":
    main()
