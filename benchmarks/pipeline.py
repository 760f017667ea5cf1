"""The headline pipeline: orders (upsert), joined to customers (a view), summed (a view)."""

import polars as pl

import lakehouse_assets as lh
from benchmarks import orders as data
from benchmarks import queries

events = lh.external("source.events")
customers = lh.external("source.customers")


@lh.silver(events, write=lh.Upsert(["order_id"], sequence_by="updated_at"))
def orders(events):
    return events


sales = lh.silver(orders, customers)(queries.sales)
revenue = lh.gold(sales)(queries.revenue)


def create_sources(folder, rows, uuids=False):
    lake = lh.Lakehouse(folder)
    feed = {"delta.enableChangeDataFeed": "true"}
    first = data.lazy_orders(pl.int_range(rows, eager=True), uuids=uuids)
    lake.create(events.name, first, properties=feed)
    lake.create(customers.name, data.customers(), properties=feed)


def first_build(folder):
    return lambda: lh.Lakehouse(folder).refresh(revenue)


def build(folder, rows, uuids=False):
    create_sources(folder, rows, uuids)
    first_build(folder)()


def refresh(folder, change, strategy=None):
    """The change lands in its source table before the clock starts."""
    lake, rows = lh.Lakehouse(folder), pl.read_parquet(change)
    if "order_id" in rows.columns:
        lake.table(events).append(rows)
    else:
        lake.table(customers).upsert(rows, keys=["customer_id"])
    return lambda: lake.refresh(revenue, strategy=strategy)
