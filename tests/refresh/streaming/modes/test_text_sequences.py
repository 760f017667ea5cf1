"""A sequence that was left as text gives the order that it means, or stops the table."""

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.refresh.streaming.events.text_order import check_text_order
from tests.tables import land, rows_of

RAW = lh.bronze("raw", lh.Files("*.csv"))
WRITES = {
    "upsert": lh.Upsert("id", sequence_by="at"),
    "excluded": lh.Upsert("id", sequence_by="at", exclude="at"),
    "deleted": lh.Upsert("id", sequence_by="at", delete_when=pl.col("v") == "old"),
    "snapshot": lh.Upsert("id", sequence_by="at", snapshot=True),
    "history": lh.Scd2("id", sequence_by="at"),
    "history by two": lh.Scd2("id", sequence_by=["day", "at"]),
}


def declared(write, dtype=pl.String):
    return lh.silver(RAW, name="t", write=write)(
        lambda rows: rows.select("id", "v", "day", pl.col("at").cast(dtype))
    )


def deliver(folder, number, *lines):
    land(folder, f"{number}.csv", "\n".join(["id,v,day,at", *lines]))


@pytest.mark.parametrize("mode", [lh.Upsert, lh.Scd2])
@pytest.mark.parametrize("lines", [["1,a,1,9", ",t,1,10"], [",t,1,10", "1,a,1,9"]])
def test_a_truncate_that_sorts_against_its_meaning_stops(lake, tmp_path, mode, lines):
    table = declared(mode("id", sequence_by=["day", "at"], truncate_when=pl.col("v") == "t"))
    deliver(tmp_path, 1, lines[0])
    lake.refresh(table)
    deliver(tmp_path, 2, lines[1])
    with pytest.raises(lh.RefreshError, match='"at" is text'):
        lake.refresh(table)


def check(*texts):
    check_text_order("t", *(pl.DataFrame({"at": it}) for it in (texts, texts[::-1])), ["at"])


@pytest.mark.parametrize(
    "pair",
    [
        ("9", "10"),
        ("9999999999999999998", "10000000000000000000000"),
        ("-2", "-1"),
        ("9.5", "10.5"),
        ("9,5", "10,5"),
        ("999", "1,000"),
        ("v9", "v10"),
        ("1.9", "1.10"),
        ("v1.9.10", "v1.10.2"),
        ("0/FFFFF8", "0/1000028"),
        ("25.03.2026", "01.04.2026"),
        ("03/04/2026", "04/03/2026"),
        ("12/31/2025", "01/01/2026"),
        ("Jan 5, 2026", "Feb 5, 2026"),
        ("2026-03-01 9:30", "2026-03-01 10:00"),
        ("11:30 AM", "01:30 PM"),
        ("2026-03-01T10:00:00Z", "2026-03-01T10:00:00.5Z"),
        ("2026-10-25T02:30+02:00", "2026-10-25T02:10+01:00"),
    ],
)
def test_text_that_sorts_against_its_meaning_is_refused(pair):
    with pytest.raises(lh.LakehouseError, match='"at" is text'):
        check(*pair)


@pytest.mark.parametrize(
    "pair",
    [
        ("8", "9"),
        ("1", "10"),
        ("009", "010"),
        ("1.05", "1.5"),
        ("1772359200.25", "1772359200.5"),
        ("1.8.10", "1.9.2"),
        ("0/16B3748", "0/16C0000"),
        ("00001e10", "00002000"),
        ("0019:0001", "001f:0000"),
        ("draft", "final"),
        ("25.03.2026", "26.03.2026"),
        ("2026-03-04", "2026-04-03"),
        ("2026-03-01 10:00:00.25", "2026-03-01 10:00:00.5"),
        ("2026-10-24T02:30+02:00", "2026-10-25T02:10+01:00"),
    ],
)
def test_text_that_sorts_as_it_means_decides(pair):
    check(*pair)
    with pytest.raises(lh.LakehouseError, match="'9'"):
        check(pair[0], "9", "10", pair[1])


@pytest.mark.parametrize(
    ("write", "is_split"),
    [*((it, True) for it in WRITES), ("upsert", False), ("history", False)],
)
def test_nine_never_beats_ten_and_a_cast_is_the_way_out(lake, tmp_path, write, is_split):
    write = WRITES[write]
    deliver(tmp_path, 1, "a,old,1,9")
    if is_split:
        lake.refresh(declared(write))
    deliver(tmp_path, 2, "a,new,1,10")
    with pytest.raises(lh.RefreshError, match=r'silver\.t: .*"at" is text.*schema'):
        lake.refresh(declared(write))
    lake.refresh(declared(write, pl.Int64), reset=["silver.t"])
    rows = lake.table("silver.t").scan().collect()
    current = rows.filter(pl.col("valid_to").is_null()) if "valid_to" in rows.columns else rows
    assert current["v"].to_list() == ["new"]


@pytest.mark.parametrize("mode", [lh.Upsert, lh.Scd2])
def test_text_that_decides_nothing_is_left_alone(lake, tmp_path, mode):
    table = declared(mode("id", sequence_by=["day", "at"]))
    for number, lines in enumerate([("a,old,1,9", "b,old,1,10"), ("a,new,2,10", "b,new,2,9")]):
        deliver(tmp_path, number, *lines)
        lake.refresh(table)
    assert [row[1] for row in rows_of(lake, table)].count("new") == 2


def test_binary_keeps_the_order_of_the_text(lake, tmp_path):
    table = declared(WRITES["upsert"], pl.Binary)
    for number, at in enumerate(["10", "9", "11"]):
        deliver(tmp_path, number, f"a,{at},1,{at}")
        lake.refresh(table)
    assert rows_of(lake, table) == [("a", "9", "1", b"9")]
