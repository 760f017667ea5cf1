"""A view under test, and its inputs."""

import polars as pl

import lakehouse_assets as lh

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "at": pl.Int64, "n": pl.Int64}))
CITIES = lh.external("crm.cities")


def view(function, *inputs, **options):
    return lh.gold(*(inputs or [RAW]), name="t", **options)(function)
