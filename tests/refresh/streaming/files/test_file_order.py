"""Which file came last: told by names, times and `order=`, or else asked for."""

import os
import random

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.ingest.names.file_order import name_key, orders_by_name
from tests.tables import land, rows_of

TYPES = {"id": pl.Int64, "at": pl.Int64}
UUIDS = "f47ac10b-58cc-4372-a567-0e02b2c3d479", "16fd2706-8baf-433b-82eb-8c7fada847da"
slow = pytest.mark.slow


def declared(write, order=None, columns=("id", "v"), name="t"):
    raw = lh.bronze("raw", lh.Files("**/*.csv", schema=TYPES, order=order))
    return lh.silver(raw, name=name, write=write)(lambda it: it.select(columns))


def put(folder, name, minute, *rows):
    path = land(folder, f"{name}.csv", "".join(f"{row}\n" for row in ["id,v,at", *rows]))
    os.utime(path, (1_800_000_000 + 60 * minute,) * 2)


def verified(lake, table):
    assert "equal" in lake.verify(table)[table.name]
    return rows_of(lake, table.name)


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("export_9.csv", "export_10.csv"),
        ("export_9 (1).csv", "export_10.csv.gz"),
        ("export (9).csv", "export (10).csv"),
        ("us_2026-03-01.csv", "eu_2026-03-02.csv"),
        ("year=2026/month=9/day=30/a.csv", "year=2026/month=10/day=1/a.csv"),
        (f"20260301T0930-{UUIDS[0]}.json", f"20260301T1000-{UUIDS[1]}.json"),
        ("31-01-2026.csv", "01-02-2026.csv"),
        ("01-02-2026_10.csv", "01-03-2026_09.csv"),
        ("Dec2025.csv", "Jan2026.csv"),
        ("01feb2026.csv", "02feb2026.csv"),
        ("000009.csv", "00000a.csv"),
    ],
)
def test_names_that_give_an_order(older, newer):
    assert (orders_by_name(older, newer), orders_by_name(newer, older)) == ({True}, {False})


@pytest.mark.parametrize(
    "names",
    [
        UUIDS,
        ("9f86d081", "2c26b46b"),
        ("9f86d0", "2c26b4"),
        ("01-02-2026", "02-01-2026"),
        ("dec", "jan"),
        ("fri", "mon"),
    ],
)
def test_names_that_can_be_read_either_way(names):
    assert orders_by_name(*names) == {True, False}


def test_dms_s_full_load_sorts_before_its_changes():
    names = ["LOAD00000009.csv", "LOAD0000000A.csv", "2026/20260301-101500123.csv"]
    assert sorted({*names}, key=lambda it: name_key(it, "dms")) == names


@pytest.mark.parametrize(
    ("older", "newer", "minutes"),
    [
        ("prices_jan", "prices_feb", 5),
        pytest.param("prices_jan", "prices_feb", 0, marks=slow),
        pytest.param(*UUIDS, 5, marks=slow),
        pytest.param("31-01-2026", "01-02-2026", 5, marks=slow),
        pytest.param("b", "a", 5, marks=slow),
    ],
)
def test_a_doubtful_order_stops_until_it_is_declared(lake, tmp_path, older, newer, minutes):
    put(tmp_path, older, 0, "1,old,0", "2,old,0")
    put(tmp_path, newer, minutes, "1,new,0")
    with pytest.raises(lh.RefreshError, match=r'silver\.t: .*which came last.*order="modified"'):
        lake.refresh(declared(lh.Upsert("id")))
    for path in (tmp_path / "landing").iterdir():
        path.unlink()
    table = declared(lh.Upsert("id"), "modified")
    lake.refresh(table)
    assert verified(lake, table) == [(1, "new" if minutes else "old"), (2, "old")]


@slow
@pytest.mark.parametrize(
    "write",
    [
        lh.Upsert("id", sequence_by="at"),
        lh.Upsert("id", sequence_by="_delivery"),
        lh.Upsert("id", sequence_by=["_delivery", "_row"]),
        lh.Upsert("id", sequence_by="_ingested_at"),
        lh.Upsert("id", snapshot=True),
        lh.Upsert("id", sequence_by="_delivery", snapshot=True),
        lh.Scd2("id", sequence_by="at"),
        lh.Scd2("id", sequence_by="_delivery"),
        lh.Scd2("id", sequence_by="_delivery", snapshot=True),
    ],
)
def test_a_sequence_that_ties_or_counts_arrivals_does_not_settle_the_order(lake, tmp_path, write):
    put(tmp_path, "prices_jan", 0, "1,old,0")
    put(tmp_path, "prices_feb", 5, "1,new,0")
    columns = ("id", "v", *write.sequence_by)
    with pytest.raises(lh.RefreshError, match="order="):
        lake.refresh(declared(write, None, columns))
    lake.refresh(table := declared(write, "modified", columns))
    rows = verified(lake, table)
    if isinstance(write, lh.Scd2) and write.sequence_by == ("_delivery",):
        assert rows == [(1, "new", 2, 2, None), (1, "old", 1, 1, 2)]
    else:
        assert [row[:2] for row in rows] == [(1, "new")]


@slow
@pytest.mark.parametrize(
    ("write", "newer", "expected"),
    [
        (lh.Append(), "1,new,0", ["new", "old"]),
        (lh.Upsert("id", sequence_by="at"), "1,new,1", ["new"]),
        (lh.Upsert("id"), "2,new,0", ["old", "new"]),
        (lh.Upsert("id"), "1,old,0", ["old"]),
        (lh.Upsert("id", snapshot=True), "1,old,0", ["old"]),
    ],
)
def test_an_order_that_decides_nothing_is_not_asked_for(lake, tmp_path, write, newer, expected):
    put(tmp_path, "prices_jan", 0, "1,old,0")
    put(tmp_path, "prices_feb", 5, newer)
    lake.refresh(declared(write, columns=("id", "v", "at", "_file")))
    assert [row[1] for row in rows_of(lake, "silver.t")] == expected


@slow
@pytest.mark.parametrize(
    ("older", "newer", "minutes", "is_split"),
    [
        ("a", "b", 5, False),
        ("a", "b", 0, False),
        ("export_9", "export_10", -5, False),
        ("b", "a", 5, True),
        (*UUIDS, 0, True),
        ("prices_dec", "prices_jan", 5, True),
        (f"part-00001-{UUIDS[0]}", f"part-00000-{UUIDS[1]}", 5, True),
    ],
)
def test_an_order_that_nothing_contradicts_holds(lake, tmp_path, older, newer, minutes, is_split):
    table = declared(lh.Upsert("id"))
    put(tmp_path, older, 0, "1,old,0")
    if is_split:
        lake.refresh(table)
    put(tmp_path, newer, minutes, "1,new,0")
    lake.refresh(table)
    assert rows_of(lake, "silver.t") == [(1, "new")]


@pytest.mark.parametrize(
    ("newer", "late", "minute", "order"),
    [
        ("export_10", "export_9", 0, None),
        pytest.param("export_10", "export_9", 9, "name", marks=slow),
        pytest.param("run_10/part-0", "run_9/part-3", 9, "name", marks=slow),
        pytest.param("a", "b", 0, "modified", marks=slow),
    ],
)
def test_a_late_file_overwrites_no_newer_value(lake, tmp_path, newer, late, minute, order):
    write = lh.Upsert("id", delete_when=pl.col("v") == "gone")
    put(tmp_path, newer, 5, "1,new,0", "2,gone,0")
    lake.refresh(declared(write))
    put(tmp_path, late, minute, "1,old,0", "2,old,0", "3,old,0")
    if order:
        with pytest.raises(lh.RefreshError, match="order="):
            lake.refresh(declared(write))
    lake.refresh(table := declared(write, order))
    assert verified(lake, table) == [(1, "new"), (3, "old")]


@slow
@pytest.mark.parametrize("order", [None, "name", "modified"])
def test_a_path_that_is_delivered_again_is_new(lake, tmp_path, order):
    table = declared(lh.Upsert("id"), order)
    for name, minute, value in ("export_9", 1, "a"), ("export_10", 2, "b"), ("export_9", 0, "c"):
        put(tmp_path, name, minute, f"1,{value},0")
        lake.refresh(table)
    assert verified(lake, table) == [(1, "c")]


@slow
def test_a_late_file_waits_if_bronze_has_lost_the_newer_rows(lake, tmp_path):
    table = declared(lh.Upsert("id"))
    put(tmp_path, "export_10", 5, "1,new,0")
    lake.refresh(table)
    lake.sql("DELETE FROM bronze.raw")
    put(tmp_path, "export_9", 0, "1,old,0")
    with pytest.raises(lh.RefreshError, match=r"DELETE FROM bronze\.raw WHERE _delivery = 2"):
        lake.refresh(table)
    lake.sql("DELETE FROM bronze.raw WHERE _delivery = 2")
    lake.refresh(table)
    assert rows_of(lake, "silver.t") == [(1, "new")]


@slow
@pytest.mark.parametrize("seed", range(3))
def test_increments_in_any_order_equal_them_in_the_order_of_their_names(lake, tmp_path, seed):
    chance, gone = random.Random(seed), pl.col("v") == "gone"
    files = [
        [(chance.randrange(4), chance.choice(["a", "b", "c", "", "gone"])) for _ in range(3)]
        for _ in range(6)
    ]
    raw = declared(lh.Append(), "name").inputs[0]
    tables = [
        lh.silver(
            raw,
            name=f"t{number}",
            write=lh.Upsert("id", delete_when=gone, exclude="_delivery", **options),
        )(lambda it: it.select("id", "v", "_delivery"))
        for number, options in enumerate([{}, {"sequence_by": "_delivery"}, {"ignore_nulls": True}])
    ]
    for number in chance.sample(range(6), 6):
        put(tmp_path, f"export_{number + 7}", 0, *(f"{k},{v},{number}" for k, v in files[number]))
        lake.refresh(raw, *(it for it in tables if chance.random() < 0.6))
    lake.refresh(*tables)
    for table in tables:
        state = {}
        for key, value in (row for file in files for row in file):
            kept = state.get(key) if table.write.ignore_nulls and state.get(key) != "gone" else None
            state[key] = value or kept
        assert verified(lake, table) == sorted(it for it in state.items() if it[1] != "gone")


@slow
def test_a_late_file_is_noticed_among_several_series(lake, tmp_path):
    table = declared(lh.Upsert("id"))
    put(tmp_path, "shop1_2026-03-05", 0, "1,new,0")
    put(tmp_path, "shop2_2026-03-01", 1, "2,new,0")
    lake.refresh(table)
    put(tmp_path, "shop1_2026-03-03", 2, "1,old,0")
    with pytest.raises(lh.RefreshError, match=r"shop1_2026-03-03.*shop1_2026-03-05.*order="):
        lake.refresh(table)
