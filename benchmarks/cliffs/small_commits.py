"""Catching up on many small commits, against the same change in one commit."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import polars as pl
from deltalake import DeltaTable, write_deltalake

import lakehouse_assets as lh
from benchmarks import harness
from benchmarks import orders as data

PROPERTIES = {"delta.enableChangeDataFeed": "true", "delta.checkpointInterval": "100"}
FIRST_ROWS, ROWS_A_COMMIT = 20_000, 10

source = lh.external("source.orders")


@lh.gold(source, strategy="incremental")
def view(orders):
    return orders.group_by("status").agg(pl.col("amount").sum(), orders=pl.len())


@lh.silver(source, write=lh.Upsert(["order_id"], sequence_by="updated_at"))
def upsert(orders):
    return orders


@lh.silver(source, write=lh.Append())
def append(orders):
    return orders


def new_orders(first, count):
    start = FIRST_ROWS + first * ROWS_A_COMMIT
    return data.orders(pl.int_range(start, start + count * ROWS_A_COMMIT, eager=True))


def our_appends(table, batches):
    for rows in batches:
        table.append(rows)


def mixed(table, batches):
    """In turn: we append, delta-rs appends, we update, and delta-rs updates."""
    theirs = DeltaTable(table.uri)
    for number, rows in enumerate(batches):
        if number % 4 == 0:
            table.append(rows)
        elif number % 4 == 1:
            theirs.update_incremental()
            write_deltalake(theirs, rows, mode="append")
        else:
            ids = batches[number - 2]["order_id"]
            if number % 4 == 2:
                table.update(pl.col("order_id").is_between(ids[0], ids[-1]), set={"quantity": 0})
            else:
                theirs.update_incremental()
                where = f"order_id >= {ids[0]} AND order_id <= {ids[-1]}"
                theirs.update({"quantity": "0"}, predicate=where)


def started(folder, datasets):
    lake = lh.Lakehouse(folder)
    table = lake.create(source.name, data.first_orders(FIRST_ROWS), properties=PROPERTIES)
    lake.refresh(*datasets)
    return table


def refresh(folder, name):
    lake, dataset = lh.Lakehouse(folder), globals()[name]

    def work():
        assert lake.refresh(dataset)[dataset.name].mode == "incremental"

    return work


def checksum(name, folder):
    return data.checksum(lh.Lakehouse(folder).table(globals()[name]).scan())


def reading_seconds(table):
    """Reading each unread commit, and the files that hold its changes, with nothing of ours."""
    began, paths = time.perf_counter(), {}
    for commit in sorted(Path(table.uri, "_delta_log").glob("*.json"))[1:]:
        actions = [json.loads(line) for line in commit.read_bytes().splitlines()]
        kind = "cdc" if any("cdc" in it for it in actions) else "add"
        paths.setdefault(kind, []).extend(it[kind]["path"] for it in actions if kind in it)
    for some in paths.values():
        pl.read_parquet([f"{table.uri}/{path}" for path in some])
    return time.perf_counter() - began


def compared(top, label, write, commits, names, repeats):
    datasets, many, one = [globals()[name] for name in names], top / "many", top / "one"
    table = started(many, datasets)
    write(table, list(new_orders(0, commits).iter_slices(ROWS_A_COMMIT)))
    started(one, datasets).append(table.scan().filter(pl.col("order_id") >= FIRST_ROWS).collect())
    reading = min(reading_seconds(table) for _ in range(2))
    for name in names:
        contenders = {"many": (refresh, many, name), "one": (refresh, one, name)}
        took = {it: each.seconds for it, each in harness.in_turn(contenders, repeats).items()}
        assert checksum(name, harness.copy_of(many)) == checksum(name, harness.copy_of(one))
        times = took["many"], took["one"], reading, 3 * took["one"] + reading
        yield [f"{commits:,} {label}", name, *(f"{it:.3f}" for it in times)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=1000)
    parser.add_argument("--mixed", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    # An appended table refuses an input that updates its rows.
    cases = (
        ("appends", our_appends, options.commits, ("view", "upsert", "append")),
        ("appends and updates, half by delta-rs", mixed, options.mixed, ("view", "upsert")),
    )
    lines = []
    for case in cases:
        with tempfile.TemporaryDirectory() as temporary:
            lines += compared(Path(temporary), *case, options.repeats)
    header = ["Unread commits", "Table", "Seconds", "In one commit", "Reading the files"]
    harness.print_table([*header, "At most: 3 times one commit, plus reading"], lines)


if __name__ == "__main__":
    main()
