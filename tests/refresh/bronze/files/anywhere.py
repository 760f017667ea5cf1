"""What holds of files that move, on a disk and in a bucket alike."""

import gzip
import re

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.refresh.bronze.files.zones import RAW, TYPES, csv, silver


class MovedFiles:
    @pytest.mark.parametrize(
        "to",
        [
            "done/sales.csv",
            "in/2026/sales.csv",
            "cold/sales.csv",
            "archive/2026-03-01/sales.csv",
            "archive/20260301.csv",
            "in/sales.csv.done",
            "in/sales_20260301.csv",
        ],
    )
    def test_moved_file_loads_once_and_frees_its_path(self, zone, to):
        zone.put("in/sales.csv", csv(1))
        assert zone.ids() == [1]
        zone.move("in/sales.csv", to)
        assert zone.ids(RAW) == [1]
        assert zone.lake.plan(RAW)["bronze.raw"].reason == "No file is new."
        zone.put("in/sales.csv", csv(1))
        assert zone.ids() == [1, 1]

    @pytest.mark.parametrize("was_loaded", [False, True])
    def test_move_that_is_seen_as_two_copies_loads_once(self, zone, was_loaded):
        zone.put("sales.csv", csv(1, 2))
        if was_loaded:
            zone.ids()
        zone.put("done/sales.csv", csv(1, 2)[:-3])
        assert zone.ids() == [1, 2]
        zone.copy("sales.csv", "done/sales.csv")
        assert zone.ids() == [1, 2]
        zone.delete("sales.csv")
        assert zone.ids() == [1, 2]

    def test_each_day_may_be_moved_over_the_last(self, zone):
        for day in (csv(1), csv(1, 2), csv(1, 2), csv(3)):
            zone.put("sales.csv", day)
            zone.ids()
            zone.move("sales.csv", "done/sales.csv")
            found = zone.ids()
        assert found == [1, 1, 1, 2, 2, 3]

    @pytest.mark.parametrize("deletes", [False, True])
    @pytest.mark.parametrize(
        "names",
        [
            ("day1.csv", "day2.csv", "day3.csv", "day4.csv"),
            ("01/data.csv", "02/data.csv", "03/data.csv", "04/data.csv"),
            ("mon.csv", "tue.csv", "wed.csv", "thu.csv"),
            ("all.csv", "all.1.csv", "all.2.csv", "all.3.csv"),
            ("all.csv", "all (1).csv", "all (2).csv", "all_3.csv"),
        ],
    )
    def test_dump_that_goes_back_or_repeats_is_a_new_delivery(self, zone, names, deletes):
        for at, (name, key) in enumerate(zip(names, (1, 2, 1, 1), strict=True)):
            zone.put(name, csv(key))
            if at and deletes:
                zone.delete(names[at - 1])
            zone.lake.refresh(RAW)
        assert zone.ids() == [1, 1, 1, 2]

    def test_equal_files_of_other_folders_all_load(self, zone):
        for name in ("east/a.csv", "west/a.csv", "west/b.csv"):
            zone.put(name, csv(1))
            zone.lake.refresh(RAW)
        assert zone.ids() == [1, 1, 1]

    @pytest.mark.parametrize("is_split", [False, True])
    @pytest.mark.parametrize(
        "names",
        [
            ("sales.csv", "west/sales.csv"),
            ("east/sales.csv", "west/done/sales.csv"),
            ("east/in/sales.csv", "west/sales.csv"),
            ("town.csv", "old_town.csv"),
            ("orders.csv", "orders_completed.csv"),
        ],
    )
    def test_equal_file_that_only_resembles_an_archive_loads(self, zone, names, is_split):
        for name in names:
            zone.put(name, csv(1))
            if is_split:
                zone.lake.refresh(RAW)
        assert zone.ids() == [1, 1]

    @pytest.mark.parametrize("way", ["rename", "copy and truncate", "compress"])
    def test_rotated_log_gives_each_line_once(self, zone, way):
        ending = ".gz" if way == "compress" else ""
        for turn in range(3):
            first = turn * 3
            zone.put("app.log", csv(first))
            assert zone.ids() == [*range(first + 1)]
            zone.put("app.log", csv(first, first + 1))
            zone.ids()
            zone.put("app.log", whole := csv(first, first + 1, first + 2))
            for older in range(turn, 0, -1):
                zone.move(f"app.log.{older}{ending}", f"app.log.{older + 1}{ending}")
            if way == "compress":
                zone.put("app.log.1.gz", gzip.compress(whole.encode()))
            else:
                (zone.move if way == "rename" else zone.copy)("app.log", "app.log.1")
        zone.put("app.log", csv())
        assert zone.ids() == [*range(9)]

    def test_pattern_may_change_between_relative_and_absolute(self, zone):
        for name in ("1", "2", "3"):
            zone.put(f"{name}.csv", csv(int(name)))
        zone.ids()
        zone.put("2.csv", csv(2, 4))
        zone.put("3.csv", csv(3))
        absolute = lh.bronze("raw", lh.Files(f"{zone.landing}/*.csv", schema=TYPES))
        assert zone.ids(silver(lh.Append(), absolute)) == [1, 2, 3, 4]
        assert zone.ids() == [1, 2, 3, 4]

    def test_file_met_halfway_leaves_only_whole_rows(self, zone):
        zone.put("a.csv", csv(1, 2)[:-2])
        zone.ids()
        zone.put("a.csv", csv(1, 2, 3))
        zone.ids()
        assert zone.rows("silver.t", "id", "n") == [(1, 100), (2, 200), (3, 300)]

    def test_file_in_another_partition_folder_is_new(self, zone):
        zone.put("shop=east/a.csv", csv(1))
        zone.ids()
        zone.delete("shop=east/a.csv")
        zone.put("shop=west/a.csv", csv(1))
        zone.ids()
        assert zone.rows(RAW, pl.col("shop")) == [("east",), ("west",)]

    @pytest.mark.parametrize("is_new", [False, True])
    def test_twin_of_a_vanished_file_stops_until_it_is_settled(self, zone, is_new):
        old, new = self.UNCLEAR
        zone.put(old, csv(1))
        zone.ids()
        zone.copy(old, new)
        zone.delete(old)
        with pytest.raises(lh.RefreshError, match=f"{new} has the very bytes of {old}") as stop:
            zone.ids()
        if is_new:
            zone.copy(new, old)
            zone.ids()
            zone.delete(old)
        else:
            zone.move(new, re.findall(r"move it to (\S+),", str(stop.value))[0])
        assert zone.ids() == [1] * (1 + is_new)
