"""What is only shown never fails a step, and odd names are refused or stay text."""

from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.model.cells import page_texts
from tests.assets.deployment import deploy, materialised
from tests.assets.staleness import stale
from tests.assets.test_display import spec

SOURCE = lh.external("crm.rows")


def copy(name="t", **options):
    return lh.gold(SOURCE, name=name, **options)(lambda rows: rows)


def test_a_nested_date_past_pythons_last_is_shown(lake, tmp_path):
    far = pl.DataFrame({"d": pl.Series([3_000_000]).cast(pl.Date)})
    rows = far.select(s=pl.struct(pl.concat_list("d"), t=pl.col("d").cast(pl.Datetime("us"))))
    lake.create(SOURCE.name, rows)
    ruled = copy(expect=lh.warn("is_null", pl.col("s").is_null()))
    result = deploy(tmp_path, ruled, show_values=True).run()
    [shown] = materialised(result)["gold.t"]["preview"].records
    assert (
        shown.data["s"].count("10183-09-21") == page_texts(rows["s"])[0].count("10183-09-21") == 2
    )


@pytest.mark.slow
def test_a_step_outlives_its_preview_and_its_health_check(lake, tmp_path, deployed, monkeypatch):
    lake.create(SOURCE.name, pl.DataFrame({"n": [1]}))
    lake.refresh(copy())
    next(Path(lake.table("gold.t").uri).glob("*.parquet")).unlink()
    monkeypatch.delattr("lakehouse_assets.schedules.health.consumer_holds")
    deployment = deployed(copy())
    deployment.load(deploy(tmp_path, copy(), show_values=True).defs)
    result = deployment.run()
    assert result.success
    assert materialised(result)["gold.t"]["preview"] == "A file could not be read."
    assert [it.passed for it in result.get_asset_check_evaluations()] == [False]
    assert (deployment.settle(), stale(deployment)) == ([], {})


def test_names_that_would_collide_in_dagster_are_refused():
    with pytest.raises(lh.LakehouseError, match="Rename the rule"):
        lh.build_definitions(copy(expect=lh.warn("lakehouse_health", pl.col("n") > 0)))
    with pytest.raises(lh.LakehouseError, match="both be the Dagster step a__b__c"):
        lh.build_definitions(copy("a__b.c"), copy("a.b__c"))


def test_a_pattern_stays_text_and_keeps_its_password():
    defs = lh.build_definitions(lh.bronze("raw", lh.Files("s3://me:hunter2@b/`![](x)`.csv")))
    specs = defs.resolve_all_asset_specs()
    assert "hunter2" not in str([(it.description, it.metadata) for it in specs])
    described = "The files `` s3://me:***@b/`![](x)`.csv ``, as received."
    assert described in [it.description for it in specs]


def test_the_code_version_follows_the_write_mode_of_a_function_with_a_version():
    by_a, by_b = (spec(copy(version="v1", write=lh.Upsert(key))) for key in "ab")
    assert by_a.code_version != by_b.code_version
