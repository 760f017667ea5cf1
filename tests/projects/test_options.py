import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.errors import DeclarationError
from tests.assets.deployment import Deployment, key, rows
from tests.assets.two_branches import land_first_files
from tests.projects.automation import EAGER, Location, branches, materialised, names, storage_in
from tests.tables import land

OPTIONS = {
    "group_name": "finance",
    "deps": [dg.AssetKey(["erp", "close"]), "rates"],
    "metadata": {"team": "tills"},
    "kinds": {"s3"},
    "automation_condition": EAGER,
    "retry_policy": dg.RetryPolicy(max_retries=2),
    "pool": "lake",
    "op_tags": {"size": "large"},
}


def test_the_options_mean_what_they_mean_on_an_asset():
    theirs = dg.asset(name="theirs", **OPTIONS)(lambda: None)
    defs = lh.build_definitions(branches(gold={**OPTIONS, "descriptions": {"city": "Its town."}}))
    ours = defs.resolve_assets_def(key("gold.totals"))

    def shown(asset):
        spec, op = asset.get_asset_spec(next(iter(asset.keys))), asset.op
        stated = (spec.group_name, spec.metadata["team"], spec.kinds, spec.automation_condition)
        return (*stated, op.retry_policy, op.pool, op.tags)

    assert shown(ours) == shown(theirs)
    assert names(ours.dependency_keys) == {"silver.sales", "silver.shops", "erp.close", "rates"}
    [city] = ours.get_asset_spec().metadata["dagster/column_schema"].columns
    assert (city.name, city.description) == ("city", "Its town.")


def test_no_option_rebuilds_a_table_or_changes_its_code_version(lake, tmp_path):
    land_first_files(tmp_path)
    plain, adorned = branches(), branches(OPTIONS, OPTIONS, OPTIONS)
    before = lake.refresh(plain)
    after = lake.refresh(adorned)
    assert {(it.mode, it.version - before[name].version) for name, it in after.items()} == {
        ("skip", 0)
    }
    specs = (lh.build_definitions(it).resolve_all_asset_specs() for it in (plain, adorned))
    old, new = ({(it.key, it.code_version) for it in each if it.code_version} for each in specs)
    assert old == new


@pytest.mark.parametrize(
    "wrong",
    [
        {"group_name": "two words"},
        {"deps": "one"},
        {"deps": dg.AssetKey("one")},
        {"deps": [3]},
        {"metadata": ["a"]},
        {"kinds": 3},
        {"automation_condition": "eager"},
        {"retry_policy": 3},
        {"pool": 3},
        {"op_tags": "large"},
    ],
)
def test_a_wrong_option_names_its_table(wrong):
    with pytest.raises(DeclarationError, match=r"bronze\.raw: "):
        lh.build_definitions(lh.bronze("raw", lh.Files("*.csv"), **wrong))


@pytest.mark.slow
def test_an_asset_that_lands_files_runs_before_bronze_and_a_failed_step_is_retried(lake, tmp_path):
    @dg.asset
    def download() -> None:
        land(tmp_path, "1.csv", "n\n1\n")

    def total(raw):
        if not (tmp_path / "tried").exists():
            if not dg.AssetExecutionContext.get().retry_number:
                raise OSError("Not yet.")
            (tmp_path / "tried").touch()
        return raw.select(pl.len())

    raw = lh.bronze("raw", lh.Files("*.csv"), deps=[download])
    gold = lh.gold(raw, version=1, retry_policy=dg.RetryPolicy(max_retries=1))(total)
    ours = lh.build_definitions(gold, storage=storage_in(tmp_path))
    location = Location(ours, dg.Definitions([download]))

    result = location.launch(["download", "bronze.raw", "gold.total"])

    assert result.retry_attempts_for_node("gold__total") == 1
    assert rows(lake, "gold.total") == [(1,)]
    assert Deployment(location.defs, location.instance).settle() == []
    assert not materialised(location.run())


@pytest.mark.slow
def test_assets_in_other_code_locations_stand_above_and_below_ours(lake, tmp_path):
    @dg.asset(key=["sftp", "download"])
    def download() -> None:
        land_first_files(tmp_path)

    @dg.asset(ins={"totals": dg.AssetIn(["gold", "totals"], input_manager_key="lakehouse_io")})
    def report(totals: pl.DataFrame) -> int:
        return totals.height

    @lh.gold(lh.external("gold.totals"))
    def best(totals):
        return totals.select(pl.col("amount").max())

    above, storage = Location(dg.Definitions([download])), storage_in(tmp_path)
    pipeline = branches({"deps": [download.key], "automation_condition": EAGER})
    ours = Location(lh.build_definitions(pipeline, storage=storage), instance=above.instance)
    theirs = dg.Definitions([report, dg.AssetSpec(key("gold.totals"))])
    below = Location(lh.build_definitions(best, storage=storage), theirs, instance=above.instance)

    ours.requested()
    above.launch(["sftp.download"])
    assert ours.requested() == {"bronze.raw_sales", "bronze.raw_shops"}
    ours.run()
    assert below.launch(["report", "gold.best"]).output_for_node("report") == 2
    assert rows(lake, "gold.best") == [(2,)]
