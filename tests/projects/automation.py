"""A code location under Dagster's own evaluation of automation conditions."""

import dagster as dg
import polars as pl

import lakehouse_assets as lh
from tests.assets.deployment import QUIET, key

EAGER = dg.AutomationCondition.eager()


def storage_in(folder):
    return lh.Storage(root=folder / "lake", landing=folder / "landing")


def branches(bronze=None, silver=None, gold=None):
    """Two bronze tables, a table after each, and a gold table that needs both."""
    raw_sales = lh.bronze("raw_sales", lh.Files("sales/*.csv"), **bronze or {})
    raw_shops = lh.bronze("raw_shops", lh.Files("shops/*.csv"), **bronze or {})

    @lh.silver(raw_sales, write=lh.Append(), **silver or {})
    def sales(raw):
        return raw.select("shop", pl.col("amount").cast(pl.Int64))

    @lh.silver(raw_shops, write=lh.Upsert("shop"))
    def shops(raw):
        return raw.select("shop", "city")

    @lh.gold(sales, shops, **gold or {})
    def totals(sales, shops):
        return sales.join(shops, on="shop").group_by("city").agg(pl.col("amount").sum())

    return totals


def follower(table):
    """A user's eager asset below one of ours."""
    name = "after_" + table.replace(".", "_")
    return dg.asset(name=name, deps=[key(table)], automation_condition=EAGER)(lambda: None)


def names(keys):
    return {".".join(it.path) for it in keys}


def materialised(result):
    return names(it.asset_key for it in result.get_asset_materialization_events())


class Location:
    def __init__(self, *parts, instance=None):
        self.instance = instance or dg.DagsterInstance.ephemeral()
        self.cursor = None
        self.load(*parts)

    def load(self, *parts):
        kept = dg.Definitions(resources={"io_manager": dg.InMemoryIOManager()})
        self.defs = dg.Definitions.merge(*parts, kept)

    def run(self, job="lakehouse_refresh", ops=None, **options):
        return self.defs.resolve_job_def(job).execute_in_process(
            QUIET | {"ops": ops or {}}, instance=self.instance, **options
        )

    def requested(self, at=None):
        """What the conditions ask for at the next tick."""
        outcome = dg.evaluate_automation_conditions(
            self.defs, self.instance, cursor=self.cursor, evaluation_time=at
        )
        self.cursor = outcome.cursor
        keys = self.defs.resolve_all_asset_keys()
        return names(it for it in keys if outcome.get_num_requested(it))

    def launch(self, requested):
        """Run them as the daemon would."""
        return self.defs.resolve_implicit_global_asset_job_def().execute_in_process(
            QUIET,
            instance=self.instance,
            asset_selection=[*map(key, requested)],
            tags={"dagster/from_automation_condition": "true"},
        )
