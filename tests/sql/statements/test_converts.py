"""CONVERT TO DELTA."""

from datetime import date

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.sql.statements.refusals import refused
from tests.tables import actions, bag, by_delta_rs, files_under


def test_parquet_folder_is_converted_where_it_lies(lake, tmp_path):
    folder = tmp_path / "plain"
    rows = pl.DataFrame(
        {"id": [1, 2, 3], "city": ["New York", "a/b", None], "day": [date(2026, 1, 22)] * 3}
    )
    rows.write_parquet(folder, partition_by=["city", "day"])
    (folder / "_SUCCESS").touch()
    before, convert = files_under(folder), f"CONVERT TO DELTA parquet.`{folder}`"
    refused(
        lake,
        {
            convert: "PARTITIONED BY",
            f"CREATE TABLE delta.`{folder}` (id INT)": "is not a Delta table",
            f"{convert} PARTITIONED BY (city INT, day DATE)": '"city" a value that is no',
            f"CONVERT TO DELTA parquet.`{tmp_path}/none`": "no Parquet files",
        },
    )
    for _ in range(2):
        assert lake.sql(f"{convert} PARTITIONED BY (city STRING, day DATE)").item() == 0
    table = lake.table(folder)
    assert [file for file in files_under(folder) if "_delta_log" not in file.parts] == before
    assert bag(table.scan()) == bag(by_delta_rs(table)) == bag(rows)
    assert all('"minValues":{"id":' in add["stats"] for add in actions(table, "add"))
    lake.sql(f"DELETE FROM delta.`{folder}` WHERE city = 'a/b'")
    assert bag(by_delta_rs(table)) == bag(rows.remove(id=2))


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (pa.array(["a"]), "in an earlier file"),
        (pa.array([1], pa.uint64()), "Delta does not have"),
        (pa.array([1], pa.timestamp("ns")), "Delta does not have"),
        (None, "damaged"),
    ],
)
def test_files_that_make_no_table_are_not_converted(lake, tmp_path, second, cause):
    (folder := tmp_path / "plain").mkdir()
    pq.write_table(pa.table({"v": [1]}), folder / "1.parquet")
    if second is None:
        (folder / "2.csv").write_text("v\n1\n2\n3\n4\n5\n")
    else:
        pq.write_table(pa.table({"v": second}), folder / "2.parquet")
    refused(lake, {f"CONVERT TO DELTA parquet.`{folder}`": cause})
    assert len(files_under(folder)) == 2
