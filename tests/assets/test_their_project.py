import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from zoneinfo import ZoneInfo

import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from tests.assets import their_project, two_branches
from tests.assets.deployment import QUIET, deploy, rows
from tests.assets.two_branches import land_first_files
from tests.tables import land


@pytest.fixture
def defs(tmp_path, monkeypatch):
    monkeypatch.setenv("LAKEHOUSE_ROOT", str(tmp_path / "lake"))
    merged = their_project.definitions()
    for day in ("2026-01-01", "2026-01-02", "2026-01-02"):
        merged.resolve_job_def("days").execute_in_process(QUIET, partition_key=day)
    return merged


def total(result):
    events = (it for it in result.all_events if it.is_step_materialization)
    [event] = (it for it in events if it.asset_key == dg.AssetKey("headline"))
    return event.materialization.metadata["total"].value


def test_their_assets_feed_ours_a_partition_at_a_time_and_read_it(lake, defs):
    assert total(defs.resolve_job_def("report").execute_in_process(QUIET)) == 9
    defs.resolve_job_def("days").execute_in_process(QUIET, partition_key="2026-01-04")
    report = lake.refresh(their_project.revenue, strategy="incremental")["gold.revenue"]
    assert (report.mode, rows(lake, "gold.revenue")) == ("incremental", [(21,)])


@pytest.mark.slow
def test_their_executor_runs_our_steps_in_other_processes(defs, tmp_path):
    instance = dg.DagsterInstance.local_temp(str(tmp_path), {"telemetry": {"enabled": False}})
    job = dg.reconstructable(their_project.report_job)
    with instance, dg.execute_job(job, instance, run_config=QUIET) as result:
        assert total(result) == 9
        assert len({it.pid for it in result.all_events if it.is_step_success}) == 3


@pytest.mark.parametrize(
    ("partitions", "keys", "value"),
    [
        (dg.StaticPartitionsDefinition(["1", "2"]), ["1", "2"], int),
        (
            dg.HourlyPartitionsDefinition(start_date="2026-01-01-00:00", timezone="Europe/Oslo"),
            ["2026-01-01-01:00", "2026-01-01-02:00"],
            lambda key: datetime.strptime(key, "%Y-%m-%d-%H:%M").replace(
                minute=30, tzinfo=ZoneInfo("Europe/Oslo")
            ),
        ),
    ],
)
def test_a_partition_replaces_and_reads_its_own_rows(lake, tmp_path, partitions, keys, value):
    options = {"io_manager_key": "lakehouse_io", "metadata": {"partition_column": "part"}}
    seen = []

    @dg.asset(partitions_def=partitions, **options)
    def theirs(context):
        return pl.DataFrame({"part": [value(context.partition_key)]})

    @dg.asset(partitions_def=partitions)
    def below(theirs: pl.DataFrame) -> None:
        seen.extend(theirs["part"])

    resources = deploy(tmp_path, two_branches).defs.resources
    for key in (*keys, keys[0]):
        dg.materialize([theirs, below], QUIET, resources=resources, partition_key=key)
    assert seen == [value(key) for key in (*keys, keys[0])]
    assert rows(lake, "default.theirs") == [(value(key),) for key in keys]


def test_a_partitioned_asset_must_name_its_column(tmp_path):
    @dg.asset(partitions_def=their_project.DAYS, io_manager_key="lakehouse_io")
    def theirs():
        return pl.DataFrame({"n": [1]})

    resources = deploy(tmp_path, two_branches).defs.resources
    with pytest.raises(lh.LakehouseError, match="partition_column"):
        dg.materialize([theirs], QUIET, resources=resources, partition_key="2026-01-01")


def deliver_and_run(folder, worker):
    deployment = deploy(folder, two_branches)
    for number in range(3):
        land(folder, f"sales/.{worker}", "shop,amount\na,10\n")
        (folder / f"landing/sales/.{worker}").rename(folder / f"landing/sales/{worker}{number}.csv")
        assert deployment.run().success


@pytest.mark.slow
def test_runs_that_meet_on_a_table_all_succeed_and_count_each_row_once(lake, tmp_path):
    land_first_files(tmp_path)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(deliver_and_run, [tmp_path] * 2, "ab"))
    assert rows(lake, "gold.totals") == [("Oslo", 61), ("Rome", 2)]
