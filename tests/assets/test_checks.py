import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from tests.assets.deployment import QUIET, deploy, key, materialised, rows
from tests.tables import land

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"amount": pl.Int64}))
HELD = "silver.orders_quarantine"


@lh.silver(
    RAW,
    write=lh.Append(),
    expect=[
        lh.quarantine("positive", pl.col("amount") > 0),
        lh.warn("named", pl.col("name").is_not_null()),
        lh.fail("sane", pl.col("amount") < 1000),
    ],
)
def orders(raw):
    return raw.select("name", "amount")


@lh.gold(orders)
def total(orders):
    return orders.select(pl.col("amount").sum())


def checks(result):
    found = result.get_asset_check_evaluations()
    return {it.check_name: it for it in found if it.asset_key == key("silver.orders")}


def test_each_rule_is_a_check_with_counts_and_sample_rows_also_when_nothing_is_new(tmp_path):
    land(tmp_path, "1.csv", "name,amount\na,1\n<b>|x,-1\n")
    deployment = deploy(tmp_path, total, show_values=True)
    for _ in range(2):
        result = deployment.run()
        found = checks(result)
        assert result.success
        assert {k: it.passed for k, it in found.items()} == {
            "positive": False,
            "named": True,
            "sane": True,
            "lakehouse_health": True,
        }
        metadata = found["positive"].metadata
        assert (metadata["failed"].value, metadata["checked"].value) == (1, 2)
        assert [it.data for it in metadata["sample"].records] == [{"name": "<b>|x", "amount": "-1"}]
        assert found["positive"].severity == dg.AssetCheckSeverity.WARN


def test_the_quarantine_is_an_asset_below_its_table_and_sensors_keep_it_current(lake, tmp_path):
    land(tmp_path, "1.csv", "name,amount\na,1\nb,-1\n")
    deployment = deploy(tmp_path, total)
    assert deployment.defs.resolve_asset_graph().get(key(HELD)).parent_keys == {
        key("silver.orders")
    }
    held = materialised(deployment.run())[HELD]
    assert (held["dagster/row_count"], held["rows_added"]) == (1, 1)
    land(tmp_path, "2.csv", "name,amount\nc,-2\n")
    [asked] = deployment.settle()
    assert HELD in asked
    assert len(rows(lake, HELD)) == 2


def test_a_failing_rule_fails_its_check_and_holds_back_what_follows(tmp_path):
    land(tmp_path, "1.csv", "name,amount\na,1000\n")
    result = deploy(tmp_path, total).run()
    sane = checks(result)["sane"]
    assert (result.success, sane.passed, sane.severity) == (
        False,
        False,
        dg.AssetCheckSeverity.ERROR,
    )
    assert set(materialised(result)) == {"bronze.raw"}


def test_checks_wait_with_their_table(tmp_path):
    assert deploy(tmp_path, total).run().success


@pytest.mark.slow
def test_the_checks_or_the_quarantine_alone_refresh_nothing(lake, tmp_path):
    land(tmp_path, "1.csv", "name,amount\nb,-1\n")
    deployment = deploy(tmp_path, total)
    deployment.run()
    land(tmp_path, "2.csv", "name,amount\nc,1\n")
    deployment.run(["bronze.raw"])
    job = dg.define_asset_job("checks", dg.AssetSelection.checks_for_assets(key("silver.orders")))
    defs = dg.Definitions.merge(deployment.defs, dg.Definitions(jobs=[job]))
    assert not checks(defs.resolve_job_def("checks").execute_in_process(QUIET))["positive"].passed
    alone = deployment.run([HELD])
    assert [it.asset_key for it in alone.get_asset_observation_events()] == [key(HELD)]
    assert not materialised(alone)
    assert lake.table(orders).version == 0
