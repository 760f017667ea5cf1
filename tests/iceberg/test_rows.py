"""pyiceberg reads the rows that delta-rs does."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from pyiceberg import expressions as where

import lakehouse_assets as lh
from tests.iceberg.reading import (
    ON,
    assert_nothing_dangles,
    assert_same,
    by_iceberg,
    folder,
    opened,
    published,
)
from tests.maintenance.looking import commit_by_hand
from tests.tables import bag, files_under, land

NOW = timedelta(0)
VALUES = {
    "flag": pl.Series([False, True]),
    "byte": pl.Series([-128, 0, 127], dtype=pl.Int8),
    "long": pl.Series([-(2**63), 0, 2**63 - 1]),
    "text": pl.Series([" ", "a/b=c%20#?", "é" * 70 + "a", "é" * 70 + "b", "\U0001f600", "null"]),
    "day": pl.Series([date(1, 1, 1), date(1970, 1, 1), date(9999, 12, 31)]),
    "naive": pl.Series([datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(2024, 1, 1)]),
    "zoned": pl.Series(
        [datetime(2024, 1, 1, 0, 0, 0, micro, UTC) for micro in (1, 999)]
    ).dt.convert_time_zone("Asia/Tokyo"),
    "money": pl.Series(map(Decimal, ["-1.28", "0.00", "1.28"]), dtype=pl.Decimal(9, 2)),
    "wide": pl.Series([Decimal("9" * 30 + ".01"), Decimal("-0.01")], dtype=pl.Decimal(38, 2)),
}
UNPARTITIONABLE = {
    "single": pl.Series([-0.0, 0.1, 16777216.0], dtype=pl.Float32),
    "double": pl.Series([float("-inf"), 0.0, 5e-324, 0.1]),
    "bytes": pl.Series([b"", b"\xff"]),
}


def numbered(name, values):
    return pl.DataFrame({name: values.clone().extend_constant(None, 1)}).with_row_index("id")


def assert_filters_agree(table, rows, name):
    iceberg, column = opened(table), pl.col(name)
    cases = [(where.IsNull(name), column.is_null()), (where.NotNull(name), column.is_not_null())]
    for index, value in enumerate(rows[name].drop_nulls()):
        same = column.get(index)
        cases.append((where.EqualTo(name, value), column == same))
        if rows[name].dtype != pl.Boolean and index == 1:
            cases.append((where.GreaterThanOrEqual(name, value), column >= same))
            cases.append((where.LessThan(name, value), column < same))
    for theirs, ours in cases:
        found = iceberg.scan(row_filter=theirs).to_arrow()["id"].to_pylist()
        assert sorted(found) == rows.filter(ours)["id"].to_list(), theirs


@pytest.mark.parametrize("name", VALUES)
def test_partition_values_of_every_type_are_read_and_filtered(lake, name):
    rows = numbered(f"the {name}", VALUES[name])
    table = lake.create("t", rows, partition_by=[f"the {name}"], properties=ON)
    assert bag(by_iceberg(table)) == bag(rows)
    assert_filters_agree(table, rows, f"the {name}")


@pytest.mark.parametrize("name", VALUES | UNPARTITIONABLE)
def test_bounds_never_hide_a_row(lake, name):
    rows = numbered(name, (VALUES | UNPARTITIONABLE)[name])
    table = lake.create("t", rows, partition_by=["id"], properties=ON)
    assert bag(by_iceberg(table)) == bag(rows)
    assert_filters_agree(table, rows, name)


def test_bounds_and_null_counts_skip_files(lake):
    table = lake.create("t", pl.DataFrame({"n": [1, 2], "x": [1.0, 2.0]}), properties=ON)
    table.append(pl.DataFrame({"n": [3, None], "x": [float("nan"), 3.0]}))
    for condition in ("n > 2", "n < 3", "n is null"):
        assert len(opened(table).scan(row_filter=condition).plan_files()) == 1
    assert len(opened(table).scan(row_filter="x is nan and n > 2").plan_files()) == 1


def test_nested_types_gain_columns_and_fields(lake):
    first = {"id": 1, "point": {"x": 1}, "tags": [["a"], None], "items": [{"sku": "a"}]}
    table = lake.create("t", pl.DataFrame([first]), properties=ON)
    before = opened(table).schema()
    second = {"id": 2, "point": {"x": 2, "y": 3.5}, "tags": None, "items": [{"sku": "b", "n": 2}]}
    table.append(pl.DataFrame([second | {"a.b": "new"}]), merge_schema=True)
    assert_same(table)
    lake.sql("ALTER TABLE t ADD COLUMNS (counts MAP<STRING, INT> FIRST)")
    # pyiceberg reads a null list of structs as an empty one, whoever wrote it.
    lake.sql("INSERT INTO t (id, counts, items) SELECT 3, map('a', 1), items FROM t WHERE id = 2")
    assert_same(table)
    after = opened(table).schema()
    for name in ("id", "point.x", "tags.element.element", "items.element.sku"):
        assert after.find_field(name).field_id == before.find_field(name).field_id


def test_a_pipeline_is_read_after_appends_upserts_compaction_and_vacuum(lake, tmp_path):
    source = lh.Files("*.csv", schema={"id": pl.Int64, "amount": pl.Int64})
    raw = lh.bronze("raw", source, iceberg=True)
    write = lh.Upsert(["id"], delete_when=pl.col("amount") < 0)

    @lh.silver(raw, write=write, partition_by="region", iceberg=True)
    def orders(raw):
        return raw.select("id", "region", "amount")

    @lh.gold(orders, iceberg=True, strategy="incremental")
    def totals(orders):
        return orders.group_by("region").agg(pl.col("amount").sum())

    deliveries = ["1,north,5\n2,,7\n3,south,1", "1,south,6\n4,north,2", "3,south,-1\n5,north,9"]
    for number, text in enumerate(deliveries):
        land(tmp_path, f"{number}.csv", f"id,region,amount\n{text}\n")
        assert not any(report.warnings for report in lake.refresh(totals).values())
        for dataset in (raw, orders, totals):
            assert_same(lake.table(dataset))
    for dataset in (raw, orders, totals):
        table = lake.table(dataset)
        table.optimize()
        assert_same(table)
        assert table.vacuum(NOW, force=True)
        assert_same(table)
        assert_nothing_dangles(table)
    assert bag(by_iceberg(table)) == bag([("north", 11), ("south", 6), (None, 7)])


def test_a_rebuild_may_change_types_columns_and_partitioning(lake):
    lake.create("source", pl.DataFrame({"a": [1, 2], "b": ["x", None], "c": [3, 4]}))
    forms = [
        (["a", "b"], "b"),
        ([pl.col("a").cast(pl.String), "b", "c"], "b"),
        ([pl.struct("a").alias("b"), "c"], "c"),
        (["a", "b"], ()),
    ]
    ids = []
    for version, (columns, by) in enumerate(forms):
        declare = lh.gold(
            lh.external("source"), name="v", partition_by=by, version=version, iceberg=True
        )
        lake.refresh(declare(lambda rows, columns=columns: rows.select(columns)))
        assert_same(table := lake.table("gold.v"))
        ids.append({field.name: field.field_id for field in opened(table).schema().fields})
    assert ids[0]["b"] == ids[1]["b"]
    assert len({ids[0]["a"], ids[1]["a"], ids[3]["a"]}) == 3
    for version in range(len(forms)):
        assert bag(by_iceberg(table, version=version)) == bag(table.scan(version))
    table.restore(1)
    assert_same(table)


def test_no_data_is_copied_and_a_commit_writes_only_the_manifests_that_it_touches(
    lake, monkeypatch
):
    monkeypatch.setattr("lakehouse_assets.delta.iceberg.manifests._FILES_A_MANIFEST", 2)
    rows = pl.DataFrame({"part": range(60), "n": 0})
    table = lake.create("t", rows, partition_by=["part"], properties=ON)
    before = set(folder(table).glob("*.avro"))
    table.update(pl.col("part") == 7, set={"n": pl.lit(1)})
    assert len(before) > 6
    # The list, the run that lost a file, and the last run.
    assert len(set(folder(table).glob("*.avro")) - before) <= 3
    assert {path.suffix for path in files_under(folder(table))} == {".avro", ".json", ".text"}
    table.vacuum(NOW, force=True)
    assert_same(table)


def test_files_of_other_writers_are_read_unless_they_number_their_columns(lake, tmp_path, caplog):
    rows = pl.DataFrame({"a": [1], "b": [2]})
    write_deltalake(tmp_path / "lake/default/t", rows.to_arrow())
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('lakehouse.iceberg' = true)")
    assert_same(table := lake.table("t"))
    # Spark's updates leave this column in data files.
    path = Path(table.uri, "spark.parquet")
    rows.with_columns(_change_type=pl.lit(None, pl.String)).write_parquet(path)
    add = {"path": path.name, "size": path.stat().st_size, "modificationTime": 0}
    commit_by_hand(table, {"add": add | {"partitionValues": {}, "dataChange": True}})
    table.append(rows)
    assert by_iceberg(table).rows() == [(1, 2)] * 3

    fields = [pa.field(n, pa.int64(), metadata={"PARQUET:field_id": i}) for n, i in ("a2", "b1")]
    (place := tmp_path / "lake/default/u").mkdir()
    pq.write_table(rows.to_arrow().cast(pa.schema(fields)), place / "0.parquet")
    lake.sql("CONVERT TO DELTA u; ALTER TABLE u SET TBLPROPERTIES ('lakehouse.iceberg' = true)")
    assert '0.parquet has the column "a" with a field id' in caplog.text
    table = lake.table("u")
    assert published(table) == []
    table.overwrite(table.scan())
    assert_same(table)


def test_another_writers_float_partitions_keep_their_values(lake, tmp_path):
    rows = pl.DataFrame({"part": [0.0, float("nan"), 1.5], "id": 1})
    write_deltalake(tmp_path / "lake/default/t", rows.to_arrow(), partition_by=["part"])
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('lakehouse.iceberg' = true)")
    assert sorted(map(str, by_iceberg(lake.table("t"))["part"])) == ["0.0", "1.5", "nan"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))]
)
def test_a_random_history_reads_the_same_at_every_step(lake, seed):
    chance = random.Random(seed)

    def some():
        keys = chance.sample(range(30), chance.randint(1, 6))
        parts = [chance.choice(["a", "b c", None]) for _ in keys]
        frame = pl.DataFrame({"key": keys, "part": pl.Series(parts, dtype=pl.String)})
        others = (name for name in table.scan().collect_schema() if name not in frame)
        return frame.with_columns(pl.lit(chance.randrange(9), pl.Int64).alias(n) for n in others)

    schema = {"key": pl.Int64, "part": pl.String, "n": pl.Int64}
    table = lake.create("t", schema, partition_by=["part"][: seed % 2], properties=ON)
    steps = [
        lambda: table.append(some()),
        lambda: table.append(some().with_columns(**{f"c{table.version}": 1}), merge_schema=True),
        lambda: table.upsert(some(), keys=["key"]),
        lambda: table.overwrite(some()),
        lambda: table.delete(pl.col("key") % 3 == chance.randrange(3)),
        lambda: lake.sql(f"UPDATE t SET n = NULL WHERE key < {chance.randrange(30)}"),
        lambda: table.restore(chance.choice(published(table))),
        table.optimize,
        lambda: table.vacuum(NOW, force=True),
    ]
    for step in chance.sample(steps * 2, len(steps) * 2):
        step()
        assert_same(table)
        key = chance.randrange(30)
        expected = table.scan().filter((pl.col("key") >= key) & (pl.col("part") == "a"))
        assert bag(by_iceberg(table, f"key >= {key} and part = 'a'")) == bag(expected)
    assert_nothing_dangles(table)
    for version in published(table):
        assert bag(by_iceberg(table, version=version)) == bag(table.scan(version))
