"""`lake.snapshot`."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.storage import clock
from tests.tables import land

SOURCE, OTHER = lh.external("source.rows"), lh.external("source.other")
AMOUNT = pl.col("amount")


def view(name, *inputs, function=None, **options):
    return lh.silver(*inputs, name=name, **options)(function or (lambda *rows: pl.concat(rows)))


def alone(dataset):
    """The same table, so that a refresh leaves its inputs as they are."""
    inputs = (lh.external(it.name) for it in dataset.inputs)
    return view(dataset.name, *inputs, function=dataset.function, write=dataset.write)


def totals(lake, *datasets):
    found = lake.snapshot(*datasets)
    assert list(found) == [it.name for it in datasets]
    return [it.select(AMOUNT.sum()).collect().item() for it in found.values()]


def amounts(*values):
    return pl.DataFrame({"amount": values})


@pytest.fixture
def source(lake):
    return lake.create("source.rows", amounts(1), properties={"delta.enableChangeDataFeed": "true"})


LEFT, RIGHT = view("left", SOURCE, write=lh.Append()), view("right", SOURCE)
BOTH, BELOW = view("both", LEFT, RIGHT), view("below", LEFT)


def test_tables_go_back_to_what_the_slowest_has_read_through_those_not_named(lake, source):
    lake.refresh(BELOW, RIGHT)
    source.append(amounts(10))
    lake.refresh(LEFT, RIGHT)
    assert totals(lake, LEFT, RIGHT) == [11, 11]
    assert totals(lake, RIGHT, BELOW, SOURCE) == [1, 1, 1]
    assert totals(lake, lh.external("silver.right"), lh.external("silver.below")) == [1, 1]
    lake.refresh(BELOW)
    assert totals(lake, RIGHT, BELOW, SOURCE) == [11, 11, 11]


def test_a_version_that_met_two_states_of_a_diamond_is_passed_over(lake, source):
    lake.refresh(BOTH)
    source.append(amounts(10))
    lake.refresh(LEFT)
    lake.refresh(alone(BOTH))
    assert (totals(lake, BOTH), totals(lake, BOTH, LEFT)) == ([2], [2, 1])
    lake.refresh(BOTH)
    assert totals(lake, BOTH, LEFT) == [22, 11]


def test_what_changes_no_row_holds_nothing_back(lake, source):
    large = view("large", SOURCE, function=lambda rows: rows.filter(AMOUNT > 0))
    below = view("below", large)
    for amount in (2, -5):
        source.append(amounts(amount))
        assert lake.refresh(below)["silver.below"].mode == ("skip" if amount < 0 else "rebuild")
    source.optimize()
    source.vacuum(timedelta(0), force=True)
    assert totals(lake, below, SOURCE) == [3, -2]


def test_a_reset_or_an_edit_shows_only_with_what_follows_it(lake, source):
    lake.refresh(BELOW)
    doubled = view("left", SOURCE, write=lh.Append(), function=lambda rows: rows.select(AMOUNT * 2))
    lake.refresh(doubled, reset=doubled)
    assert totals(lake, doubled, lh.external("silver.below")) == [1, 1]
    lake.refresh(alone(BELOW))
    lake.table(BELOW).append(amounts(100))
    assert totals(lake, doubled, lh.external("silver.below")) == [2, 2]


def test_a_lookup_may_be_newer_than_its_reader_but_never_older(lake, source):
    other = lake.create("source.other", amounts(5))
    stale = view("stale", OTHER)
    fact = view(
        "fact",
        SOURCE,
        OTHER,
        write=lh.Append(),
        function=lambda rows, other: rows.join(other, on="amount", how="left"),
    )
    lake.refresh(fact, stale)
    other.append(amounts(50))
    assert totals(lake, fact, OTHER) == [1, 55]
    source.append(amounts(10))
    lake.refresh(fact)
    assert totals(lake, fact, stale) == [1, 5]


def test_each_feed_counts_also_one_that_came_later(lake, source, tmp_path):
    late = lh.bronze("late", lh.Files("*.csv", schema={"amount": pl.Int64}))

    @lh.silver(SOURCE, lh.stream(late), write=lh.Append())
    def every(one, other):
        return pl.concat([one, other.select("amount")])

    lake.refresh(every)
    land(tmp_path, "1.csv", "amount\n10")
    lake.refresh(late)
    with pytest.raises(lh.LakehouseError, match=r"silver\.every has not read bronze\.late yet"):
        lake.snapshot(every, late)
    lake.refresh(every)
    land(tmp_path, "2.csv", "amount\n100")
    lake.refresh(late)
    source.append(amounts(1000))
    assert totals(lake, every, late, SOURCE) == [11, 10, 1]


def test_views_that_use_the_day_stand_for_the_same_one(lake, source, monkeypatch):
    def dated(rows):
        return rows.select(AMOUNT * lh.today().dt.year())

    one, other = (view(name, SOURCE, function=dated) for name in ("one", "other"))
    for years, refreshed in ((130, [one, other]), (131, [one])):
        monkeypatch.setattr(clock, "now_ms", lambda years=years: int(years * 365.3 * 86_400_000))
        lake.refresh(refreshed)
    assert (totals(lake, one), totals(lake, one, other)) == ([2101], [2100, 2100])


@pytest.mark.slow
def test_a_retraction_that_stopped_half_way_is_passed_over(lake, tmp_path):
    raw = lh.bronze("raw", lh.Files("*.csv", schema={"amount": pl.Int64}))
    options = {"write": lh.Append(), "expect": lh.fail("small", AMOUNT < 100)}
    rows = view("rows", raw, function=lambda it: it.select(AMOUNT), **options)
    for amount in (1, 10, 100):
        land(tmp_path, f"{amount}.csv", f"amount\n{amount}")
        lake.refresh(rows if amount < 100 else raw)
    with pytest.raises(lh.RefreshError, match="small"):
        lake.retract(rows, files=["10.csv"])
    assert (totals(lake, rows), totals(lake, raw, rows)) == ([1], [11, 11])
    lake.retract(rows, files=["100.csv"])
    assert totals(lake, raw, rows) == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("write", [None, lh.Append()])
def test_a_quarantine_table_has_the_rest_of_the_same_rows(lake, source, monkeypatch, write):
    kept = view("kept", SOURCE, write=write, expect=lh.quarantine("small", AMOUNT < 100))
    below, rest = view("below", kept), lh.external("silver.kept_quarantine")
    source.append(amounts(100))
    lake.refresh(below)
    for more in ([2, 200], [4], [400]):
        source.append(amounts(*more))
        lake.refresh(kept)
    assert totals(lake, below, rest, SOURCE) == [1, 100, 101]
    source.append(amounts(8, 800))
    with monkeypatch.context() as patch:  # As after a crash between the two commits.
        patch.setattr("lakehouse_assets.refresh.runner.publish", lambda _: None)
        lake.refresh(kept)
    assert (totals(lake, kept, rest), totals(lake, rest, SOURCE)) == ([7, 700], [700, 707])
    lake.refresh(kept)
    lake.table(rest).optimize()
    assert totals(lake, kept, rest, SOURCE) == [15, 1500, 1515]


def test_a_named_parent_is_as_the_rule_checked_it(lake, source):
    other = lake.create("source.other", amounts(1, 2))
    child = view("child", SOURCE, expect=lh.references("amount", OTHER, "amount"))
    lake.refresh(child)
    other.delete(AMOUNT == 1)
    assert totals(lake, child, OTHER) == [1, 3]
    other.append(amounts(1, 10))
    lake.refresh(child)
    assert totals(lake, child, OTHER) == [1, 13]


def test_it_says_why_there_are_no_such_versions(lake, source):
    def fails(cause, *datasets):
        with pytest.raises(lh.LakehouseError, match=cause):
            lake.snapshot(*datasets)

    lake.refresh(LEFT)
    fails(r"silver\.right: there is no Delta table", LEFT, RIGHT)
    source.append(amounts(10))
    lake.refresh(RIGHT)
    fails(r"first version of silver\.right is ahead.*Refresh these", LEFT, RIGHT)
    lake.refresh(LEFT)
    source.overwrite(amounts(7))
    lake.refresh(RIGHT)
    lake.table(RIGHT).vacuum(timedelta(0), force=True)
    fails("same inputs.*vacuumed", LEFT, RIGHT)
    lake.sql("DROP TABLE source.rows FORCE")
    lake.create("source.rows", amounts(1))
    fails("source.rows was replaced since silver.right read it", RIGHT, SOURCE)


@pytest.mark.slow
def test_after_any_order_of_refreshes_all_is_of_one_state_of_the_source(lake, source):
    odd = view("odd", LEFT, function=lambda rows: rows.filter(AMOUNT % 3 == 1))
    mixed = view("mixed", odd, RIGHT)
    tables, chance, given = [LEFT, RIGHT, odd, mixed], random.Random(0), [1]
    lake.refresh(mixed)
    agreed = 1
    for _ in range(int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "6"))):
        source.append(amounts(2 ** len(given)))
        given.append(2 ** len(given))
        chosen = [it for it in tables if chance.random() < 0.7]
        for table in chosen:
            lake.refresh(alone(table))
        lake.table(chance.choice([SOURCE, *tables])).optimize()
        *found, whole = totals(lake, *tables, SOURCE)
        thirds = sum(it for it in given if it & whole and it % 3 == 1)
        assert found == [whole, whole, thirds, thirds + whole]
        assert whole == sum(given) if chosen == tables else whole >= agreed
        agreed = whole


@pytest.mark.slow
def test_it_reads_few_commits_of_a_long_log(lake, source, monkeypatch):
    large = view("large", SOURCE, function=lambda rows: rows.filter(AMOUNT > 0))
    below, stale = view("below", large), view("stale", SOURCE)
    source.append(amounts(2))
    lake.refresh(below, stale, RIGHT)
    for _ in range(40):
        source.append(amounts(-1))
        lake.refresh(large, strategy="incremental")
    source.append(amounts(10))
    lake.refresh(large)
    read, commit = set(), Log.commit
    monkeypatch.setattr(Log, "commit", lambda log, at: read.add((log.name, at)) or commit(log, at))
    assert totals(lake, below, SOURCE) == [3, 3 - 40]
    assert totals(lake, large, stale) == [3, 3]
    assert len(read) < 28


@pytest.mark.slow
def test_a_reader_beside_refreshes_never_sees_gold_disagree_with_silver(lake, tmp_path):
    raw = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "amount": pl.Int64}))
    orders = view("orders", raw, write=lh.Upsert("id"), function=lambda it: it.select("id", AMOUNT))
    by_id = view("by_id", orders, function=lambda it: it.group_by("id").agg(AMOUNT.sum()))
    total = lh.gold(by_id, name="total")(lambda it: it.select(AMOUNT.sum()))

    def refresh(numbers):
        for number in numbers:
            land(tmp_path, f"{number}.csv", f"id,amount\n{number % 5},{2**number}")
            lake.refresh(total)
            if number % 4 == 0:
                lake.table(orders).optimize()

    refresh([0])
    seen = set()
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(refresh, range(1, 13))
        while not writer.done():
            seen.add(tuple(totals(lh.Lakehouse(tmp_path / "lake"), orders, total)))
        writer.result()
    assert len(seen) > 6
    assert all(silver == gold for silver, gold in seen)
    assert totals(lake, orders, total) == [sum(2**it for it in range(8, 13))] * 2
