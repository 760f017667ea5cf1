"""A table with no deletion vectors rewrites a file for each changed row, so its files are small."""

from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from lakehouse_assets.delta.transaction import writing
from tests.tables import bag, by_delta_rs

SOURCE = lh.external("source.numbers")
TUNED = "lakehouse.tuneFileSizesForRewrites"
TARGET = 50_000


@pytest.fixture
def source(lake, monkeypatch):
    monkeypatch.setattr(writing, "_REWRITTEN_FILE_BYTES", TARGET)
    rows = pl.select(id=pl.int_range(40_000)).with_columns(value=pl.col("id").hash() // 4)
    vectors = {"delta.enableDeletionVectors": "true", "delta.enableChangeDataFeed": "true"}
    return lake.create(SOURCE.name, rows.cast(pl.Int64), properties=vectors)


def copy(**options):
    return lh.gold(SOURCE, name="copy", **options)(lambda rows: rows)


def written_for_one_row(lake, view, key):
    before = set(Path(lake.table(view).uri).rglob("*.parquet"))
    lake.table(SOURCE).update(pl.col("id") == key, set={"value": 0})
    assert lake.refresh(view)[view.name].mode == "incremental"
    return sum(
        it.stat().st_size for it in {*Path(lake.table(view).uri).rglob("*.parquet")} - before
    )


def sizes(lake, view):
    return [Path(it).stat().st_size for it in DeltaTable(lake.table(view).uri).file_uris()]


@pytest.mark.parametrize("options", [{}, {"keys": ["id"]}, {"cluster_by": "id"}])
def test_one_changed_row_rewrites_one_small_file_also_after_compaction(lake, source, options):
    view = copy(**options)
    lake.refresh(view)
    for key in (5, 20_000):
        assert written_for_one_row(lake, view, key) < 1.6 * TARGET
    lake.table(view).optimize()
    assert written_for_one_row(lake, view, 30_000) < 1.6 * TARGET
    assert bag(by_delta_rs(lake.table(view))) == bag(source.scan())
    assert DeltaTable(lake.table(view).uri).protocol().min_reader_version == 1


def test_view_with_large_files_pays_once(lake, source):
    lake.refresh(copy(properties={TUNED: "false"}))
    assert len(sizes(lake, copy())) == 1
    assert lake.refresh(copy())["gold.copy"].mode == "skip"
    assert written_for_one_row(lake, copy(), 5) > 5 * TARGET
    assert written_for_one_row(lake, copy(), 20_000) < 1.6 * TARGET
    assert bag(by_delta_rs(lake.table(copy()))) == bag(source.scan())


def test_files_grow_with_a_table_that_would_have_too_many(lake, source, monkeypatch):
    monkeypatch.setattr(writing, "_REWRITTEN_FILES", 1)
    lake.refresh(copy())
    assert max(sizes(lake, copy())) > 2.5 * TARGET


@pytest.mark.parametrize(
    "options", [{"deletion_vectors": True}, {"properties": {"delta.targetFileSize": 10**7}}]
)
def test_deletion_vectors_or_a_stated_size_keep_files_large(lake, source, options):
    lake.refresh(copy(**options))
    assert len(sizes(lake, copy())) == 1
