"""A plan that we misread, or a change rule that is wrong, costs a rebuild and no row."""

import math
import random
from datetime import datetime, timedelta
from unittest.mock import patch

import polars as pl
import pytest
from polars import col

import lakehouse_assets as lh
from tests.ivm.drift import drifted, flipped
from tests.ivm.mutations import READERS, RULES, by_region, largest
from tests.tables import bag

SOURCES = lh.external("shop.orders"), lh.external("shop.customers")
START = datetime(2026, 3, 1)


def orders(first, count):
    chance = random.Random(first)
    return pl.DataFrame(
        {
            "id": number,
            "customer": chance.randrange(40),
            "amount": round(chance.uniform(1, 500), 2),
            "units": chance.randint(1, 5),
            "status": "lost" if number % 97 == 96 else "paid",
            "tags": ["new", "gift"][: chance.randrange(3)],
            "at": START + timedelta(hours=2 * number),
        }
        for number in range(first, first + count)
    )


@pytest.fixture
def shop(lake):
    customers = pl.DataFrame(
        {"customer": n, "region": "nesw"[n % 4], "since": START + timedelta(hours=5 * n)}
        for n in range(36)
    )
    return [
        lake.create(it.name, rows)
        for it, rows in zip(SOURCES, (orders(0, 200), customers), strict=True)
    ]


def refreshed(lake, function, **options):
    """The report, once the view is seen to hold what plain Polars gives."""
    view = lh.gold(*SOURCES, name="view", strategy="incremental")(function)
    report = lake.refresh(view, **options)[view.name]
    expected = function(*(lake.table(it).scan().collect().lazy() for it in SOURCES))
    rounded = pl.selectors.float().round(6)
    assert bag(lake.table(view).scan().with_columns(rounded)) == bag(expected.with_columns(rounded))
    return report


def change(shop, first=1000):
    shop[0].delete(col("id") % 7 == first % 7)
    shop[0].append(orders(first, 9))
    shop[1].update(col("customer") < 5, set={"region": pl.lit(f"r{first}")})


MUTATIONS = [
    pytest.param(mutation, id=name, marks=[pytest.mark.slow] * (number % 6 > 0))
    for number, (name, mutation) in enumerate((READERS | RULES).items())
]


@pytest.mark.slow
@pytest.mark.parametrize("mutation", MUTATIONS)
def test_broken_reader_or_rule_turns_the_view_into_a_rebuild(lake, shop, monkeypatch, mutation):
    with monkeypatch.context() as broken:
        broken.setattr(mutation.target, "__code__", mutation.code())
        first = refreshed(lake, mutation.function)
        change(shop)
        second = refreshed(lake, mutation.function)
    for report in (first, second):
        assert report.mode == "rebuild"
        assert f"we misread its {mutation.operator}," in report.reason
    # The same function passes once nothing is broken.
    refreshed(lake, mutation.function, reset="gold.view")
    change(shop, 2000)
    assert refreshed(lake, mutation.function).mode == "incremental"


def test_misread_view_is_skipped_while_nothing_changes_and_plan_says_why_not(
    lake, shop, monkeypatch
):
    mutation = RULES["removed values are added"]
    monkeypatch.setattr(mutation.target, "__code__", mutation.code())
    refreshed(lake, mutation.function)
    assert refreshed(lake, mutation.function).mode == "skip"
    change(shop)
    view = lh.gold(*SOURCES, name="view")(mutation.function)
    assert "we misread its group_by" in lake.plan(view)[view.name].reason


def test_view_built_on_no_rows_is_checked_when_rows_come(lake, shop, monkeypatch):
    mutation = RULES["a removed extreme is not looked for again"]
    monkeypatch.setattr(mutation.target, "__code__", mutation.code())
    shop[0].delete(pl.lit(True))
    assert "misread" not in refreshed(lake, mutation.function).reason
    shop[0].append(orders(0, 30))
    assert "we misread its group_by" in refreshed(lake, mutation.function).reason


def test_another_polars_is_checked_before_its_plan_is_trusted(lake, shop):
    def cheapest(orders, _):
        return orders.sort("amount", "id").head(3)

    view = lh.gold(*SOURCES, name="view", strategy="incremental", version=1)(cheapest)
    lake.refresh(view)
    change(shop)
    with drifted(flipped("descending")):
        assert "we misread its sort" in lake.refresh(view)[view.name].reason
    assert bag(lake.table(view).scan()) == bag(cheapest(shop[0].scan(), None))


def test_later_refreshes_run_no_check(lake, shop):
    from lakehouse_assets.ivm.self_check import check

    with patch.object(check, "real_rows", wraps=check.real_rows) as sampling:
        refreshed(lake, by_region)
        change(shop)
        assert refreshed(lake, by_region).mode == "incremental"
        change(shop, 2000)
        assert refreshed(lake, by_region, strategy="rebuild").mode == "rebuild"
        assert sampling.call_count == 1
        refreshed(lake, largest)
        assert sampling.call_count == 2


def curved(amount):
    return math.gamma(amount % 3 + 1)


PARTICULAR = {
    "unique keys": lambda orders, customers: orders.join(customers, on="customer", validate="m:1"),
    "no nulls": lambda orders, _: orders.select(
        col("amount").map_elements(curved, pl.Float64, skip_nulls=False)
    ),
    "known values": lambda orders, _: orders.select(
        col("units").replace_strict({n: str(n) for n in range(1, 6)})
    ),
    "rounded means": lambda orders, _: orders.group_by("units").agg(
        (col("customer") * 0.05).mean().round(1) > 0
    ),
    "many cross joins": lambda orders, customers: (
        customers.select("region")
        .join(customers.select(b="region"), how="cross")
        .join(customers.select(c="region"), how="cross")
        .group_by("region", "b")
        .len()
    ),
}


@pytest.mark.parametrize("function", PARTICULAR.values(), ids=PARTICULAR)
def test_function_that_is_particular_about_its_rows_stays_incremental(lake, shop, function):
    refreshed(lake, function)
    change(shop)
    report = refreshed(lake, function)
    assert report.mode == "incremental", report.reason
