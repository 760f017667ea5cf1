"""Sessions, ranks, pivots, folds and Polars' SQL, against plain Polars under random changes."""

import operator
import random
from datetime import datetime, timedelta
from unittest.mock import patch

import polars as pl
import pytest
from polars import col

import lakehouse_assets as lh
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.polars_plan.operators import plans
from tests.tables import bag

SOURCE = lh.external("source.clicks")
GAP = timedelta(minutes=30)


def clicks(chance, count):
    """No two rows have one time, so each function has one right answer."""
    seconds = chance.sample(range(40_000), count)
    return pl.DataFrame(
        {
            "who": chance.choices(["a", "b", "c", None], k=count),
            "page": chance.choices(["home", "cart", None], k=count),
            "at": [
                datetime(2026, 1, 1) + timedelta(0, it, chance.randrange(10**6)) for it in seconds
            ],
            "v": chance.choices([None, *range(5)], k=count),
            "w": chance.choices(range(3), k=count),
        },
        schema_overrides={"who": pl.String, "page": pl.String, "v": pl.Int64},
    )


def sessions(t):
    return (
        t.sort("who", "at")
        .with_columns(before=col("at").shift().over("who"))
        .with_columns(starts=(col("at") - col("before") > GAP).fill_null(True))
        .with_columns(session=col("starts").cum_sum().over("who"))
    )


def sql(query):
    return lambda t: pl.SQLContext(t=t, u=t.filter(w=1)).execute(query)


FUNCTIONS = {
    "sessions": sessions,
    "sessions' first pages": lambda t: (
        sessions(t).group_by("who", "session").agg(col("page").first(), pl.len())
    ),
    "sessions' last rows": lambda t: (
        sessions(t).rename({"who": "whose"}).unique(["whose", "session"], keep="last")
    ),
    "runs over all users": lambda t: (
        t.sort("at")
        .select("w", changes=col("who").ne_missing(col("who").shift()))
        .with_columns(run=col("changes").cum_sum())
    ),
    "latest by rank": lambda t: t.filter(
        col("at").rank("ordinal", descending=True).over("who") == 1
    ),
    "rank as a column": lambda t: (
        t.with_columns(n=col("at").rank("ordinal").over("who", "page")).filter(n=1).drop("n")
    ),
    "pivot": lambda t: t.pivot(
        "page", ["home", None, "help"], index="who", values=["v", "w"], aggregate_function="sum"
    ),
    "pivot of single values": lambda t: t.pivot("w", [1.0, 1.5], index="at", values="v"),
    "pivot on two columns": lambda t: t.pivot(
        ["page", "w"],
        pl.DataFrame({"page": ["home", "cart"], "w": [0, 1]}),
        index="who",
        values="v",
        aggregate_function=pl.len(),
    ),
    "fold": lambda t: t.select("who", n=pl.fold(pl.lit(0, pl.Int64), operator.add, col("v", "w"))),
    "fold of tests": lambda t: t.filter(
        pl.fold(pl.lit(True), lambda a, b: a & b, col("v", "w") > 0)
    ),
    "reduce in a sum": lambda t: t.group_by("who").agg(
        pl.reduce(lambda a, b: a.fill_null(0) * b, ["v", "w"]).sum()
    ),
    "cum_fold": lambda t: t.select(pl.cum_fold(pl.lit(1, pl.Int64), operator.mul, ["w", "v"])),
    "LazyFrame.sql": lambda t: t.sql(
        "SELECT who, sum(v), v2 FROM (SELECT *, v / 2 AS v2 FROM self) AS s GROUP BY ALL"
    ),
    "pl.sql": lambda t: pl.sql("SELECT count(*), count(DISTINCT page), avg(w) FROM t; -- all"),
    "SQL join and limit": sql(
        "SELECT t.v, u.page FROM t JOIN u USING (who) ORDER BY t.at, u.page LIMIT 7"
    ),
    "SQL subqueries": sql(
        "SELECT * FROM t WHERE page IN (SELECT page FROM u) AND v > (SELECT avg(v) FROM u)"
    ),
    "SQL subquery over no rows": sql(
        "SELECT who, (SELECT max(v) FROM u) AS most FROM (SELECT * FROM t WHERE v + w = 6) AS s"
    ),
    "SQL subquery in HAVING": sql(
        "SELECT who FROM t GROUP BY who HAVING sum(v) > (SELECT sum(v) FROM u)"
    ),
    "SQL windows": sql(
        "SELECT who, sum(v) OVER (PARTITION BY who ORDER BY at) AS s FROM t "
        "QUALIFY row_number() OVER (PARTITION BY who ORDER BY at DESC) <= 3"
    ),
    "SQL with and union": sql("WITH s AS (SELECT v FROM u) SELECT v FROM s UNION SELECT w FROM t"),
    "rows above an average": lambda t: (
        t.join(t.select(col("v").mean()), how="cross")
        .filter(col("v") * col("w") > col("v_right"))
        .filter(col("v_right") < col("v") + 1)
        .select("who", "v")
    ),
    "left join with a residual": lambda t: t.join_where(
        t, col("who") == col("who_right"), col("v") < col("w_right"), how="left"
    ),
    "full join on equal nulls": lambda t: t.filter(w=0).join_where(
        t, col("v_right").eq_missing(col("v")) & (col("at") < col("at_right")), how="full"
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_view_equals_plain_polars_and_is_kept_incrementally(lake, function):
    chance, view = random.Random(0), lh.gold(SOURCE, name="view")(function)
    source = lake.create(SOURCE.name, clicks(chance, 40))
    lake.refresh(view)
    for gone in (col("v") == 4, col("w") == 2, col("who").is_null()):
        source.append(clicks(chance, 6))
        source.delete(gone)
        report = lake.refresh(view, strategy="incremental")[view.name]
        assert report.mode == "incremental", report.reason
        assert bag(lake.table(view).scan()) == bag(function(source.scan().collect().lazy()))


def test_tied_rows_have_one_order_in_all_steps_of_a_session(lake):
    view = lh.gold(SOURCE, name="view")(sessions)
    times = [datetime(2026, 1, 1, hour) for hour in (1, 5, 5, 5)]
    source = lake.create(SOURCE.name, pl.DataFrame({"who": "a", "at": times}))
    lake.refresh(view)
    source.append(source.scan().collect())
    report = lake.refresh(view, strategy="incremental")[view.name]
    assert "window in with_columns: recomputed for the touched who" in report.operators
    assert bag(lake.table(view).scan().select("session")) == {(1,): 2, (2,): 6}


def test_view_whose_plan_has_become_readable_stands_until_an_input_changes(lake):
    view = lh.gold(SOURCE, name="view")(sql("SELECT who, sum(v) FROM t GROUP BY who"))
    source = lake.create(SOURCE.name, clicks(random.Random(0), 20))
    with patch.object(plans, "sql_as_steps", side_effect=Unprovable("it is opaque")):
        lake.refresh(view)
    modes = [lake.refresh(view)[view.name].mode]
    for value in (1, 2):
        source.delete(col("w") == value)
        modes.append(lake.refresh(view, strategy="incremental")[view.name].mode)
        assert bag(lake.table(view).scan()) == bag(view(source.scan()))
    assert modes == ["skip", "rebuild", "incremental"]
