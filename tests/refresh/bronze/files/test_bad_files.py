import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import files_under, land

RAW = lh.bronze("raw", lh.Files("*"))


def named(lake):
    with pytest.raises(lh.RefreshError) as raised:
        lake.refresh(RAW)
    return [line.split()[1].rstrip(":,") for line in str(raised.value).splitlines()]


def test_one_failure_names_every_bad_file_and_loads_none(lake, tmp_path):
    for name, text in enumerate(["id\n1\n", 'id\n"2\n', "id\n3\n", 'id\n"4\n', "id\n5\n"]):
        land(tmp_path, f"{name}.csv", text)
    land(tmp_path, "5.parquet", "no Parquet")
    assert named(lake) == ["1.csv", "3.csv", "5.parquet"]
    assert files_under(tmp_path / "lake") == []


def test_files_that_do_not_fit_the_table_are_all_named(lake, tmp_path):
    (landing := tmp_path / "landing").mkdir()
    pl.DataFrame({"id": [[1]]}).write_parquet(landing / "0.parquet")
    lake.refresh(RAW)
    for name in ("1.parquet", "2.parquet"):
        pl.DataFrame({"id": [{"a": 1}]}).write_parquet(landing / name)
    assert named(lake) == ["1.parquet", "2.parquet"]


def test_a_long_list_of_bad_files_is_cut_short(lake, tmp_path):
    for name in range(25):
        land(tmp_path, f"{name}.csv", f'id\n"{name}\n')
    assert named(lake) == [*(f"{name}.csv" for name in range(20)), "files"]
