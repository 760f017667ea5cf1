"""Snapshots in parts, out of order, and as a history."""

import random
from datetime import date
from itertools import groupby

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.refresh.streaming.snapshots.grouping import are_numbered_parts, folder_of
from tests.tables import land, rows_of

RAW = lh.bronze("raw", lh.Files("**/*.csv", schema={"id": pl.Int64, "at": pl.Int64}))
BY_FOLDER = lh.Upsert("id", snapshot="folder")
RUNS = "f47ac10b-58cc-4372-a567-0e02b2c3d479", "16fd2706-8baf-433b-82eb-8c7fada847da"
slow = pytest.mark.slow


def declared(write, name="t", raw=RAW, **options):
    columns = ("id", "v", *write.sequence_by)
    return lh.silver(raw, name=name, write=write, **options)(lambda it: it.select(columns))


def history(sequence="_delivery", snapshot=True, **options):
    write = lh.Scd2("id", sequence_by=sequence, snapshot=snapshot, exclude=sequence)
    return declared(write, **options)


@pytest.fixture
def put(tmp_path):
    def put(name, *rows):
        lines = ["id,v,at", *(row if row.count(",") > 1 else f"{row},0" for row in rows)]
        if name.endswith("_SUCCESS"):
            return land(tmp_path, name, "")
        return land(tmp_path, f"{name}.csv", "".join(f"{line}\n" for line in lines))

    return put


def refreshed(lake, table):
    lake.refresh(table)
    assert "equal" in lake.verify(table)[table.name]
    assert lake.plan(table)[table.name].mode == "skip"
    return rows_of(lake, table.name)


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("2026/03/01/part-0.csv", "2026/03/01"),
        ("2026-03-01/eu/part-0.csv", "2026-03-01"),
        ("2026-03-01/born=1990-01-01/part-0.csv", "2026-03-01"),
        ("t/date=2026-03-01/region=eu/shop=7/part-0.csv", "t/date=2026-03-01"),
        ("year=2026/month=3/day=1/hour=7/region=eu/0.csv", "year=2026/month=3/day=1/hour=7"),
        ("current/region=eu/part-0.csv", "current"),
        ("part-0.csv", ""),
    ],
)
def test_partitions_belong_to_the_folder_above_them(name, folder):
    assert folder_of(name) == folder


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (
            f"part-00000-{RUNS[0]}-c000.snappy.parquet",
            f"part-00001-{RUNS[0]}-c000.snappy.parquet",
            True,
        ),
        ("0000_part_00", "0000_part_01", True),
        ("data_0_0_0.csv.gz", "data_0_1_0.csv.gz", True),
        ("all_1_of_3.csv", "all_2_of_3.csv", True),
        ("1/part-0.csv", "2/part-1.csv", False),
        ("export_1.csv", "export_2.csv", False),
    ],
)
def test_parts_are_known_by_their_names(one, other, expected):
    assert are_numbered_parts(one, other) == expected


@pytest.mark.parametrize(
    ("names", "is_split"),
    [
        (["d/part-0", "d/part-1"], False),
        pytest.param(["d/part-1", "d/part-0"], True, marks=slow),
        pytest.param(["2026-03-01/eu", "2026-03-01/us"], True, marks=slow),
        pytest.param(["d/region=eu/all", "d/region=us/all"], False, marks=slow),
    ],
)
def test_parts_under_snapshot_true_stop_until_folder_is_declared(lake, put, names, is_split):
    by_file = declared(lh.Upsert("id", snapshot=True))
    put(names[0], "1,a")
    if is_split:
        lake.refresh(by_file)
    put(names[1], "2,a")
    with pytest.raises(lh.RefreshError, match=r'silver\.t: .*snapshot="folder"'):
        lake.refresh(by_file)
    assert refreshed(lake, declared(BY_FOLDER)) == [(1, "a"), (2, "a")]


@slow
def test_a_folder_waits_for_the_marker_that_earlier_ones_had(lake, put):
    table = declared(BY_FOLDER)
    put("day1/part-0", "1,a", "2,a", "3,a")
    put("day1/_SUCCESS")
    lake.refresh(table)
    put("day2/part-0", "1,b")
    assert "day2/ waits for a _SUCCESS" in lake.refresh(table)["silver.t"].warnings[0]
    put("day2/part-1", "2,a")
    assert refreshed(lake, table) == [(1, "a"), (2, "a"), (3, "a")]
    put("day2/_SUCCESS")
    assert refreshed(lake, table) == [(1, "b"), (2, "a")]
    changes = lake.table("silver.t").changes(1).collect()
    assert set(changes["id"]) == {1, 3}


@slow
def test_a_part_may_be_empty_rewritten_or_late_in_a_moved_folder(lake, put, tmp_path):
    table = declared(BY_FOLDER)
    put("day1/part-0", "1,a", "2,a")
    put("day1/part-1", "3,a")
    put("day1/part-2")
    lake.refresh(table)
    put("day1/part-0", "1,b")
    assert refreshed(lake, table) == [(1, "b"), (3, "a")]
    (tmp_path / "landing/done").mkdir()
    (tmp_path / "landing/day1").rename(tmp_path / "landing/done/day1")
    lake.refresh(table)
    put("done/day1/part-3", "4,a")
    assert refreshed(lake, table) == [(1, "b"), (3, "a"), (4, "a")]


@slow
@pytest.mark.parametrize("ids", [("", ""), RUNS], ids=["same names", "as Spark names them"])
def test_a_folder_that_is_written_over_is_a_new_snapshot(lake, put, ids):
    table = history(snapshot="folder")
    parts = [put(f"current/part-{n}-{ids[0]}", f"{n},a") for n in range(2)]
    lake.refresh(table)
    for path in parts:
        path.unlink()
    put(f"current/part-0-{ids[1]}", "0,b")
    assert refreshed(lake, table) == [(0, "a", 1, 3), (0, "b", 3, None), (1, "a", 1, 3)]


@slow
def test_a_part_that_left_a_rewritten_folder_must_be_delivered_again(lake, put):
    table = declared(BY_FOLDER)
    put("day1/part-0", "1,a")
    part = put("day1/part-1", "2,a")
    lake.refresh(table)
    part.unlink()
    put("day1/part-0", "1,b")
    with pytest.raises(lh.RefreshError, match=r"part-1.csv had left it.*empty if it does not"):
        lake.refresh(table)
    put("day1/part-1")
    assert refreshed(lake, table) == [(1, "b")]


@pytest.mark.parametrize(
    "table",
    [declared(lh.Upsert("id", snapshot=True)), pytest.param(history(), marks=slow)],
    ids=["upsert", "history"],
)
def test_a_late_older_snapshot_changes_nothing(lake, put, table):
    put("all_2026-03-02", "1,b", "2,b")
    before = refreshed(lake, table)
    put("all_2026-03-01", "1,a", "3,a")
    assert refreshed(lake, table) == before
    assert lake.table("silver.t").changes(1).collect().is_empty()


@slow
def test_a_snapshot_that_grew_is_whole_and_new(lake, put):
    put("all", "1,a")
    lake.refresh(history())
    put("all", "1,a", "2,a")
    assert refreshed(lake, history()) == [(1, "a", 1, None), (2, "a", 2, None)]


def test_a_history_closes_what_left_and_reopens_what_returns(lake, put):
    for day, rows in enumerate([["1,a", "2,a"], ["1,a"], ["1,b", "2,a"]]):
        put(f"{day}", *rows)
        report = lake.refresh(history())["silver.t"]
    assert (report.rows_added, report.rows_removed) == (3, 1)
    expected = [(1, "a", 1, 3), (1, "b", 3, None), (2, "a", 1, 2), (2, "a", 3, None)]
    assert refreshed(lake, history()) == expected


@slow
def test_rows_that_carry_their_own_time_leave_at_the_snapshot_s_latest(lake, put):
    dumps = [
        ["1,a,10", "2,a,5", "3,a,30"],
        ["1,b,20", "3,a,30"],
        ["1,b,20", "2,a,5"],
        ["1,b,20", "2,c,40"],
    ]
    for day, rows in enumerate(dumps):
        put(f"{day}", *rows)
        lake.refresh(history("at"))
    assert refreshed(lake, history("at")) == [
        *[(1, "a", 10, 20), (1, "b", 20, None)],
        *[(2, "a", 31, 40), (2, "a", 5, 30), (2, "c", 40, None)],
        (3, "a", 30, 31),
    ]


@slow
def test_a_sequence_with_no_next_value_asks_for_a_type(lake, tmp_path):
    def table(**options):
        return history("at", raw=lh.bronze("raw", lh.Files("*.csv", **options)))

    land(tmp_path, "1.csv", "id,v,at\n1,a,2026-03-01\n2,a,2026-03-05\n")
    land(tmp_path, "2.csv", "id,v,at\n1,a,2026-03-01\n")
    with pytest.raises(lh.RefreshError, match=r"no next value.*schema"):
        lake.refresh(table())
    assert refreshed(lake, table(schema={"at": pl.Date})) == [
        ("1", "a", date(2026, 3, 1), None),
        ("2", "a", date(2026, 3, 5), date(2026, 3, 6)),
    ]


@slow
def test_a_snapshot_whose_rows_go_back_in_time_asks_for_the_order(lake, put):
    put("b", "1,b,2")
    lake.refresh(history("at"))
    put("a", "1,a,1")
    with pytest.raises(lh.RefreshError, match=r"goes back.*order="):
        lake.refresh(history("at"))
    raw = lh.bronze("raw", lh.Files("**/*.csv", schema=RAW.source.schema, order="name"))
    assert refreshed(lake, history("at", raw=raw)) == [(1, "a", 1, 2), (1, "b", 2, None)]


@slow
def test_a_history_whose_snapshots_have_left_bronze_is_not_rewritten_unasked(lake, put):
    table = history("at")
    put("2026-03-02", "1,a,2", "2,a,2")
    put("2026-03-03", "1,a,3")
    before = refreshed(lake, table)
    lake.sql("DELETE FROM bronze.raw WHERE _delivery = 1")
    put("2026-03-01", "1,b,1")
    with pytest.raises(lh.RefreshError, match=r"have left bronze\.raw.*force"):
        lake.refresh(table)
    with pytest.raises(lh.LakehouseError, match="cannot be rebuilt"):
        lake.refresh(table, reset=["silver.t"])
    assert rows_of(lake, "silver.t") == before
    lake.refresh(table, reset=["silver.t"], force=True)
    assert rows_of(lake, "silver.t") == [(1, "a", 3, None), (1, "b", 1, 3)]


@slow
def test_verify_finds_a_row_that_a_snapshot_should_have_closed(lake, put):
    put("1", "1,a", "2,a")
    put("2", "1,a")
    lake.refresh(history())
    lake.sql("UPDATE silver.t SET valid_to = NULL")
    with pytest.raises(lh.VerifyError):
        lake.verify(history())


def spans(dumps, key):
    """Each run of one value, as (key, value, first day, day after the last or None)."""
    values = [(day, dump.get(key)) for day, dump in enumerate(dumps, 1)]
    runs = [next(run) for _, run in groupby(values, lambda it: it[1])]
    ends = [*(day for day, _ in runs[1:]), None]
    return [(key, value, day, end) for (day, value), end in zip(runs, ends, strict=True) if value]


@slow
@pytest.mark.parametrize("seed", range(4))
def test_folders_equal_the_source_however_their_parts_come(lake, put, seed):
    chance, dumps, files = random.Random(seed), [], []
    for day in range(1, 5):
        keys = [0, *chance.sample(range(1, 5), 2)]
        dumps.append({key: chance.choice("aab") for key in keys})
        for part in range(2):
            rows = [f"{key},{dumps[-1][key]},{day}" for key in keys[part::2]]
            files.append((day + chance.uniform(0, 2.5), f"2026-03-0{day}/part-{part}", rows))
    latest, dated = declared(BY_FOLDER), history("at", "folder", name="dated")
    for _, name, rows in sorted(files):
        put(name, *rows)
        lake.refresh(RAW, *(it for it in (latest, dated) if chance.random() < 0.7))
    assert refreshed(lake, latest) == sorted(dumps[-1].items())
    expected = [row for key in range(5) for row in spans(dumps, key)]
    assert refreshed(lake, dated) == sorted(expected, key=repr)


@slow
def test_folders_that_may_be_parts_stop_until_a_marker_joins_them(lake, put):
    put("export_9/eu/all", "1,a")
    put("export_9/us/all", "2,a")
    with pytest.raises(lh.RefreshError, match=r"share no key.*_SUCCESS"):
        lake.refresh(declared(BY_FOLDER))
    put("export_9/_SUCCESS")
    assert refreshed(lake, declared(BY_FOLDER)) == [(1, "a"), (2, "a")]


@slow
def test_a_corrected_snapshot_of_an_earlier_date_does_not_become_the_newest(lake, put):
    put("2026-03-01", "1,a,1", "2,a,1")
    put("2026-03-02", "1,b,2")
    lake.refresh(history("at"))
    put("2026-03-01", "1,c,1")
    assert refreshed(lake, history("at")) == [(1, "b", 2, None), (1, "c", 1, 2)]
