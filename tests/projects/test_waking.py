from datetime import UTC, datetime, timedelta

import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from tests.assets.deployment import Deployment, key, rows
from tests.assets.two_branches import SALES, SHOPS, TOTALS, land_first_files
from tests.projects.automation import EAGER, Location, branches, follower, materialised, storage_in
from tests.refresh.test_descriptions import comments
from tests.tables import land

EVERY = SALES | SHOPS | TOTALS
slow = pytest.mark.slow


def parts(folder, pipeline, *theirs, **options):
    ours = lh.build_definitions(pipeline, storage=storage_in(folder), **options)
    return ours, dg.Definitions([*map(follower, EVERY), *theirs])


def settled(folder, pipeline, *theirs):
    land_first_files(folder)
    location = Location(*parts(folder, pipeline, *theirs))
    location.requested()
    location.run()
    woken = location.requested()
    assert len(woken) == len(EVERY)
    location.launch(woken)
    assert not location.requested()
    return location


def test_a_run_that_changed_nothing_wakes_nobody_and_a_changed_parent_reaches_its_child(
    lake, tmp_path
):
    location = settled(tmp_path, branches())
    assert materialised(location.run()) == location.requested() == set()

    land(tmp_path, "shops/2.csv", "shop,city\nb,Oslo\n")
    location.run()
    assert rows(lake, "gold.totals") == [("Oslo", 3)]
    assert "after_gold_totals" in location.requested()


@slow
def test_either_parent_reaches_the_child_also_from_outside_dagster(lake, tmp_path):
    location = settled(tmp_path, totals := branches())
    land(tmp_path, "sales/2.csv", "shop,amount\na,10\n")
    location.run()
    assert rows(lake, "gold.totals") == [("Oslo", 11), ("Rome", 2)]
    location.launch(location.requested())
    assert not location.requested()

    land(tmp_path, "shops/2.csv", "shop,city\nb,Oslo\n")
    lake.refresh(totals)
    assert materialised(location.run()) >= SHOPS | TOTALS
    assert "after_gold_totals" in location.requested()


@slow
def test_a_source_that_has_yet_to_deliver_wakes_nobody_until_it_does(lake, tmp_path):
    land(tmp_path, "sales/1.csv", "shop,amount\na,1\n")
    location = Location(*parts(tmp_path, branches()))
    assert materialised(location.run()) == SALES
    assert not materialised(location.run())
    land(tmp_path, "shops/1.csv", "shop,city\na,Oslo\n")
    location.run()
    assert rows(lake, "gold.totals") == [("Oslo", 1)]


@slow
def test_new_code_and_a_rebuild_reach_a_table_whose_parents_are_current(tmp_path):
    location = settled(tmp_path, branches())
    rebuilt = location.run(ops={"gold__totals": {"config": {"rebuild": True}}})
    assert "gold.totals" in materialised(rebuilt)
    location.load(*parts(tmp_path, branches(gold={"version": 2})))
    assert "gold.totals" in materialised(location.run())
    assert not materialised(location.run())


@slow
def test_a_new_description_is_stored_and_shown_and_wakes_nobody(lake, tmp_path):
    location = settled(tmp_path, branches())
    described = {"descriptions": {"amount": "In cents."}}
    location.load(*parts(tmp_path, branches(silver=described, gold=described)))
    assert materialised(location.run()) == location.requested() == set()
    for table in ("silver.sales", "gold.totals"):
        assert comments(lake, table) == {"amount": "In cents."}
        [seen] = location.instance.fetch_observations(key(table), limit=1).records
        columns = seen.asset_observation.metadata["dagster/column_schema"].schema.columns
        assert columns[1].description == "In cents."
    deployment = Deployment(location.defs, location.instance)
    assert deployment.settle() == []
    assert not location.requested()


@slow
def test_checks_keep_their_results_through_a_run_that_changed_nothing(tmp_path):
    outcomes = [False, True]

    @dg.asset_check(asset=key("gold.totals"), blocking=True)
    def plausible():
        return dg.AssetCheckResult(passed=outcomes.pop(0), severity=dg.AssetCheckSeverity.WARN)

    rules = {"expect": [lh.warn("big", pl.col("amount") > 1), lh.quarantine("few", pl.lit(True))]}
    land_first_files(tmp_path)
    location = Location(*parts(tmp_path, branches(silver=rules), plausible))
    location.run()
    location.run()
    assert not outcomes, "A check that failed is tried again."

    assert not materialised(location.run())
    expected = {
        ("gold.totals", "plausible"): "SUCCEEDED",
        ("gold.totals", "lakehouse_health"): "SUCCEEDED",
        ("silver.sales", "big"): "FAILED",
        ("silver.sales_quarantine", "lakehouse_health"): "SUCCEEDED",
    }
    history = location.instance.event_log_storage.get_asset_check_execution_history
    latest = {it: history(dg.AssetCheckKey(key(it[0]), it[1]), 1)[0] for it in expected}
    assert {it: record.status.value for it, record in latest.items()} == expected


@slow
def test_an_asset_of_the_users_that_is_asked_for_runs_and_gets_the_table(tmp_path):
    @dg.asset(ins={"totals": dg.AssetIn(["gold", "totals"])})
    def cities(totals: pl.DataFrame) -> int:
        return totals.height

    location = settled(tmp_path, branches(), cities)
    for _ in range(2):
        assert location.launch({*EVERY, "cities"}).output_for_node("cities") == 2


@slow
def test_a_backfill_and_a_check_that_also_waits_for_another_asset_are_not_held_up(tmp_path):
    other = dg.asset(name="other")(lambda: None)

    @dg.asset_check(asset=other, additional_deps=[key("bronze.raw")])
    def agrees():
        return dg.AssetCheckResult(passed=True)

    land(tmp_path, "1.csv", "n\n1\n")
    ours = lh.build_definitions(lh.bronze("raw", lh.Files("*.csv")), storage=storage_in(tmp_path))
    location = Location(ours, dg.Definitions([other, agrees]))
    for _ in range(2):
        evaluated = location.launch(["other", "bronze.raw"]).get_asset_check_evaluations()
        assert "agrees" in {it.check_name for it in evaluated}
    assert not materialised(location.run())
    assert materialised(location.run(tags={"dagster/backfill": "x"})) == {"bronze.raw"}


@slow
def test_a_table_is_materialised_often_enough_for_its_freshness_policy(tmp_path, monkeypatch):
    location = settled(tmp_path, branches(gold={"freshness": timedelta(hours=2)}))
    assert not materialised(location.run())
    later = datetime.now(UTC).timestamp() + 3700
    monkeypatch.setattr("lakehouse_assets.assets.records.time", lambda: later)
    assert "gold.totals" in materialised(location.run())


@slow
def test_with_no_sensors_conditions_keep_the_tables_current_and_idle_ticks_wake_nobody(
    lake, tmp_path
):
    hourly = {"automation_condition": dg.AutomationCondition.on_cron("0 * * * *")}
    raw = lh.bronze("raw", lh.Files("*.csv", schema={"n": pl.Int64}), **hourly)
    rule = lh.quarantine("positive", pl.col("n") > 0)
    good = lh.silver(raw, name="good", write=lh.Append(), expect=rule, automation_condition=EAGER)
    total = lh.gold(good(lambda it: it.select("n")), name="total", automation_condition=EAGER)
    ours = lh.build_definitions(
        total(lambda it: it.select(pl.col("n").sum())),
        storage=storage_in(tmp_path),
        sensors=False,
        schedules=False,
    )
    assert not ours.sensors
    assert not ours.schedules
    location = Location(ours, dg.Definitions([follower("gold.total")]))
    hours = (datetime.now(UTC) + timedelta(hours=it) for it in range(9))
    location.requested(next(hours))
    chain = {
        "bronze.raw",
        "silver.good",
        "silver.good_quarantine",
        "gold.total",
        "after_gold_total",
    }

    for number, text in enumerate(["n\n1\n-1\n", None, "n\n2\n"]):
        if text:
            land(tmp_path, f"{number}.csv", text)
        now = next(hours)
        assert location.requested(now) == chain
        assert materialised(location.launch(chain)) == (chain if text else set())
        assert not location.requested(now + timedelta(milliseconds=1))
    assert rows(lake, "gold.total") == [(3,)]


@slow
@pytest.mark.parametrize("is_reported", [False, True])
def test_an_eager_asset_follows_a_parent_whose_data_version_says_nothing(tmp_path, is_reported):
    """A code version makes it the same in every run, and a reported event has none."""
    rates = dg.asset(name="rates", code_version="1")(lambda: None)
    both = dg.asset(name="both", deps=[key("bronze.raw"), rates], automation_condition=EAGER)
    land(tmp_path, "1.csv", "n\n1\n")
    ours = lh.build_definitions(lh.bronze("raw", lh.Files("*.csv")), storage=storage_in(tmp_path))
    location = Location(ours, dg.Definitions([rates, both(lambda: None)]))
    for _ in range(2):
        if is_reported:
            location.instance.report_runless_asset_event(dg.AssetMaterialization("rates"))
        else:
            location.launch(["rates"])
        assert "both" in materialised(location.launch(["bronze.raw", "both"]))
    assert not materialised(location.launch(["bronze.raw", "both"]))
