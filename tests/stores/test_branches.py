from datetime import timedelta

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.branches.pipeline import deliver, modes, pipeline, row
from tests.tables import rows_of

pytestmark = pytest.mark.server


def test_branches_and_clones_work_in_a_bucket(s3, tmp_path):
    root, far, declared = s3.new_place(), s3.new_place(), pipeline()
    lake = lh.Lakehouse(root, tmp_path / "landing", s3.options)
    deliver(tmp_path, "1", [row(key, 1) for key in range(40)])
    lake.refresh(declared.totals)
    deliver(tmp_path, "2", [row(2, 2, 30)])
    lake.refresh(declared.orders)
    branch = lake.branch("feature/x")
    lake.sql(f"CREATE TABLE delta.`{far}` SHALLOW CLONE silver.orders")
    lake.sql("CREATE TABLE c.deep DEEP CLONE silver.orders")

    lake.refresh(declared.totals)
    for dataset in (declared.orders, declared.totals):
        lake.table(dataset).optimize()
        lake.table(dataset).vacuum(timedelta(0), force=True)
    assert modes(branch.refresh(declared.totals)) == {"gold.totals": "incremental"}
    assert rows_of(branch, declared.totals) == [("north", 220, 30), ("so uth", 200, 10)]

    lake.erase(declared.totals, where=pl.col("id") == 7)
    held = rows_of(lake, declared.orders)
    assert len(held) == 39
    assert rows_of(branch, declared.orders) == rows_of(lake, far) == rows_of(lake, "c.deep") == held
    lake.drop_branch("feature/x")
    assert not [it for it in s3.keys(root) if "_branches" in it]
