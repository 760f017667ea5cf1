"""Bronze tables that f478752 wrote load nothing twice, and miss nothing."""

import os

import pytest

import lakehouse_assets as lh
from tests.compatibility.files import FILES, put_times, tables
from tests.compatibility.test_stored import unpacked
from tests.refresh.bronze.files.zones import Disk

LOADED = [(1, "a"), (2, "b"), (3, "c"), (4, "d"), (5, "ha"), (6, "café"), (7, "g")]
JOINED = [(20, "t"), (21, "u"), (22, None), (None, "name")]


@pytest.fixture(params=["stamped", "tagged"])
def name(request):
    return request.param


@pytest.fixture
def zone(tmp_path):
    unpacked("format-1-files", tmp_path)
    put_times(tmp_path)
    return Disk(tmp_path)


def refreshed(zone, name, **options):
    raw, table = tables(name, **options)
    zone.lake.refresh(table)
    assert zone.rows(raw, "id", "name") == zone.rows(table, "id", "name")
    return sorted(it for it in zone.rows(table, "id", "name") if it not in JOINED)


def test_files_that_are_as_they_were_or_only_touched_are_not_loaded(zone, name):
    os.utime(zone.landing / "latin.csv")
    assert refreshed(zone, name) == LOADED
    assert [zone.lake.table(it).version for it in tables(name)] == [0, 0]


@pytest.mark.parametrize("has_loaded_since", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_files_may_move_grow_and_be_rewritten(zone, name, has_loaded_since):
    zone.put("new.csv", "id,name\n8,h\n")
    if has_loaded_since:
        refreshed(zone, name)
    zone.move("sales.csv", "done/sales.csv")
    zone.move("latin.csv", "done/latin.csv")
    zone.put("log.csv", FILES["log.csv"] + b"9,i\n")
    zone.move("log.csv", "log.1.csv")
    zone.put("log.csv", "id,name\n10,j\n")
    zone.put("lines.jsonl", FILES["lines.jsonl"] + b'{"id": 11, "name": "k"}\n')
    zone.put("empty.csv", "id,name\n12,l\n")
    zone.put("day1.csv", "id,name\n1,z\n")
    zone.put("day2.csv", FILES["day1.csv"])
    added = [(1, "a"), (1, "z"), (8, "h"), (9, "i"), (10, "j"), (11, "k"), (12, "l")]
    assert refreshed(zone, name) == refreshed(zone, name) == sorted(LOADED + added)


def test_half_row_is_replaced_once_its_file_is_whole(zone, name):
    raw, table = tables(name)
    zone.put("half.csv", FILES["half.csv"] + b"lf\n")
    with pytest.raises(lh.RefreshError, match=rf"half\.csv.*--reset silver\.{name}"):
        zone.lake.refresh(table)
    zone.lake.refresh(table, reset=[table])
    assert refreshed(zone, name) == [(5, "half") if it[0] == 5 else it for it in LOADED]
    assert (5, 2) in zone.rows(raw, "id", "_row")


def test_rows_count_on_although_a_repeated_header_is_no_row_any_more(zone, name):
    raw, _ = tables(name)
    zone.put("joined.csv", FILES["joined.csv"] + b"v\n23,w\n")
    zone.lake.refresh(raw)
    rows = zone.lake.table(raw).scan().filter(_file="joined.csv").sort("_row").collect()
    assert rows["name"].to_list() == ["t"] * 60 + ["name", "u", "v", "w"]
    assert rows["_row"].to_list() == [*range(1, 65)]


def test_file_in_a_guessed_code_page_grows_once_that_is_declared(zone, name):
    zone.put("latin.csv", FILES["latin.csv"] + "8,thé\n".encode("cp1252"))
    with pytest.raises(lh.RefreshError, match=r"latin\.csv.*encoding="):
        refreshed(zone, name)
    assert refreshed(zone, name, encoding="cp1252") == [*LOADED, (8, "thé")]
