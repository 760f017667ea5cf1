"""The shop as it stands now: clean, typed, and one row for each thing."""

import polars as pl

import lakehouse_assets as lh
from lakehouse_assets.shop.bronze import MONEY, raw_customers, raw_orders, raw_products


@lh.silver(
    raw_orders,
    write=lh.Upsert(
        keys=["order_id"], sequence_by="updated_at", delete_when=pl.col("op") == "d", exclude=["op"]
    ),
    expect=[
        lh.fail("has_an_id", pl.col("order_id").is_not_null()),
        lh.quarantine("quantity_is_positive", pl.col("quantity") > 0),
    ],
)
def orders(raw: pl.LazyFrame) -> pl.LazyFrame:
    """One row for each order. A late event never overwrites a newer one."""
    return raw.select(
        "order_id",
        "customer_id",
        "product_id",
        "quantity",
        "unit_price",
        "status",
        "ordered_at",
        "updated_at",
        "op",
    )


@lh.silver(raw_customers, write=lh.Upsert(keys=["customer_id"], sequence_by="updated_at"))
def customers(raw: pl.LazyFrame) -> pl.LazyFrame:
    """One row for each customer, with the region that they live in now."""
    return raw.select(
        "customer_id",
        "name",
        pl.col("email").str.strip_chars().str.to_lowercase(),
        "region",
        "updated_at",
    )


@lh.silver(
    raw_customers, write=lh.Scd2(["customer_id"], sequence_by="updated_at", track=["region"])
)
def customer_history(raw: pl.LazyFrame) -> pl.LazyFrame:
    """Where each customer has lived, from `valid_from` until `valid_to`."""
    return raw.select("customer_id", "name", "region", "updated_at")


@lh.silver(raw_products, write=lh.Upsert(keys=["product_id"]))
def products(raw: pl.LazyFrame) -> pl.LazyFrame:
    """One row for each product, from the last file that lists it."""
    return raw.select("product_id", pl.col("name").alias("product"), "category", "list_price")


@lh.silver(orders, customers, products, keys=["order_id"])
def sales(orders: pl.LazyFrame, customers: pl.LazyFrame, products: pl.LazyFrame) -> pl.LazyFrame:
    """The orders that earn money, with their customer and product."""
    return (
        orders.filter(~pl.col("status").is_in(["cancelled", "returned"]))
        .join(customers.select("customer_id", "name", "region"), on="customer_id")
        .join(products.select("product_id", "product", "category"), on="product_id")
        .select(
            "order_id",
            pl.col("ordered_at").dt.date().alias("day"),
            "customer_id",
            pl.col("name").alias("customer"),
            "region",
            "product",
            "category",
            "quantity",
            (pl.col("unit_price") * pl.col("quantity")).cast(MONEY).alias("amount"),
        )
    )
