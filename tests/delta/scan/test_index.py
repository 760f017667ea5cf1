"""Large files of tables with deletion vectors carry an index, through which keys are found."""

import random
import uuid
from contextlib import nullcontext
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

import lakehouse_assets as lh
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.index.embedding import read_index
from lakehouse_assets.delta.index.hash_table import hashes
from lakehouse_assets.delta.index.indexed_file import IndexedFile
from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.scan.scanning import collect_keys
from lakehouse_assets.errors import StorageError
from tests.tables import by_delta_rs

ROWS = 3000
PROPERTIES = {"delta.enableDeletionVectors": "true", "delta.enableChangeDataFeed": "true"}
START = datetime(2024, 1, 1, tzinfo=UTC)
KEYS = {
    "rising": lambda n: {"key": n},
    "with gaps": lambda n: {"key": n + n // 100 - 1500},
    "days": lambda n: {"key": date(1969, 1, 1) + timedelta(n + n // 100)},
    "sparse": lambda n: {"key": (n * 0x9E3779B97F4A7C15) % 2**64 - 2**63},
    "text": lambda n: {"key": str(uuid.uuid5(uuid.NAMESPACE_OID, str(n)))},
    "binary": lambda n: {"key": uuid.uuid5(uuid.NAMESPACE_OID, str(n)).bytes},
    "time": lambda n: {"key": START + timedelta(seconds=n)},
    "two columns": lambda n: {"key": f"shop {n % 7}", "day": date(2000, 1, 1) + timedelta(n // 7)},
}


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    encoding = "lakehouse_assets.delta.transaction.encoding"
    monkeypatch.setattr(f"{encoding}._ROWS_WORTH_INDEXING", 200)
    monkeypatch.setattr(f"{encoding}._PAGE_ROWS", 16)
    monkeypatch.setattr(f"{encoding}.ROW_GROUP_ROWS", 1000)
    monkeypatch.setattr("lakehouse_assets.delta.scan.small_files._SMALL_BYTES", 0)


def rows_of(kind, numbers, revision=0):
    def row(n):
        values = {
            "count": n % 5,
            "price": Decimal(n) / 100,
            "huge": Decimal(n) * 10**20,
            "ratio": float("nan") if n % 50 == 0 else n / 7,
            "flag": n % 3 == 0,
            "status": f"status {n % 4}",
            "note": f"note {n} " * (n % 9),
            "blob": bytes([n % 3]) * 2,
            "seen": START + timedelta(hours=n),
            "tags": [n, revision],
            "rare": None if n % 1500 else "rare",
            "essay": f"é{n} " * (n % 60),
        }
        kept = {name: it for at, (name, it) in enumerate(values.items()) if (n + at) % 11}
        return (
            KEYS[kind](n)
            | dict.fromkeys(values)
            | kept
            | {"empty": None, "word": f"word {n % 3}", "even": n % 2 == 0, "revision": revision}
        )

    types = {"count": pl.Int8, "price": pl.Decimal(10, 2), "huge": pl.Decimal(30, 0)}
    rows = pl.DataFrame(map(row, numbers), schema_overrides=types | {"empty": pl.String})
    return rows.with_columns(pl.col("seen").dt.convert_time_zone("Europe/Paris"))


def largest_file(table):
    files = Path(table.uri).rglob("part-*.parquet")
    return max(files, key=lambda path: path.stat().st_size)


def same(rows, expected, keys):
    return rows.cast(expected.schema).sort(keys).equals(expected.sort(keys))


def upserted(rows, batch, keys):
    return pl.concat([rows.join(batch, keys, "anti"), batch])


@pytest.mark.parametrize(
    "kind",
    [
        it if it in ("text", "with gaps") else pytest.param(it, marks=pytest.mark.slow)
        for it in KEYS
    ],
)
def test_upserts_and_a_view_find_their_old_rows(lake, kind, monkeypatch):
    # A fault in the index's code would pass for damage, and end in a scan.
    monkeypatch.setattr(
        "lakehouse_assets.delta.scan.index_search.suppress", lambda *_: nullcontext()
    )
    rows, keys, draw = rows_of(kind, range(ROWS)), list(KEYS[kind](0)), random.Random(1)
    table = lake.create("source.rows", rows.clear(), properties=PROPERTIES)
    table.upsert(rows, keys=keys)
    view = lh.silver(lh.external("source.rows"), name="copy")(lambda rows: rows)
    lake.refresh(view)
    for revision in (1, 2, 3):
        numbers = {0, 15, 16, 999, 1000, ROWS - 1, *draw.sample(range(ROWS + 300), 40)}
        batch = rows_of(kind, numbers, revision)
        before = rows.join(batch, keys, "semi")
        version = table.upsert(batch, keys=keys)
        rows = upserted(rows, batch, keys)
        images = table.changes(version).filter(_change_type="update_preimage").collect()
        assert same(images.select(rows.columns), before, keys)
        assert lake.refresh(view, strategy="incremental")["silver.copy"].mode == "incremental"
        if revision == 2:
            table.optimize()
    assert same(by_delta_rs(table), rows, keys)
    assert same(lake.table(view).scan().collect(), rows, keys)


@pytest.mark.parametrize("kind", ["rising", "text"])
@pytest.mark.parametrize("compacted", [False, True])
def test_an_upsert_decodes_only_the_pages_of_its_rows(lake, kind, compacted):
    rows = rows_of(kind, range(ROWS)).drop("tags").sort("key")
    table = lake.create("source.rows", rows.clear(), properties=PROPERTIES)
    for part in [rows[::2], rows[1::2]] if compacted else [rows]:
        table.upsert(part, keys=["key"])
    table.optimize()
    path = largest_file(table)
    content = bytearray(path.read_bytes())
    group = pq.read_metadata(path).row_group(0)
    for chunk in map(group.column, range(group.num_columns)):
        end = (chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size
        middle = (chunk.data_page_offset + end) // 2
        content[middle:end] = bytes(end - middle)
    path.write_bytes(content)
    version = table.upsert(rows[3].with_columns(revision=1), keys=["key"])
    images = table.changes(version).filter(_change_type="update_preimage").collect()
    assert same(images.select(rows.columns), rows[3], "key")


@pytest.mark.parametrize("part", ["buckets", "entries", "pages"])
def test_a_file_with_a_damaged_index_is_scanned(lake, part):
    rows = rows_of("text", range(ROWS))
    table = lake.create("source.rows", rows, properties=PROPERTIES)
    path = largest_file(table)
    content = bytearray(path.read_bytes())
    start, end = read_index(memoryview(bytes(content))).table
    at = {"buckets": start, "entries": end - 2000, "pages": end + 100}[part]
    content[at : at + 2000] = bytes(2000)
    path.write_bytes(content)
    batch = rows_of("text", range(0, ROWS, 20), revision=1)
    table.upsert(batch, keys=["key"])
    assert same(table.scan().collect(), upserted(rows, batch, "key"), "key")


def test_keys_with_one_hash_are_told_apart(lake, monkeypatch):
    monkeypatch.setattr(
        "lakehouse_assets.delta.index.hash_table.xxh3_64_intdigest", lambda it: it[0]
    )
    rows, batch = rows_of("text", range(ROWS)), rows_of("text", [ROWS], revision=1)
    table = lake.create("source.rows", rows, properties=PROPERTIES)
    table.upsert(batch, keys=["key"])
    assert same(table.scan().collect(), pl.concat([rows, batch]), "key")


def test_a_lookup_by_two_columns_goes_by_the_one_that_lies_in_order(lake, monkeypatch):
    rows = pl.select(order=pl.int_range(ROWS) // 4, item=pl.int_range(ROWS) * 37 % 101)
    table = lake.create("source.rows", rows, properties=PROPERTIES)
    snapshot = load_snapshot(
        Catalog(str(largest_file(table).parents[2])).named("source.rows", None)
    )
    searched, matching = [], IndexedFile.matching
    monkeypatch.setattr(
        IndexedFile, "matching", lambda *given: searched.append(given[1]) or matching(*given)
    )
    for keys in (rows[400:408], rows[400:402].select("item")):
        found = collect_keys(snapshot, keys).select(rows.columns)
        assert same(found, rows.join(keys, keys.columns, "semi"), rows.columns)
    assert searched == ["order"]  # The items alone lie all over the file, which is scanned.


def test_the_stored_hash_never_changes():
    keys = pl.DataFrame({"text": ["a", "", None], "number": [1, -1, None]})
    assert hashes(keys).tolist() == [9266773929502926127, 9882493861690145394, 356531690745463091]


@pytest.mark.parametrize("kind", ["rising", "text"])
def test_a_view_removes_a_row_whose_key_is_null(lake, kind):
    rows = rows_of(kind, range(ROWS)).select("key", "status")
    rows = pl.concat([rows, rows.clear(2)])
    table = lake.create("source.rows", rows, properties=PROPERTIES)
    view = lh.silver(lh.external("source.rows"), name="copy")(lambda rows: rows)
    lake.refresh(view)
    table.delete(pl.col("key").is_null())
    assert lake.refresh(view, strategy="incremental")["silver.copy"].mode == "incremental"
    assert same(lake.table(view).scan().collect(), rows.head(ROWS), "key")


def test_keys_are_found_after_columns_are_dropped_renamed_and_added(lake):
    rows = pl.DataFrame({"key": range(0, 100 * ROWS, 100), "shop": "a", "old": 1, "other": 2})
    features = {"delta.columnMapping.mode": "name"}
    lake.create("source.rows", rows, partition_by=["shop"], properties=PROPERTIES | features)
    for change in (
        "DROP COLUMN old",
        "RENAME COLUMN other TO old",
        "ADD COLUMN added STRING",
    ):
        lake.sql(f"ALTER TABLE source.rows {change}")
    table = lake.table("source.rows")
    batch = pl.DataFrame({"key": [500, 2**32 + 600], "shop": "b", "old": 3, "added": "x"})
    version = table.upsert(batch, keys=["key"])
    images = table.changes(version).filter(_change_type="update_preimage").collect()
    assert images.select(batch.columns).rows() == [(500, "a", 2, None)]
    assert table.scan().collect().height == ROWS + 1


def test_other_engines_read_an_indexed_file_and_their_own_files_are_searched_too(lake):
    rows = rows_of("text", range(ROWS)).select("key", "price", "flag", "note", "revision")
    table = lake.create("source.rows", rows[:2000], properties=PROPERTIES)
    path = largest_file(table)
    assert read_index(memoryview(path.read_bytes())).key == ("key",)
    for read in (
        pl.read_parquet(path),
        pl.DataFrame(pq.read_table(path)),
        duckdb.read_parquet(str(path)).pl(),
    ):
        assert read.equals(rows[:2000])
    write_deltalake(table.uri, rows[2000:], mode="append")
    batch = rows[::100].with_columns(revision=pl.lit(1, pl.Int64))
    table.upsert(batch, keys=["key"])
    assert same(by_delta_rs(table), upserted(rows, batch, "key"), "key")


def test_a_merge_finds_a_null_key_beside_pages_that_have_no_null(lake):
    rows = pl.DataFrame(map(KEYS["text"], range(ROWS))).with_columns(revision=0)
    rows = pl.concat([rows, rows.clear(1)]).with_row_index("id").cast({"id": pl.Int64})
    table = lake.create("source.rows", rows, properties=PROPERTIES)
    lake.create("source.batch", rows[[3, ROWS]])
    lake.sql(
        "MERGE INTO source.rows t USING source.batch s ON t.key <=> s.key "
        "WHEN MATCHED THEN UPDATE SET revision = 1"
    )
    assert sorted(table.scan().filter(revision=1).collect()["id"]) == [3, ROWS]


@pytest.mark.parametrize("part", ["text", "row count"])
def test_a_damaged_page_is_not_copied_into_new_files(lake, part):
    rows = rows_of("text", range(ROWS)).select("key", "word", "revision")
    rows = rows.with_columns(token=pl.col("key").str.reverse())
    table = lake.create("source.rows", rows, properties=PROPERTIES)
    path, version = largest_file(table), table.version
    content = bytearray(path.read_bytes())
    if part == "text":
        content[content.index(rows["token"][3].encode())] = 0xFF
    else:
        page = pq.read_metadata(path).row_group(0).column(1).data_page_offset
        content[content.index(b"\x5c\x15\x20", page) + 2] = 0x10  # 8 rows, not 16.
    path.write_bytes(content)
    with pytest.raises(StorageError, match="is damaged"):
        table.upsert(rows[[3, 20]].with_columns(revision=1), keys=["key"])
    assert table.version == version
