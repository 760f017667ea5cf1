"""An expression gives the same rows, types and errors in a view, in `lake.sql` and in a CHECK."""

from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import lakehouse_assets as lh
from lakehouse_assets.errors import DataError
from lakehouse_assets.model.quoting import without_values
from tests.expressions.lowering.awkward import awkward_rows
from tests.sql.differential.comparing import difference

ROWS = awkward_rows()
SCALARS = (Path(__file__).parent / "expressions.txt").read_text().splitlines()
AGGREGATES = [
    "count(*), count(i), count(DISTINCT f), count(a), count(NULL), count_if(y), sum(i), sum(1)",
    "sum(b div 100), sum(d), sum(w), sum(r), avg(i), avg(b), avg(d), avg(w), sum(day - day2)",
    "min(f), max(f), max(r), min(s), max(day), max(y), max(at), max(a), min(d), bool_and(y)",
    "median(i), median(d), stddev(i), var_pop(t), stddev(d), stddev_pop(r), corr(id, t)",
    "sum(DISTINCT d), avg(DISTINCT i), count(DISTINCT i, s), percentile(d, 0.3), max_by(s, id)",
    "sort_array(collect_list(s)), sort_array(collect_set(i)), count(DISTINCT s) FILTER (WHERE y)",
    "sum(a[1]) FILTER (WHERE size(a) > 1)",
    "sum(10 / i) FILTER (WHERE i <> 0), count(*) FILTER (WHERE y), avg(d) FILTER (WHERE d > 1e9)",
]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    lake = lh.Lakehouse(tmp_path_factory.mktemp("lake"))
    lake.create("default.t", ROWS)
    return lake


@pytest.mark.parametrize("line", SCALARS, ids=range(1, len(SCALARS) + 1))
def test_scalars_are_exactly_those_of_lake_sql(shared, line):
    text = f"SELECT {line.replace(';', ',')} FROM t ORDER BY id"
    assert_frame_equal(lh.query(text, t=ROWS).collect(), shared.sql(text), check_exact=True)


@pytest.mark.slow
@pytest.mark.parametrize("rest", ["GROUP BY i2", "", "WHERE id < 0"])
@pytest.mark.parametrize("calls", AGGREGATES, ids=range(1, len(AGGREGATES) + 1))
def test_aggregates_are_those_of_lake_sql(shared, calls, rest):
    text = f"SELECT {calls} FROM t {rest}"
    assert difference(lh.query(text, t=ROWS).collect(), shared.sql(text)) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("n + 9223372036854775807", "Overflow in addition"),
        ("10 / (n - 2)", "Division by zero"),
        ("d / (n - 2)", "Division by zero"),
        ("10 % (n - 2)", "Division by zero"),
        ("CAST(d AS DECIMAL(2, 1))", "failed: value is out of range"),
        ("CAST(s AS INT)", "Could not convert"),
    ],
)
def test_a_row_fails_alike_in_all_three_until_it_is_gone(lake, value, cause):
    good = pl.DataFrame({"n": [0], "d": [Decimal("1.50")], "s": ["1"]})
    bad = pl.DataFrame({"n": [2], "d": [Decimal("9.99")], "s": ["secret"]})
    table, text = lake.create("default.t", good), f"SELECT {value} AS v FROM t"
    view = lh.gold(lh.external("default.t"), name="v")(lambda t: lh.query(text, t=t))
    lake.refresh(view)
    lake.create("default.checked", good)
    lake.sql(f"ALTER TABLE checked ADD CONSTRAINT c CHECK ({value} IS NOT NULL)")
    table.append(bad)
    with pytest.raises(DataError, match=cause):
        lake.sql(text)
    with pytest.raises(lh.LakehouseError, match=cause):
        lake.table("default.checked").append(bad)
    with pytest.raises(lh.LakehouseError, match=rf"gold\.v: .*{cause}") as raised:
        lake.refresh(view)
    assert "python_udf" not in str(raised.value)
    assert "secret" not in without_values(str(raised.value))
    table.delete(pl.col("n") == 2)
    lake.refresh(view)
    assert_frame_equal(lake.table(view).scan().collect(), lake.sql(text))


def test_a_condition_guards_what_follows_it_in_a_check(lake):
    lake.sql("CREATE TABLE t (a INT, b INT, CONSTRAINT c CHECK (b = 0 OR a / b < 2))")
    lake.sql("INSERT INTO t VALUES (1, 0), (1, 1)")
    with pytest.raises(lh.LakehouseError, match="c"):
        lake.sql("INSERT INTO t VALUES (4, 1)")
    assert lake.sql("SELECT count(*) FROM t").item() == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dialect", "value", "reason"),
    [
        ("spark", "rand()", "random"),
        ("spark", "max(uuid()) OVER ()", "random"),
        ("spark", "unix_micros(now())", "clock"),
        ("duckdb", "gen_random_uuid()", "random"),
        ("duckdb", "ago(INTERVAL 1 DAY)", "clock"),
    ],
)
def test_the_clock_and_random_values_are_never_kept_up(lake, dialect, value, reason):
    table, text = (
        lake.create("default.t", pl.DataFrame({"n": [1]})),
        f"SELECT n, {value} AS v FROM t",
    )
    view = lh.gold(lh.external("default.t"), name="v")(
        lambda t: lh.query(text, dialect=dialect, t=t)
    )
    lake.refresh(view)
    before = lake.table(view).scan().collect()["v"].item()
    table.append(pl.DataFrame({"n": [2]}))
    report = lake.refresh(view, strategy="incremental")["gold.v"]
    assert report.mode == "rebuild"
    assert reason in report.reason
    assert before not in lake.table(view).scan().collect()["v"].to_list()


def test_each_row_and_each_call_draws_its_own_random_value():
    rows = lh.query("SELECT rand() AS a, rand() AS b FROM t", t=ROWS).collect()
    assert pl.concat(rows.get_columns()).n_unique() == 2 * len(ROWS)
    constant = ROWS.lazy().select(pl.lit(1).alias("one"), "id")
    rows = lh.query("SELECT one + rand() AS a, sum(one) OVER () AS b FROM t", t=constant).collect()
    assert rows["a"].n_unique() == rows["b"][0] == len(ROWS)


def test_columns_of_types_that_no_table_has_are_read_as_sql_types():
    columns = [pl.Series("u", [255], pl.UInt8), pl.Series("c", ["x"], pl.Categorical)]
    rows = lh.query("SELECT u + 1 AS u, upper(c) AS c FROM t", t=pl.DataFrame(columns)).collect()
    assert rows.row(0) == (256, "X")
    with pytest.raises(lh.LakehouseError, match="Object"):
        lh.query("SELECT max(o) FROM t", t=pl.DataFrame([pl.Series("o", [1], pl.Object)]))
