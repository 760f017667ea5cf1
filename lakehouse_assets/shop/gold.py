"""What the shop's owner asks. Nothing here mentions changes."""

from datetime import timedelta

import polars as pl

import lakehouse_assets as lh
from lakehouse_assets.shop.silver import sales


@lh.gold(sales, owners=["team:finance"], freshness=timedelta(days=2))
def daily_revenue(sales: pl.LazyFrame) -> pl.LazyFrame:
    """Orders, items and revenue for each day and region."""
    return sales.group_by("day", "region").agg(
        orders=pl.len(), items=pl.col("quantity").sum(), revenue=pl.col("amount").sum()
    )


@lh.gold(sales)
def customer_value(sales: pl.LazyFrame) -> pl.LazyFrame:
    """What each customer has spent, and when they first and last bought."""
    return sales.group_by("customer_id", "customer", "region").agg(
        orders=pl.len(),
        spent=pl.col("amount").sum(),
        first_order=pl.col("day").min(),
        last_order=pl.col("day").max(),
    )
