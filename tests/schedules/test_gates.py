import time

import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from tests.assets.deployment import QUIET, SENSORS, Deployment, deploy, key, rows
from tests.tables import land

_, CHANGES = SENSORS
RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "n": pl.Int64}))
THEIRS = lh.external("crm.counts")


@lh.silver(RAW, write=lh.Upsert(["id"]), expect=[lh.quarantine("small", pl.col("n") < 1000)])
def counts(raw):
    return raw.select("id", "n")


def total_of(source):
    total = lh.gold(source, name="total")(lambda rows: rows.select(pl.col("n").sum()))
    return lh.gold(total, name="double")(lambda rows: rows.select(pl.col("n") * 2))


def is_positive(lake, table, severity=dg.AssetCheckSeverity.ERROR):
    passed = lake.table(table).scan().select((pl.col("n") > 0).all()).collect().item()
    return dg.AssetCheckResult(passed=passed, severity=severity)


def checked(lake, tmp_path, source, blocking=True, severity=dg.AssetCheckSeverity.ERROR):
    @dg.asset_check(asset=key(source.name), blocking=blocking)
    def positive():
        return is_positive(lake, source.name, severity)

    ours = deploy(tmp_path, total_of(source)).defs
    return Deployment(dg.Definitions.merge(ours, dg.Definitions(asset_checks=[positive])))


def wait(monkeypatch, minutes):
    monkeypatch.setattr("lakehouse_assets.schedules.tick.time", lambda: time.time() + minutes * 60)


def test_all_below_a_failed_blocking_check_waits_until_it_passes(lake, tmp_path):
    deployment = checked(lake, tmp_path, counts)
    land(tmp_path, "1.csv", "id,n\n1,1\n")
    deployment.settle()

    land(tmp_path, "2.csv", "id,n\n2,-5\n")
    assert len(deployment.settle()) == 1
    assert (rows(lake, "gold.total"), rows(lake, "gold.double")) == ([(1,)], [(2,)])
    assert "positive on silver.counts failed" in deployment.skip_reason
    assert "gold.total, gold.double" in deployment.skip_reason
    deployment.cursors.clear()
    assert deployment.settle() == []

    land(tmp_path, "3.csv", "id,n\n2,5\n")
    deployment.settle()
    assert rows(lake, "gold.double") == [(12,)]


@pytest.mark.slow
@pytest.mark.parametrize("how", [{"blocking": False}, {"severity": dg.AssetCheckSeverity.WARN}])
def test_a_check_that_only_warns_holds_nothing_back(lake, tmp_path, how):
    deployment = checked(lake, tmp_path, counts, **how)
    for number in (1, 2):
        land(tmp_path, f"{number}.csv", f"id,n\n{number},-1\n")
        deployment.settle()
        assert rows(lake, "gold.total") == [(-number,)]


@pytest.mark.slow
def test_rows_that_were_written_outside_dagster_are_checked_before_gold(lake, tmp_path):
    deployment = checked(lake, tmp_path, counts)
    land(tmp_path, "1.csv", "id,n\n1,1\n")
    deployment.settle()
    land(tmp_path, "2.csv", "id,n\n2,-5\n")
    lake.refresh(counts)

    assert deployment.settle() == [{"gold.total", "gold.double"}]
    assert rows(lake, "gold.total") == [(1,)]


@pytest.mark.slow
def test_a_check_on_an_external_table_is_run_again_when_it_changes_or_after_a_wait(
    lake, tmp_path, monkeypatch
):
    table = lake.create(THEIRS.name, pl.DataFrame({"n": [1]}))
    deployment = checked(lake, tmp_path, THEIRS)
    deployment.settle()
    table.append(pl.DataFrame({"n": [-5, 3]}))
    deployment.settle()
    assert rows(lake, "gold.total") == [(1,)]

    wait(monkeypatch, 1.5)
    assert deployment.settle() == [set()]  # The check alone, once.
    assert rows(lake, "gold.total") == [(1,)]

    table.delete(pl.col("n") < 0)
    assert deployment.settle() == [set(), {"gold.total", "gold.double"}]
    assert rows(lake, "gold.total") == [(4,)]


@pytest.mark.slow
def test_a_failure_stands_while_later_runs_never_reach_the_check(lake, tmp_path):
    deployment = checked(lake, tmp_path, counts)
    land(tmp_path, "1.csv", "id,n\n1,-1\n")
    deployment.settle()
    job = deployment.job
    for _ in range(12):
        deployment.instance.create_run_for_job(job, status=dg.DagsterRunStatus.CANCELED)

    assert deployment.settle() == []
    assert "positive on silver.counts failed" in deployment.skip_reason


@pytest.mark.slow
def test_gold_waits_for_the_check_that_is_part_of_an_asset_of_yours(lake, tmp_path):
    table, given, asked = lake.create(THEIRS.name, pl.DataFrame({"n": [1]})), [], []
    spec = dg.AssetCheckSpec("positive", asset=key(THEIRS.name), blocking=True)

    @dg.asset(key=key(THEIRS.name), check_specs=[spec])
    def theirs():
        table.overwrite(pl.DataFrame({"n": given}))
        asked.append((deployment.tick(CHANGES), deployment.skip_reason))
        return dg.MaterializeResult(check_results=[is_positive(lake, THEIRS.name)])

    job = dg.define_asset_job("theirs", [theirs])
    ours = deploy(tmp_path, total_of(THEIRS)).defs
    deployment = Deployment(dg.Definitions.merge(ours, dg.Definitions([theirs], jobs=[job])))
    deployment.settle()
    for value, expected in ((-5, 1), (7, 7)):
        given[:] = [value]
        deployment.defs.resolve_job_def("theirs").execute_in_process(
            QUIET, instance=deployment.instance, raise_on_error=False
        )
        tables, why = asked.pop()
        assert (tables, "is under way" in why) == (set(), True)
        deployment.settle()
        assert rows(lake, "gold.total") == [(expected,)]
