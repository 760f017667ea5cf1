"""A later file widens a bronze column, and the tables below follow or stop."""

import os
import random
from datetime import date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.refresh.bronze.retyping import Deliveries, raw
from tests.tables import bag, replayed

c, slow, BIG = pl.col, pytest.mark.slow, 2**40
I32, I64 = pl.Int32, pl.Int64


@pytest.fixture
def at(lake, tmp_path):
    return Deliveries(lake, tmp_path / "landing")


def column(values, dtype=None):
    return pl.Series("v", values, dtype).to_frame()


def frame(dtype, *rows, names=("id", "n")):
    return pl.DataFrame(rows, dict.fromkeys(names, dtype), orient="row")


def silver(write, source=None, function=lambda rows: rows.select("id", "n"), **options):
    return lh.silver(source or raw(), name="t", write=write, **options)(function)


WIDENINGS = {
    "integers": (column([1], I32), column([BIG]), I64),
    "unsigned": (column([1], pl.Int8), column([200], pl.UInt8), pl.Int16),
    "floats": (column([0.5], pl.Float32), column([0.1]), pl.Float64),
    "an integer to a float": (column([BIG]), column([0.5]), pl.Float64),
    "whole floats leave an integer": (column([1]), column([2.0, None]), I64),
    "decimals": (
        column([Decimal("1234.5")], pl.Decimal(5, 1)),
        column([Decimal("0.125")], pl.Decimal(4, 3)),
        pl.Decimal(7, 3),
    ),
    "decimals of all digits": (column([Decimal(1)]), column([Decimal("0.5")]), pl.Decimal(38, 1)),
    "an integer to a decimal": (
        column([1], I32),
        column([Decimal("0.5")], pl.Decimal(2, 1)),
        pl.Decimal(11, 1),
    ),
    "empty lists": (column([[], None]), column([[1]]), pl.List(I64)),
    "empty lists to structs": (
        column([[], None]),
        column([[{"a": 1}]]),
        pl.List(pl.Struct({"a": I64})),
    ),
    "fields": (
        column([{"a": [1], "b": None}, None], pl.Struct({"a": pl.List(I32), "b": pl.Null})),
        column([{"a": [BIG], "b": True}]),
        pl.Struct({"a": pl.List(I64), "b": pl.Boolean}),
    ),
}


@pytest.mark.parametrize(
    "kind", [it if it == "fields" else pytest.param(it, marks=slow) for it in WIDENINGS]
)
def test_later_file_widens_a_column_and_a_narrower_one_is_cast_up(at, tmp_path, kind):
    narrow, wide, dtype = WIDENINGS[kind]
    at.load(raw(), narrow)
    at.load(raw(), wide)
    at.load(raw(), narrow)
    at_once = Deliveries(lh.Lakehouse(tmp_path / "fresh", tmp_path / "again"), tmp_path / "again")
    at_once.load(raw(), narrow, wide, narrow)
    for each in (at, at_once):
        assert each.read()["v"].dtype == dtype
        assert each.read()["v"].to_list() == [
            it for f in (narrow, wide, narrow) for it in f["v"].to_list()
        ]


def test_file_that_adds_one_column_and_widens_another_keeps_the_rows_before_it(at):
    at.load(raw(), frame(I32, (1, 1)), frame(I64, (BIG, 2), names=("id", "m")))
    assert at.rows("bronze.raw", "id", "n", "m") == [(1, 1, None), (BIG, None, 2)]


@slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "6"))))
def test_no_value_is_lost_however_the_files_are_split_into_refreshes(at, lake, seed):
    rng, files = random.Random(seed), []
    kinds = [(pl.Int8, 100), (I32, 2**30), (I64, BIG), (pl.Float32, 0.5), (pl.Float64, 0.1)]
    layout = rng.choice([{}, {"partition_by": ["id"]}, {"cluster_by": ["id"]}])
    table = silver(lh.Append(), raw(table=layout), lambda rows: rows.drop("_ingested_at"))
    for number in range(6):
        drawn = {name: rng.choice(kinds) for name in rng.sample("abc", rng.randint(1, 3))}
        columns = [pl.Series(name, [value], dtype) for name, (dtype, value) in drawn.items()]
        files.append(pl.DataFrame([pl.Series("id", [number], rng.choice([I32, I64])), *columns]))
        at.land(files[-1])
        if rng.random() < 0.6:
            at.load(rng.choice([table, raw(table=layout)]))
    at.load(table)
    expected = pl.concat([it.cast(pl.Float64) for it in files], how="diagonal")
    for name in ("bronze.raw", "silver.t"):
        assert bag(at.read(name).select(expected.columns)) == bag(expected)
    lake.verify(table)


@slow
def test_days_widen_to_times(at):
    day, time = column([date(2026, 3, 1)]), column([datetime(2026, 3, 2, 10)])
    for content in (day, time, day):
        at.load(raw(), content)
    midnight = datetime(2026, 3, 1)
    assert at.read()["v"].to_list() == [midnight, datetime(2026, 3, 2, 10), midnight]


@slow
def test_struct_gains_a_field_while_another_widens(at):
    at.load(raw(), column([{"a": 1}], pl.Struct({"a": I32})))
    at.load(raw(), column([{"b": "x", "a": BIG}]))
    assert at.read()["v"].to_list() == [{"a": 1, "b": None}, {"a": BIG, "b": "x"}]


@pytest.mark.parametrize(
    ("first", "then"),
    [
        (column([2**53 + 1]), column([0.5])),
        pytest.param(column([["a"]]), column([[1]]), marks=slow),
        pytest.param(column([Decimal(10**37)]), column([Decimal("0.25")]), marks=slow),
    ],
)
def test_widening_that_would_change_a_stored_value_is_refused(at, lake, first, then):
    at.load(raw(), first)
    message = at.refusal(raw(), then)
    assert all(it in message for it in ("bronze.raw", "2.parquet", '"v"', "schema"))
    assert at.read()[["v"]].equals(first)
    at.load(raw({"v": pl.String}))
    assert at.read()["v"].count() == 2


@slow
def test_skipped_file_widens_nothing(at):
    at.load(raw(), frame(I32, (1, 1)))
    at.load(raw(skip_bad_files=True), pl.DataFrame({"id": [BIG], "n": ["x"]}), frame(I32, (2, 2)))
    assert at.read()[["id", "n"]].equals(frame(I32, (1, 1), (2, 2)))
    assert at.read()["id"].dtype == I32


def test_widening_is_one_commit_whose_feed_has_only_the_new_rows(at, lake):
    at.load(raw(), frame(I32, (1, 1)))
    at.load(raw(), frame(I32, (2, 2)), frame(I64, (3, BIG)))
    table = lake.table("bronze.raw")
    assert table.version == 1
    assert sorted(table.changes(1).collect()["id"]) == [2, 3]
    assert replayed(table.changes(0), ["n"]) == bag([(1,), (2,), (BIG,)])
    assert table.scan(version=0).collect_schema()["n"] == I32


NAMES = ("id", "n", "at", "gone")
BY_AT = {"sequence_by": "at", "delete_when": c("gone") == 1}
MODES = {
    "append": lh.Append(),
    "upsert": lh.Upsert(["id"], **BY_AT),
    "excluded sequence": lh.Upsert(["id"], exclude=["at", "gone"], **BY_AT),
    "history": lh.Scd2(["id"], **BY_AT),
    "history by two": lh.Scd2(["id"], sequence_by=["at", "n"], delete_when=c("gone") == 1),
}


@pytest.mark.parametrize("wide", [I64, pytest.param(pl.Float64, marks=slow)])
@pytest.mark.parametrize(
    "mode", [it if it == "upsert" else pytest.param(it, marks=slow) for it in MODES]
)
def test_table_that_hands_a_column_on_widens_with_its_state(at, lake, mode, wide):
    table = silver(MODES[mode], function=lambda rows: rows.select(NAMES))
    at.load(table, frame(I32, (1, 1, 10, 0), (2, 2, 10, 0), (2, 2, 20, 1), names=NAMES))
    extra = 0.5 if wide == pl.Float64 else 0
    later = frame(I64, (2, 9, 15, 0), (BIG, BIG, BIG, 0), (1, 7, BIG, 0), names=NAMES)
    report = at.load(table, later.with_columns(c("n", "at").cast(wide) + extra))
    assert "rewritten to widen" in report.reason
    fresh = lh.silver(raw(), name="fresh", write=MODES[mode])(lambda rows: rows.select(NAMES))
    assert at.load(fresh).mode == "rebuild"
    assert at.read("silver.t").schema == at.read("silver.fresh").schema
    assert bag(at.read("silver.t")) == bag(at.read("silver.fresh"))
    assert at.load(table).mode == "skip"
    lake.verify(table)


@slow
def test_widening_reaches_a_quarantine_a_second_table_and_a_view(at, lake):
    first = silver(lh.Append(), expect=[lh.quarantine("positive", c("n") > 0)])
    second = lh.silver(first, name="u", write=lh.Upsert(["id"]))(lambda rows: rows)
    total = lh.gold(second, name="total")(lambda rows: rows.select(c("n").sum()))
    at.load(total, frame(I32, (1, 1), (2, -1)))
    at.load(total, frame(I64, (3, BIG), (4, -BIG)))
    assert at.rows("silver.t_quarantine", "n") == [(-BIG,), (-1,)]
    assert at.rows("silver.u", "id", "n") == [(1, 1), (3, BIG)]
    assert lake.table("gold.total").scan().collect().item() == BIG + 1
    lake.verify(total)


@slow
def test_reader_of_the_feed_takes_nothing_twice(at):
    table = silver(lh.Append(), lh.changes(raw()))
    at.load(table, frame(I32, (1, 1)))
    at.load(table, frame(I64, (2, BIG)))
    assert at.rows("silver.t", "n") == [(1,), (BIG,)]


@slow
@pytest.mark.parametrize(("n", "is_same"), [(2, True), (2**30, False)])
def test_computed_column_widens_only_if_the_old_rows_come_out_the_same(at, n, is_same):
    table = silver(lh.Append(), function=lambda rows: rows.select("id", c("n") * 4))
    at.load(table, frame(I32, (1, n)))
    if is_same:
        at.load(table, frame(I64, (2, BIG)))
    else:
        assert "would come out otherwise" in at.refusal(table, frame(I64, (2, BIG)))
        at.load(table, reset=["silver.t"])
    assert at.rows("silver.t", "n") == [(4 * n,), (4 * BIG,)]


def test_table_that_ignores_the_retyped_column_goes_on(at, lake):
    def table(schema=None):
        return silver(lh.Append(), raw(schema), lambda rows: rows.select("id"))

    at.load(table(), "id,n\n1,5\n")
    at.load(raw(), "id,n\n2,x\n")
    lake.refresh(raw({"n": I64}))
    lake.verify(table({"n": I64}))
    at.load(table({"n": I64}), "id,n\n3,7\n")
    assert at.rows("silver.t", "id") == [("1",), ("2",), ("3",)]
    lake.verify(table({"n": I64}))


def test_advice_for_a_sequence_of_text_works_with_no_force(at):
    def table(schema=None):
        return silver(lh.Upsert(["id"], sequence_by="n"), raw(schema))

    at.load(table(), "id,n\n1,9\n")
    assert "schema" in at.refusal(table(), "id,n\n1,10\n")
    message = at.refusal(table({"n": I64}))
    assert '"n" from String to Int64' in message
    assert "force" not in message
    at.load(table({"n": I64}), reset=["silver.t"])
    assert at.rows("silver.t", "n") == [(10,)]


@slow
def test_reader_of_the_feed_is_reset_with_no_force_after_a_change_from_text(at):
    at.load(silver(lh.Append(), lh.changes(raw())), "id,n\n1,5\n")
    table = silver(lh.Append(), lh.changes(raw({"n": I64})))
    assert "--reset" in at.refusal(table, "id,n\n2,6\n")
    at.load(table, reset=["silver.t"])
    assert at.rows("silver.t", "n") == [(5,), (6,)]


@slow
def test_value_that_comes_back_stops_the_table_that_took_it_as_null(at):
    at.load(silver(lh.Append(), raw({"n": pl.Int8})), "id,n\n1,300\n")
    table = silver(lh.Append(), raw({"n": I64}))
    assert "would come out otherwise" in at.refusal(table)
    at.load(table, reset=["silver.t"])
    assert at.rows("silver.t", "n") == [(300,)]


@slow
@pytest.mark.parametrize("keeps_the_cast", [True, False])
def test_table_that_cast_the_text_itself_goes_on(at, keeps_the_cast):
    def cast(rows):
        return rows.select("id", c("n").cast(I64))

    at.load(silver(lh.Append(), function=cast), "id,n\n1,5\n")
    function = cast if keeps_the_cast else lambda rows: rows.select("id", "n")
    at.load(silver(lh.Append(), raw({"n": I64}), function), "id,n\n2,6\n")
    assert at.rows("silver.t", "n") == [(5,), (6,)]


@slow
def test_key_that_is_spelled_otherwise_now_stops_the_table(at):
    def table(schema=None):
        return silver(lh.Upsert(["id"]), raw(schema), lambda it: it.select(c("id").cast(str), "n"))

    at.load(table(), "id,n\n007,a\n")
    assert "would come out otherwise" in at.refusal(table({"id": I64}), "id,n\n007,b\n")


@slow
def test_views_follow_a_change_from_text(at, lake):
    def views(schema=None):
        source = raw(schema)
        top = lh.gold(source, name="top")(lambda rows: rows.select(c("n").max()))
        bad = lh.gold(source, name="bad")(lambda rows: rows.select(c("_rescued").count()))
        return top, bad

    at.land("id,n\n1,9\n2,10\n3,-x\n")
    lake.refresh(*views())
    lake.refresh(*views({"n": I64}))
    assert [lake.table(it).scan().collect().item() for it in ("gold.top", "gold.bad")] == [10, 1]


@slow
def test_plan_checks_a_function_against_the_type_to_come(at, lake):
    at.load(raw(), "id,n\n1,5\n")
    view = lh.gold(raw({"n": I64}), name="g")(lambda rows: rows.select(c("n").abs() - 1))
    assert lake.plan(view)["gold.g"].mode == "rebuild"


@slow
def test_field_that_brings_values_back_stops_the_table_that_took_them_as_null(at):
    def table(**fields):
        return silver(lh.Append(), raw({"n": pl.Struct(fields)}))

    at.load(table(a=I64), '{"id":1,"n":{"a":1,"b":2}}', ending="jsonl")
    assert 'the fields of "n"' in at.refusal(table(a=I64, b=I64))


@slow
def test_vacuum_keeps_what_a_lagging_table_needs_to_go_on(at, lake):
    def table(dtype):
        return silver(lh.Append(), raw({"n": dtype}), lambda rows: rows.select("id", c("n") + 1))

    at.load(table(I32), "id,n\n1,5\n")
    at.load(raw({"n": I64}))
    assert lake.table("bronze.raw").vacuum(timedelta(0), force=True)
    at.load(table(I64), f"id,n\n2,{BIG}\n")
    assert at.rows("silver.t", "n") == [(6,), (BIG + 1,)]


@slow
def test_truncates_and_partial_updates_outlast_a_widening(at):
    write = lh.Upsert(["id"], sequence_by="at", truncate_when=c("gone") == 1, ignore_nulls=True)
    table = silver(write, function=lambda rows: rows.select(NAMES))
    at.load(table, frame(I32, (0, 0, 5, 1), (1, 1, 10, 0), (1, None, 30, 0), names=NAMES))
    at.load(table, frame(I64, (2, 2, 4, 0), (1, BIG, 20, 0), names=NAMES))
    assert at.rows("silver.t", "id", "n", "at") == [(1, BIG, 30)]


@slow
def test_restored_table_widens_again(at, lake):
    table = silver(MODES["history"], function=lambda rows: rows.select(NAMES))
    at.load(table, frame(I32, (1, 1, 10, 0), names=NAMES))
    at.load(table, frame(I64, (1, BIG, BIG, 0), names=NAMES))
    lake.table("silver.t").restore(version=0)
    at.load(table)
    assert at.rows("silver.t", "n", "valid_to") == [(1, BIG), (BIG, None)]
