"""A column that retracted files widened goes back to the type that the others need."""

from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.retraction.pipelines import assert_as_fresh, table
from tests.tables import by_delta_rs, rows_of

pytestmark = pytest.mark.slow

RAW = lh.bronze("raw", lh.Files("in/*.parquet"))
LOG = table("log", RAW, lambda it: it.select("v"), write=lh.Append())


def deliver(lake, folder, datasets, *values, first=1):
    (folder / "landing/in").mkdir(parents=True, exist_ok=True)
    for number, value in enumerate(values, first):
        rows = pl.DataFrame({"k": [number], "v": value})
        rows.write_parquet(folder / f"landing/in/{number}.parquet")
        lake.refresh(datasets)


def as_text(rows):
    return rows.select("k", pl.col("v").cast(pl.String))


@pytest.mark.parametrize(
    ("good", "bad"), [(1, 1.5), (date(2026, 1, 1), datetime(2026, 1, 1, 5)), (1, Decimal("1.25"))]
)
def test_a_file_whose_type_stopped_a_table_is_taken_back_whole(lake, tmp_path, good, bad):
    stopped = table("stopped", RAW, as_text, write=lh.Upsert("k"))
    datasets = [RAW, LOG, stopped, table("view", LOG, lambda it: it.cast(pl.String))]
    deliver(lake, tmp_path, datasets, [good])
    with pytest.raises(lh.RefreshError, match=r"silver\.stopped"):
        deliver(lake, tmp_path, datasets, [bad], first=2)
    deliver(lake, tmp_path, LOG, [good], first=3)
    assert lake.retract(LOG, files="in/2.parquet", dry_run=True)["silver.log"].mode == "rebuild"
    lake.retract(datasets, files="in/2.parquet")
    deliver(lake, tmp_path, datasets, [good], first=4)
    assert rows_of(lake, stopped) == [(key, str(good)) for key in (1, 3, 4)]
    assert by_delta_rs(lake.table(RAW))["v"].dtype == pl.Series([good]).dtype
    assert_as_fresh(lake, tmp_path, datasets, ["in/2.parquet"])


def test_it_stays_as_wide_as_the_remaining_files_need(lake, tmp_path):
    deliver(lake, tmp_path, LOG, pl.Series([1], dtype=pl.Int32), [1.5], [2], [2.5])
    for number, dtype in ((2, pl.Float64), (4, pl.Int64), (3, pl.Int32)):
        lake.retract(LOG, files=f"in/{number}.parquet")
        assert lake.table(LOG).scan().collect_schema()["v"] == dtype


def test_a_reader_of_the_changes_is_not_cut_off(lake, tmp_path):
    audit = table("audit", lh.changes(RAW), lambda it: it.select("v"), write=lh.Append())
    deliver(lake, tmp_path, audit, pl.Series([1], dtype=pl.Int32), [2])
    [warning] = lake.retract(audit, files="in/2.parquet")["bronze.raw"].warnings
    assert ("keeps for silver.audit" in warning, rows_of(lake, audit)) == (True, [(1,)])
