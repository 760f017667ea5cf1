"""Values whose meaning depends on when, and by whom, their file was written."""

import datetime as dt
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import lakehouse_assets as lh
from tests.maintenance.looking import commit_by_hand

# What Spark stores in its LEGACY calendar, in days since 1970, for each day that it was given.
STORED_DAYS = {
    dt.date(1, 1, 3): -719_162,
    dt.date(1000, 1, 1): -354_280,
    dt.date(1500, 3, 1): -171_595,
    dt.date(1582, 10, 4): -141_428,
    dt.date(1582, 10, 15): -141_427,
    dt.date(2026, 1, 22): 20_475,
}
NOONS = [dt.datetime.combine(day, dt.time(12), dt.UTC) for day in STORED_DAYS]


def written_by_spark(lake, *, int96=False, **marks):
    days = pa.array(STORED_DAYS.values(), pa.int32()).cast(pa.date32())
    micros = [(day * 24 + 12) * 3_600_000_000 for day in STORED_DAYS.values()]
    columns = {
        "day": days,
        "at": pa.array(micros, pa.timestamp("us", "UTC")),
        "inner": pa.StructArray.from_arrays([days], ["day"]),
    }
    marks = {f"org.apache.spark.{key}": value for key, value in marks.items()}
    rows = pa.table(columns, metadata=marks)
    table = lake.create("t", pl.DataFrame(rows).clear())
    path = Path(table.uri, "spark.parquet")
    pq.write_table(rows, path, use_deprecated_int96_timestamps=int96)
    file = {"path": path.name, "size": path.stat().st_size, "partitionValues": {}}
    commit_by_hand(table, {"add": file | {"modificationTime": 0, "dataChange": True}})
    return table


@pytest.mark.parametrize(
    "marks",
    [
        {"version": "2.4.8"},
        {"version": "4.0.0", "legacyDateTime": "", "timeZone": "UTC"},
        {"version": "4.0.0", "legacyDateTime": "", "legacyINT96": "", "int96": True},
    ],
)
def test_sparks_legacy_calendar_is_read_as_the_days_that_were_written(lake, marks):
    table = written_by_spark(lake, **marks)
    expected = [(day, noon, {"day": day}) for day, noon in zip(STORED_DAYS, NOONS, strict=True)]
    assert table.scan().collect().rows() == expected
    table.delete(pl.col("day") == dt.date(1000, 1, 1))
    assert table.scan().collect().rows() == expected[:1] + expected[2:]


def test_todays_calendar_is_left_alone(lake):
    days = written_by_spark(lake, version="4.0.0").scan().collect()["day"]
    assert days.to_physical().to_list() == list(STORED_DAYS.values())


def test_early_legacy_timestamp_in_a_local_zone_is_refused(lake):
    table = written_by_spark(lake, version="4.0.0", legacyDateTime="", timeZone="Europe/Paris")
    with pytest.raises(lh.LakehouseError, match="CORRECTED"):
        table.scan().collect()


@pytest.mark.parametrize(("mapping", "kind"), [("name", "INT"), ("name", "DATE"), ("id", "INT")])
def test_struct_field_that_was_dropped_and_added_again_is_null(lake, mapping, kind):
    lake.sql(f"""
        CREATE TABLE t (id INT, p STRUCT<a: INT, b: INT>) TBLPROPERTIES (
            'delta.columnMapping.mode' = '{mapping}', 'delta.enableChangeDataFeed' = true
        );
        INSERT INTO t VALUES (1, named_struct('a', 1, 'b', 2));
        UPDATE t SET id = 2;
        ALTER TABLE t DROP COLUMN p.b;
        ALTER TABLE t ADD COLUMN p.b {kind}
    """)
    table, emptied = lake.table("t"), {"a": 1, "b": None}
    assert table.scan().collect()["p"].to_list() == [emptied]
    assert table.changes(0).collect()["p"].to_list() == [emptied] * 3
