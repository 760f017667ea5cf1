import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.explorer.contents import contents
from lakehouse_assets.explorer.document import document
from lakehouse_assets.explorer.serve.site import Site
from tests.explorer.pages import orders
from tests.explorer.served import serving

pytestmark = pytest.mark.server


def test_lakehouse_in_a_bucket_is_shown_without_its_keys(server):
    root, secret = server.new_place(), server.options[server.secret_option]
    lake = lh.Lakehouse(root, storage_options=server.options)
    orders(lake)
    lake.create("shop.slip", pl.DataFrame({"note": [secret]}))
    catalog = Catalog(root, server.options)
    data = contents(catalog)
    assert [it["name"] for it in data["tables"]] == ["shop.orders", "shop.slip"]
    assert '"fault"' not in (page := document(data))
    assert secret not in page
    table = contents(catalog, f"{root}/shop/orders")["tables"][0]
    assert (table["readable"], table["vacuums"][1]["readable"]) == ([[0, 5]], [[5, 5]])
    assert len(table["versions"][-1]["sample"]["rows"]) == 5
    with serving(Site(catalog).routes) as client:
        assert [it["version"] for it in client.history("shop.orders", id=2)["events"]] == [0, 2]
        assert secret not in str(client.get("rows", "shop.slip", version=0)["rows"])
