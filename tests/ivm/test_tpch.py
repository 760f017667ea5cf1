import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.tpch import lake as tpch
from tests.tables import by_delta_rs


@pytest.mark.slow
def test_all_22_queries_are_kept_incrementally_and_equal_plain_polars(lake):
    tpch.create(lake, scale=0.02)
    lake.refresh(tpch.VIEWS)
    for seed in range(2):
        tpch.change_orders(lake, 0.02, seed)
        tpch.change_dimensions(lake, seed)
        reports = lake.refresh(tpch.VIEWS, strategy="incremental")
        inputs = {source: by_delta_rs(lake.table(source)) for source in tpch.SOURCES.values()}
        for view in tpch.VIEWS:
            assert reports[view.name].mode == "incremental", reports[view.name].reason
            stored = lake.table(view).scan().collect()
            expected = view(*(inputs[source].lazy() for source in view.inputs)).collect()
            assert stored.height, view.name
            assert_frame_equal(
                stored, expected, check_row_order=False, check_dtypes=False, rel_tol=1e-9
            )


@pytest.mark.slow
def test_all_22_queries_in_sql_are_kept_incrementally_and_equal_duckdb(lake):
    tpch.create(lake, scale=0.02)
    lake.refresh(tpch.SQL_VIEWS)
    tpch.change_orders(lake, 0.02)
    tpch.change_dimensions(lake)
    reports = lake.refresh(tpch.SQL_VIEWS, strategy="strict")
    assert [report.mode for report in reports.values()] == ["incremental"] * 22
    tpch.check_sql(lake)
    assert all(report.rows for report in reports.values())


def test_queries_1_and_6_need_no_file_of_the_input_but_its_change(lake, tmp_path):
    views = [tpch.VIEWS[0], tpch.VIEWS[5]]
    tpch.create(lake, scale=0.01)
    lake.refresh(views)
    lineitem = tmp_path / "lake/tpch/lineitem"
    (first_file,) = lineitem.glob("*.parquet")
    tpch.change_orders(lake, 0.02)
    shutil.move(first_file, tmp_path / "aside")
    reports = lake.refresh(views, strategy="incremental")
    shutil.move(tmp_path / "aside", first_file)
    assert all("read only the change" in report.reason for report in reports.values())
    assert all(report.rows_added for report in reports.values())
    assert pl.Series(lake.verify(views).values()).str.contains("equal").all()
