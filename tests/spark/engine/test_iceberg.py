import polars as pl

import lakehouse_assets as lh
from tests.iceberg.reading import assert_same


def test_what_the_tasks_wrote_is_published_to_iceberg_readers(spread):
    spread.create("numbers", pl.select(n=pl.int_range(50)))

    @lh.gold(lh.external("numbers"), engine="spark", iceberg=True, partition_by="rest")
    def sums(numbers):
        return numbers.group_by(rest=pl.col("n") % 5).agg(pl.col("n").sum())

    report = spread.refresh(sums)["gold.sums"]
    assert (report.rows, report.warnings) == (5, ())
    assert "Spark" in report.reason
    assert_same(spread.table(sums))
