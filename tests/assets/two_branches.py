"""Two bronze tables, a table after each, and a gold table that needs both."""

import polars as pl

import lakehouse_assets as lh
from tests.tables import land

raw_sales = lh.bronze("raw_sales", lh.Files("sales/*.csv"))
raw_shops = lh.bronze("raw_shops", lh.Files("shops/*.csv"))

SALES = {"bronze.raw_sales", "silver.sales"}
SHOPS = {"bronze.raw_shops", "silver.shops"}
TOTALS = {"gold.totals"}


@lh.silver(raw_sales, write=lh.Append(), owners=["team:tills"], tags={"domain": "money"})
def sales(raw):
    """Fails on an amount that is no number."""
    return raw.select("shop", pl.col("amount").cast(pl.Int64))


@lh.silver(raw_shops, write=lh.Upsert(keys=["shop"]))
def shops(raw):
    return raw.select("shop", "city")


@lh.gold(sales, shops)
def totals(sales, shops):
    return sales.join(shops, on="shop").group_by("city").agg(pl.col("amount").sum())


def land_first_files(folder):
    land(folder, "sales/1.csv", "shop,amount\na,1\nb,2\n")
    land(folder, "shops/1.csv", "shop,city\na,Oslo\nb,Rome\n")
