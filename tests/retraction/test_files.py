"""Which deliveries a name stands for, and what bronze loads afterwards."""

import gzip
import os
import shutil
import zipfile

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.retraction.pipelines import HEADER, assert_as_fresh, put, source, table
from tests.tables import by_delta_rs, files_under

RAW = source()
LOG = table("log", RAW, write=lh.Append())


def keys(lake, name="silver.log"):
    return sorted(lake.table(name).scan().collect()["k"])


@pytest.fixture
def bad(lake, tmp_path):
    put(tmp_path, "in/a-1.csv", "1,1,1,x,u")
    path = put(tmp_path, "in/a-2.csv", "2,1,1,x,u", "3,1,1,x,u")
    lake.refresh(LOG)
    return path


def test_a_dry_run_says_what_would_happen_and_writes_nothing(lake, tmp_path, bad):
    before = files_under(tmp_path)
    plan = lake.retract(LOG, files=[bad], dry_run=True)
    assert files_under(tmp_path) == before
    assert plan["bronze.raw"].rows_removed == 2
    assert "in/a-2.csv (delivery 2)" in plan["bronze.raw"].reason
    assert plan["silver.log"].mode == "incremental"


def test_an_unknown_name_is_refused_with_near_ones_and_nothing_is_retracted(lake, bad):
    for name in ("a-2.csv", "in/a_2.csv"):
        with pytest.raises(lh.LakehouseError, match=r"Did you mean in/a-2\.csv"):
            lake.retract(LOG, files=["in/a-1.csv", name])
    for files in ([], [2], None):
        with pytest.raises(lh.LakehouseError, match="Name the files as _file does"):
            lake.retract(LOG, files=files)
    assert keys(lake) == [1, 2, 3]


def test_retracting_twice_writes_nothing(lake, tmp_path, bad):
    lake.retract(LOG, files="in/a-2.csv")
    before = files_under(tmp_path)
    assert {it.mode for it in lake.retract(LOG, files="in/a-2.csv").values()} == {"skip"}
    assert files_under(tmp_path) == before
    assert by_delta_rs(lake.table(RAW))["k"].to_list() == [1]


def test_a_retracted_file_is_loaded_again_only_when_its_content_changes(lake, tmp_path, bad):
    lake.retract(LOG, files=["in/a-2.csv"])
    folder = bad.parent
    os.utime(bad)
    shutil.copy(bad, folder / "a-3.csv")
    (folder / "a-2.csv.gz").write_bytes(gzip.compress(bad.read_bytes()))
    reports = lake.refresh(LOG, reset=LOG)
    assert any("in/a-3.csv has the very content" in it for it in reports["bronze.raw"].warnings)
    moved = bad.rename(folder / "other.csv")
    lake.refresh(LOG)
    assert keys(lake) == [1]
    moved.write_text(moved.read_text() + "4,1,1,x,u\n")
    lake.refresh(LOG)
    assert keys(lake) == [1, 2, 3, 4]


def test_a_file_that_grew_goes_whole_under_the_name_that_it_has_now(lake, tmp_path, bad):
    bad.write_text(bad.read_text() + "4,1,1,x,u\n")
    lake.refresh(LOG)
    with pytest.raises(lh.LakehouseError, match="deliveries 2, 3 are one file"):
        lake.retract(LOG, files=["in/a-2.csv"], deliveries=[3])
    (bad.parent / "done").mkdir()
    moved = bad.rename(bad.parent / "done/a-2.csv")
    lake.refresh(LOG)
    lake.retract(LOG, files=["in/done/a-2.csv"])
    lake.refresh(LOG)
    assert keys(lake) == [1]
    moved.write_text(HEADER + "2,1,1,x,u\n3,1,1,x,u\n")
    lake.refresh(LOG)
    assert keys(lake) == [1, 2, 3]


def test_of_files_with_one_name_the_last_can_go_alone(lake, tmp_path, bad):
    good = bad.read_text()
    put(tmp_path, "in/a-2.csv", "9,1,1,x,u")
    lake.refresh(LOG)
    [warning] = lake.retract(LOG, files=[bad], dry_run=True)["bronze.raw"].warnings
    assert "deliveries=[3]" in warning
    with pytest.raises(lh.LakehouseError, match="Delivery 1 is not of"):
        lake.retract(LOG, files=[bad], deliveries=[1])
    lake.retract(LOG, files=[bad], deliveries=[3])
    for text, expected in ((good, [1, 2, 3]), (good + "4,1,1,x,u\n", [1, 2, 3, 4])):
        bad.write_text(text)
        lake.refresh(LOG)
        assert keys(lake) == expected
    lake.retract(LOG, files=[bad])
    assert keys(lake) == [1]


def test_an_archive_goes_with_all_its_members(lake, tmp_path, bad):
    with zipfile.ZipFile(bad.parent / "a-3.zip", "w") as archive:
        archive.writestr("one.csv", HEADER + "7,1,1,x,u\n")
        archive.writestr("two.csv", HEADER + "8,1,1,x,u\n")
    lake.refresh(LOG)
    assert keys(lake) == [1, 2, 3, 7, 8]
    lake.retract(LOG, files=["in/a-3.zip"])
    lake.refresh(LOG)
    assert keys(lake) == [1, 2, 3]


def test_a_restore_to_before_the_load_keeps_it_out_and_one_to_after_it_undoes_all(
    lake, tmp_path, bad
):
    put(tmp_path, "in/a-3.csv", "4,1,1,x,u")
    lake.refresh(LOG)
    lake.retract(LOG, files=["in/a-3.csv"])
    lake.table(RAW).restore(1)
    lake.refresh(LOG)
    assert keys(lake) == keys(lake, RAW) == [1, 2, 3, 4]
    lake.retract(LOG, files=["in/a-3.csv"])
    lake.table(RAW).restore(0)
    for number in (5, 6):
        put(tmp_path, f"in/a-{number}.csv", f"{number},1,1,x,u")
        lake.refresh(LOG)
    assert keys(lake) == keys(lake, RAW) == [1, 2, 3, 5, 6]


def test_the_columns_that_only_it_brought_go_too(lake, tmp_path, bad):
    whole = table("whole", RAW, lambda it: it, write=lh.Upsert("k"))
    datasets = [RAW, LOG, whole, table("view", whole, lambda it: it)]
    put(tmp_path, "in/a-3.csv", "4,1,1,x,u,junk", header="k,seq,v,w,op,extra\n")
    put(tmp_path, "in/a-4.csv", "5,1,1,x,u")
    lake.refresh(datasets)
    reports = lake.retract(datasets, files=["in/a-3.csv"])
    assert (reports["silver.log"].mode, reports["silver.whole"].mode) == ("incremental", "rebuild")
    assert_as_fresh(lake, tmp_path, datasets, ["in/a-3.csv"])
    row = pl.read_csv(bad).head(1).with_columns(extra=1.5)
    row.write_parquet(bad.parent / "a-5.parquet")
    lake.refresh(datasets)
    assert by_delta_rs(lake.table(RAW))["extra"].sum() == 1.5


def test_a_column_stays_while_a_function_needs_it(lake, tmp_path, bad):
    needy = table("needy", RAW, lambda it: it.select("k", "extra"), write=lh.Append())
    put(tmp_path, "in/a-3.csv", "4,junk", header="k,extra\n")
    lake.refresh(needy)
    reports = lake.retract(needy, files=["in/a-3.csv"])
    assert any("keeps for silver.needy" in it for it in reports["bronze.raw"].warnings)
    assert keys(lake, needy) == [1, 2, 3]


def test_a_file_that_stops_the_pipeline_can_be_retracted(lake, tmp_path, bad):
    strict = table("strict", RAW, write=lh.Upsert("k"), expect=lh.fail("small", pl.col("v") < 5))
    lake.refresh(strict)
    put(tmp_path, "in/a-3.csv", "1,2,9,x,u", "oops,2,9,x,u")
    put(tmp_path, "in/a-4.csv", "1,2,9,x,u", header="k,seq,v,renamed,op\n")
    put(tmp_path, "in/a-5.csv", "5,1,1,x,u")
    with pytest.raises(lh.RefreshError):
        lake.refresh(strict, LOG)
    lake.retract(strict, LOG, files=["in/a-3.csv", "in/a-4.csv"])
    assert_as_fresh(lake, tmp_path, [RAW, strict, LOG], ["in/a-3.csv", "in/a-4.csv"])
    assert all(it.passed for it in lake.refresh(RAW)["bronze.raw"].checks.values())


def test_a_part_of_a_full_load_that_comes_again_after_its_retraction_is_no_reload(lake, tmp_path):
    raw = lh.bronze("dms", lh.Files("dms/**/*.csv", format="dms"))
    write = lh.Upsert("k", sequence_by="_position", truncate_when=pl.col("_op") == "t")
    rows = table("rows", raw, lambda it: it.select("k", "_op", "_position"), write=write)

    def load(*values):
        for part, value in enumerate(values, 1):
            put(tmp_path, f"dms/shop/t/LOAD0000000{part}.csv", f"I,{value}", header="Op,k\n")
        lake.refresh(rows)

    load("a", "bad")
    lake.retract(rows, files=["dms/shop/t/LOAD00000002.csv"])
    load("a", "b")
    assert keys(lake, rows) == ["a", "b"]
    load("c", "d")
    names = [f"dms/shop/t/LOAD0000000{part}.csv" for part in (1, 2)]
    with pytest.raises(lh.LakehouseError, match="began a reload"):
        lake.retract(rows, files=names, deliveries=[4])
    lake.retract(rows, files=names, deliveries=[4, 5])
    assert keys(lake, rows) == ["a", "b"]
