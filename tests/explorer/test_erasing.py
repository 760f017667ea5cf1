"""Wherever an erasure is killed, the explorer shows no value that has left a table's rows."""

import json

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.explorer.limits import Limits
from lakehouse_assets.explorer.table.summary import describe_table
from lakehouse_assets.storage.store import LocalStore
from tests.explorer.served import land, raw


@lh.silver(raw, write=lh.Upsert("id"), expect=lh.quarantine("small", pl.col("amount") < 9))
def orders(raw):
    return raw.select("id", "region", "amount")


@pytest.mark.slow
def test_statistics_of_a_file_that_awaits_its_purge_are_not_shown(lake, tmp_path, monkeypatch):
    others = [f"{it},north,{it % 18}" for it in range(3, 90)]
    land(lake, "a.csv", "1,atlantis,1", "2,atlantis,10", *others)
    lake.refresh(orders)
    create, catalog, hidden = LocalStore.create, Catalog(str(tmp_path / "lake")), set()
    is_theirs = pl.col("region") == "atlantis"

    def looking(store, path, data):
        """After each commit the tables are as a kill would leave them."""
        create(store, path, data)
        if not path.startswith("_delta_log"):
            return
        name = ".".join(store.uri.split("/")[-2:])
        shown = describe_table(catalog.named(name), Limits())
        if "fault" in shown:
            assert "unfinished" in shown["fault"]
            hidden.add(name)
        elif lake.table(name).scan().filter(is_theirs).collect().is_empty():
            assert "atlantis" not in json.dumps(shown), (name, path)

    monkeypatch.setattr(LocalStore, "create", looking)
    lake.erase(orders, where=is_theirs)
    assert hidden >= {"bronze.raw", "silver.orders"}
    for name in ("bronze.raw", "silver.orders", "silver.orders_quarantine"):
        assert "north" in json.dumps(describe_table(catalog.named(name), Limits()))
