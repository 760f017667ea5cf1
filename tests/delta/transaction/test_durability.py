import json
import os
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.store import LocalStore
from tests.tables import bag, by_delta_rs, files_under

ROWS = pl.DataFrame({"part": ["a", "a"], "id": [1, 2]})
VECTORS = {"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": "true"}


def test_a_file_that_cannot_be_synced_stops_the_commit(lake, monkeypatch):
    def fail(*_):
        raise OSError("Input/output error")

    table = lake.create("t", ROWS)
    before = files_under(table.uri)
    monkeypatch.setattr(LocalStore, "sync", fail)
    with pytest.raises(lh.LakehouseError, match="Input/output error"):
        table.append(ROWS)
    assert files_under(table.uri) == before


def test_compacted_files_are_synced_before_the_commit_appears(lake, monkeypatch):
    table = lake.create("t", ROWS)
    table.append(ROWS)
    before, synced, at_commit = files_under(table.uri), set(), set()
    fsync, link = os.fsync, os.link
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.add(os.fstat(fd).st_ino), fsync(fd)))
    monkeypatch.setattr(os, "link", lambda *paths: (at_commit.update(synced), link(*paths)))
    table.optimize()
    [packed] = set(Path(table.uri).glob("*.parquet")) - set(before)
    assert packed.stat().st_ino in at_commit


def test_files_and_their_folders_are_synced_before_the_commit_appears(lake, monkeypatch):
    table = lake.create("t", ROWS, partition_by=["part"], properties=VECTORS)
    before, synced, at_commit = files_under(table.uri), set(), set()
    fsync, link = os.fsync, os.link
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.add(os.fstat(fd).st_ino), fsync(fd)))
    monkeypatch.setattr(os, "link", lambda *paths: (at_commit.update(synced), link(*paths)))
    table.update(pl.col("id") == 1, set={"part": "b"})
    new = set(files_under(table.uri)) - set(before)
    assert {path.suffix for path in new} == {".parquet", ".bin", ".json"}
    for path in new:
        folders = [] if path.suffix == ".json" else [path.parent, Path(table.uri)]
        assert {each.stat().st_ino for each in [path, *folders]} <= at_commit, path
    assert Path(table.uri, "_delta_log").stat().st_ino in synced


@pytest.mark.parametrize("error", [OSError("500"), FileExistsError("its own write")], ids=str)
def test_commit_that_landed_but_was_answered_with_an_error_lands_once(lake, monkeypatch, error):
    table, create = lake.create("t", ROWS.clear()), LocalStore.create

    def falsely_fail(*arguments):
        create(*arguments)
        raise error

    monkeypatch.setattr(LocalStore, "create", falsely_fail)
    assert table.append(ROWS) == 1
    assert bag(by_delta_rs(table)) == bag(ROWS)


def test_commit_of_unknown_outcome_keeps_its_files(lake, monkeypatch):
    table, create, held = lake.create("t", ROWS.clear()), LocalStore.create, []

    def time_out(*arguments):
        held.append(arguments)
        raise TimeoutError

    monkeypatch.setattr(LocalStore, "create", time_out)
    with pytest.raises(lh.LakehouseError, match="the log does not show it"):
        table.append(ROWS)
    create(*held[0])
    assert bag(table.scan()) == bag(ROWS)


def test_torn_checkpoint_is_passed_over(lake):
    table = lake.create("t", ROWS, properties={"delta.checkpointInterval": "1"})
    table.append(ROWS)
    Path(table.uri, "_delta_log", f"{1:020}.checkpoint.parquet").write_bytes(b"PAR1")
    assert table.scan().collect().height == 4


def test_damaged_deletion_vector_is_an_error_and_not_a_wrong_row(lake):
    table = lake.create("t", ROWS, properties=VECTORS)
    table.delete(pl.col("id") == 1)
    (path,) = Path(table.uri).glob("*.bin")
    content = bytearray(path.read_bytes())
    content[-6] ^= 1
    path.write_bytes(content)
    with pytest.raises(lh.LakehouseError, match=r"deletion vector of .* damaged"):
        table.delete(pl.col("id") == 2)


def test_commit_times_rise_even_when_the_clock_falls(lake):
    with clock.using(lambda: 2_000):
        table = lake.create("t", ROWS)
    with clock.using(lambda: 1_000):
        table.append(ROWS)
    assert table.history()["timestamp"].dt.epoch("ms").to_list() == [2_000_001, 2_000_000]


def test_table_with_an_unknown_reader_feature_is_refused_by_name(lake):
    table = lake.create("t", ROWS)
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("timeWarp",))
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}
    Path(table.uri, "_delta_log", f"{1:020}.json").write_text(json.dumps(protocol))
    with pytest.raises(lh.LakehouseError, match="the feature timeWarp"):
        table.scan()
