"""A user's project: their assets above and below ours, on their executor."""

from datetime import date

import dagster as dg
import polars as pl

import lakehouse_assets as lh

DAYS = dg.DailyPartitionsDefinition(start_date="2026-01-01", end_date="2026-01-05")


@dg.asset(key=["crm", "prices"], io_manager_key="lakehouse_io")
def prices() -> pl.DataFrame:
    return pl.DataFrame({"item": ["tea"], "price": [3]})


@dg.asset(
    key=["tills", "sales"],
    partitions_def=DAYS,
    io_manager_key="lakehouse_io",
    metadata={"partition_column": "day"},
)
def sales(context: dg.AssetExecutionContext) -> pl.DataFrame:
    day = date.fromisoformat(context.partition_key)
    return pl.DataFrame({"day": [day], "item": ["tea"], "cups": [day.day]})


@lh.gold(lh.external("tills.sales"), lh.external("crm.prices"))
def revenue(sales, prices):
    return sales.join(prices, on="item").select(total=(pl.col("cups") * pl.col("price")).sum())


@dg.asset(ins={"revenue": dg.AssetIn(["gold", "revenue"])})
def headline(revenue: pl.LazyFrame) -> dg.MaterializeResult:
    return dg.MaterializeResult(metadata={"total": revenue.collect().item()})


theirs = dg.Definitions(
    assets=[prices, sales, headline],
    jobs=[
        dg.define_asset_job("days", [sales]),
        dg.define_asset_job("report", ["crm/prices", "gold/revenue", "headline"]),
    ],
    executor=dg.multiprocess_executor.configured({"max_concurrent": 2}),
)


def definitions():
    return dg.Definitions.merge(lh.build_definitions(revenue), theirs)


def report_job():
    return definitions().resolve_job_def("report")
