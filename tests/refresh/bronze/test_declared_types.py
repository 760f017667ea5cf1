"""A bronze column takes the type that its source declares, although the old files are gone."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

import lakehouse_assets as lh
from tests.refresh.bronze.retyping import Deliveries, raw
from tests.tables import bag, by_delta_rs, replayed

slow = pytest.mark.slow


@pytest.fixture
def at(lake, tmp_path):
    return Deliveries(lake, tmp_path / "landing")


def test_text_takes_a_declared_type_with_no_new_file(at, lake):
    at.load(raw(), "id,n\n1,5\n2,about 6\n3,NA\n")
    typed, table = raw({"n": pl.Int64}), lake.table("bronze.raw")
    plan = lake.plan(typed)["bronze.raw"]
    assert (plan.mode, table.version) == ("incremental", 0)
    assert '"n" from String to Int64' in plan.reason
    report = at.load(typed)
    assert report.reason == plan.reason
    assert "1 stored row(s)" in report.warnings[0]
    assert report.checks["nothing_rescued"].failed == 1
    assert at.read().select("n", "_rescued").rows() == [
        (5, None),
        (None, '{"n":"about 6"}'),
        (None, None),
    ]
    assert (at.load(typed).mode, table.version) == ("skip", 1)
    assert DeltaTable(table.uri).protocol().reader_features is None
    assert by_delta_rs(table, 0)["n"].to_list() == ["5", "about 6", "NA"]
    assert table.scan(version=0).collect()["n"].to_list() == ["5", "about 6", "NA"]


@slow
def test_sensors_ask_for_a_newly_declared_type(at, tmp_path):
    from tests.assets.deployment import deploy

    at.load(raw(), "id,n\n1,5\n")
    assert deploy(tmp_path, raw({"n": pl.Int64})).settle() == [{"bronze.raw"}]
    assert at.read()["n"].to_list() == [5]


def case(name, files, before, after, *, ending="csv", marks=slow, **options):
    return pytest.param(files, before, after, ending, options, id=name, marks=marks)


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def events(*rows):
    return lines(*({"op": "c", "after": row, "source": {}} for row in rows))


MONEY, NUMBER = pl.Decimal(10, 3), {"v": pl.Float64}
STRUCT = pl.Struct({"a": pl.Int32})


@pytest.mark.parametrize(
    ("files", "before", "after", "ending", "options"),
    [
        case(
            "each delivery settles its own order of day and month",
            ["id,v\n1,03/04/2026\n2,25/04/2026\n", "id,v\n3,03/04/2026\n4,04/25/2026\n"],
            None,
            {"v": pl.Date},
            marks=(),
        ),
        case(
            "each delivery settles its own decimal mark",
            ['id,v\n1,1.234\n2,"2,5"\n', "id,v\n3,1.234\n4,2.5\n", "id,v\n5,1.234\n"],
            None,
            {"v": MONEY},
        ),
        case("semicolons", ["id;v\n1;03.04.2026\n"], None, {"v": pl.Date}),
        case("a given mark", ["id;v\n1;1.234\n2;0,5\n3;1.5\n"], None, NUMBER, decimal_mark=","),
        case("rescued values come back", ["id,v\n1,5\n2,2.5\n3,x\n"], {"v": pl.Int64}, NUMBER),
        case("narrower", ["id,v\n1,5\n2,300\n3,-1\n"], {"v": pl.Int64}, {"v": pl.UInt8}),
        case("wider", ["id,v\n1,5\n2,300\n3,x\n"], {"v": pl.Int8}, {"v": pl.Int32}),
        case("to text", ["id,v\n1,5\n2,x\n3,\n"], {"v": pl.Int64}, {"v": pl.String}),
        case(
            "other rescued values stay",
            ['"a.b ""c""",v\nx,y\n1,2\né,3\n'],
            {'a.b "c"': pl.Int64},
            {'a.b "c"': pl.Int64, "v": pl.Int64},
        ),
        case(
            "several columns",
            ["id,v,w\n1,x,y\n2,1.250,yes\n"],
            None,
            {"id": pl.Int8, "v": MONEY, "w": pl.Boolean},
        ),
        case(
            "days to times",
            ["id,v\n1,2026-03-01\n2,2026-03-01 10:00\n"],
            {"v": pl.Date},
            {"v": pl.Datetime("us", "Europe/Berlin")},
        ),
        case(
            "JSON's numbers",
            ['{"v":1.5}\n{"v":1.23457E+11}\n{"v":"2,5"}\n'],
            None,
            {"v": pl.Decimal(20, 1)},
            ending="jsonl",
            decimal_mark=",",
        ),
        case(
            "JSON to a struct",
            [lines({"v": {"a": 1}}, {"v": 2})],
            None,
            {"v": STRUCT},
            ending="jsonl",
        ),
        case(
            "a struct's new field",
            [lines({"v": {"a": 1}}, {"v": {"a": 2, "b": "x"}})],
            {"v": STRUCT},
            {"v": pl.Struct({"a": pl.Int64, "b": pl.String})},
            ending="jsonl",
        ),
        case(
            "Debezium's days, times and bytes",
            [events({"d": 20000, "t": 1780000000000, "b": "AP8=", "n": 5}, {"n": 6})],
            None,
            {"d": pl.Date, "t": pl.Datetime("us", "UTC"), "b": pl.Binary, "n": pl.Int64},
            ending="jsonl",
            format="debezium",
        ),
        case("Parquet", [pl.DataFrame({"v": [1.0, 2.5, 1e20]})], None, {"v": pl.Int64}),
    ],
)
def test_retyped_table_equals_a_fresh_load(at, tmp_path, files, before, after, ending, options):
    fresh = Deliveries(lh.Lakehouse(tmp_path / "fresh", tmp_path / "again"), tmp_path / "again")
    fresh.load(raw(after, **options), *files, ending=ending)
    at.load(raw(before, **options), *files, ending=ending)
    at.load(raw(after, **options))
    assert_frame_equal(at.read().drop("_ingested_at"), fresh.read().drop("_ingested_at"))


@pytest.mark.parametrize(
    ("text", "dtype", "option", "value"),
    [
        ("id,v\n1,03/04/2026\n", pl.Date, {"date_order": "dmy"}, date(2026, 4, 3)),
        pytest.param("id;v\n1;1.234\n", pl.Float64, {"decimal_mark": ","}, 1234, marks=slow),
    ],
)
def test_ambiguous_stored_value_stops_until_an_option_settles_it(at, text, dtype, option, value):
    at.load(raw(), text)
    message = at.refusal(raw({"v": dtype}))
    assert all(it in message for it in ("bronze.raw", "1.csv", "row 1", *option))
    assert at.read()["v"].dtype == pl.String
    at.load(raw({"v": dtype}, **option))
    assert at.read()["v"].to_list() == [value]


@slow
def test_json_value_that_may_have_been_a_number_or_text_is_rescued(at):
    at.load(raw(), '{"v":1.234}\n{"v":"1.234"}\n', ending="jsonl")
    at.load(raw(NUMBER, decimal_mark=","))
    assert at.read().select("v", "_rescued").rows() == [(None, '{"v":"1.234"}')] * 2


@slow
def test_decimal_in_base64_is_not_taken_for_its_digits(at):
    at.load(raw(format="debezium"), events({"v": "MDk="}, {"v": "1234"}), ending="jsonl")
    at.load(raw({"v": MONEY}, format="debezium"))
    assert at.read().select("v", "_rescued").rows() == [
        (None, '{"v":"MDk="}'),
        (None, '{"v":"1234"}'),
    ]


@slow
def test_delivery_is_judged_whole_although_it_lies_in_several_files(at):
    layout = {"partition_by": ["p"]}
    at.load(raw(table=layout), 'p,v\na,1.234\nb,"2,5"\n')
    at.load(raw(NUMBER, table=layout))
    assert at.read()["v"].to_list() == [1234, 2.5]


def test_column_that_is_taken_out_of_schema_keeps_its_type(at):
    at.load(raw({"n": pl.Int64}), "id,n\n1,007\n")
    assert at.load(raw()).mode == "skip"
    assert "Give the column a type in schema" in at.refusal(raw(), "id,n\n2,8\n")
    at.load(raw({"n": pl.Int64}))
    assert at.read()["n"].to_list() == [7, 8]


@slow
def test_declaration_that_is_taken_back_leaves_a_parquet_column_typed(at):
    at.load(raw({"n": pl.Int64}), pl.DataFrame({"n": [1]}, {"n": pl.Int32}))
    assert at.load(raw()).mode == "skip"
    at.load(raw(), pl.DataFrame({"n": [2]}, {"n": pl.Int32}))
    assert at.read()["n"].to_list() == [1, 2]


@slow
def test_advice_to_declare_text_takes_a_file_of_another_type(at):
    at.load(raw(), pl.DataFrame({"n": [1]}))
    assert "pl.String takes any" in at.refusal(raw(), pl.DataFrame({"n": ["x"]}))
    at.load(raw({"n": pl.String}))
    assert at.read()["n"].to_list() == ["1", "x"]


def test_feed_of_a_widening_has_only_the_rows_whose_values_came_back(at, lake):
    at.load(raw({"n": pl.Int8}), "id,n\n1,5\n2,300\n")
    at.load(raw({"n": pl.Int64}))
    table = lake.table("bronze.raw")
    feed = table.changes(1).select("_change_type", "id", "n").collect().sort("_change_type")
    assert feed.rows() == [("update_postimage", "2", 300), ("update_preimage", "2", None)]
    assert replayed(table.changes(0), ["id", "n"]) == bag([("1", 5), ("2", 300)])


@slow
def test_feed_is_not_read_across_a_change_from_text(at, lake):
    at.load(raw(), "id,n\n1,5\n")
    at.load(raw({"n": pl.Int64}), "id,n\n2,6\n")
    table = lake.table("bronze.raw")
    with pytest.raises(lh.LakehouseError, match="Start after the version that changed it"):
        table.changes(0)
    assert table.changes(2).collect()["n"].to_list() == [6]


@slow
@pytest.mark.parametrize(
    "layout",
    [
        {"partition_by": ["day"]},
        {"cluster_by": ["day", "n"]},
        {"partition_by": ["day"], "iceberg": True},
        {"deletion_vectors": True},
        {"properties": {"delta.columnMapping.mode": "name"}},
    ],
    ids=str,
)
def test_table_of_any_layout_is_retyped(at, lake, layout):
    at.load(raw(table=layout), "day,n\n2026-03-01,1\n20260301,2\nsoon,3\n2026-03-02,4\n")
    table = lake.table("bronze.raw")
    table.delete(pl.col("n") == "4")
    at.load(raw({"day": pl.Date, "n": pl.Int64}, table=layout), "day,n\n2026-03-03,5\n")
    first = date(2026, 3, 1)
    assert at.read().select("day", "n").rows() == [
        (first, 1),
        (first, 2),
        (None, 3),
        (date(2026, 3, 3), 5),
    ]
    assert sorted(table.scan().filter(pl.col("day") == first).collect()["n"]) == [1, 2]
    if "iceberg" in layout:
        from tests.iceberg.reading import assert_same

        assert_same(table)


@slow
def test_restore_to_before_the_change_is_retyped_again_and_loads_nothing_twice(at, lake):
    typed = raw({"t": pl.Datetime("us", "UTC")})
    at.land("id,t\n1,2026-03-01T10:00Z\n")
    lake.refresh(raw())
    at.land("id,t\n2,2026-03-02T10:00Z\n")
    lake.refresh(typed)
    lake.table("bronze.raw").restore(version=0)
    assert at.read()["t"].dtype == pl.String
    lake.refresh(typed)
    assert at.read().select("_delivery", "t").rows() == [
        (day, datetime(2026, 3, day, 10, tzinfo=UTC)) for day in (1, 2)
    ]


@slow
def test_erasure_reaches_the_files_of_the_earlier_type(at, lake):
    typed = raw({"id": pl.Int64, "n": pl.Decimal(5, 1)})
    at.load(raw(), "id,n,name\n1,5,Ada\n2,6,Bo\n")
    at.load(typed)
    lake.erase(typed, where=pl.col("id") == 1)
    assert at.read()["n"].to_list() == [Decimal(6)]
    files = Path(lake.table("bronze.raw").uri).rglob("part-*.parquet")
    assert {name for it in files for name in pl.read_parquet(it)["name"]} == {"Bo"}
