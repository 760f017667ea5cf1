"""Many small files are read in few scans, and each row still gets its own file's values."""

import struct
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from polars.testing import assert_frame_equal

import lakehouse_assets as lh
from lakehouse_assets.storage.store import LocalStore

VECTORS = {"delta.enableDeletionVectors": "true"}
FEED = {"delta.enableChangeDataFeed": "true"}
ID = pl.col("id")


def rows(start, end):
    return pl.select(id=pl.int_range(start, end)).with_columns(part=ID % 12, v=ID * 2)


def same(left, right):
    assert_frame_equal(left.lazy().collect(), right.lazy().collect(), check_row_order=False)


@pytest.fixture
def scans(monkeypatch):
    made, scan = [], LocalStore.scan_parquet

    def counted(self, paths, **how):
        made.append(paths)
        return scan(self, paths, **how)

    monkeypatch.setattr(LocalStore, "scan_parquet", counted)
    return made


@pytest.mark.parametrize("count", [2, 6])
@pytest.mark.parametrize(
    "values",
    [
        pl.Series([None, *"a/b=%"]),
        pl.Series(
            [date(1, 1, 1), date(9999, 12, 31), None, *(date(2024, 1, n) for n in (1, 2, 3))]
        ),
        pl.Series([datetime(1969, n, 1, 0, 0, 0, n, UTC) for n in range(1, 7)]),
        pl.Series([Decimal(10**30 + n) for n in range(6)], dtype=pl.Decimal(38, 2)),
        pl.Series([True, False, None] * 2),
        pl.Series(range(-3, 3), dtype=pl.Int8),
    ],
    ids=lambda values: str(values.dtype.base_type()),
)
def test_rows_get_their_own_partition_values(tmp_path, values, count):
    given = rows(0, 40).with_columns(part=values.gather([n * n % 7 % count for n in range(40)]))
    table = lh.Lakehouse(tmp_path).create("a.t", given, ["part"])
    same(table.scan(), given)
    same(table.scan().select("part"), given.select("part"))
    same(table.changes(0).select(given.columns), given)
    assert table.scan().select(pl.len()).collect().item() == 40


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_edits_of_many_partitions_take_few_scans(tmp_path, scans, mapping):
    properties = {**VECTORS, **FEED, "delta.columnMapping.mode": mapping}
    model = rows(0, 120)
    table = lh.Lakehouse(tmp_path).create("a.t", model, ["part"], properties=properties)
    table.delete(ID % 7 == 0)
    changed = model.filter(ID % 5 == 0).with_columns(v=-ID, part=ID % 11)
    table.upsert(changed, keys=["id"])
    table.update(ID % 13 == 0, set={"v": pl.lit(1)})
    model = pl.concat([model.filter(ID % 7 != 0, ID % 5 != 0), changed])
    model = model.with_columns(v=pl.when(ID % 13 == 0).then(1).otherwise("v"))
    same(table.scan(), model)
    sign = pl.col("_change_type").is_in(["insert", "update_postimage"]).cast(pl.Int64) * 2 - 1
    net = table.changes(0).group_by(model.columns).agg(n=sign.sum()).filter(pl.col("n") != 0)
    same(net, model.with_columns(n=pl.lit(1, pl.Int64)))
    assert len(scans) <= 8


def test_feed_of_mixed_commits_is_each_commits_own_in_order(tmp_path, scans):
    table = lh.Lakehouse(tmp_path).create("a.t", rows(0, 5), properties=FEED)
    for n in range(1, 5):
        table.append(rows(n * 10, n * 10 + 3).reverse())
        write_deltalake(table.uri, rows(n * 10 + 3, n * 10 + 6), mode="append")
        DeltaTable(table.uri).update({"v": "v + 1"}, predicate=f"id = {n * 10}")
        table.delete(n * 10 + 4 == ID)
    table.append(rows(90, 92).with_columns(extra=pl.lit("x")), merge_schema=True)
    scans.clear()
    whole = table.changes(0).collect()
    assert len(scans) <= 5
    apart = [table.changes(n, n).collect() for n in range(table.version + 1)]
    assert_frame_equal(whole, pl.concat(apart, how="diagonal").select(whole.columns))


def test_vectors_without_a_feed_give_the_rows_that_they_hide(tmp_path):
    table = lh.Lakehouse(tmp_path).create("a.t", rows(0, 120), ["part"], properties=VECTORS)
    for divisor in (7, 5):
        table.delete(ID % divisor == 0)
    table.restore(1)
    gone = rows(0, 120).filter(ID % 5 == 0, ID % 7 != 0)
    feed = table.changes(2).select(*gone.columns, "_change_type")
    sides = (gone.with_columns(_change_type=pl.lit(kind)) for kind in ("delete", "insert"))
    same(feed, pl.concat(sides))


def test_backlog_of_a_partitioned_log_keeps_its_order_of_arrival(tmp_path):
    source = lh.external("a.source")
    log = lh.silver(source, name="log", write=lh.Append(), partition_by=["part"])(lambda it: it)
    last = lh.silver(log, name="last", write=lh.Upsert(["v"]))(lambda it: it)
    lake, arrived = lh.Lakehouse(tmp_path), [rows(0, 1)]
    table = lake.create(source.name, arrived[0], properties=FEED)
    lake.refresh(last)
    for n in range(1, 6):
        batch = rows(n * 10, n * 10 + (1 if n == 4 else 7)).with_columns(v=ID % 3 + n // 2 * 3)
        arrived.append(batch.sample(fraction=1, shuffle=True, seed=n))
        table.append(arrived[-1])
        lake.refresh(log)
    lake.refresh(last)
    same(lake.table(last).scan(), pl.concat(arrived).unique("v", keep="last"))


@pytest.mark.parametrize("partition_by", [[], ["part"]])
def test_small_files_of_earlier_schemas_are_read_in_the_latest(tmp_path, partition_by):
    lake = lh.Lakehouse(tmp_path)
    narrow = rows(0, 4).cast({"v": pl.Int32})
    table = lake.create("a.t", narrow, partition_by, properties=FEED)
    batches = [narrow]
    for n, extra in enumerate([None, "x", "y", None, None], 1):
        more = narrow.with_columns(ID + n * 10)
        batches.append(more.with_columns(pl.lit(n).alias(extra)) if extra else more)
        table.append(batches[-1], merge_schema=True)
        same(table.scan(), pl.concat(batches, how="diagonal"))
    lake.sql("CREATE OR REPLACE TABLE a.t (id BIGINT, part BIGINT, v BIGINT, x INT)")
    wide = narrow.with_columns(pl.col("v").cast(pl.Int64) + 2**40)
    table.append(wide)
    found = table.changes(0).filter(_change_type="insert").select("id", "part", "v", "x")
    same(found, pl.concat([*batches, wide], how="diagonal_relaxed").drop("y"))


def without_logical_type(path):
    """Leave a timestamp only its converted type, as parquet-mr wrote it up to Spark 3.1."""
    data, field = path.read_bytes(), bytes.fromhex("4c8c111c2c00000000")
    (length,) = struct.unpack("<I", data[-8:-4])
    assert data.count(field) == 1
    path.write_bytes(data[:-8].replace(field, b"") + struct.pack("<I4s", length - 9, b"PAR1"))


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("kind", ["int96", "converted", "date64"])
def test_files_that_polars_misreads_keep_their_values(tmp_path, kind, count):
    value = date(9999, 1, 1) if kind == "date64" else datetime(9999, 1, 1, tzinfo=UTC)
    written = pa.table({"x": pa.array([value], pa.date64() if kind == "date64" else None)})
    (folder := tmp_path / "a" / "t").mkdir(parents=True)
    for _ in range(count):
        path = folder / f"part-00000-{uuid.uuid4()}.snappy.parquet"  # As we name ours.
        how = {"use_deprecated_int96_timestamps": kind == "int96", "store_schema": kind == "date64"}
        pq.write_table(written, path, **how)
        if kind == "converted":
            without_logical_type(path)
    lake, one = lh.Lakehouse(tmp_path), pl.DataFrame({"x": [value]})
    lake.sql("CONVERT TO DELTA a.t")
    table = lake.table("a.t")
    same(table.scan(), pl.concat([one] * count))
    table.append(one)
    same(table.changes(0).select("x"), pl.concat([one] * (count + 1)))
    table.optimize()
    same(table.scan(), pl.concat([one] * (count + 1)))


@pytest.mark.parametrize("kind", [pa.decimal32, pa.decimal64, pa.decimal256])
def test_decimals_that_were_written_in_another_width_are_looked_up(tmp_path, kind):
    prices = [Decimal("-1.50"), None, Decimal("999.99")]
    (folder := tmp_path / "a" / "t").mkdir(parents=True)
    pq.write_table(
        pa.table({"id": [1, 2, 3], "x": pa.array(prices, kind(5, 2))}), folder / "0.parquet"
    )
    lake = lh.Lakehouse(tmp_path)
    lake.sql("CONVERT TO DELTA a.t")
    keys = lake.create("a.keys", pl.DataFrame({"id": [2]}), properties=FEED)

    @lh.gold(lh.external("a.keys"), lh.external("a.t"))
    def priced(keys, t):
        return keys.join(t, "id")

    lake.refresh(priced)
    keys.append(pl.DataFrame({"id": [1, 3]}))
    assert lake.refresh(priced, strategy="incremental")[priced.name].mode == "incremental"
    assert lake.table(priced).scan().sort("id").collect()["x"].to_list() == prices


def test_lookup_of_many_partitions_with_vectors_is_read_as_a_plan(tmp_path):
    source, lookup = lh.external("a.source"), lh.external("a.lookup")

    @lh.silver(source, lookup, write=lh.Append())
    def joined(source, lookup):
        return source.join(lookup, on="id", how="left")

    lake, known = lh.Lakehouse(tmp_path), rows(0, 60)
    lake.create(lookup.name, known, ["part"], properties=VECTORS).delete(ID % 7 == 0)
    table = lake.create(source.name, rows(0, 30).select("id"), properties=FEED)
    lake.refresh(joined)
    table.append(rows(30, 70).select("id"))
    report = lake.refresh(joined)[joined.name]
    assert (report.warnings, "plan" in report.reason) == ((), False)
    expected = rows(0, 70).select("id").join(known.filter(ID % 7 != 0), on="id", how="left")
    same(lake.table(joined).scan(), expected)


def test_view_that_reads_no_column_counts_the_live_rows(tmp_path):
    count = lh.gold(lh.external("a.t"), name="count")(lambda it: it.select(pl.len()))
    lake = lh.Lakehouse(tmp_path)
    table = lake.create("a.t", rows(0, 60), ["part"], properties=VECTORS | FEED)
    for divisor, left in ((6, 50), (5, 40)):
        table.delete(ID % divisor == 0)
        lake.refresh(count, strategy="incremental")
        assert lake.table(count).scan().collect().item() == left
