"""What guards a table with one feed also guards one with several, and the tables below it."""

# ruff: noqa: F811
import polars as pl
import pytest

import lakehouse_assets as lh
from tests.refresh.streaming.feeds.test_feeds import SHOP, TYPES, WEB, deliver, merged  # noqa: F401
from tests.tables import land, rows_of

pytestmark = pytest.mark.slow


def below(table, write):
    return lh.gold(table, name="below", write=write)(lambda it: it.select(*TYPES))


def test_a_late_file_of_any_feed_overwrites_no_newer_row_below(lake, tmp_path, deliver):
    table = below(merged(WEB, SHOP), lh.Upsert(["id"]))
    land(tmp_path, "shop/2024-01-02.csv", "id,seq,value\n1,1,new\n")
    lake.refresh(table)
    deliver("web", (2, 1, "w"))
    land(tmp_path, "shop/2024-01-01.csv", "id,seq,value\n1,1,old\n")
    with pytest.raises(lh.RefreshError, match=r"2024-01-01\.csv .* may be the older"):
        lake.refresh(table)
    assert rows_of(lake, table) == [(1, 1, "new")]


def test_a_half_row_of_any_feed_does_not_stay_below(lake, tmp_path, deliver):
    table = below(merged(WEB, SHOP, write=lh.Upsert(["id"])), lh.Scd2(["id"], sequence_by="value"))
    deliver("web", (2, 1, "w"))
    land(tmp_path, "shop/1.csv", "id,seq,value\n3,1,s\n1,1,ha")
    lake.refresh(table)
    land(tmp_path, "shop/1.csv", "id,seq,value\n3,1,s\n1,1,half\n")
    with pytest.raises(lh.RefreshError, match=r"gold\.below: through silver\.t.*half written"):
        lake.refresh(table)


@pytest.mark.parametrize("how", ["vertical", "vertical_relaxed"])
def test_feeds_that_change_a_type_together_are_each_compared(lake, tmp_path, how):
    def refresh(dtype):
        a, b = (lh.bronze(it, lh.Files(f"{it}/*.csv", schema={"n": dtype})) for it in "ab")
        declare = lh.silver(a, lh.stream(b), name="t", write=lh.Append())
        column = pl.col("n").cast(pl.String).alias("text")
        lake.refresh(declare(lambda *feeds: pl.concat(feeds, how=how).select("n", column)))

    land(tmp_path, "a/1.csv", "n\n1\n")
    land(tmp_path, "b/1.csv", "n\n2\n")
    refresh(pl.Int16)
    land(tmp_path, "b/2.csv", "n\n70000\n")
    refresh(pl.Int32)
    assert rows_of(lake, "silver.t") == [(1, "1"), (2, "2"), (70000, "70000")]
    with pytest.raises(lh.RefreshError, match="would come out otherwise now"):
        refresh(pl.Float64)
