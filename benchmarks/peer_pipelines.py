"""The headline pipeline, written by hand in two ways on delta-rs and Polars.

Both are handed the change in memory, and keep no cursor.
"""

import polars as pl

from benchmarks import orders as data
from benchmarks import peers, queries

TABLES = ("silver/orders", "silver/sales", "gold/revenue", "source/customers")


def contenders(folder, rows, uuids=False, file_mb=None):
    """Build both pipelines' tables, each in the file size at which it is fastest."""
    found = {}
    for peer, size in (merge_then_overwrite, 100), (merge_each_step, 16):
        tables, size = folder / peer.__name__, file_mb or size
        build(tables, rows, size, peer is merge_each_step, uuids)
        found[f"{peer.__name__.replace('_', ' ')}, {size} MB files"] = peer, tables
    return found


def build(folder, rows, file_mb, feed, uuids=False):
    orders, customers = data.first_orders(rows, uuids), data.customers()
    sales = queries.sales(orders, customers).sort("ordered_at")
    for name, table in zip(TABLES, (orders, sales, queries.revenue(sales), customers), strict=True):
        peers.create(folder / name, table, file_mb, feed=feed and name != "gold/revenue")


def merge_then_overwrite(folder, change):
    orders, sales, revenue, customers = (str(folder / name) for name in TABLES)
    rows = _landed(customers, change)

    def run():
        if "order_id" in rows.columns:
            peers.upsert(orders, rows, ["order_id"], "s.updated_at >= t.updated_at")
        joined = queries.sales(pl.scan_delta(orders), pl.scan_delta(customers))
        joined.sink_delta(sales, mode="overwrite")
        queries.revenue(pl.scan_delta(sales)).collect().write_delta(revenue, mode="overwrite")

    return run


def merge_each_step(folder, change):
    orders, sales, revenue, customers = (str(folder / name) for name in TABLES)
    rows = _landed(customers, change)

    def new_rows(path):
        return peers.last_changes(path).filter(sign=1).drop("sign")

    def run():
        if "order_id" in rows.columns:
            peers.upsert(orders, rows, ["order_id"], "s.updated_at >= t.updated_at")
            joined = queries.sales(new_rows(orders).lazy(), pl.scan_delta(customers)).collect()
            peers.upsert(sales, joined, ["order_id"])
        else:
            merging = peers.merge(sales, new_rows(customers), ["customer_id"])
            merging.when_matched_update({"name": "s.name", "region": "s.region"}).execute()
        sign = pl.col("sign")
        change = (
            peers.last_changes(sales)
            .group_by(pl.col("ordered_at").dt.date().alias("day"), "region")
            .agg(revenue=(pl.col("amount") * sign).sum(), orders=sign.sum().cast(pl.Int64))
        )
        sums = {name: f"t.{name} + s.{name}" for name in ("revenue", "orders")}
        (
            peers.merge(revenue, change, ["day", "region"])
            .when_matched_delete("t.orders + s.orders = 0")
            .when_matched_update(sums)
            .when_not_matched_insert_all()
            .execute()
        )

    return run


def _landed(customers, change):
    rows = pl.read_parquet(change)
    if "order_id" not in rows.columns:
        peers.upsert(customers, rows, ["customer_id"])
    return rows
