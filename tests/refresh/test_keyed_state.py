"""State that is looked up by key: a history's events, tombstones, and a view's totals."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest

import lakehouse_assets as lh
from lakehouse_assets.delta.index.embedding import read_index
from lakehouse_assets.delta.operations import state_parts
from lakehouse_assets.memory import budget
from lakehouse_assets.storage.store import LocalStore
from tests.tables import bag
from tests.tiny_limits import forced

RAW = lh.bronze("raw", lh.Files("*.parquet"))
KEYS = {
    "text": lambda n: f"{n * 2654435761 % 2**32:08x}",
    "rising": lambda n: n,
    "date": lambda n: date(2026, 1, 1) + timedelta(days=n * 99),
    "decimal": lambda n: Decimal(n) / 4,
}
slow = pytest.mark.slow


def payload(raw):
    return raw.select(pl.exclude("^_.*$"))


HISTORY = lh.silver(RAW, name="history", write=lh.Scd2("id", sequence_by="seq"))(payload)
LATEST = lh.silver(RAW, name="latest", write=lh.Upsert("id", sequence_by="seq", exclude="seq"))(
    payload
)


@lh.gold(RAW)
def totals(raw):
    group = pl.when(pl.col("seq") % 7 > 0).then("id")
    return raw.group_by(group).agg(pl.col("n", "x").sum(), pl.len())


def deliver(folder, rows):
    (folder / "landing").mkdir(exist_ok=True)
    rows.write_parquet(folder / f"landing/{len(list(folder.glob('landing/*'))):03}.parquet")


def parts_of(lake, table):
    return set(Path(lake.table(table).uri, "_lakehouse/parts").iterdir())


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.slow
def test_indexed_and_sliced_state_gives_the_rows_of_a_recomputation(
    lake, tmp_path, monkeypatch, key
):
    chance, delivered = random.Random(key), []
    sequences = chance.sample(range(1000), 100)
    with forced():
        monkeypatch.setattr(budget, "SLICE_BYTES", 2500)
        for count in (40, 3, 4, 12):
            rows = [
                {
                    "id": KEYS[key](chance.randrange(30)),
                    "seq": (seq := sequences.pop()),
                    "n": chance.randrange(-(2**57), 2**57),
                    "x": chance.randrange(-99, 99) / 8,
                    "at": datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seq),
                    "tags": [str(seq)] if count < 40 else None,
                }
                for _ in range(count)
            ]
            delivered.append(pl.DataFrame(rows).cast({"tags": pl.List(pl.String)}))
            deliver(tmp_path, delivered[-1])
            reports = lake.refresh(HISTORY, LATEST, totals, strategy="incremental")
        monkeypatch.undo()
    events = pl.concat(delivered).sort("seq")
    spans = events.with_columns(valid_from="seq", valid_to=pl.col("seq").shift(-1).over("id"))
    assert reports["gold.totals"].mode == "incremental"
    assert bag(lake.table(HISTORY).scan()) == bag(spans)
    assert bag(lake.table(LATEST).scan()) == bag(events.unique("id", keep="last").drop("seq"))
    assert bag(lake.table(totals).scan()) == bag(totals.function(events.lazy()))


@pytest.mark.parametrize("key", ["text", pytest.param("rising", marks=slow)])
def test_small_batch_scans_no_large_part(lake, tmp_path, monkeypatch, key):
    def batch(numbers, seq):
        return pl.DataFrame({"id": map(KEYS[key], numbers), "seq": seq, "n": -1, "x": 0.5})

    monkeypatch.setattr(state_parts, "_ROWS_WORTH_INDEXING", 1000)
    tables, scanned, scan = (HISTORY, LATEST, totals), set(), LocalStore.scan_parquet
    deliver(tmp_path, batch(range(5000), 1))
    lake.refresh(*tables)
    large = {it for table in tables for it in parts_of(lake, table)}

    def noted(store, paths, **how):
        def note(rows):
            scanned.update(Path(store.uri, it) for it in paths)
            return rows

        return scan(store, paths, **how).map_batches(note)

    monkeypatch.setattr(LocalStore, "scan_parquet", noted)
    deliver(tmp_path, batch(range(7, 6000, 300), 2))
    assert lake.refresh(*tables, strategy="incremental")["silver.latest"].rows == 5003
    assert len(large) == 3
    assert scanned
    assert not large & scanned


@slow
def test_merging_parts_writes_each_row_a_few_times(lake, tmp_path):
    for number in range(25):
        keys = map(KEYS["text"], range(number * 10, number * 10 + 10))
        deliver(tmp_path, pl.DataFrame({"id": keys, "seq": 1}))
        lake.refresh(LATEST)
    assert sum(pq.read_metadata(it).num_rows for it in parts_of(lake, LATEST)) <= 6 * 250


@pytest.mark.parametrize("key", ["text", pytest.param("rising", marks=slow)])
def test_a_null_group_is_found_in_state_that_has_none(lake, tmp_path, monkeypatch, key):
    monkeypatch.setattr(state_parts, "_ROWS_WORTH_INDEXING", 1000)
    monkeypatch.setattr(state_parts, "_PAGE_ROWS", 16)
    monkeypatch.setattr("lakehouse_assets.delta.scan.index_search._MOST_SHARE", 0)
    first = pl.DataFrame({"id": map(KEYS[key], range(3000)), "seq": 1, "n": -1, "x": 0.5})
    batches = [first, first[5:7].with_columns(seq=pl.Series([2, 7], dtype=first["seq"].dtype))]
    for rows in batches:
        deliver(tmp_path, rows)
        report = lake.refresh(totals, strategy="incremental")["gold.totals"]
    assert report.mode == "incremental"
    assert bag(lake.table(totals).scan()) == bag(totals.function(pl.concat(batches).lazy()))


@slow
def test_a_part_keeps_its_index_when_a_column_widens(lake, tmp_path, monkeypatch):
    monkeypatch.setattr(state_parts, "_ROWS_WORTH_INDEXING", 100)
    rows = pl.DataFrame({"id": range(200), "seq": 1}).cast({"id": pl.Int32})
    batches = [rows, pl.DataFrame({"id": [5, 2**40], "seq": 0})]
    for rows in batches:
        deliver(tmp_path, rows)
        lake.refresh(LATEST)
    large = [it for it in parts_of(lake, LATEST) if pq.read_metadata(it).num_rows == 200]
    assert [read_index(memoryview(it.read_bytes())).key for it in large] == [("id",)] * 2
    assert sorted(lake.table(LATEST).scan().collect()["id"]) == [*range(200), 2**40]
