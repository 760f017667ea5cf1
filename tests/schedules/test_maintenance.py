import time
from dataclasses import replace

import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.storage import clock
from tests.assets.deployment import QUIET, deploy, key, materialised
from tests.assets.two_branches import land_first_files, raw_shops, sales, shops
from tests.tables import land


def run(deployment, job, **config):
    """What the run shows on each asset's page."""
    result = deployment.defs.resolve_job_def(job).execute_in_process(
        {**QUIET, "ops": {f"{job}_tables": {"config": config}}}, instance=deployment.instance
    )
    observed = (
        event.asset_observation_data.asset_observation
        for event in result.get_asset_observation_events()
    )
    return {
        ".".join(it.asset_key.path): {name: entry.value for name, entry in it.metadata.items()}
        for it in observed
    }


def due(deployment):
    defs = deployment.defs
    with dg.build_sensor_context(
        instance=deployment.instance, definitions=defs, resources=defs.resources
    ) as context:
        requests = defs.resolve_sensor_def("lakehouse_health").evaluate_tick(context).run_requests
    return [it.run_config["ops"]["lakehouse_compact_tables"]["config"]["tables"] for it in requests]


@pytest.mark.slow
def test_the_sensor_has_small_files_compacted_and_that_wakes_nothing(lake, tmp_path):
    deployment = deploy(tmp_path, sales)
    for number in range(32):
        if number == 31:
            assert due(deployment) == []
        land(tmp_path, f"sales/{number:02}.csv", "shop,amount\na,1\n")
        lake.refresh(
            replace(sales.inputs[0], properties={"delta.autoOptimize.autoCompact": "false"})
        )
    before = materialised(deployment.run())

    (tables,) = due(deployment)
    shown = run(deployment, "lakehouse_compact", tables=tables)

    assert list(shown) == ["bronze.raw_sales"]
    page = shown["bronze.raw_sales"]
    assert (page["maintenance"], page["files_before"], page["files_after"]) == ("compact", 32, 1)
    assert 0 < page["bytes_after"] < page["bytes_before"]
    assert deployment.instance.fetch_observations(key("bronze.raw_sales"), limit=1).records
    assert (due(deployment), deployment.settle()) == ([], [])
    with clock.using(lambda: time.time() + 40 * 86400):
        assert (
            run(deployment, "lakehouse_vacuum")["bronze.raw_sales"]["maintenance"]
            == "vacuum, clean_log"
        )
    assert deployment.settle() == []
    for table, metadata in materialised(deployment.run()).items():
        assert metadata["data_version"] == before[table]["data_version"]


def test_the_sensor_asks_for_a_table_of_many_dead_rows_unless_a_compaction_runs(lake, tmp_path):
    source = lake.create("source", pl.DataFrame({"id": range(3000)}))
    view = lh.silver(lh.external("source"), name="view")(lambda rows: rows)
    deployment = deploy(tmp_path, view)
    lake.refresh(view)
    source.delete(pl.col("id") < 1200)
    lake.refresh(view, strategy="incremental")
    assert due(deployment) == [["silver.view"]]

    job = deployment.defs.resolve_job_def("lakehouse_compact")
    deployment.instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED)
    assert due(deployment) == []


def test_the_vacuum_job_takes_dry_run_and_the_declared_retention(lake, tmp_path):
    retention = lh.Retention(overrides={"silver.shops": {"files": "0 seconds"}})
    deployment = deploy(tmp_path, shops, retention=retention)
    land_first_files(tmp_path)
    lake.refresh(shops)
    lake.table(shops).delete(pl.lit(True))

    planned = run(deployment, "lakehouse_vacuum", dry_run=True)["silver.shops"]
    assert lake.table(shops).scan(0).collect().height == 2
    done = run(deployment, "lakehouse_vacuum")["silver.shops"]

    assert done["files_deleted"] == planned["files_to_delete"] > 0
    assert done["disk_bytes_after"] == planned["disk_bytes_before"] - planned["bytes_to_delete"]
    on_disk = sum(it.stat().st_size for it in (tmp_path / "lake/silver").rglob("*") if it.is_file())
    assert done["disk_bytes_before"] > done["disk_bytes_after"] == on_disk
    with pytest.raises(dg.Failure, match=r"silver\.nope is not among the tables"):
        run(deployment, "lakehouse_vacuum", tables=["silver.nope"])


def test_cron_and_time_zone_are_settings():
    defs = lh.build_definitions(raw_shops, vacuum_cron="30 4 * * 0", timezone="Europe/Oslo")
    assert {it.job_name: (it.cron_schedule, it.execution_timezone) for it in defs.schedules} == {
        "lakehouse_compact": ("0 2 * * *", "Europe/Oslo"),
        "lakehouse_vacuum": ("30 4 * * 0", "Europe/Oslo"),
    }


@pytest.mark.parametrize("option", ["compact_cron", "vacuum_cron", "timezone"])
@pytest.mark.parametrize("value", ["nightly", None])
def test_a_wrong_schedule_fails_when_it_loads(option, value):
    with pytest.raises(lh.LakehouseError, match=f"{option} is {value!r}"):
        lh.build_definitions(raw_shops, **{option: value})
