import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from tests.assets.deployment import QUIET, deploy, materialised, modes, rows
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


def launch(deployment, job, **ops):
    config = QUIET | {"ops": {name: {"config": values} for name, values in ops.items()}}
    return deployment.defs.resolve_job_def(job).execute_in_process(
        config, instance=deployment.instance, raise_on_error=False
    )


def test_a_chosen_view_is_rebuilt(deployment):
    result = launch(deployment, "lakehouse_refresh", gold__total={"rebuild": True})
    assert modes(result) == {"bronze.raw": "skip", "silver.log": "skip", "gold.total": "rebuild"}


def test_a_chosen_table_is_reset_but_bronze_cannot_be(lake, tmp_path, deployment):
    changed = deploy(tmp_path, pipeline(10))
    launch(changed, "lakehouse_refresh", silver__log={"reset": True})
    assert rows(lake, "gold.total") == [(30,)]
    with pytest.raises(dg.DagsterInvalidConfigError):
        launch(changed, "lakehouse_refresh", bronze__raw={"reset": True})


@pytest.mark.parametrize(("replay", "total"), [(True, 3), (False, 1)])
def test_the_restore_job_takes_a_table_back_and_the_sensors_follow(lake, deployment, replay, total):
    asked = {"table": "silver.log", "version": 0, "replay": replay}
    result = launch(deployment, "lakehouse_restore", lakehouse_restore_table=asked)
    assert materialised(result)["silver.log"]["dagster/row_count"] == 1
    deployment.settle()
    assert rows(lake, "gold.total") == [(total,)]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"table": "silver.lgo", "version": 0}, "not among the tables"),
        ({"table": "silver.log", "version": 9}, "versions 0 to 1"),
        ({"table": "silver.log"}, "needs a version or a timestamp"),
    ],
)
def test_a_wrong_restore_fails_and_says_why(lake, deployment, asked, message):
    result = launch(deployment, "lakehouse_restore", lakehouse_restore_table=asked)
    [failure] = result.get_step_failure_events()
    assert message in failure.step_failure_data.error.message
    assert lake.table("silver.log").version == 1
