import dagster as dg
import pytest

import lakehouse_assets as lh
from tests.assets import two_branches
from tests.assets.deployment import Deployment, rows
from tests.assets.two_branches import SALES, SHOPS, TOTALS
from tests.stores.proxy import refusal

pytestmark = pytest.mark.server


def deployed(server, place, options):
    storage = lh.Storage(root=f"{place}/tables", landing=f"{place}/in", storage_options=options)
    server.client(place).put("in/shops/1.csv", b"shop,city\na,Oslo\n")
    server.client(place).put("in/sales/1.csv", b"shop,amount\na,1\n")
    return Deployment(lh.build_definitions(two_branches, storage=storage))


def test_sensors_and_runs_reach_a_bucket_through_the_storage_options(server, monkeypatch):
    place, options = server.new_place(), server.options
    monkeypatch.setenv("OUR_KEY", options[server.secret_option])
    deployment = deployed(server, place, options | {server.secret_option: dg.EnvVar("OUR_KEY")})
    assert deployment.settle() == [SALES | SHOPS | TOTALS]

    server.client(place).put("in/sales/2.csv", b"shop,amount\na,10\n")

    assert deployment.settle() == [SALES | TOTALS]
    lake = lh.Lakehouse(f"{place}/tables", storage_options=options)
    assert rows(lake, "gold.totals") == [("Oslo", 11)]


@pytest.mark.usefixtures("in_ranges")
def test_failed_run_leaves_the_cause_and_no_secret_in_the_event_log(s3, s3_proxy):
    options = s3_proxy.front.options
    deployment = deployed(s3, s3.new_place(), options)
    s3_proxy.handle = lambda request: (
        refusal(403, options[s3.secret_option]) if request.is_from_polars else request.forward()
    )
    result = deployment.run()
    events = "".join(map(dg.serialize_value, deployment.instance.all_logs(result.run_id)))
    assert not result.success
    assert "403" in events
    assert options[s3.secret_option] not in events
