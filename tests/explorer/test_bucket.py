import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.explorer.contents import contents
from lakehouse_assets.explorer.document import document
from tests.explorer.pages import orders
from tests.resources.test_object_store import endpoint, options  # noqa: F401

pytestmark = pytest.mark.server


def test_lakehouse_in_a_bucket_is_shown_without_its_keys(options):  # noqa: F811
    lake = lh.Lakehouse("s3://acme/lake", storage_options=options)
    orders(lake)
    lake.create("shop.slip", pl.DataFrame({"note": [options["aws_secret_access_key"]]}))
    catalog = Catalog("s3://acme/lake", options)
    data = contents(catalog)
    assert [it["name"] for it in data["tables"]] == ["shop.orders", "shop.slip"]
    assert '"fault"' not in (page := document(data))
    assert "made-up" not in page
    table = contents(catalog, "s3://acme/lake/shop/orders")["tables"][0]
    assert (table["readable"], table["vacuums"][1]["readable"]) == ([[0, 5]], [[5, 5]])
    assert len(table["versions"][-1]["sample"]["rows"]) == 5
