"""What a process remembers of a log never stands in for a log that has taken another course."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.caching import SharedCache
from tests.tables import bag, by_delta_rs, expire_log


def one(number):
    return pl.DataFrame({"id": [number]})


def ids(table):
    return sorted(table.scan().collect()["id"])


def test_known_table_is_advanced_without_parsing_anything_again(lake, monkeypatch):
    table = lake.create("t", one(0))
    ids(table)
    for name in ("checkpoint", "_parse"):
        monkeypatch.setattr(Log, name, None)
    for number in range(1, 13):
        lake.table("t").append(one(number))
    assert ids(table) == list(range(13))


@pytest.mark.parametrize("versions", [1, 3, 5])
def test_recreated_table_is_not_taken_for_the_old_one(lake, tmp_path, versions):
    with clock.using(lambda: 1_000):
        table = lake.create("t", one(0))
        for number in (1, 2):
            table.append(one(number))
        other = lake.create(tmp_path / "other", one(10))
        for number in range(11, 10 + versions):
            other.append(one(number))
    assert ids(table) == [0, 1, 2]
    shutil.rmtree(table.uri)
    shutil.move(other.uri, table.uri)
    assert ids(table) == list(range(10, 10 + versions))


def test_backup_from_before_the_known_checkpoint_is_read_as_it_is(lake, tmp_path):
    table = lake.create("t", one(0), properties={"delta.checkpointInterval": "2"})
    shutil.copytree(table.uri, tmp_path / "backup")
    for number in (1, 2, 3):
        table.append(one(number))
    assert ids(table) == [0, 1, 2, 3]
    shutil.rmtree(table.uri)
    shutil.copytree(tmp_path / "backup", table.uri)
    assert table.append(one(7)) == 1
    assert ids(table) == [0, 7]


def test_expired_commits_are_not_served_from_memory(lake):
    table = lake.create("t", one(0))
    for number in (1, 2):
        table.append(one(number))
    assert table.changes(1).collect().height == 2
    expire_log(table)
    with pytest.raises(lh.LakehouseError, match="no longer reaches back"):
        table.changes(1)
    assert bag(table.scan()) == bag(by_delta_rs(table))


def test_gap_in_a_known_log_is_reported_as_in_a_new_process(lake):
    table = lake.create("t", one(0))
    for number in (1, 2):
        table.append(one(number))
    ids(table)
    Path(table.uri, "_delta_log", f"{1:020}.json").unlink()
    with pytest.raises(lh.LakehouseError, match="the log has a gap"):
        table.scan()


@pytest.mark.parametrize("pointer", ['{"version": 90}', "[", '{"version": null}'])
def test_wrong_pointer_to_the_last_checkpoint_is_passed_over(lake, tmp_path, pointer):
    table = lake.create("t", one(0))
    Path(table.uri, "_delta_log", "_last_checkpoint").write_text(pointer)
    assert ids(lake.table(shutil.copytree(table.uri, tmp_path / "unseen"))) == [0]


def test_memory_keeps_what_was_last_used_within_its_capacity():
    cache = SharedCache(capacity=10)
    for key in "abc":
        cache.put(key, key, 4)
        cache.get("a")
    cache.put("d", "d", 11)
    assert [cache.get(key) for key in "abcd"] == ["a", None, "c", None]
