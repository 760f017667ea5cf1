"""The spelling of files' names does not decide a key's value."""

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import land, rows_of

RAW = lh.bronze("raw", lh.Files("**/*.csv"))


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
