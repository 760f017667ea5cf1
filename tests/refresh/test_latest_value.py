"""Neither the spelling of files' names nor a placeholder decides a key's value."""

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import land, rows_of

RAW = lh.bronze("raw", lh.Files("**/*.csv"))
LEFT_OUT = "__debezium_unavailable_value"


def declared(**options):
    write = lh.Upsert("id", delete_when=pl.col("op") == "d", exclude="op")
    return lh.silver(RAW, name="t", write=write, **options)(lambda it: it.select("id", "v", "op"))


@pytest.mark.parametrize(
    "names",
    [
        ["export_2", "export_9", "export_10"],
        ["2026-9-30", "2026-10-1", "2026-10-02"],
        ["0009", "000a", "19a0", "1a00"],
    ],
)
def test_files_that_land_together_load_in_the_order_of_their_numbers(lake, tmp_path, names):
    for name in names:
        land(tmp_path, f"{name}.csv", f"id,v,op\n1,{name},u")
    lake.refresh(declared())
    assert lake.table(RAW).scan().sort("_delivery").collect()["v"].to_list() == names
    assert rows_of(lake, "silver.t") == [("1", names[-1])]


def test_a_value_that_debezium_left_out_replaces_none(lake, tmp_path):
    land(tmp_path, "1.csv", f"id,v,op\n1,long,c\n2,{LEFT_OUT},d")
    lake.refresh(declared())
    land(tmp_path, "2.csv", f"id,v,op\n1,{LEFT_OUT},u")
    with pytest.raises(lh.RefreshError, match=r'silver\.t: .*"v".*REPLICA IDENTITY FULL'):
        lake.refresh(declared())
    lake.refresh(declared(expect=lh.quarantine("is_whole", pl.col("v") != LEFT_OUT)))
    assert rows_of(lake, "silver.t") == [("1", "long")]
    assert len(rows_of(lake, "silver.t_quarantine")) == 1
