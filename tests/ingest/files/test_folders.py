from datetime import date

import polars as pl
import pyarrow.dataset as ds
import pytest

import lakehouse_assets as lh
from tests.ingest.formats.samples import zipped


@pytest.fixture
def put(tmp_path):
    def put(name, content="id\n1\n"):
        path = tmp_path / "landing" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    return put


@pytest.fixture
def loaded(lake):
    def loaded(pattern, **options):
        lake.refresh(lh.bronze("raw", lh.Files(str(pattern), **options)))
        rows = lake.table("bronze.raw").scan().sort("id").collect()
        return rows.select(pl.exclude("^_.*$")).to_dicts()

    return loaded


def test_folders_that_arrow_wrote_give_back_its_columns(loaded, tmp_path):
    cities = ["São Paulo", "a/b=c+d 100%", None]
    rows = pl.DataFrame({"id": [1, 2, 3], "day": [date(2026, 3, 1)] * 3, "city": cities})
    ds.write_dataset(
        rows.to_arrow(),
        tmp_path / "landing/sales",
        format="parquet",
        partitioning=["day", "city"],
        partitioning_flavor="hive",
    )
    assert loaded("sales/", schema={"day": pl.Date}) == rows.to_dicts()


def test_folder_value_that_does_not_fit_is_rescued(put, loaded, lake):
    put("hour=07/a.csv")
    put("hour=late/a.jsonl", '{"id": 2}')
    assert [it["hour"] for it in loaded("*/*", schema={"hour": pl.Int8})] == [7, None]
    rescued = lake.table("bronze.raw").scan().collect()["_rescued"]
    assert rescued.drop_nulls().to_list() == ['{"hour":"late"}']


def test_files_own_value_stays(put, loaded):
    put("day=2026-03-01/a.jsonl", '{"id": 1, "Day": "2026-03-01 09:30"}\n{"id": 2}')
    assert [it["Day"] for it in loaded("*/*")] == ["2026-03-01 09:30", "2026-03-01"]


@pytest.mark.parametrize("form", ["env=prod/**/*", "{}/env=prod/**/*", "file://{}/env=prod/"])
def test_folder_that_the_pattern_spells_out_is_no_column(put, loaded, tmp_path, form):
    put("env=prod/day=1/a=b.csv")
    assert loaded(form.format(tmp_path / "landing")) == [{"id": "1", "day": "1"}]


def test_pattern_narrowed_to_one_folder_keeps_its_column(put, loaded):
    put("day=1/a.csv")
    loaded("*/*.csv")
    put("day=2/a.csv", "id\n2\n")
    assert [it["day"] for it in loaded("day=2/*.csv")] == ["1", "2"]


def test_folders_inside_an_archive_are_columns(put, loaded):
    put("year=2026/a.zip", zipped({"day=1/a.csv": "id\n1\n"}))
    assert loaded("*/*") == [{"id": "1", "year": "2026", "day": "1"}]


def test_table_whose_rows_lack_a_folders_column_does_not_gain_it(put, loaded):
    put("day=1/a.csv")
    loaded("day=1/*.csv")
    put("day=2/shop=a/a.csv", "id\n2\n")
    assert loaded("**/*.csv") == [{"id": "1", "shop": None}, {"id": "2", "shop": "a"}]
    put("day=3/a.csv", "id\n3\n")
    with pytest.raises(lh.RefreshError, match=r"loaded without it.*str\.extract"):
        loaded("**/*.csv", schema={"day": pl.Int64})
    assert len(loaded("**/*.csv")) == 3
