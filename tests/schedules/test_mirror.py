"""What the sensors tell Dagster between runs."""

import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from tests.assets.deployment import QUIET, deploy, key, rows
from tests.assets.staleness import stale
from tests.tables import land

NUMBERS = lh.external("crm.numbers")


def latest(deployment, table):
    return deployment.instance.get_latest_materialization_event(key(table))


@pytest.mark.slow
def test_a_bronze_table_stays_stale_while_its_load_is_awaited_or_fails(tmp_path, deployed):
    deployment = deployed(lh.bronze("raw", lh.Files("*.csv")))
    land(tmp_path, "1.csv", "id\n1\n")
    deployment.settle()
    land(tmp_path, "2.csv", 'id\n"2\n')
    assert deployment.tick("lakehouse_landing")
    deployment.tick("lakehouse_changes")
    assert stale(deployment) == {"bronze.raw": "STALE"}
    assert not deployment.run().success
    assert (deployment.settle(), stale(deployment)) == ([], {"bronze.raw": "STALE"})
    (tmp_path / "landing/2.csv").unlink()
    assert (deployment.settle(), stale(deployment)) == ([{"bronze.raw"}], {})


def test_only_an_asset_that_nobody_can_run_is_spoken_for(lake, tmp_path):
    @dg.asset(key=key(NUMBERS.name))
    def theirs() -> None: ...

    for name in (NUMBERS.name, "crm.described"):
        lake.create(name, pl.DataFrame({"n": [1]}))
    both = lh.gold(NUMBERS, lh.external("crm.described"), name="t")(lambda a, b: pl.concat([a, b]))
    deployment = deploy(tmp_path, both)
    own = dg.Definitions([theirs, dg.AssetSpec(key("crm.described"))])
    deployment.load(dg.Definitions.merge(deployment.defs, own))
    assert deployment.settle() == [{"gold.t"}]
    assert latest(deployment, NUMBERS.name) is None
    assert latest(deployment, "crm.described")


@pytest.mark.slow
def test_a_function_that_changes_what_it_closes_over_is_no_news(lake, deployed):
    calls = []
    lake.create(NUMBERS.name, pl.DataFrame({"n": [1]}))
    deployment = deployed(lh.gold(NUMBERS, name="t")(lambda it: calls.append(1) or it))
    deployment.settle()
    assert latest(deployment, "gold.t").run_id
    assert stale(deployment) == {}


def test_a_reader_of_a_quarantine_is_refreshed_in_the_same_run(lake, tmp_path):
    source = lake.create(NUMBERS.name, pl.DataFrame({"n": [1, -1]}))
    rule = lh.quarantine("is_positive", pl.col("n") > 0)
    kept = lh.silver(NUMBERS, name="kept", expect=rule)(lambda it: it)
    count = lh.gold(lh.external(kept.quarantine), name="count")(lambda it: it.select(pl.len()))
    lake.refresh(kept, count)
    source.append(pl.DataFrame({"n": [-2]}))
    runs = deploy(tmp_path, kept, count).settle()
    assert runs == [{"silver.kept", "silver.kept_quarantine", "gold.count"}]
    assert rows(lake, "gold.count") == [(2,)]


@pytest.mark.filterwarnings("ignore::dagster.BetaWarning", "ignore::DeprecationWarning")
@pytest.mark.slow
def test_an_observation_of_what_a_table_has_read_leaves_it_fresh(lake, deployed):
    @dg.observable_source_asset(key=key(NUMBERS.name))
    def theirs():
        return dg.DataVersion("seen late")

    lake.create(NUMBERS.name, pl.DataFrame({"n": [1]}))
    deployment = deployed(lh.gold(NUMBERS, name="t")(lambda it: it), assets=[theirs])
    own = dg.Definitions([theirs], jobs=[dg.define_asset_job("observe", [theirs])])
    deployment.load(dg.Definitions.merge(deployment.defs, own))
    deployment.settle()
    deployment.defs.resolve_job_def("observe").execute_in_process(QUIET, deployment.instance)
    assert (deployment.settle(), stale(deployment)) == ([], {})
