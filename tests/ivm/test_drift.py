"""A Polars whose plans we cannot read stops no pipeline, and gives no wrong row."""

import polars as pl
import polars.selectors as cs
import pytest
from polars import col

import lakehouse_assets as lh
from tests.ivm.drift import KINDS, drifted
from tests.tables import land, rows_of

raw = lh.bronze("raw", lh.Files("*.csv", schema=dict.fromkeys(["id", "seq", "amount"], pl.Int64)))


@lh.silver(
    raw,
    write=lh.Upsert("id", sequence_by="seq", delete_when=col("op") == "d", exclude="op"),
    expect=lh.quarantine("small", pl.sum_horizontal(cs.numeric()) < 100),
)
def orders(raw):
    return raw.filter(col("id") > 0).select("id", "seq", "region", "amount", "op")


@lh.gold(orders, strategy="incremental")
def revenue(orders):
    return orders.filter(col("amount") > 0).group_by("region").agg(col("amount").sum())


def deliver(folder, number, *rows):
    land(folder, f"{number}.csv", "\n".join(["id,seq,region,amount,op", *rows]))


@pytest.mark.parametrize(
    "kind", [pytest.param(it, marks=[pytest.mark.slow] * (n % 4 > 0)) for n, it in enumerate(KINDS)]
)
def test_pipeline_runs_through_an_upgrade_of_polars_and_back(lake, tmp_path, kind):
    deliver(tmp_path, 1, "1,1,n,10,u", "2,1,s,20,u", "3,1,n,5,u")
    lake.refresh(revenue)
    with drifted(kind):
        deliver(tmp_path, 2, "1,2,n,11,u", "1,2,n,12,u", "2,2,,,d", "4,1,e,96,u", "5,1,e,93,u")
        lake.refresh(revenue)
        assert rows_of(lake, revenue) == [("e", 93), ("n", 17)]
        assert {it.mode for it in lake.refresh(revenue).values()} == {"skip"}

        deliver(tmp_path, 3, "3,2,s,6,u", "1,1,n,1,u")
        reports = lake.refresh(revenue)
        assert reports[orders.name].mode == "incremental"
        assert reports[revenue.name].mode == "rebuild"
        assert "we cannot read" in reports[revenue.name].reason
        assert "Polars 2.99.0" in reports[revenue.name].reason
        assert rows_of(lake, revenue) == [("e", 93), ("n", 12), ("s", 6)]
        lake.verify(revenue)
    for number in (4, 5):
        deliver(tmp_path, number, f"{number + 2},1,n,1,u")
        report = lake.refresh(revenue)[revenue.name]
    assert report.mode == "incremental"
    assert rows_of(lake, revenue) == [("e", 93), ("n", 14), ("s", 6)]


@pytest.mark.parametrize("kind", KINDS)
def test_table_is_edited_and_searched_by_conditions_that_we_cannot_read(lake, kind):
    table = lake.create("a.b", pl.DataFrame({"x": [1, 2, 3], "y": [0, 5, 0]}))
    with drifted(kind):
        table.delete(pl.sum_horizontal(cs.integer()) == 7)
        table.update(col("x") > 2, set={"y": col("x") + 1})
        assert table.scan().filter(col("y") > 0).collect().rows() == [(3, 4)]
        with pytest.raises(lh.LakehouseError):
            table.overwrite(pl.DataFrame({"x": [9], "y": [9]}), col("x") == col("x").max())
    assert rows_of(lake, "a.b") == [(1, 0), (3, 4)]
