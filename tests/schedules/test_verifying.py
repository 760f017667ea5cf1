import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from tests.assets.deployment import QUIET, deploy, key
from tests.tables import land

VERIFY = "lakehouse_verify"
RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "n": pl.Int64}))


@lh.silver(RAW, write=lh.Upsert(["id"]))
def counts(raw):
    return raw.select("id", "n")


@lh.gold(counts)
def doubled(counts):
    return counts.with_columns(pl.col("n") * 2)


def verified(result):
    found = result.get_asset_check_evaluations()
    return {".".join(it.asset_key.path): it for it in found if it.check_name == VERIFY}


@pytest.fixture
def deployment(lake, tmp_path):
    land(tmp_path, "1.csv", "id,n\n1,1\n2,2\n")
    lake.refresh(doubled)
    return deploy(tmp_path, doubled, verify_cron="15 5 * * *")


def test_the_schedule_verifies_silver_and_gold_a_turn_at_a_time(deployment):
    schedule = deployment.defs.resolve_schedule_def("lakehouse_verify_schedule")
    assert schedule.cron_schedule == "15 5 * * *"
    for turn in range(2):
        result = deployment.execute(schedule.job_name)
        found = {k: (it.passed, it.metadata["turn"].value) for k, it in verified(result).items()}
        assert found == {"silver.counts": (True, turn), "gold.doubled": (True, turn)}
        assert not result.get_asset_materialization_events()


@pytest.mark.slow
def test_a_wrong_row_fails_the_check_on_the_same_slice_until_it_is_mended(deployment, lake):
    lake.table(doubled).update(pl.col("id") == 1, {"n": pl.lit(99)})
    for _ in range(2):
        found = verified(deployment.execute(VERIFY))
        wrong = found["gold.doubled"]
        assert (wrong.passed, found["silver.counts"].passed) == (False, True)
        assert {k: it.value for k, it in wrong.metadata.items()} == {"turn": 0, "differing_rows": 2}
    lake.refresh(doubled, reset=[doubled])
    assert verified(deployment.execute(VERIFY))["gold.doubled"].passed


@pytest.mark.slow
def test_no_run_that_refreshes_verifies(deployment, tmp_path, monkeypatch):
    monkeypatch.delattr("lakehouse_assets.schedules.jobs.verifying.verify_table")
    land(tmp_path, "2.csv", "id,n\n3,3\n")
    assert deployment.tick("lakehouse_landing")
    everything = deployment.defs.resolve_implicit_global_asset_job_def()
    for result in (deployment.launch(), deployment.run(), everything.execute_in_process(QUIET)):
        assert (result.success, verified(result)) == (True, {})


@pytest.mark.slow
def test_the_check_can_be_executed_alone_from_the_ui(deployment):
    everything = deployment.defs.resolve_implicit_global_asset_job_def()
    check = dg.AssetCheckKey(key("gold.doubled"), VERIFY)
    job = everything.get_subset(asset_selection=set(), asset_check_selection={check})
    assert set(verified(job.execute_in_process(QUIET))) == {"gold.doubled"}


@pytest.mark.parametrize("name", [VERIFY, "quarantine", "quarantine_lakehouse_health"])
def test_a_rule_cannot_take_a_name_of_ours(name):
    view = lh.gold(RAW, name="t", expect=[lh.quarantine(name, pl.col("n") > 0)])(lambda rows: rows)
    with pytest.raises(lh.LakehouseError, match=f'gold.t: .*"{name}" .* Rename the rule'):
        lh.build_definitions(view)
