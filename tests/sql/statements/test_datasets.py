"""A dataset's table follows its declaration."""

from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.sql.statements.refusals import MAPPING, refused
from tests.tables import bag, by_delta_rs, files_under, rows_of


def test_dataset_is_redefined_only_by_its_declaration_but_can_be_dropped(lake):
    source = lake.create("t", pl.DataFrame({"id": [1], "n": [2]}))
    copy = lh.silver(lh.external("default.t"), name="copy", write=lh.Append())(lambda rows: rows)
    reader = lh.gold(copy, name="reader")(lambda rows: rows.select("id"))
    lake.refresh(reader)
    lake.sql(f"ALTER TABLE silver.copy {MAPPING}")
    statements = [
        "ALTER TABLE gold.reader RENAME COLUMN id TO x",
        "ALTER TABLE gold.reader DROP COLUMN id",
        "ALTER TABLE gold.reader ADD COLUMN x INT",
        "ALTER TABLE silver.copy UNSET TBLPROPERTIES (delta.enableChangeDataFeed)",
        "CREATE OR REPLACE TABLE silver.copy (id INT)",
    ]
    refused(lake, dict.fromkeys(statements, "a pipeline keeps this table"))
    source.append(pl.DataFrame({"id": [3], "n": [4]}))
    lake.refresh(reader)
    assert bag(by_delta_rs(lake.table(copy))) == bag([(1, 2), (3, 4)])

    consumers = Path(lake.table(copy).uri, "_lakehouse/consumers")
    assert files_under(consumers)
    lake.sql("DROP TABLE gold.reader")
    assert not files_under(consumers)
    lake.sql("DROP TABLE silver.copy")
    lake.refresh(reader)
    assert rows_of(lake, reader) == [(1,), (3,)]


@pytest.mark.parametrize("dropped", [["copy"], ["copy_quarantine"], ["copy", "copy_quarantine"]])
def test_refresh_carries_on_after_a_drop_beside_a_quarantine(lake, dropped):
    source = lake.create("t", pl.DataFrame({"id": [1, -1]}))
    rule = lh.quarantine("positive", pl.col("id") > 0)
    copy = lh.silver(lh.external("default.t"), name="copy", expect=[rule])(lambda rows: rows)
    lake.refresh(copy)
    lake.sql("; ".join(f"DROP TABLE silver.{name}" for name in dropped))
    source.append(pl.DataFrame({"id": [2, -2]}))
    lake.refresh(copy)
    assert rows_of(lake, copy) == [(1,), (2,)]
    assert lake.sql("SELECT id FROM silver.copy_quarantine ORDER BY id").rows() == [(-2,), (-1,)]
