"""What is kept incrementally, what is not, and what is read."""

import math
import random
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl
import polars.selectors as cs
import pytest
from polars import col

import lakehouse_assets as lh
from lakehouse_assets.testing import check_view
from tests.tables import bag

SOURCE = lh.external("source.rows")
FEED = {"delta.enableChangeDataFeed": "true"}
_chance = random.Random(0)
SAMPLE = pl.DataFrame(
    {
        "id": range(40),
        "g": [_chance.choice(["a", "b", "c", None]) for _ in range(40)],
        "v": [_chance.randrange(5) for _ in range(40)],
        "x": [_chance.random() for _ in range(40)],
        "at": [datetime(2026, 1, 1) + timedelta(hours=7 * n) for n in range(40)],
    }
)
LABELS = pl.LazyFrame({"g": ["a", "b"], "label": ["A", "B"]})

INCREMENTAL = {
    "literal lookup": lambda t: t.join(LABELS, on="g", how="left"),
    "float means, then a filter": lambda t: (
        t.group_by("g").agg(col("x").mean()).filter(col("x") == col("x").max())
    ),
    "float window, then a join": lambda t: t.with_columns(
        share=col("x") / col("x").sum().over("g")
    ).join(LABELS, on="g"),
    "spread": lambda t: t.group_by("g").agg(col("x").std(), c=pl.corr("x", "v")),
    "shorthand": lambda t: t.drop("at").group_by("g").sum(),
    "frame sum": lambda t: t.select(cs.numeric()).sum(),
    "count": lambda t: t.select(pl.len()),
    "categorical key": lambda t: t.group_by(col("g").cast(pl.Categorical)).agg(col("v").median()),
    "enum key": lambda t: t.group_by(col("g").cast(pl.Enum(["c", "b", "a"]))).len(),
    "float32": lambda t: t.group_by("g").agg(col("x").cast(pl.Float32).sum()),
    "latest by sort": lambda t: t.sort("at").group_by("g").agg(col("x").last()),
    "latest by sort_by": lambda t: t.group_by("g").agg(col("x").sort_by("at").last()),
    "head of groups": lambda t: t.sort("at").group_by("g").head(2),
    "any of a key": lambda t: t.unique("g"),
    "tied top": lambda t: t.top_k(3, by="v"),
    "top after select": lambda t: t.sort("x").select("id").head(3),
    "numbered": lambda t: t.sort("id").with_row_index(),
    "rolling": lambda t: t.sort("at").rolling("at", period="1d", group_by="g").agg(col("x").sum()),
    "hours": lambda t: t.sort("at").group_by_dynamic("at", every="12h").agg(col("x").sum()),
    "as-of with tolerance": lambda t: t.sort("at").join_asof(
        t.filter(v=1).sort("at"), on="at", tolerance=timedelta(days=1)
    ),
    "distinct values": lambda t: t.select(col("g").unique()),
    "sorted list": lambda t: t.group_by("g").agg(col("v").unique().sort()),
    "structs": lambda t: t.select(
        pl.struct("v", "g").struct.with_fields(w=pl.field("v").abs() + 1).struct.unnest()
    ),
    "lists": lambda t: t.select(pl.concat_list("v", "id").list.eval(pl.element() * 2).list.sum()),
    "series in is_in": lambda t: t.filter(col("v").is_in(pl.Series([1, 2]).implode())),
    "elementwise batch function": lambda t: t.with_columns(
        col("v").map_batches(lambda v: v * 2, pl.Int64, is_elementwise=True)
    ),
    "relaxed concat": lambda t: pl.concat(
        [t.select(n="v"), t.select(n="x")], how="vertical_relaxed"
    ),
    "row number": lambda t: t.with_columns(n=pl.int_range(pl.len()).over("g", order_by="at")),
    "claimed order": lambda t: (
        t.sort("v").set_sorted("v").with_columns(col("v").set_sorted()).group_by("v").len()
    ),
    "mean fill": lambda t: t.with_columns(
        pl.when(col("v") > 1).then("x").fill_null(strategy="mean").over("g")
    ),
    "open slice": lambda t: t.sort("id").slice(3),
    "having": lambda t: t.group_by("v").having(pl.len() > 6).agg(col("x").drop_nans().mean()),
    "zoned quarters": lambda t: (
        t.with_columns(col("at").dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Kolkata"))
        .with_columns(col("at") + pl.duration(days=col("id") * 9))
        .sort("at")
        .group_by_dynamic("at", every="1q")
        .agg(col("v").sum())
    ),
    "cache": lambda t: t.filter(col("v") > 1).cache().select("id"),
}

REBUILT = {
    "head, tail or slice depends on the order": lambda t: t.head(100),
    "cum_sum depends on the order.*sort": lambda t: t.select(col("v").cum_sum().max()),
    "first depends on the order": lambda t: t.group_by("id").agg(col("v").first()),
    "list of a group's values depends": lambda t: t.group_by("id").agg("v"),
    "unique.*order": lambda t: t.unique("id", keep="last"),
    "join_asof depends on an order.*keep the sort columns": lambda t: t.sort("v").join_asof(
        t.sort("v", "id").select("v", "x"), on="v"
    ),
    "group_by_dynamic depends on an order": lambda t: (
        t.sort("at")
        .with_columns(col("at").dt.date())
        .group_by_dynamic("at", every="1d")
        .agg(col("x").last())
    ),
    "unique depends on an order.*maintain_order": lambda t: (
        pl.concat([t.with_columns(col("x") + 1), t])
        .sort("id", maintain_order=True)
        .unique("id", keep="first")
    ),
    "head, tail or slice depends on an order.*one step": lambda t: (
        t.sort("v").with_columns(n=col("v").cum_sum()).head(9).select("v", "n")
    ),
    "fold hands whole columns": lambda t: t.select(
        pl.fold(pl.lit(0), lambda total, values: total + values - values.min(), ["v", "id"])
    ),
    "with_row_index": lambda t: t.with_row_index().drop("index"),
    "sample or shuffle": lambda t: t.select(col("v").shuffle()),
    "map_batches may look at other rows.*is_elementwise": lambda t: t.select(
        col("v").map_batches(lambda v: v - v.min(), pl.Int64)
    ),
    "no declared type.*return_dtype": lambda t: t.select(col("v").map_elements(lambda v: [v][0])),
    "map_batches is an opaque": lambda t: t.map_batches(lambda rows: rows),
    "collects data inside": lambda t: t.filter(v=t.select(col("v").max()).collect().item()),
    "in pl.sql, head.*lh.query": lambda t: t.sql("select id from self limit 100"),
    "without a format": lambda t: t.select(col("at").dt.date().cast(pl.String).str.to_date()),
    "Categorical's codes": lambda t: t.select(col("g").cast(pl.Categorical).to_physical() * 0),
    "horizontal concat": lambda t: pl.concat(
        [t.select("v"), t.select(w=col("v") * 0)], how="horizontal"
    ),
}


@pytest.mark.parametrize("function", INCREMENTAL.values(), ids=INCREMENTAL)
def test_function_is_kept_incrementally(function):
    reports = check_view(function, SAMPLE, steps=4)
    assert {report.mode for report in reports} == {"incremental"}


@pytest.mark.parametrize(("reason", "function"), REBUILT.items(), ids=REBUILT)
def test_what_cannot_be_proved_rebuilds_and_names_the_operation(reason, function):
    (report,) = check_view(function, SAMPLE, steps=1, allow_rebuild=True)
    assert report.mode == "rebuild"
    assert pl.Series([report.reason]).str.contains(reason).item(), report.reason


def test_totals_are_adjusted_without_the_input_and_keep_their_state_apart(lake):
    @lh.gold(SOURCE)
    def totals(rows):
        values = col("x")
        return rows.group_by("g").agg(
            pl.len(), sum=values.sum(), mean=values.mean(), low=values.min(), high=col("v").max()
        )

    rows = pl.DataFrame({"g": "a", "v": [1, 2, 3, 9], "x": [0.5, math.nan, math.inf, 1.5]})
    source = lake.create(SOURCE.name, rows, properties=FEED)
    lake.refresh(totals)
    source.delete(col("v").is_in([2, 3]))
    for path in Path(source.uri).glob("*.parquet"):
        path.rename(path.with_suffix(".aside"))
    report = lake.refresh(totals, strategy="incremental")["gold.totals"]
    assert "read only the change" in report.reason
    assert lake.table(totals).scan().collect().to_dicts() == [
        {"g": "a", "len": 2, "sum": 2.0, "mean": 1.0, "low": 0.5, "high": 9}
    ]


def test_float_sums_do_not_drift(lake):
    total = lh.gold(SOURCE, name="total")(lambda rows: rows.select(col("x").sum()))
    source = lake.create(SOURCE.name, pl.DataFrame({"x": [0.1, 0.2]}), properties=FEED)
    lake.refresh(total)
    for size in (1e3, 1e8, 1e20, 1.7e308):
        source.append(pl.DataFrame({"x": [size, size]}))
        lake.refresh(total, strategy="incremental")
        source.delete(col("x") > 1)
        assert lake.refresh(total, strategy="incremental")["gold.total"].mode == "incremental"
        assert lake.table(total).scan().collect().item() == pytest.approx(0.3, rel=1e-11)


def test_integer_sums_overflow_as_they_do_in_polars(lake):
    total = lh.gold(SOURCE, name="total")(lambda rows: rows.select(pl.all().sum()))
    rows = pl.DataFrame({"small": pl.Series([2**31 - 1], dtype=pl.Int32), "large": [2**63 - 1]})
    source = lake.create(SOURCE.name, rows)
    lake.refresh(total)
    source.append(rows)
    lake.refresh(total, strategy="incremental")
    assert bag(lake.table(total).scan()) == bag(total(source.scan()))


def test_reason_says_when_an_operator_read_all_of_its_input(lake):
    middle = lh.gold(SOURCE, name="middle")(lambda rows: rows.select(col("v").median()))
    source = lake.create(SOURCE.name, SAMPLE)
    lake.refresh(middle)
    source.append(SAMPLE.head(1))
    report = lake.refresh(middle, strategy="incremental")["gold.middle"]
    assert "An operator read all of source.rows." in report.reason


def test_row_that_is_not_there_to_remove_gives_a_rebuild(lake):
    noisy = col("v").map_elements(lambda _: random.SystemRandom().random(), pl.Float64)
    view = lh.gold(SOURCE, name="noisy", version="1")(lambda rows: rows.select(noisy))
    source = lake.create(SOURCE.name, SAMPLE, properties=FEED)
    lake.refresh(view)
    source.delete(col("id") == 0)
    report = lake.refresh(view, strategy="incremental")["gold.noisy"]
    assert (report.mode, report.rows) == ("rebuild", 39)
    assert "not in the table" in report.reason
