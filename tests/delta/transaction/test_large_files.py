"""Files of more than one row group, in tables with deletion vectors, are encoded otherwise."""

import random
from datetime import date, datetime
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

ROWS = 70_000
VECTORS = {"delta.enableDeletionVectors": "true"}


def awkward_rows():
    """Each number column jumps between its type's extremes, with nulls between."""
    dice = random.Random(1)

    def between(low, high):
        return [dice.choice([low, high, None, dice.randint(low, high)]) for _ in range(ROWS)]

    def physical(low, high, dtype):
        return pl.Series(between(low.to_physical()[0], high.to_physical()[0])).cast(dtype)

    days = pl.Series([date(1600, 1, 1)]), pl.Series([date(9999, 12, 31)])
    instants = pl.Series([datetime(1900, 1, 1)]), pl.Series([datetime(9999, 12, 30)])
    cents = between(1 - 10**18, 10**18 - 1)
    return pl.DataFrame(
        {
            "id": range(ROWS),
            "short": pl.Series(between(-(2**15), 2**15 - 1), dtype=pl.Int16),
            "int": pl.Series(between(-(2**31), 2**31 - 1), dtype=pl.Int32),
            "long": between(-(2**63), 2**63 - 1),
            "day": physical(*days, pl.Date),
            "at": physical(*instants, pl.Datetime("us", "UTC")),
            "money": pl.Series(
                [None if n is None else Decimal(n).scaleb(-2) for n in cents],
                dtype=pl.Decimal(18, 2),
            ),
        }
    ).with_columns(
        local=pl.col("at").dt.replace_time_zone(None),
        zoned=pl.col("at").dt.convert_time_zone("Asia/Tokyo"),
        wide=pl.col("money").cast(pl.Decimal(30, 2)),
        text=pl.col("int").cast(pl.String),
        few=pl.col("id") % 3,
        pair=pl.struct("short", inner=pl.col("int").cast(pl.String)),
        many=pl.concat_list("id", "long"),
    )


@pytest.mark.parametrize("mapping", ["none", "name"])
def test_every_reader_gets_the_values_back(lake, tmp_path, mapping):
    rows, folder = awkward_rows(), tmp_path / "lake/a/b"
    table = lake.create("a.b", rows, properties=VECTORS | {"delta.columnMapping.mode": mapping})
    (file,) = folder.glob("*.parquet")
    assert "DELTA_BINARY_PACKED" in pq.read_metadata(file).row_group(0).column(3).encodings
    longs = duckdb.execute("select #4 from read_parquet(?)", [str(file)]).fetchall()
    assert [value for (value,) in longs] == rows["long"].to_list()

    changed = rows.sample(50, seed=1).with_columns(few=pl.lit(7, pl.Int64))
    table.upsert(changed, keys=["id"])
    expected = rows.update(changed, on="id")
    assert_frame_equal(table.scan().collect().sort("id"), expected)
    theirs = pl.DataFrame(DeltaTable(folder).scan().read_all()).sort("id")
    assert_frame_equal(theirs.cast(expected.schema), expected)


def test_a_table_without_vectors_keeps_to_the_oldest_encodings(lake, tmp_path):
    lake.create("a.b", pl.select(id=pl.int_range(ROWS)))
    (file,) = (tmp_path / "lake/a/b").glob("*.parquet")
    assert "DELTA_BINARY_PACKED" not in pq.read_metadata(file).row_group(0).column(0).encodings


def test_files_that_a_write_filled_are_not_compacted(lake, tmp_path, monkeypatch):
    monkeypatch.setattr("lakehouse_assets.memory.budget.FILE_BYTES", 100_000)
    table = lake.create("a.b", pl.select(id=pl.int_range(ROWS)), properties=VECTORS)
    assert len(list((tmp_path / "lake/a/b").glob("*.parquet"))) > 3
    table.optimize()
    assert table.version == 0
