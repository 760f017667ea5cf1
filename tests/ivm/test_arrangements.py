"""Operators that keep their input arranged give Polars' rows, and do not read that input again."""

import random
import shutil
from datetime import date
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from polars import col

import lakehouse_assets as lh
from lakehouse_assets.delta.operations import sorted_runs
from lakehouse_assets.ivm.arrangements import ranking, reserve
from lakehouse_assets.refresh.view import arrangements
from tests.compatibility import measures
from tests.compatibility.test_stored import unpacked

SOURCE = lh.external("source.rows")
SWITCHES = {"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": "true"}
METHODS = ("nearest", "lower", "higher", "midpoint", "linear", "equiprobable")
SCHEMA = {
    "id": pl.Int64,
    "g": pl.String,
    "k": pl.Float64,
    "n": pl.Int32,
    "x": pl.Float64,
    "price": pl.Decimal(12, 2),
    "day": pl.Date,
    "text": pl.String,
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(arrangements, "_FEWEST_ROWS", 50)
    monkeypatch.setattr(ranking, "_BLOCK_VALUES", 3)
    monkeypatch.setattr(reserve, "_SPARE_ROWS", 20)
    monkeypatch.setattr(sorted_runs, "_PAGE_ROWS", 8)
    monkeypatch.setattr(sorted_runs, "_FEWEST_PAGES", 2)


def random_rows(chance, count, drift=0):
    def maybe(value):
        return None if chance.random() < 0.1 else value

    def row():
        odd = chance.choice([float("nan"), float("inf"), -float("inf"), 0.0])
        return (
            chance.randrange(10**9),
            chance.choice(["a", "a", "a", "b", "b", None, f"rare {chance.randrange(9)}"]),
            maybe(chance.choice([0.0, -0.0, 1.5, float("nan"), chance.randrange(20)])),
            maybe(chance.randrange(40) + drift),
            maybe(odd if chance.random() < 0.05 else chance.uniform(-50, 50) + drift),
            maybe(Decimal(chance.randrange(10**5)) / 100),
            maybe(date.fromordinal(740_000 + chance.randrange(99))),
            maybe(f"t{chance.randrange(70)}"),
        )

    return pl.DataFrame([row() for _ in range(count)], SCHEMA, orient="row")


def by_group(*values, **named):
    return lambda rows: rows.group_by("g").agg(*values, **named)


def quantiles(name, share):
    return [col(name).quantile(share, it).alias(f"{name}_{it}") for it in METHODS]


USUAL = {
    "distinct": by_group(col("n", "x", "text").n_unique(), pl.len()),
    "median": by_group(col("x").median(), col("n").sum(), low=col("x").min()),
    "top": lambda t: t.top_k(5, by="id"),
    "window": lambda t: t.with_columns(rank=col("n").rank("min").over("text")),
}
OTHERS = {
    "float_quantiles": by_group(quantiles("x", 0.29), least=col("x").min()),
    "other_quantiles": by_group(*quantiles("n", 0.7), *quantiles("price", 0.9)),
    "outer_quantiles": by_group(quantiles("n", 0), last=col("n").quantile(1, "linear")),
    "other_medians": by_group(col("day", "price").median(), col("x").cast(pl.Float32).median()),
    "whole": lambda t: t.select(col("n").median(), col("text").n_unique(), col("price").sum()),
    "filtered": by_group(
        col("text").filter(col("n") > 20).n_unique(),
        col("x").filter(col("n") > 38).median(),
        col("n").drop_nulls().n_unique(),
        pairs=pl.struct("n", "text").n_unique(),
    ),
    "odd_keys": lambda t: (
        t.group_by("k", odd=col("id") % 2 == 1)
        .having(col("n").n_unique() > 3)
        .agg(col("n").median())
        .with_columns(col("k").abs())
    ),
    "top_values": by_group(
        col("n").top_k(3).sort(),
        col("price").bottom_k(4).sum(),
        col("text").sort().head(2),
        col("x").sort(descending=True, nulls_last=True).slice(1, 2),
        gap=col("id").top_k(2).min() - col("id").min(),
    ),
    "whole_top": lambda t: t.filter(col("n") < 3).select(col("price").top_k(3).sum()),
    "categories": lambda t: (
        t.group_by(col("g").cast(pl.Categorical))
        .agg(col("text").cast(pl.Categorical).n_unique())
        .cast({"g": pl.String})
    ),
    "then_joined": lambda t: t.group_by("g").agg(col("n").median()).group_by("n").len(),
    "tail": lambda t: t.sort("id").tail(4),
    "slice": lambda t: t.select("n").sort("n").slice(3, 6),
    "unique": lambda t: t.select("g", "n").unique(),
    "single": lambda t: t.select("n", "text").unique(keep="none"),
    "latest": lambda t: t.sort("id").unique("text", keep="last"),
    "computed_window": lambda t: t.select("id", n=col("n").sum().over(col("id") % 7, "k")),
}
JOINS = {
    how: lambda t, how=how: pl.LazyFrame({"n": [None, *range(0, 150, 3)]}, {"n": pl.Int64}).join(
        t.select("n", "g"), "n", how, nulls_equal=how == "anti"
    )
    for how in ("left", "semi", "anti")
} | {
    "right": lambda t: t.select("g", "id").join(pl.LazyFrame({"g": ["b", "rare 1"]}), "g", "right")
}
EXTREMES = {
    "extremes": by_group(col("price").min(), col("text", "day", "x").max(), col("n").sum()),
    "whole_extremes": lambda t: t.select(col("id").max(), col("x").min()),
}


def views_of(functions, **options):
    return [lh.gold(SOURCE, name=name, **options)(it) for name, it in functions.items()]


def assert_exact(lake, views):
    rows = lake.table(SOURCE).scan().collect().lazy()
    found = {view.name: spelled(lake.table(view).scan()) for view in views}
    assert found == {view.name: spelled(view(rows)) for view in views}


def spelled(rows):
    return sorted(map(repr, rows.collect().rows()))


def change(table, chance, step):
    """Values drift, so that the middle leaves its block; whole groups go and come back."""
    table.append(random_rows(chance, chance.choice([1, 10, 60]), drift=15 * step))
    gone = [col("id") % 5 == step % 5, col("g") == "b", col("id") > 6 * 10**8, col("x") < step]
    table.delete(gone[step % 4])
    table.update(col("id") % 11 == step, set={"g": "a", "n": col("n") + 1})


def keep_up(lake, functions, steps, seed=0):
    chance, views = random.Random(seed), views_of(functions)
    table = lake.create(SOURCE.name, random_rows(chance, 400), properties=SWITCHES)
    lake.refresh(views)
    for step in range(steps):
        change(table, chance, step)
        reports = lake.refresh(views, strategy="incremental")
        assert_exact(lake, views)
        for name, report in reports.items():
            assert report.mode == "incremental", (name, report.reason)
            if step == 0 and name.removeprefix("gold.") not in EXTREMES:
                assert "read only the change" in report.reason, name
    return reports


def test_the_usual_operators_follow_the_change(lake):
    keep_up(lake, USUAL, steps=3)


@pytest.mark.slow
def test_all_equal_polars_to_the_last_digit_over_many_changes(lake):
    reports = keep_up(lake, USUAL | OTHERS | JOINS | EXTREMES, steps=6, seed=1)
    assert all("read only the change" in reports[f"gold.{it}"].reason for it in EXTREMES)


@pytest.mark.slow
def test_an_emptied_input_fills_again(lake):
    functions = {name: (USUAL | OTHERS)[name] for name in (*USUAL, "whole", "whole_top")}
    keep_up(lake, functions, steps=1)
    table, views = lake.table(SOURCE), views_of(functions)
    for edit in (table.delete, lambda _: table.append(random_rows(random.Random(2), 30))):
        edit(pl.lit(True))
        reports = lake.refresh(views, strategy="incremental")
        assert {it.mode for it in reports.values()} == {"incremental"}
        assert_exact(lake, views)


@pytest.fixture
def table(lake):
    return lake.create(SOURCE.name, random_rows(random.Random(0), 400), properties=SWITCHES)


def reason_after_a_change(lake, view, **options):
    lake.table(SOURCE).delete(col("id") == lake.table(SOURCE).scan().collect()["id"].max())
    report = lake.refresh(view, **options)[view.name]
    assert_exact(lake, [view])
    return report.reason


def test_a_view_without_arrangements_gets_them_when_it_first_reads_its_input(lake, table):
    (view,) = views_of({"median": USUAL["median"]})
    lake.refresh(view, strategy="rebuild")
    assert not Path(lake.table(view).uri, "_lakehouse/parts").exists()
    assert "It arranged" in reason_after_a_change(lake, view)
    assert "read only the change" in reason_after_a_change(lake, view)
    shutil.rmtree(Path(lake.table(view).uri, "_lakehouse/parts"))
    assert "could not be applied" in reason_after_a_change(lake, view)


def test_arrangements_of_another_function_are_dropped_despite_its_version(lake, table):
    def reordered(rows):
        return rows.group_by("g").agg(col("x", "n").median()).select("g", "n", "x")

    lake.refresh(views_of({"v": lambda t: reordered(t.select("g", "n", "x"))}, version="1"))
    view = views_of({"v": by_group(col("n", "x").median())}, version="1")[0]
    assert "It arranged" in reason_after_a_change(lake, view)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        (["text", "n"], "read only the change"),
        ([col("n") // 2, col("k").fill_nan(0).cast(pl.Int32)], "made for another plan"),
    ],
    ids=["columns", "expressions"],
)
def test_keys_may_come_in_another_order_as_from_a_set(lake, table, keys, reason):
    def view(subset):
        return views_of({"v": lambda t: t.sort("id").unique(subset, keep="last")})[0]

    lake.refresh(view(keys))
    table.append(table.scan().collect().head(20).with_columns(col("id") // 2))
    report = lake.refresh(view(keys[::-1]), strategy="incremental")["gold.v"]
    assert_exact(lake, [view(keys)])
    assert reason in report.reason


def test_a_join_on_a_constant_counts_every_row(lake, table):
    def joined(rows):
        one = pl.LazyFrame({"one": [1]})
        return one.join(rows.select("id"), left_on=pl.lit(1), right_on=pl.lit(1), how="left")

    (view,) = views_of({"v": joined})
    lake.refresh(view)
    assert "read only the change" in reason_after_a_change(lake, view, strategy="incremental")


def test_rows_that_fail_but_that_a_later_filter_spares_do_not_fail_the_view(lake, table):
    def ranked(rows):
        small = rows.select("id", "n", small=(col("n") - 1).cast(pl.UInt8))
        return small.with_columns(rank=col("id").rank().over("n")).filter(col("n") > 0)

    (view,) = views_of({"v": ranked})
    lake.refresh(view)
    table.delete(col("n") == 7)
    assert lake.refresh(view, strategy="incremental")[view.name].mode == "incremental"
    assert_exact(lake, [view])


def test_an_input_in_the_order_of_the_key_is_not_copied(lake):
    rows = pl.select(id=pl.int_range(140_000)).with_columns(day=col("id") // 100)
    lake.create(SOURCE.name, rows, properties=SWITCHES)
    for name, key in {"ordered": col("day"), "scattered": col("id") % 1000}.items():
        (view,) = views_of({name: lambda t, key=key: t.group_by(key).agg(s=col("id").std())})
        lake.refresh(view)
        assert Path(lake.table(view).uri, "_lakehouse/parts").exists() == (name == "scattered")


def test_erasure_leaves_no_value_in_an_arrangement(lake, tmp_path):
    people = pl.select(id=pl.int_range(200)).with_columns(
        g=col("id") % 2, text=pl.format("person{}@example.com", "id")
    )
    (tmp_path / "landing").mkdir(exist_ok=True)
    people.write_parquet(tmp_path / "landing/people.parquet")
    raw = lh.bronze("raw", lh.Files("*.parquet"))
    functions = [by_group(n=col("text").n_unique()), lambda t: t.select("text").top_k(3, by="text")]
    views = [lh.gold(raw, name=f"v{n}")(it) for n, it in enumerate(functions)]
    lake.refresh(views)

    def holders():
        parts = (tmp_path / "lake/gold").rglob("parts/*.parquet")
        return [it for it in parts if "person90@" in str(pl.read_parquet(it).rows())]

    assert len(holders()) == 2
    (tmp_path / "landing/people.parquet").unlink()
    lake.erase(views, where=col("text") == "person90@example.com")
    assert holders() == []


@pytest.mark.slow
def test_views_of_the_first_release_are_arranged_with_no_rebuild(lake, tmp_path, monkeypatch):
    monkeypatch.setattr(arrangements, "_FEWEST_ROWS", 4)
    unpacked("format-1-measures", tmp_path)
    views = [measures.largest, measures.above_median]
    lake.refresh(views)
    for number in range(measures.DELIVERIES, measures.DELIVERIES + 3):
        measures.deliver(tmp_path, number)
        reports = lake.refresh(views)
        rows = lake.table(measures.readings).scan()
        for view in views:
            assert reports[view.name].mode == "incremental"
            assert spelled(lake.table(view).scan()) == spelled(view(rows))
    assert all("read only the change" in reports[view.name].reason for view in views)
