"""What an operator sees in Dagster after a failure, a restore, a dry run or a refresh elsewhere."""

from datetime import timedelta

import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.storage import clock
from tests.assets.deployment import SENSORS, Deployment, deploy, key, materialised, rows
from tests.tables import files_under, land

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"n": pl.Int64}))
LOG = lh.silver(RAW, name="log", write=lh.Append(), expect=lh.warn("small", pl.col("n") < 2))(
    lambda raw: raw.select("n")
)
TOTAL = lh.gold(LOG, name="total")(lambda log: log.select(pl.col("n").sum()))
TABLES = {"bronze.raw", "silver.log", "gold.total"}


@pytest.fixture
def deployment(lake, tmp_path):
    for number in (1, 2):
        land(tmp_path, f"{number}.csv", f"n\n{number}\n")
        lake.refresh(TOTAL)
    return deploy(tmp_path, TOTAL)


def values(event):
    return {name: entry.value for name, entry in event.metadata.items()}


def check(deployment, table, name):
    history = deployment.instance.event_log_storage.get_asset_check_execution_history
    return history(dg.AssetCheckKey(key(table), name), 1)[0].evaluation


def red(deployment):
    """The tables whose latest run failed without materialising them, as the UI has it."""
    entries = [it.asset_entry for it in deployment.instance.get_asset_records()]
    return {
        ".".join(it.asset_key.path)
        for it in entries
        if it.last_run_id
        and deployment.instance.get_run_by_id(it.last_run_id).is_failure
        and not (it.last_materialization and it.last_materialization.run_id == it.last_run_id)
    }


@pytest.mark.slow
def test_bad_files_show_as_the_cause_and_deleting_them_clears_the_assets(deployment, tmp_path):
    deployment.settle()
    broken = [land(tmp_path, f"{name}.csv", 'n\n"3\n') for name in ("x", "y")]
    assert (deployment.settle(), red(deployment)) == ([TABLES], TABLES)
    health = check(deployment, "bronze.raw", "lakehouse_health")
    assert (health.passed, health.severity) == (False, dg.AssetCheckSeverity.ERROR)
    assert "x.csv" in health.description
    assert "y.csv" in health.description
    for path in broken:
        path.unlink()
    assert (deployment.settle(), red(deployment)) == ([TABLES], set())
    assert check(deployment, "bronze.raw", "lakehouse_health").passed


@pytest.mark.slow
def test_a_table_is_cleared_beside_one_that_still_fails(lake, tmp_path):
    other = lh.bronze("other", lh.Files("*.tsv"))
    deployment = deploy(tmp_path, TOTAL, other)
    broken = land(tmp_path, "x.csv", 'n\n"3\n')
    land(tmp_path, "x.tsv", 'n\n"3\n')
    deployment.settle()
    broken.unlink()
    assert (deployment.settle(), red(deployment)) == ([TABLES], {"bronze.other"})


@pytest.mark.slow
def test_a_recovery_that_fails_is_not_repeated_at_every_tick(deployment, monkeypatch):
    monkeypatch.delattr("lakehouse_assets.refresh.runner.Runner.refresh_table")
    assert not deployment.run().success
    assert deployment.settle() == [TABLES]


@pytest.mark.slow
@pytest.mark.parametrize("table", sorted(TABLES))
def test_a_restore_says_that_the_sensors_will_undo_it(deployment, table):
    asked = {"table": table, "version": 0}
    result = deployment.execute("lakehouse_restore", lakehouse_restore_table=asked)
    warning = materialised(result)[table]["warnings"]
    assert "undoes this" in warning
    assert "replay: false" in warning


@pytest.mark.slow
def test_a_restore_that_was_undone_is_held_by_following_its_advice(lake, deployment):
    for options in ({}, {"replay": False}):
        asked = {"table": "silver.log", "version": 0, **options}
        result = deployment.execute("lakehouse_restore", lakehouse_restore_table=asked)
        deployment.settle()
    assert "warnings" not in materialised(result)["silver.log"]
    assert rows(lake, "gold.total") == [(1,)]


def test_a_dry_run_says_what_it_would_delete(deployment, tmp_path):
    later, files = clock.now_ms() / 1000 + timedelta(days=9).total_seconds(), files_under(tmp_path)
    with clock.using(lambda: later):
        asked = {"dry_run": True, "tables": ["gold.total"]}
        result = deployment.execute("lakehouse_vacuum", lakehouse_vacuum_tables=asked)
    [seen] = result.get_asset_observation_events()
    said = values(seen.asset_observation_data.asset_observation)
    assert said["reason"].startswith(f"Would delete {said['files_to_delete']} file(s)")
    assert said["maintenance"] == "would vacuum"
    assert [name for name in said if name.endswith(("_deleted", "_after"))] == []
    assert files_under(tmp_path) == files


def test_a_refresh_outside_dagster_has_its_mode_reason_and_checks(lake, deployment, tmp_path):
    land(tmp_path, "3.csv", "n\n0\n3\nx\n")
    reports = lake.refresh(TOTAL)
    assert deployment.settle() == []
    for table, report in reports.items():
        event = deployment.instance.get_latest_materialization_event(key(table))
        said = values(event.asset_materialization)
        for name in ("mode", "reason", "rows_added", "rows_removed", "version"):
            assert said[name] == getattr(report, name)
        assert check(deployment, table, "lakehouse_health").passed
    assert said["inputs"] == {"silver.log": 2}
    assert values(check(deployment, "silver.log", "small"))["failed"] == 2
    assert not check(deployment, "bronze.raw", "nothing_rescued").passed


def test_a_sensor_waits_for_a_file_that_is_open_for_writing(deployment, tmp_path):
    with land(tmp_path, "3.csv", "n\n1").open("a") as file:
        assert deployment.tick(SENSORS[0]) == set()
        file.write("0\n")
    assert deployment.tick(SENSORS[0]) == TABLES


@pytest.mark.slow
def test_a_sensors_run_takes_one_process_unless_an_executor_is_chosen(deployment, tmp_path):
    land(tmp_path, "3.csv", "n\n3\n")
    deployment.tick(SENSORS[0])
    assert dg.validate_run_config(deployment.job, deployment.request.run_config)
    assert deployment.request.run_config == {"execution": {"config": {"in_process": {}}}}
    chosen = dg.Definitions(executor=dg.multiprocess_executor)
    theirs = Deployment(dg.Definitions.merge(deployment.defs, chosen))
    assert theirs.tick(SENSORS[0])
    assert theirs.request.run_config == {}


@pytest.mark.slow
def test_a_preview_samples_the_whole_table_and_says_so(lake, tmp_path):
    deployment = deploy(tmp_path, RAW, show_values=True)
    for number in range(9):
        land(tmp_path, f"{number}.csv", f"n\n{number}\n{number}\n")
        if number not in (1, 8):
            lake.refresh(RAW)
            continue
        said = materialised(deployment.run())["bronze.raw"]
        shown = [it.data["n"] for it in said["preview"].records]
        assert (shown, said["preview_shows"]) == {
            1: (["0", "1", "0", "1"], "Every row."),
            8: ([*"02468"], "The first rows of 5 of its 9 file(s), oldest to newest."),
        }[number]


@pytest.mark.slow
def test_a_long_refresh_says_that_it_is_still_at_work(lake, tmp_path, monkeypatch):
    monkeypatch.setattr("lakehouse_assets.refresh.steps.progress._SECONDS_OF_SILENCE", 0)
    lake.create("crm.rows", pl.DataFrame({"n": [1]}))
    deployment = deploy(tmp_path, lh.gold(lh.external("crm.rows"), name="t")(lambda rows: rows))
    logged = deployment.instance.all_logs(deployment.run().run_id)
    assert any(it.user_message.startswith("gold.t: still refreshing after") for it in logged)


def test_a_restore_in_sql_says_what_will_undo_it(lake, deployment, caplog):
    lake.sql("RESTORE TABLE silver.log TO VERSION AS OF 0")
    assert "silver.log: its next refresh" in caplog.text


@pytest.mark.slow
def test_the_health_sensor_leaves_a_failures_cause_in_place(deployment, tmp_path):
    land(tmp_path, "x.csv", 'n\n"3\n')
    deployment.settle()
    deployment.cursors["lakehouse_health"] = "ailing: bronze.raw silver.log"
    deployment.tick("lakehouse_health")
    assert "x.csv" in check(deployment, "bronze.raw", "lakehouse_health").description
    assert check(deployment, "silver.log", "lakehouse_health").passed
