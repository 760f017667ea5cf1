"""The pipeline that wrote the stored lakehouses. A change here would call for rebuilds.

It has no UDF, whose fingerprint would differ from one Python version to the next.
"""

import polars as pl

import lakehouse_assets as lh

NUMBERS = dict.fromkeys(["id", "seq", "amount"], pl.Int64)
IS_DELETE = pl.col("op") == "d"

raw_orders = lh.bronze("raw_orders", lh.Files("orders/*.csv", schema=NUMBERS))
raw_customers = lh.bronze("raw_customers", lh.Files("customers/*.csv"))


@lh.silver(
    raw_orders,
    write=lh.Upsert("id", sequence_by="seq", delete_when=IS_DELETE, exclude="op"),
    expect=lh.quarantine("positive", pl.col("amount") > 0),
)
def orders(raw):
    return raw.select("id", "seq", "customer", "amount", "op")


@lh.silver(raw_orders, write=lh.Scd2("id", sequence_by="seq", delete_when=IS_DELETE, exclude="op"))
def history(raw):
    return raw.select("id", "seq", "amount", "op")


@lh.silver(raw_orders, write=lh.Append(), partition_by="op")
def events(raw):
    return raw.select("id", "seq", "op")


@lh.silver(raw_customers, write=lh.Upsert("customer", snapshot=True))
def customers(raw):
    return raw.select("customer", "region")


@lh.gold(lh.changes(orders), write=lh.Append(), cluster_by="id")
def audit(feed):
    return feed.select("id", "amount", kind="_change_type")


@lh.gold(orders, customers, strategy="incremental")
def revenue(orders, customers):
    return orders.join(customers, on="customer").group_by("region").agg(pl.col("amount").sum())


@lh.gold(orders, strategy="incremental", expect=lh.quarantine("modest", pl.col("amount") < 90))
def largest(orders):
    return orders.group_by("customer").agg(pl.col("amount").max())


@lh.gold(orders, strategy="incremental")
def laggard(orders):
    """It was left behind its input."""
    return orders.filter(pl.col("customer").is_in(["ann", "bob"])).select("id", "amount")


CURRENT = [history, events, audit, revenue, largest]
ALL = [*CURRENT, laggard]
