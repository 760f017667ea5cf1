"""A streaming table whose columns, or whose input's, are renamed, dropped or added."""

import re
import tarfile
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.compatibility import pipeline
from tests.compatibility.write_fixture import HEADER
from tests.tables import by_delta_rs, land

RAW = lh.bronze("raw", lh.Files("*.csv", schema=dict.fromkeys(["id", "seq", "amount"], pl.Int64)))
MAPPED = "SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')"
slow = pytest.mark.slow


def deliver(folder, *lines, header="id,seq,amount"):
    land(folder, f"{len(list(folder.glob('landing/*'))):03}.csv", "\n".join([header, *lines]))


def table(*columns, write=None, expect=(), **named):
    declare = lh.silver(RAW, name="t", write=write or lh.Upsert("id"), expect=expect)
    return declare(lambda raw: raw.select(*columns, **named))


def alter(lake, *clauses, name="silver.t"):
    lake.sql("; ".join(f"ALTER TABLE {name} {clause}" for clause in (MAPPED, *clauses)))


def refusal(lake, dataset):
    before = lake.table(dataset).version
    with pytest.raises(lh.RefreshError) as raised:
        lake.refresh(dataset)
    assert lake.table(dataset).version == before
    return str(raised.value)


def follow(lake, error, advice):
    lake.sql(re.search(f"{advice}: (.*)", error)[1])


def held(lake, *columns, name="silver.t"):
    return lake.table(name).scan().select(columns).sort(pl.all()).collect().rows()


@pytest.mark.parametrize(
    ("way", "expected"),
    [
        ("If it is a rename", [(1, 10), (2, 20)]),
        pytest.param("are to go", [(1, None), (2, 20)], marks=slow),
        pytest.param("ADD COLUMN", [(1, None), (2, 20)], marks=slow),
        pytest.param("reset", [(1, 10), (2, 20)], marks=slow),
    ],
)
def test_renamed_column_stops_the_table_and_each_way_out_works(lake, tmp_path, way, expected):
    deliver(tmp_path, "1,1,10")
    lake.refresh(table("id", "amount"))
    deliver(tmp_path, "2,1,20")
    renamed = table("id", total="amount")
    error = refusal(lake, renamed)
    assert 'gives "total" and not "amount"' in error
    assert way in error
    if way == "ADD COLUMN":
        lake.sql("ALTER TABLE silver.t ADD COLUMN total BIGINT")
    elif way != "reset":
        follow(lake, error, way)
    lake.refresh(renamed, reset=[renamed] * (way == "reset"))
    assert held(lake, "id", "total") == expected


@slow
@pytest.mark.parametrize(
    ("before", "after", "column", "expected"),
    [
        ({"amount": "amount"}, {"Amount": "amount"}, pl.col("Amount"), [10, 20]),
        ({"a.b": "amount"}, {"c d": "amount"}, pl.col("c d"), [10, 20]),
        (
            {"s": pl.struct("seq", a="amount")},
            {"s": pl.struct("seq", b="amount")},
            pl.col("s").struct.field("b"),
            [10, 20],
        ),
    ],
    ids=["case", "odd names", "struct field"],
)
def test_any_kind_of_rename_reaches_a_historys_events(
    lake, tmp_path, before, after, column, expected
):
    write = lh.Scd2("id", sequence_by="seq")
    deliver(tmp_path, "1,1,10")
    lake.refresh(table("id", "seq", write=write, **before))
    deliver(tmp_path, "1,2,20")
    renamed = table("id", "seq", write=write, **after)
    follow(lake, refusal(lake, renamed), "If it is a rename")
    lake.refresh(renamed)
    assert held(lake, column, "valid_to") == list(zip(expected, [2, None], strict=True))


@slow
@pytest.mark.parametrize("mode", [lh.Upsert, lh.Scd2])
@pytest.mark.parametrize("more", [[], ["part"]])
def test_renamed_key_and_sequence_still_keep_a_late_event_out(lake, tmp_path, mode, more):
    def declared(key, sequence):
        write = mode(key, sequence_by=[sequence, *more], delete_when=pl.col("amount") == 0)
        return table(write=write, **{key: "id", sequence: "seq"}, amount="amount", part=1)

    deliver(tmp_path, "1,5,0", "2,5,20")
    lake.refresh(declared("id", "seq"))
    renamed = declared("key", "turn")
    follow(lake, refusal(lake, renamed), "If it is a rename")
    assert [lake.refresh(renamed)["silver.t"].mode for _ in range(2)] == ["incremental", "skip"]
    deliver(tmp_path, "1,4,10", "2,6,21")
    lake.refresh(renamed)
    rows = lake.table(renamed).scan()
    rows = rows.filter(pl.col("valid_to").is_null()) if mode is lh.Scd2 else rows
    assert rows.select("key", "turn", "amount").collect().rows() == [(2, 6, 21)]


@slow
def test_key_renamed_in_the_table_alone_is_told_to_go_back(lake, tmp_path):
    deliver(tmp_path, "1,1,10")
    lake.refresh(declared := table("id", "amount"))
    alter(lake, "RENAME COLUMN id TO number")
    deliver(tmp_path, "1,2,11")
    follow(lake, refusal(lake, declared), "If it is a rename")
    lake.refresh(declared)
    assert held(lake, "id", "amount") == [(1, 11)]


@slow
def test_rename_takes_the_quarantine_along(lake, tmp_path):
    rule = lh.quarantine("known", pl.col("id") > 0)
    deliver(tmp_path, "0,1,10", "1,1,11")
    lake.refresh(table("id", "amount", expect=rule))
    deliver(tmp_path, "0,1,20")
    alter(lake, "RENAME COLUMN amount TO total")
    renamed = table("id", total="amount", expect=rule)
    follow(lake, refusal(lake, renamed), "If it is a rename")
    lake.refresh(renamed)
    assert held(lake, "total", name="silver.t_quarantine") == [(10,), (20,)]


@slow
def test_column_is_dropped_or_added_with_a_warning_but_not_one_after_the_other(lake, tmp_path):
    for line, columns, warning in (
        ("1,1,10", ["id", "amount"], None),
        ("2,1,20", ["id", "amount", "seq"], 'now gives "seq", which is null'),
        ("3,1,30", ["id", "seq"], 'does not give "amount"'),
    ):
        deliver(tmp_path, line)
        report = lake.refresh(table(*columns))["silver.t"]
        assert warning is None or warning in report.warnings[-1]
    assert held(lake, "id", "amount", "seq") == [(1, 10, None), (2, 20, 1), (3, None, 1)]
    assert '"total" and not "amount"' in refusal(lake, table("id", "seq", total="amount"))


@slow
def test_column_that_was_long_left_null_does_not_stop_the_inputs_new_one(lake, tmp_path):
    deliver(tmp_path, "1,1,10")
    lake.refresh(table(pl.exclude("^_.*$")))
    narrower = table(pl.exclude("^_.*$", "amount"))
    deliver(tmp_path, "2,1,20")
    lake.refresh(narrower)
    deliver(tmp_path, "3,1,30,x", header="id,seq,amount,note")
    lake.refresh(narrower)
    assert held(lake, "id", "amount", "note") == [(1, 10, None), (2, None, None), (3, None, "x")]


@slow
def test_dropped_column_does_not_come_back_empty_and_no_longer_parts_a_history(lake, tmp_path):
    write = lh.Scd2("id", sequence_by="seq")
    deliver(tmp_path, "1,1,10", "1,2,20")
    lake.refresh(declared := table("id", "seq", "amount", write=write))
    alter(lake, "DROP COLUMN amount")
    assert "Take it out of the function" in refusal(lake, declared)
    lake.refresh(table("id", "seq", write=write))
    assert by_delta_rs(lake.table(declared)).rows() == [(1, 2, 1, None)]


def test_inputs_renamed_column_stops_a_function_that_hands_it_on(lake):
    source = lake.create("s.a", pl.DataFrame({"id": [1], "amount": [10]}))
    copy = lh.silver(lh.external("s.a"), name="t", write=lh.Append())(lambda rows: rows)
    lake.refresh(copy)
    alter(lake, "RENAME COLUMN amount TO total", name="s.a")
    source.append(pl.DataFrame({"id": [2], "total": [20]}))
    follow(lake, refusal(lake, copy), "If it is a rename")
    lake.refresh(copy)
    assert held(lake, "id", "total") == [(1, 10), (2, 20)]


@slow
def test_inputs_columns_that_swap_names_stop_the_table_until_the_function_allows_for_it(lake):
    source = lake.create("s.a", pl.DataFrame({"a": [1], "b": [2]}))
    declare = lh.silver(lh.external("s.a"), name="t", write=lh.Append())
    lake.refresh(copy := declare(lambda rows: rows.select("a", "b")))
    alter(lake, *(f"RENAME COLUMN {x} TO {y}" for x, y in ("ac", "ba", "cb")), name="s.a")
    source.append(pl.DataFrame({"b": [10], "a": [20]}))
    assert "swapped names" in refusal(lake, copy)
    lake.refresh(declare(lambda rows: rows.select(a="b", b="a")))
    assert held(lake, "a", "b") == [(1, 2), (10, 20)]


@slow
def test_table_of_the_first_release_is_renamed_and_remembers_its_deletes(lake, tmp_path):
    stored = Path(__file__).parents[2] / "compatibility/lakehouses/format-1.tar.xz"
    with tarfile.open(stored) as archive:
        for member in archive:
            (path := tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    write = lh.Upsert("key", sequence_by="seq", delete_when=pipeline.IS_DELETE, exclude="op")
    declare = lh.silver(pipeline.raw_orders, name="orders", write=write)
    renamed = declare(lambda raw: pipeline.orders(raw).rename({"id": "key"}))
    before = held(lake, "id", "amount", name="silver.orders")
    follow(lake, refusal(lake, renamed), "If it is a rename")
    land(tmp_path, "orders/20.csv", f"{HEADER}\n100,20,ann,9,u")  # Older than its key's delete.
    assert lake.refresh(renamed)["silver.orders"].mode == "incremental"
    assert held(lake, "key", "amount", name="silver.orders") == before


@pytest.mark.parametrize(("old", "new"), [("id", "key"), pytest.param("amount", "sum", marks=slow)])
def test_verify_finds_no_fault_in_a_rename_that_the_function_has_not_followed(
    lake, tmp_path, old, new
):
    deliver(tmp_path, "1,1,10")
    lake.refresh(declared := table("id", "amount"))
    alter(lake, f"RENAME COLUMN {old} TO {new}")
    assert "does not give its columns" in lake.verify(declared)["silver.t"]
    assert f'gives "{old}" and not "{new}"' in refusal(lake, declared)
