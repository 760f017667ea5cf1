"""The pipeline of the stored lakehouse `format-1-measures`, which commit f478752 wrote.

Its views keep the kinds of state that `pipeline.py` lacks, float sums among them.
"""

from datetime import UTC, datetime, timedelta

import polars as pl
from polars import col

import lakehouse_assets as lh
from tests.tables import land

DELIVERIES = 4
TYPES = {"id": pl.Int64, "litres": pl.Float64, "at": pl.Datetime("us", "UTC")}

raw = lh.bronze("raw", lh.Files("*.csv", schema=TYPES))


@lh.silver(raw, write=lh.Upsert("id"))
def readings(raw):
    return raw.select("id", "tank", "litres", "at")


def view(function):
    return lh.gold(readings, strategy="incremental")(function)


@view
def levels(rows):
    return rows.group_by("tank").agg(col("litres").sum(), mean=col("litres").mean())


@view
def total(rows):
    return rows.select(col("litres").sum())


@view
def days(rows):
    local = rows.with_columns(col("at").dt.convert_time_zone("America/New_York")).sort("at")
    return local.group_by_dynamic("at", every="1d").agg(col("litres").sum())


@view
def largest(rows):
    return rows.top_k(3, by=["litres", "id"])


@view
def above_median(rows):
    return rows.filter(col("litres") > col("litres").median().over("tank")).select("id")


VIEWS = [levels, total, days, largest, above_median]


def deliver(folder, number):
    """Each replaces two readings of the one before. The tank "idle" is only in the first."""
    start = datetime(2025, 10, 31, tzinfo=UTC)
    rows = [
        f"{n},{'ab'[n % 2]},{(n * 37 + number) % 23 / 10 - 0.7:.1f},"
        f"{(start + timedelta(hours=7 * n)).isoformat()}"
        for n in range(3 * number, 3 * number + 5)
    ]
    rows += [f"1000,idle,0.3,{start.isoformat()}"] * (number == 0)
    land(folder, f"{number:02}.csv", "\n".join(["id,tank,litres,at", *rows]))


def fill(folder):
    for number in range(DELIVERIES):
        deliver(folder, number)
        lh.Lakehouse(folder / "lake", folder / "landing").refresh(VIEWS)
    return {}
