"""Polling a table called t, and reading what came."""

import polars as pl

import lakehouse_assets as lh


def polled(database, cursor=None, table="t", url=None, **options):
    return lh.bronze("raw", lh.Database(url or database.url, table, cursor=cursor, **options))


def data(lake):
    rows = lake.table("bronze.raw").scan().sort("_delivery", "_row").collect()
    return rows.select(pl.exclude("_delivery", "_row", "_ingested_at"))


def came(lake, raw):
    """The rows that one refresh adds, in order."""
    count = lake.refresh(raw)[raw.name].rows_added
    return data(lake).drop("_rescued").tail(count).rows()


def is_quiet(lake, raw):
    version = lake.table(raw).version
    return lake.refresh(raw)[raw.name].mode == "skip" and lake.table(raw).version == version
