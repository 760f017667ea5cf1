import shutil

import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from tests.assets import two_branches
from tests.assets.deployment import deploy, key, materialised, modes, rows
from tests.assets.two_branches import SALES, SHOPS, TOTALS, land_first_files
from tests.tables import land


def test_a_run_has_a_step_for_each_table_and_says_what_it_did(lake, tmp_path):
    land_first_files(tmp_path)

    result = deploy(tmp_path, two_branches).run()

    assert len(result.get_step_success_events()) == 5
    assert rows(lake, "gold.totals") == [("Oslo", 1), ("Rome", 2)]
    gold, table = materialised(result)["gold.totals"], lake.table("gold.totals")
    assert (gold["mode"], gold["version"]) == ("rebuild", table.version)
    assert (gold["dagster/row_count"], gold["rows_added"], gold["rows_removed"]) == (2, 2, 0)
    assert gold["reason"]
    assert gold["dagster/uri"] == table.uri
    assert set(gold["inputs"]) == {"silver.sales", "silver.shops"}
    columns = [(column.name, column.type) for column in gold["dagster/column_schema"].columns]
    assert columns == [("city", "String"), ("amount", "Int64")]


def test_a_table_is_refreshed_when_only_one_of_its_parents_has_news(lake, tmp_path):
    land_first_files(tmp_path)
    deployment = deploy(tmp_path, two_branches)
    before = materialised(deployment.run())
    land(tmp_path, "shops/2.csv", "shop,city\nb,Oslo\n")

    after = materialised(deployment.run())

    assert rows(lake, "gold.totals") == [("Oslo", 3)]
    assert {name for name, it in after.items() if it["mode"] == "skip"} == SALES
    changed = {
        name for name in after if after[name]["data_version"] != before[name]["data_version"]
    }
    assert changed == SHOPS | TOTALS


def test_an_empty_landing_folder_succeeds_and_says_what_is_awaited(tmp_path):
    deployment = deploy(tmp_path, two_branches)

    result = deployment.run()

    assert result.success
    assert materialised(result) == {}
    [record] = deployment.instance.fetch_observations(key("bronze.raw_sales"), limit=5).records
    assert "sales/*.csv" in record.asset_observation.metadata["reason"].value


def test_a_failed_table_is_named_and_holds_back_only_its_dependants(tmp_path):
    land_first_files(tmp_path)
    land(tmp_path, "sales/2.csv", "shop,amount\na,lots\n")

    result = deploy(tmp_path, two_branches).run()

    assert set(materialised(result)) == SHOPS | {"bronze.raw_sales"}
    [failure] = result.get_step_failure_events()
    assert "silver.sales" in failure.step_failure_data.error.message
    assert "column 'amount'" in failure.step_failure_data.error.message


@pytest.mark.slow
def test_a_new_instance_and_a_moved_root_change_no_result_and_reload_nothing(lake, tmp_path):
    land_first_files(tmp_path)
    before = materialised(deploy(tmp_path, two_branches).run())
    moved = tmp_path / "somewhere else"
    moved.mkdir()
    for folder in ("lake", "landing"):
        shutil.move(tmp_path / folder, moved / folder)
    deployment = deploy(moved, two_branches)

    assert deployment.settle() == []
    assert not materialised(deployment.run())

    for name, was in before.items():
        now = deployment.instance.get_latest_materialization_event(key(name)).asset_materialization
        assert now.metadata["version"].value == was["version"]
        assert now.tags["dagster/data_version"] == was["data_version"]
    land(moved, "sales/2.csv", "shop,amount\na,10\n")
    assert deployment.settle() == [SALES | TOTALS]
    assert rows(lh.Lakehouse(moved / "lake"), "gold.totals") == [("Oslo", 11), ("Rome", 2)]


def test_dagster_carries_on_where_a_plain_refresh_stopped(lake, tmp_path):
    land_first_files(tmp_path)
    lake.refresh(two_branches)
    assert set(modes(deploy(tmp_path, two_branches).run()).values()) == {"skip"}


def test_a_users_check_on_our_asset_runs_with_our_job(lake, tmp_path):
    @dg.asset_check(asset=key("bronze.raw_shops"))
    def has_two_shops() -> dg.AssetCheckResult:
        count = lake.table("bronze.raw_shops").scan().select(pl.len()).collect().item()
        return dg.AssetCheckResult(passed=count == 2)

    land_first_files(tmp_path)
    deployment = deploy(tmp_path, two_branches.raw_shops)
    deployment.load(
        dg.Definitions.merge(deployment.defs, dg.Definitions(asset_checks=[has_two_shops]))
    )

    passed = {it.check_name: it.passed for it in deployment.run().get_asset_check_evaluations()}
    assert passed["has_two_shops"]
