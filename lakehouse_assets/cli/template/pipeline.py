"""Orders and customers land as CSV files, and revenue by region follows."""

import polars as pl

import lakehouse_assets as lh

# A column that schema does not type stays text. Settle the types before the first run.
raw_orders = lh.bronze(
    "raw_orders",
    lh.Files(
        "orders/*.csv",
        schema={
            "order_id": pl.Int64,
            "customer_id": pl.Int64,
            "amount": pl.Decimal(10, 2),
            "updated_at": pl.Datetime("us", "UTC"),
        },
    ),
)
raw_customers = lh.bronze(
    "raw_customers", lh.Files("customers/*.csv", schema={"customer_id": pl.Int64})
)


@lh.silver(
    raw_orders,
    write=lh.Upsert(
        keys=["order_id"], sequence_by="updated_at", delete_when=pl.col("op") == "d", exclude=["op"]
    ),
)
def orders(raw: pl.LazyFrame) -> pl.LazyFrame:
    """One row for each order, as it stands now."""
    return raw.select("order_id", "customer_id", "amount", "updated_at", "op")


@lh.silver(raw_customers, write=lh.Upsert(keys=["customer_id"]))
def customers(raw: pl.LazyFrame) -> pl.LazyFrame:
    """One row for each customer, from the last file that lists them."""
    return raw.select("customer_id", "name", "region")


@lh.gold(orders, customers)
def revenue(orders: pl.LazyFrame, customers: pl.LazyFrame) -> pl.LazyFrame:
    """Orders and revenue for each region."""
    return (
        orders.join(customers, on="customer_id")
        .group_by("region")
        .agg(orders=pl.len(), revenue=pl.col("amount").sum())
    )


# Name each final table here; everything upstream of it is included.
defs = lh.build_definitions(revenue)
