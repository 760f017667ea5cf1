"""The headline pipeline's two queries, which we and the peers share."""

import polars as pl


def sales(orders, customers):
    return orders.join(customers, on="customer_id")


def revenue(sales):
    return sales.group_by(pl.col("ordered_at").dt.date().alias("day"), "region").agg(
        revenue=pl.col("amount").sum(), orders=pl.len().cast(pl.Int64)
    )
