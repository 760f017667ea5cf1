"""Views, rules and streaming tables that use the day."""

import random
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from polars import col

import lakehouse_assets as lh
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.storage import clock
from tests.tables import bag

SOURCE, LABELS = lh.external("source.rows"), lh.external("source.labels")
FEED = {"delta.enableChangeDataFeed": "true"}
START = datetime(2026, 3, 20, 11, tzinfo=UTC)
WEEK = pl.duration(days=7)
MADE_AT_IMPORT = lh.today()


class Time:
    now = START

    def day(self, zone="UTC"):
        return pl.lit(self.now).dt.convert_time_zone(zone).dt.date()


@pytest.fixture
def time():
    time = Time()
    with clock.using(lambda: time.now.timestamp()):
        yield time


def events(chance, count):
    times = [START + timedelta(hours=chance.randrange(-400, 400)) for _ in range(count)]
    rows = {"g": chance.choices("abc", k=count), "v": chance.choices(range(9), k=count)}
    at = pl.when(col("v") > 0).then(pl.Series(times))
    return pl.DataFrame(rows).with_columns(at=at).with_columns(d=col("at").dt.date())


def totals(rows):
    return rows.group_by("g").agg(col("v").sum(), col("d").max())


# Each takes the rows, the labels, and what gives the day.
FOLLOWED = {
    "window": lambda t, _, day: totals(t.filter(col("d") > day() - WEEK)),
    "between": lambda t, _, day: t.filter(col("d").is_between(day() - WEEK, day()), col("v") > 2),
    "times": lambda t, _, day: t.filter(col("at").dt.date() >= day().dt.offset_by("-3d")),
    "zones": lambda t, _, day: t.filter(
        (col("d") == day("Pacific/Auckland")) | (col("d") == day())
    ),
    "after a join": lambda t, labels, day: (
        labels.join(t.rename({"d": "on"}), on="g")
        .filter(day() <= col("on"))
        .group_by("label")
        .len()
    ),
    "after a concat": lambda t, _, day: pl.concat([t, t.filter(v=1)]).remove(col("d") < day()),
    "flag": lambda t, _, day: totals(t.with_columns(v=pl.when(col("d") < day()).then("v"))),
    "difference": lambda t, _, day: t.filter((day() - col("d")).dt.total_days().is_in([1, 2])),
    "age": lambda t, _, day: t.with_columns(age=(day() - col("d")).dt.total_days(), on=day()),
    "over a window": lambda t, _, day: t.filter(col("d") == col("d").max().over("g")).filter(
        col("d") > day() + WEEK
    ),
    "unused": lambda t, _, day: t.with_columns(on=day()).select("g"),
}
REBUILT = {
    "its group_by uses the day": lambda t, _, day: t.group_by("g").agg(
        col("v").filter(col("d") > day()).sum()
    ),
    "map_batches is an opaque": lambda t, _, day: t.filter(col("d") > day()).map_batches(
        lambda rows: rows
    ),
    "collects data": lambda t, _, day: t.collect().filter(col("d") > day()),
    "takes the day's value": lambda t, _, day: t.filter(col("d") > pl.select(day()).item()),
}


def through_days(lake, time, functions, **options):
    """Yield the reports of each step, in which the day may turn and the rows may change."""
    chance = random.Random(1)
    rows = lake.create(SOURCE.name, events(chance, 150), properties=FEED)
    labels = lake.create(LABELS.name, pl.DataFrame({"g": [*"abb"], "label": [*"xyz"]}))

    def view(number, function):
        declare = lh.gold(SOURCE, LABELS, name=f"v{number}", **options)
        return declare(lambda t, labels: function(t, labels, lh.today))

    views = [view(*pair) for pair in enumerate(functions)]
    lake.refresh(views)
    for hours, is_changed in ((14, False), (24, True), (-70, True), (240, False)):
        time.now += timedelta(hours=hours)
        if is_changed:
            rows.append(events(chance, 30))
            rows.delete(col("v") == chance.randrange(9))
        yield lake.refresh(views, strategy="incremental").values()
        for each, function in zip(views, functions, strict=True):
            expected = function(rows.scan(), labels.scan(), time.day)
            assert bag(lake.table(each).scan()) == bag(expected), each.name


@pytest.mark.slow
def test_views_follow_the_day_and_their_inputs_incrementally(lake, time):
    for reports in through_days(lake, time, FOLLOWED.values()):
        assert {report.mode for report in reports} == {"incremental"}, reports


@pytest.mark.slow
def test_other_uses_of_the_day_rebuild_and_say_why_whatever_the_version(lake, time):
    for reports in through_days(lake, time, REBUILT.values(), version="1"):
        for report, reason in zip(reports, REBUILT, strict=True):
            assert report.mode == "rebuild"
            assert reason in report.reason


@pytest.mark.parametrize("day", [lh.today, lambda: MADE_AT_IMPORT], ids=["inside", "at import"])
def test_window_is_stale_when_the_day_turns_and_reads_only_its_edge(lake, time, day):
    @lh.gold(SOURCE)
    def recent(rows):
        return rows.filter(col("d") > day() - pl.duration(days=30)).select(col("v").sum())

    days = [START.date() - timedelta(back) for back in (40, 29, 5)]
    rows = pl.DataFrame({"d": days, "v": [1, 10, 100]})
    source, runner = lake.create(SOURCE.name, rows, ["d"]), Runner(Path(lake._runner.catalog.root))
    lake.refresh(recent)
    time.now += timedelta(hours=12)
    assert runner.pending_work(recent) is None
    assert lake.refresh(recent)[recent.name].mode == "skip"
    time.now += timedelta(hours=1)
    assert runner.pending_work(recent)
    assert "from 2026-03-20 to 2026-03-21 in UTC" in lake.plan(recent)[recent.name].reason
    assert "equal a recomputation." in lake.verify(recent)[recent.name]
    for path in Path(source.uri).glob("*/*.parquet"):
        if str(days[1]) not in str(path):
            path.unlink()
    assert lake.refresh(recent)[recent.name].mode == "incremental"
    assert lake.table(recent).scan().collect().item() == 100
    assert runner.pending_work(recent) is None


def test_whole_refresh_has_one_day_although_midnight_passes(lake, time):
    @lh.silver(SOURCE)
    def first(rows):
        time.now += timedelta(days=1)
        return rows.select(a=lh.today(), v="v")

    second = lh.gold(first, name="second")(lambda rows: rows.select("a", b=MADE_AT_IMPORT))
    lake.create(SOURCE.name, pl.DataFrame({"v": [1]}))
    lake.refresh(second)
    assert lake.table(second).scan().collect().rows() == [(START.date(), START.date())]


def test_rule_of_a_view_is_applied_again_when_the_day_turns(lake, time):
    rule = lh.quarantine("not_ahead", col("d") <= lh.today())
    due = lh.silver(SOURCE, name="due", expect=[rule])(lambda rows: rows)
    lake.create(SOURCE.name, pl.DataFrame({"d": [date(2026, 3, 20), date(2026, 3, 21)]}))
    assert lake.refresh(due)[due.name].rows == 1
    time.now += timedelta(days=1)
    assert lake.refresh(due)[due.name].rows == 2
    assert lake.table(due.quarantine).scan().collect().is_empty()


def test_streaming_table_takes_the_day_on_which_a_row_is_loaded(lake, time):
    @lh.silver(SOURCE, write=lh.Append(), expect=[lh.drop("past", col("d") <= lh.today())])
    def loaded(rows):
        return rows.with_columns(on=lh.today())

    first, second = date(2026, 3, 20), date(2026, 3, 21)
    source = lake.create(SOURCE.name, rows := pl.DataFrame({"d": [first, second]}))
    lake.refresh(loaded)
    time.now += timedelta(days=1)
    assert lake.refresh(loaded)[loaded.name].mode == "skip"
    source.append(rows)
    assert not lake.refresh(loaded)[loaded.name].warnings
    assert bag(lake.table(loaded).scan()) == bag([(first, first), (first, second), (second,) * 2])
    assert "the day, which has turned" in lake.verify(loaded)[loaded.name]


def test_plain_polars_gives_the_day_on_which_it_collects(time):
    rows = pl.LazyFrame({"v": [1, 2]}).with_columns(MADE_AT_IMPORT, far=lh.today("Etc/GMT-14"))
    assert rows.collect().rows() == [(v, date(2026, 3, 20), date(2026, 3, 21)) for v in (1, 2)]


@pytest.mark.parametrize("zone", ["Berlin", "", None, "../x"])
def test_unknown_zone_is_refused(zone):
    with pytest.raises(lh.LakehouseError, match="is not a time zone"):
        lh.today(zone)
