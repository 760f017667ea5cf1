# ruff: noqa: F811
import json

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.explorer.trace.origins import origins
from tests.assets.deployment import deploy, materialised
from tests.assets.test_display import lineage
from tests.ingest.change_events.feeds import postgres
from tests.refresh.streaming.feeds.test_feeds import (  # noqa: F401
    SHOP,
    WEB,
    deliver,
    is_verified,
    merged,
)
from tests.tables import land, rows_of
from tests.tiny_limits import forced
from tests.watch.conftest import watch  # noqa: F401

pytestmark = pytest.mark.slow


def test_sensors_watches_lineage_and_traces_know_every_feed(lake, tmp_path, deliver, watch):
    deployment = deploy(tmp_path, table := merged(WEB, SHOP))
    deliver("web", (1, 1, "a"))
    assert deployment.settle() == [{"bronze.web", "silver.t"}]
    deliver("shop", (2, 1, "b"))
    assert lineage(materialised(deployment.run())["silver.t"])["id"] == {"web.id", "shop.id"}
    deliver("shop", (3, 1, "c"))
    watch(table).reports("silver.t", 1)
    assert [it[0] for it in rows_of(lake, table)] == [1, 2, 3]
    latest = load_snapshot(lake._runner.log(table))
    [source] = origins(latest, pl.DataFrame({"id": [3]}))["sources"]
    assert (source["table"], source["rows"][0]["place"]["file"]) == ("bronze.shop", "shop/001.csv")


def test_slices_keep_the_order_of_the_feeds_and_a_reset_does_not_lose_it(
    lake,
    deliver,
    monkeypatch,
):
    table = merged(WEB, SHOP, write=lh.Upsert(["id"]))
    with forced():
        deliver("web", *((it, 1, "web") for it in range(200)))
        deliver("shop", *((it, 1, "shop") for it in range(0, 200, 2)))
        lake.refresh(table)
    assert sorted(rows_of(lake, table)) == [(it, 1, ("shop", "web")[it % 2]) for it in range(200)]
    deliver("web", (0, 1, "later"))
    deliver("shop", (2, 1, "mistake"))
    lake.refresh(table)
    lake.retract(table, files=["shop/001.csv"])
    deliver("shop", (4, 1, "new"))
    deliver("web", (4, 1, "overtaken"))
    lake.refresh(table, reset=table)
    assert [it[2] for it in sorted(rows_of(lake, table))[:5:2]] == ["later", "shop", "new"]
    assert is_verified(lake, table)
    monkeypatch.setattr("lakehouse_assets.refresh.streaming.feeds.turns.MOST_TURNS", 2)
    with pytest.raises(lh.RefreshError, match="events in several feeds that no sequence_by"):
        lake.refresh(table, reset=table)


def test_change_events_keep_their_meaning_beside_a_backfill(lake, tmp_path):
    types, op = {"id": pl.Int64, "v": pl.String}, pl.col("_op")
    old = lh.bronze("old", lh.Files("old/*.csv", schema=types))
    live = lh.bronze("live", lh.Files("live/*.json", format="debezium", schema=types))
    write = lh.Upsert(["id"], sequence_by="_position", delete_when=op == "d", exclude=["_op"])

    @lh.silver(old, lh.stream(live), write=write)
    def t(old, live):
        both = [old.with_columns(_position=pl.lit("")), live]
        return pl.concat(both, how="diagonal").select("id", "v", "_op", "_position")

    land(tmp_path, "old/1.csv", "id,v\n1,large\n2,b\n")
    events = [postgres("u", 1, "__debezium_unavailable_value", 1, 10), postgres("d", 2, "b", 2, 20)]
    land(tmp_path, "live/1.json", "\n".join(map(json.dumps, events)))
    lake.refresh(t)
    assert [it[:2] for it in rows_of(lake, t)] == [(1, "large")]
    assert is_verified(lake, t)


def test_a_later_feeds_wider_type_widens_the_table(lake, tmp_path):
    def refresh(dtype):
        narrow = lh.bronze("a", lh.Files("a/*.csv", schema={"n": pl.Int32}))
        other = lh.bronze("b", lh.Files("b/*.csv", schema={"n": dtype}))
        declare = lh.silver(narrow, lh.stream(other), name="t", write=lh.Append())
        lake.refresh(declare(lambda *feeds: pl.concat(feeds, how="vertical_relaxed").select("n")))

    land(tmp_path, "a/1.csv", "n\n1\n")
    land(tmp_path, "b/1.csv", "n\n2\n")
    refresh(pl.Int32)
    land(tmp_path, "b/2.csv", "n\n5000000000\n")
    refresh(pl.Int64)
    assert rows_of(lake, "silver.t") == [(1,), (2,), (5000000000,)]
