import polars as pl

import lakehouse_assets as lh

raw = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "n": pl.Int64}))
WRITES = {
    "append": lh.Append(),
    "upsert": lh.Upsert("id"),
    "history": lh.Scd2("id", sequence_by="n"),
}


def table(name, source, write=None, function=lambda rows: rows.select("id", "n"), **options):
    return lh.silver(source, name=name, write=WRITES.get(write), **options)(function)


def revised(rows):
    """Another function, which drops a row and changes the values."""
    return rows.filter(pl.col("id") != 2).select("id", n=pl.col("n") * 10)


items = table("items", raw, "upsert")
