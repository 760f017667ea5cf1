"""The tables that the tests of `maintain` keep."""

import polars as pl

import lakehouse_assets as lh

raw = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "n": pl.Int64}))


@lh.silver(raw, write=lh.Upsert(keys=["id"], delete_when=pl.col("n") < 0))
def items(raw):
    return raw.select("id", "n")


@lh.gold(items)
def total(items):
    return items.select(pl.col("n").sum())


@lh.gold(items)
def doubled(items):
    return items.with_columns(pl.col("n") * 2)
