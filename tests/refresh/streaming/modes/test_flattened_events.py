"""Left-out values in events that came as plain rows."""

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.refresh.streaming.modes.mirrors import LEFT_OUT, slow
from tests.tables import land, rows_of


def flattened(function=lambda it: it, mode=lh.Upsert, expect=()):
    raw = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "at": pl.Int64}))
    write = mode("id", sequence_by="at", delete_when=pl.col("n") == "gone")
    return lh.silver(raw, name="t", write=write, expect=expect)(
        lambda it: function(it).select("id", "v", "n", "at")
    )


@slow
@pytest.mark.parametrize("mode", [lh.Upsert, lh.Scd2])
def test_a_flattened_event_that_was_removed_still_sets_a_left_out_value(lake, tmp_path, mode):
    is_good = pl.col("n") != "bad"
    land(tmp_path, "1.csv", "id,v,n,at\n1,new,bad,2\n1,old,a,1\n2,x,bad,1\n2,y,a,2\n")
    lake.refresh(filtered := flattened(lambda it: it.filter(is_good), mode))
    land(tmp_path, "2.csv", f"id,v,n,at\n1,{LEFT_OUT},b,3\n2,{LEFT_OUT},b,3\n")
    with pytest.raises(lh.RefreshError, match=r"filters out the event .* lh\.drop"):
        lake.refresh(filtered)
    table = flattened(mode=mode, expect=lh.drop("is_good", is_good))
    for reset in [], [table]:
        lake.refresh(table, reset=reset)
        assert [it[:2] for it in rows_of(lake, "silver.t") if it[2] == "b"] == [
            (1, "new"),
            (2, "y"),
        ]
    lake.verify(table)


@slow
def test_a_flattened_delete_ends_the_value_of_a_removed_event(lake, tmp_path):
    land(tmp_path, "1.csv", f"id,v,n,at\n1,x,bad,1\n1,,gone,2\n1,{LEFT_OUT},b,3\n")
    with pytest.raises(lh.RefreshError, match="no earlier event"):
        lake.refresh(flattened(expect=lh.drop("is_good", pl.col("n") != "bad")))
