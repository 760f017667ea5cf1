import os

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.ingest.files import landing
from lakehouse_assets.refresh.bronze.files import load, step
from lakehouse_assets.refresh.bronze.files.delivery_log import DeliveryLog
from tests.refresh.bronze.files.anywhere import MovedFiles
from tests.refresh.bronze.files.zones import RAW, TYPES, csv
from tests.tables import files_under


@pytest.mark.slow
class TestOnADisk(MovedFiles):
    UNCLEAR = "east/a.csv", "west/a.csv"


@pytest.mark.parametrize("to", ["done/day1.csv", "anything.csv", "day2.csv"])
def test_renamed_file_is_known_under_any_name(zone, to):
    zone.put("day1.csv", csv(1))
    zone.ids()
    zone.move("day1.csv", to)
    assert {it.mode for it in zone.lake.refresh(RAW).values()} == {"skip"}
    assert zone.ids() == [1]


@pytest.mark.parametrize("keeps_time", [False, True])
def test_next_dump_of_a_series_is_new_although_it_is_the_same(zone, keeps_time):
    zone.put("day1.csv", csv(1))
    zone.ids()
    zone.put("day2.csv", csv(1), seconds_later=0 if keeps_time else 60)
    zone.delete("day1.csv")
    assert zone.ids() == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("content", [csv(1), csv(1, 2)])
@pytest.mark.parametrize("names", [("york", "new_york"), ("new_town", "old_town")])
def test_next_file_in_an_emptied_inbox_is_new_although_its_name_is_alike(zone, names, content):
    zone.put(f"{names[0]}.csv", csv(1))
    zone.ids()
    zone.put(f"{names[1]}.csv", content)
    zone.delete(f"{names[0]}.csv")
    assert zone.ids().count(1) == 2


def test_part_that_snapshots_share_as_a_hard_link_is_new_in_each(zone):
    zone.put("1/part.csv", csv(1))
    for day in (2, 3):
        (zone.landing / str(day)).mkdir()
        os.link(zone.landing / f"{day - 1}/part.csv", zone.landing / f"{day}/part.csv")
        if day == 3:
            zone.delete("1/part.csv")
        assert zone.ids() == [1] * day


def test_second_download_of_a_file_loads_once(zone):
    zone.put("a.csv", csv(1))
    zone.put("a (1).csv", csv(1))
    assert zone.ids() == [1]
    zone.put("a (2).csv", csv(1))
    zone.ids()
    assert zone.ids() == [1]


def test_nothing_is_read_or_written_once_a_move_is_recorded(zone, tmp_path, monkeypatch):
    zone.put("a.csv", csv(1))
    zone.put("b.csv", csv(2))
    zone.ids()
    zone.move("a.csv", "done/a.csv")
    zone.ids()
    zone.ids()
    before = files_under(tmp_path)
    monkeypatch.delattr(landing, "open_file")
    assert zone.ids() == [1, 2]
    assert files_under(tmp_path) == before


def test_rotation_that_is_interrupted_doubles_nothing(zone, monkeypatch):
    def fail_on_rotated(source, file, *options, read=load.read_file):
        if file.name == "app.log.1":
            raise KeyboardInterrupt
        return read(source, file, *options)

    zone.put("app.log", csv(1))
    zone.ids()
    zone.put("app.log", csv(1, 2))
    zone.move("app.log", "app.log.1")
    zone.put("app.log", csv(3))
    with monkeypatch.context() as patch:
        patch.setattr(step, "_FILES_A_COMMIT", 1)
        patch.setattr(load, "read_file", fail_on_rotated)
        with pytest.raises(KeyboardInterrupt):
            zone.ids()
    assert zone.ids() == [1, 2, 3]


def test_rotated_log_gives_its_last_lines_before_the_new_log(zone):
    latest = lh.silver(RAW, name="t", write=lh.Upsert("id"))(lambda it: it.select("id", "n"))
    zone.put("app.log", "id,n\n1,1\n")
    zone.ids(latest)
    zone.put("app.log", "id,n\n1,1\n1,2\n")
    zone.move("app.log", "app.log.1")
    zone.put("app.log", "id,n\n1,3\n")
    zone.ids(latest)
    assert zone.rows(latest, "n") == [(3,)]
    assert zone.rows(RAW, "_delivery", "n") == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize("is_recorded", [False, True])
def test_restored_file_that_has_moved_is_not_delivered_again(zone, is_recorded):
    for key in (1, 2):
        zone.put(f"{key}.csv", csv(key))
        zone.ids()
    for key in (1, 2):
        zone.move(f"{key}.csv", f"done/{key}.csv")
    if is_recorded:
        zone.ids()
    zone.lake.table(RAW).restore(0)
    assert zone.ids() == zone.ids(RAW) == [1, 2]


@pytest.mark.parametrize("stays", [False, True])
def test_erasure_forgets_a_name_unless_its_file_is_still_landed(zone, tmp_path, stays):
    raw = lh.bronze("raw", lh.Files("**/*.csv"))
    zone.put("other.csv", "id\nbob\n")
    zone.put("ann@example.com.csv", "id\nann@example.com\n")
    zone.ids(raw)
    zone.copy("ann@example.com.csv", "done/ann@example.com.csv" if stays else "../kept.csv")
    zone.delete("ann@example.com.csv")
    zone.lake.erase(raw, where=pl.col("id") == "ann@example.com")
    assert zone.ids(raw) == ["bob"]
    parts = (tmp_path / "lake").rglob("*.parquet")
    assert any("ann@" in str(pl.read_parquet(it).rows()) for it in parts) == stays


def test_files_are_numbered_by_modification_time_if_that_is_declared(zone):
    for key, name in enumerate(("c", "a", "b")):
        zone.put(f"{name}.csv", csv(key))
    zone.ids(lh.bronze("raw", lh.Files("*.csv", schema=TYPES, order="modified")))
    assert zone.rows(RAW, "_delivery", "_file") == [(1, "c.csv"), (2, "a.csv"), (3, "b.csv")]


def test_marker_is_recorded_once_its_folder_has_no_file_waiting(zone):
    raw = lh.bronze("raw", lh.Files("**/*.csv", skip_bad_files=True))

    def markers():
        zone.lake.refresh(raw)
        return DeliveryLog.of(zone.lake._runner.snapshot(raw)).markers

    zone.put("1/a.csv", csv(1))
    zone.put("2/a.csv", csv(2) + "1,2,3\n")
    zone.put("2/_SUCCESS", "")
    assert markers() == set()
    zone.put("1/_SUCCESS", "")
    assert markers() == {"1"}
    zone.put("2/a.csv", csv(2))
    assert markers() == {"1", "2"}
