"""Functions whose plans are easy to misread, and results that must not depend on their history."""

import itertools
import math
import random
from datetime import UTC, datetime, timedelta
from fractions import Fraction

import polars as pl
import polars.selectors as cs
import pytest
from polars import col

import lakehouse_assets as lh
from lakehouse_assets.testing import check_view
from tests.tables import bag

SOURCE = lh.external("source.rows")
BOTH = col("p", "q")
NUMBERS = pl.DataFrame(
    {"g": ["a", "b"] * 5, "p": range(10), "q": range(20, 0, -2), "xs": [[1, 2], [3]] * 5}
)

SELECTORS = {
    "beside a sum of it": lambda t: t.with_columns(BOTH / pl.sum_horizontal(BOTH)),
    "beside a list of it": lambda t: t.select(BOTH - pl.concat_list(BOTH).list.max()),
    "in an aggregate": lambda t: t.group_by("g").agg((BOTH * pl.max_horizontal(BOTH)).sum()),
    "in a group's keys": lambda t: t.group_by(BOTH.gt(pl.mean_horizontal(BOTH))).len(),
    "in a sort's keys": lambda t: t.sort(BOTH - pl.min_horizontal(BOTH), "p").head(3),
    "in a window": lambda t: t.with_columns((BOTH + pl.sum_horizontal(BOTH)).max().over("g")),
    "dealt out to windows": lambda t: t.with_columns(k=col("p") // 3).select(
        BOTH.max().over(col("g", "k"))
    ),
    "of the frame, in list.eval": lambda t: t.select(
        col("xs").list.eval(pl.element() * pl.sum_horizontal(cs.integer()))
    ),
    "by place, in list.eval": lambda t: t.select(col("xs").list.eval(pl.first() + pl.nth(2))),
}


def refreshed(lake, function):
    view = lh.gold(SOURCE, name="view", strategy="incremental")(function)
    return lake.refresh(view)[view.name], lake.table(view).scan().collect()


@pytest.mark.parametrize("function", SELECTORS.values(), ids=SELECTORS)
def test_selector_means_what_it_means_in_polars(function):
    assert {it.mode for it in check_view(function, NUMBERS, steps=2)} == {"incremental"}


def test_selector_in_list_eval_sees_no_column_of_ours(lake):
    function = SELECTORS["of the frame, in list.eval"]
    table = lh.silver(SOURCE, name="kept", write=lh.Upsert("p"))(
        lambda t: t.with_columns(
            col("xs").list.eval(pl.element() * pl.sum_horizontal(cs.integer()))
        )
    )
    source = lake.create(SOURCE.name, NUMBERS.head(4))
    lake.refresh(table)
    source.append(NUMBERS.tail(6))
    lake.refresh(table)
    assert bag(lake.table(table).scan().select("xs")) == bag(function(NUMBERS))


def owing(rows):
    return rows.group_by("who").agg(col("x").sum()).filter(col("x") != 0)


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
def test_settled_account_leaves_no_residue_in_any_order(lake, dtype):
    amounts = {"pairs": [0.1, 0.2, -0.1, -0.2], "parts": [0.1, 0.4, -0.5]}
    rows = pl.DataFrame(
        [
            (f"{name}{number}", step, amount)
            for name, values in amounts.items()
            for number, order in enumerate(itertools.permutations(values))
            for step, amount in [*enumerate(order), (-1, 1234.567)]
        ],
        {"who": pl.String, "step": pl.Int64, "x": dtype},
        orient="row",
    )
    source = lake.create(SOURCE.name, rows.filter(step=-1))
    for step in range(4):
        refreshed(lake, owing)
        source.append(rows.filter(step=step))
    assert refreshed(lake, owing)[1].height == 30
    source.delete(col("step") == -1)
    report, held = refreshed(lake, owing)
    assert "It read only the change" in report.reason
    assert held.is_empty()
    assert lake.verify(lh.gold(SOURCE, name="view")(owing))


def test_float_sum_is_the_rounded_exact_sum_whatever_came_and_went(lake):
    chance = random.Random(0)

    def rows():
        values = [chance.random() * 10.0 ** chance.randint(-9, 15) for _ in range(60)]
        return pl.DataFrame({"who": [chance.randrange(6) for _ in values], "x": values})

    source = lake.create(SOURCE.name, rows())
    for _ in range(4):
        held = dict(refreshed(lake, owing)[1].rows())
        groups = source.scan().group_by("who").agg("x").collect().rows()
        assert held == {who: float(sum(map(Fraction, values))) for who, values in groups}
        source.append(rows())
        source.delete(col("x") > 10.0 ** chance.randint(0, 12))


def test_floats_beyond_the_exact_range_are_summed_from_their_rows(lake):
    source = lake.create(SOURCE.name, pl.DataFrame({"who": [1, 1, 2], "x": [1e-40, 3e-40, 0.25]}))
    refreshed(lake, owing)
    source.append(pl.DataFrame({"who": [1, 2, 2], "x": [1.0, 1e300, 1e300]}))
    assert dict(refreshed(lake, owing)[1].rows()) == {1: 1.0, 2: 2e300}
    source.delete(col("x") >= 1)
    report, held = refreshed(lake, owing)
    assert report.mode == "incremental"
    assert dict(held.rows()) == {1: math.fsum([1e-40, 3e-40]), 2: 0.25}


CENTS = col("cents")
DIVISIONS = {
    "in a filter": lambda t: t.filter(CENTS / 100 > 0.35),
    "in a key": lambda t: t.group_by(CENTS.cast(pl.Float64) // 49).len(),
    "in a sum": lambda t: t.select((CENTS / 100).sum() == 0),
    "of a sum": lambda t: t.group_by("cents").agg(sum=CENTS.sum() / 100).select("sum"),
    "of one sum": lambda t: t.select(CENTS.max().cast(pl.Float64)).select(CENTS // 49),
    "as a remainder": lambda t: t.select(CENTS.cast(pl.Float32) % 0.07),
    "by a selector": lambda t: t.with_columns(y=CENTS.cast(pl.Float32)).select(cs.numeric() / 100),
    "of a list": lambda t: t.select(pl.concat_list(CENTS) / 100),
    "of an element": lambda t: t.select(pl.concat_list(CENTS).list.eval(pl.element() / 100)),
    "of a field": lambda t: t.select(pl.struct(CENTS).struct.with_fields(pl.field("cents") / 100)),
    "by a constant column": lambda t: t.with_columns(unit=100).select(CENTS / col("unit")),
    "whole, by such a column": lambda t: t.with_columns(unit=49.0).select(CENTS // col("unit")),
    "of durations in two units": lambda t: t.select(
        pl.duration(days=CENTS, time_unit="ms") / timedelta(days=1)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("function", DIVISIONS.values(), ids=DIVISIONS)
def test_row_that_is_divided_alone_comes_out_as_it_does_among_others(lake, function):
    """Alone, Polars makes 35 / 100 a digit less, and 49.0 // 49 one more."""
    source = lake.create(SOURCE.name, pl.DataFrame({"cents": [35, 49, 0, 0, -1, 1]}))
    refreshed(lake, function)
    for cents in (35, 49, 35, 49):
        if cents in source.scan().collect()["cents"]:
            source.delete(CENTS.eq(cents))
        else:
            source.append(pl.DataFrame({"cents": [cents]}))
        report, held = refreshed(lake, function)
        assert report.mode == "incremental", report.reason
        assert bag(held) == bag(function(source.scan().collect().rechunk()))


UNITS = pl.LazyFrame({"unit": [49.0]})
BY_COLUMNS = {
    "of a window": lambda t: t.select("g", share=CENTS / CENTS.max().over("g")),
    "of a join": lambda t: t.join(UNITS, how="cross").select(
        "g", share=CENTS.clip(49) / col("unit")
    ),
    "of a group's choice": lambda t: t.group_by("g", "id").agg(
        share=CENTS.sum() / pl.when(CENTS.max() > 1).then(49).otherwise(1)
    ),
}


@pytest.mark.parametrize("function", BY_COLUMNS.values(), ids=BY_COLUMNS)
def test_divisor_that_is_the_same_throughout_a_change_still_divides(lake, function):
    """Polars would multiply 49 by 1 / 49 for such a batch, which is less than 1."""
    rows = pl.DataFrame({"id": range(8), "g": [*"abababaa"], "cents": [49, 1] * 3 + [49, 49]})
    source = lake.create(SOURCE.name, rows[:6])

    def whole(t):
        return function(t).filter(col("share") >= 1).group_by("g").len()

    refreshed(lake, whole)
    source.append(rows[6:])
    report, held = refreshed(lake, whole)
    assert (report.mode, dict(held.rows())) == ("incremental", {"a": 5, "b": 3})


def test_streaming_table_divides_durations_of_two_units(lake):
    days = lh.silver(SOURCE, name="days", write=lh.Append())(
        lambda t: t.select(days=pl.duration(hours="hours", time_unit="ms") / timedelta(days=1))
    )
    lake.create(SOURCE.name, pl.DataFrame({"hours": [12, 48]}))
    lake.refresh(days)
    assert sorted(lake.table(days).scan().collect()["days"]) == [0.5, 2]


def test_history_sees_no_change_in_a_quotient_that_comes_again_alone(lake):
    history = lh.silver(SOURCE, name="history", write=lh.Scd2("id", sequence_by="at"))(
        lambda t: t.select("id", "at", price=CENTS / 100)
    )
    source = lake.create(SOURCE.name, pl.DataFrame({"id": [1, 2], "at": 1, "cents": 35}))
    lake.refresh(history)
    source.append(
        pl.DataFrame({"id": [1], "at": [2], "cents": [35]}, source.scan().collect_schema())
    )
    assert lake.refresh(history)[history.name].rows == 2


def daily(zone, value):
    def function(rows):
        local = rows.with_columns(col("t").dt.convert_time_zone(zone)).sort("t")
        return local.group_by_dynamic("t", every="1d").agg(value)

    return function


def hours(*day):
    start = datetime(*day, tzinfo=UTC)
    return pl.DataFrame({"t": [start + timedelta(hours=n) for n in range(120)], "v": range(120)})


@pytest.mark.parametrize("value", [col("v").sum(), col("v").median()], ids=["sum", "median"])
@pytest.mark.parametrize(
    ("zone", "day"),
    [
        ("America/Havana", (2025, 10, 31)),
        ("America/Santiago", (2025, 9, 5)),
        ("America/Sao_Paulo", (2018, 11, 2)),
        ("Europe/Rome", (1979, 5, 25)),
    ],
)
def test_days_around_a_midnight_that_is_skipped_or_repeated_are_polars_own(lake, zone, day, value):
    function = daily(zone, value)
    source = lake.create(SOURCE.name, hours(2026, 1, 1))
    for rows in (hours(*day)[60:], hours(*day)[:60], hours(2026, 2, 1)):
        refreshed(lake, function)
        source.append(rows)
        assert bag(refreshed(lake, function)[1]) == bag(function(source.scan().collect()))


def test_days_of_a_zone_follow_the_change_while_its_midnights_are_ordinary(lake):
    function = daily("Europe/Rome", col("v").sum())
    source = lake.create(SOURCE.name, hours(2025, 10, 24))
    refreshed(lake, function)
    source.append(hours(2025, 3, 28))
    report, held = refreshed(lake, function)
    assert "It read only the change" in report.reason
    assert bag(held) == bag(function(source.scan().collect()))
    source.append(hours(1979, 5, 25))
    assert "clocks then changed at midnight" in refreshed(lake, function)[0].reason

    def by_date(rows):
        return rows.group_by(col("t").dt.convert_time_zone("Europe/Rome").dt.date()).len()

    refreshed(lake, by_date)
    source.append(hours(1979, 9, 28))
    assert refreshed(lake, by_date)[0].mode == "incremental"
