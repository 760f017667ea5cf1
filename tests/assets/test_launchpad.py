import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from tests.assets.deployment import deploy, materialised, modes, rows
from tests.tables import land

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"n": pl.Int64}))


def pipeline(factor=1):
    log = lh.silver(RAW, name="log", write=lh.Append())(
        lambda raw: raw.select(pl.col("n") * factor)
    )
    return lh.gold(log, name="total")(lambda log: log.select(pl.col("n").sum()))


@pytest.fixture
def deployment(tmp_path):
    deployed = deploy(tmp_path, pipeline())
    for number in (1, 2):
        land(tmp_path, f"{number}.csv", f"n\n{number}\n")
        deployed.run()
    return deployed


def test_a_chosen_view_is_rebuilt(deployment):
    result = deployment.execute("lakehouse_refresh", gold__total={"rebuild": True})
    assert modes(result) == {"bronze.raw": "skip", "silver.log": "skip", "gold.total": "rebuild"}


@pytest.mark.slow
def test_a_chosen_table_is_reset_but_bronze_cannot_be(lake, tmp_path, deployment):
    changed = deploy(tmp_path, pipeline(10))
    changed.execute("lakehouse_refresh", silver__log={"reset": True})
    assert rows(lake, "gold.total") == [(30,)]
    with pytest.raises(dg.DagsterInvalidConfigError):
        changed.execute("lakehouse_refresh", bronze__raw={"reset": True})


@pytest.mark.parametrize(("replay", "total"), [(True, 3), (False, 1)])
@pytest.mark.slow
def test_the_restore_job_takes_a_table_back_and_the_sensors_follow(lake, deployment, replay, total):
    asked = {"table": "silver.log", "version": 0, "replay": replay}
    result = deployment.execute("lakehouse_restore", lakehouse_restore_table=asked)
    assert materialised(result)["silver.log"]["dagster/row_count"] == 1
    deployment.settle()
    assert rows(lake, "gold.total") == [(total,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"table": "silver.lgo", "version": 0}, "not among the tables"),
        ({"table": "silver.log", "version": 9}, "versions 0 to 1"),
        ({"table": "silver.log"}, "needs a version or a timestamp"),
    ],
)
def test_a_wrong_restore_fails_and_says_why(lake, deployment, asked, message):
    result = deployment.execute("lakehouse_restore", lakehouse_restore_table=asked)
    [failure] = result.get_step_failure_events()
    assert message in failure.step_failure_data.error.message
    assert lake.table("silver.log").version == 1


@pytest.mark.slow
def test_a_reset_that_would_lose_rows_needs_force(lake, deployment):
    lake.table(RAW).delete(pl.col("n") == 1)
    assert not deployment.execute("lakehouse_refresh", silver__log={"reset": True}).success
    assert rows(lake, "silver.log") == [(1,), (2,)]
    deployment.execute("lakehouse_refresh", silver__log={"reset": True, "force": True})
    assert rows(lake, "silver.log") == [(2,)]


@pytest.mark.slow
def test_force_alone_starts_nothing_over(deployment):
    result = deployment.execute("lakehouse_refresh", silver__log={"force": True})
    assert set(modes(result).values()) == {"skip"}


@pytest.mark.slow
def test_another_projects_table_is_refused_until_it_is_rebuilt_with_force(lake, tmp_path):
    lake.create("crm.numbers", pl.DataFrame({"n": [1]}))
    view = lh.gold(lh.external("crm.numbers"), name="t")(lambda rows: rows)
    ours, theirs = (deploy(tmp_path, view, project=name) for name in ("ours", "theirs"))
    assert ours.defs.resources["lakehouse_project"] == "ours"
    assert ours.run().success
    assert ours.execute("lakehouse_compact").success
    [failure] = theirs.run().get_step_failure_events()
    assert "ours" in failure.step_failure_data.error.message
    assert theirs.execute("lakehouse_refresh", gold__t={"rebuild": True, "force": True}).success
    assert (theirs.run().success, ours.run().success) == (True, False)
