"""The shop's files, as received."""

import polars as pl

import lakehouse_assets as lh

MONEY = pl.Decimal(12, 2)
MOMENT = pl.Datetime("us", "UTC")

# A change feed: `op` is "i", "u" or "d", and events may arrive days late.
raw_orders = lh.bronze(
    "raw_orders",
    lh.Files(
        "orders/*.csv",
        schema={
            "order_id": pl.Int64,
            "customer_id": pl.Int64,
            "product_id": pl.Int64,
            "quantity": pl.Int64,
            "unit_price": MONEY,
            "ordered_at": MOMENT,
            "updated_at": MOMENT,
        },
    ),
)

raw_customers = lh.bronze(
    "raw_customers",
    lh.Files("customers/*.jsonl", schema={"customer_id": pl.Int64, "updated_at": MOMENT}),
)

# Parquet brings its own types.
raw_products = lh.bronze("raw_products", lh.Files("products/*.parquet"))
