"""Whether Dagster itself, asked as its UI asks, finds a table stale."""

import polars as pl
import pytest

from tests.assets import two_branches
from tests.assets.deployment import key
from tests.assets.one_view import CITIES, RAW, view
from tests.assets.staleness import stale
from tests.assets.two_branches import land_first_files
from tests.tables import land

pytestmark = pytest.mark.slow


def test_a_table_is_stale_from_when_a_sensor_sees_news_until_it_is_refreshed(
    lake, filled, deployed
):
    deployment = deployed(view(lambda raw, cities: raw.join(cities, on="id"), RAW, CITIES))
    deployment.settle()
    assert stale(deployment) == {}
    land(filled, "2.csv", "id\n3\n")
    lake.table(CITIES).append(pl.DataFrame({"id": [3], "city": ["Bern"]}))
    assert deployment.tick("lakehouse_changes")
    assert deployment.tick("lakehouse_landing")
    assert stale(deployment) == {"bronze.raw": "STALE", "gold.t": "STALE"}
    deployment.run()
    assert stale(deployment) == {}


def test_what_was_refreshed_outside_dagster_shows_as_fresh_with_no_run(lake, tmp_path, deployed):
    land_first_files(tmp_path)
    deployment = deployed(two_branches)
    for number in (2, 3):
        land(tmp_path, f"sales/{number}.csv", "shop,amount\na,10\n")
        lake.refresh(two_branches)
        assert (deployment.settle(), stale(deployment)) == ([], {})
        latest = deployment.instance.get_latest_materialization_event(key("gold.totals"))
        version = latest.asset_materialization.metadata["version"].value
        assert version == lake.table("gold.totals").version
    deployment.settle()
    assert deployment.instance.get_latest_materialization_event(key("gold.totals")) == latest
    deployment.run()
    deployment.settle()
    assert deployment.instance.get_latest_materialization_event(key("gold.totals")) == latest


def test_new_code_with_the_same_plan_is_fresh_again_with_no_run(filled, deployed):
    deployment = deployed(view(lambda raw: raw.select("id")))
    deployment.settle()
    deployment.load(deployed(view(lambda raw: raw.select(["id"]))).defs)
    assert stale(deployment) == {"gold.t": "STALE"}
    assert (deployment.settle(), stale(deployment)) == ([], {})
