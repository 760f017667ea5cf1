import hashlib
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import bag, rows_of

T = pl.DataFrame(
    {
        "id": [1, 2, 3, 4],
        "k": [1, 1, None, 0],
        "s": ["a", "b", None, "a"],
        "l": [[1, None], [], None, [None]],
    }
)
COUNTING = "WITH RECURSIVE r(n) AS (SELECT {} UNION ALL SELECT {}) SELECT * FROM r"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    lake = lh.Lakehouse(tmp_path_factory.mktemp("lake"))
    lake.create("t", T)
    return lake


def failure(text, **frames):
    with pytest.raises(lh.LakehouseError) as caught:
        lh.query(text, **frames).collect()
    return str(caught.value)


def test_query_composes_with_polars_and_takes_frames_of_either_kind_in_any_case():
    names = pl.LazyFrame({"K": [1], "name": ["one"]})
    text = "\ufeff-- Named.\r\nSELECT id, Name FROM orders JOIN NAMES USING (k) ORDER BY id DESC;"
    rows = lh.query(text, ORDERS=T.with_columns(pl.col("id") * 10), names=names)
    assert rows.with_columns(pl.col("id") + 1).collect().to_dicts() == [
        {"id": 21, "Name": "one"},
        {"id": 11, "Name": "one"},
    ]


def test_columns_of_types_that_sql_lacks_get_the_nearest_that_holds_them():
    frame = pl.DataFrame(
        {
            "big": pl.Series([2**64 - 1, 0], dtype=pl.UInt64),
            "size": pl.Series(["small", "large"], dtype=pl.Enum(["small", "large"])),
            "seen": pl.Series([0, 0]).cast(pl.Datetime("ns", "Asia/Tokyo")),
            "took": [timedelta(days=1), None],
            "^s.*$": [1, 2],
            "unused": pl.Series([object(), None], dtype=pl.Object),
        }
    )
    text = "SELECT big + 1, size, seen + took, `^s.*$` FROM t ORDER BY size DESC LIMIT 1"
    assert lh.query(text, t=frame).collect().rows() == [
        (Decimal(2**64), "small", datetime(1970, 1, 2, tzinfo=UTC), 1)
    ]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("SELECT id, e FROM t LATERAL VIEW explode(l) x AS e", [(1, 1), (1, None), (4, None)]),
        ("SELECT id, e FROM t, LATERAL explode(l) x(e) WHERE e > 0", [(1, 1)]),
        ("SELECT id, explode_outer(l) FROM t WHERE id IN (2, 3)", [(2, None), (3, None)]),
        ("SELECT count(e), count(*) FROM t LEFT JOIN LATERAL explode(l) x(e) ON e > 0", [(1, 4)]),
        ("SELECT b, a FROM (SELECT explode(map('x', 7)) AS (a, b))", [(7, "x")]),
        ("SELECT id FROM t ORDER BY l DESC LIMIT 2", [(1,), (4,)]),
        ("SELECT k, count(*) FROM t WHERE false GROUP BY ROLLUP (k)", []),
        ("SELECT DISTINCT grouping_id() FROM t GROUP BY ROLLUP (k, s)", [(0,), (1,), (3,)]),
        ("SELECT 1 FROM t HAVING true", [(1,)]),
        ("SELECT DISTINCT k FROM t ORDER BY -k DESC LIMIT 1", [(0,)]),
        ("SELECT /*+ BROADCAST(t) */ id FROM t ORDER BY id OFFSET 3", [(4,)]),
        (
            "SELECT (id, k) NOT IN (SELECT id, k FROM t WHERE id > 2) FROM t",
            [(True,), (True,), (None,), (False,)],
        ),
        (
            "SELECT (SELECT l FROM t b WHERE b.id = a.id - 1) FROM t a WHERE id < 3",
            [(None,), ([1, None],)],
        ),
        ("SELECT id FROM t DISTRIBUTE BY k SORT BY id DESC LIMIT 1", [(4,)]),
        ("SELECT k FROM t CLUSTER BY k LIMIT 1", [(None,)]),
        (COUNTING.format("1", "n + 1 FROM r WHERE n < 3"), [(1,), (2,), (3,)]),
        (COUNTING.format("min(id) FROM t WHERE id > 9", "n + 1 FROM r WHERE n < 3"), [(None,)]),
        (COUNTING.format("3L", "n + 1 FROM r WHERE n IN (SELECT id FROM t)"), [(3,), (4,), (5,)]),
        (
            (
                "WITH RECURSIVE r(d) AS (SELECT current_date - 2 UNION ALL "
                "SELECT d + 1 FROM r WHERE d < current_date) SELECT count(*) FROM r, r again"
            ),
            [(9,)],
        ),
        # Only the rows that pass the earlier conditions can make these fail.
        ("SELECT id FROM t WHERE k + 1 > 1 AND id / k IN (SELECT id FROM t)", [(1,), (2,)]),
        ("SELECT id FROM (SELECT *, 1 FROM t) WHERE k + 1 > 1 AND 2 / k = id", [(2,)]),
        (
            "SELECT id FROM (SELECT a.k, b.id, 1 FROM t a, t b) WHERE k + 1 > 1 AND 2 / k = id",
            [(2,), (2,)],
        ),
        ("SELECT (SELECT id FROM t b WHERE b.k = a.k) FROM t a WHERE k = 0", [(4,)]),
        ("SELECT (SELECT sum(id / k) FROM t b WHERE b.k = a.k) FROM t a WHERE id = 1", [(3.0,)]),
        ("SELECT a.id FROM t a JOIN t b ON a.id / a.k = b.id WHERE a.k <> 0", [(1,), (2,)]),
        ("SELECT id / k FROM t WHERE k IN (SELECT k FROM t WHERE k > 0)", [(1.0,), (2.0,)]),
    ],
)
def test_query_and_lake_sql_read_it_as_spark_does(filled, text, rows):
    assert bag(lh.query(text, t=T)) == bag(filled.sql(text)) == bag(rows)


def test_pivot_names_its_columns_and_leaves_empty_cells_null_as_spark_does(filled):
    text = (
        "SELECT * FROM (SELECT k, s, id FROM t) PIVOT (count(*) n, sum(id) FOR s IN ('a', 'b' bee))"
    )
    for rows in (lh.query(text, t=T).collect(), filled.sql(text)):
        assert rows.columns == ["k", "a_n", "a_sum(id)", "bee_n", "bee_sum(id)"]
        assert bag(rows) == bag([(1, 1, 1, 1, 2), (0, 1, 4, None, None), (None,) * 5])


def test_long_chains_of_unions_and_of_with_queries_stay_small():
    many = " UNION ALL ".join(f"SELECT {n} AS n FROM t WHERE id = 1" for n in range(400))
    assert lh.query(f"SELECT sum(n) FROM ({many})", t=T).collect().item() == sum(range(400))
    step = "c{} AS (SELECT CASE WHEN k > 0 THEN k ELSE coalesce(k, 7) END AS k FROM c{})"
    steps = ", ".join(step.format(n + 1, n) for n in range(30))
    assert lh.query(f"WITH {steps} SELECT * FROM c30 WHERE k > 1", c0=T).collect().item() == 7


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize("scale", [0, 18])
def test_group_whose_decimals_overflow_is_an_error_and_does_not_wrap_around(engine, scale):
    def total(*digits):
        values = [Decimal(f"{each}e{37 - scale}") for each in digits]
        rows = pl.DataFrame({"d": pl.Series(values, dtype=pl.Decimal(38, scale)), "k": 1})
        return lh.query("SELECT sum(d) FROM t GROUP BY k", t=rows).collect(engine=engine).item()

    assert total(5, 4, -1) == Decimal(f"8e{37 - scale}")
    for digits in ((6, 6), (9, 9, 9, 9), (-9, -9, -9)):
        with pytest.raises(pl.exceptions.PolarsError, match="overflow"):
            total(*digits)


def test_column_whose_name_looks_like_a_pattern_is_read_as_it_is():
    rows = pl.DataFrame({"^a$": [1], "*": [2], "a": [3], "^a\nb$": [4]})
    assert lh.query("SELECT * FROM t", t=rows).collect().equals(rows)


def test_scalar_subquery_of_several_rows_is_an_error():
    for inner in ("SELECT id FROM t", "SELECT id FROM t b WHERE b.k = a.k"):
        assert "more than one row" in failure(f"SELECT ({inner}) FROM t a", t=T)


@pytest.mark.parametrize(
    ("text", "cause", "place"),
    [
        ("-- Totals.\nSELECT id,\n  idd FROM t", 'Did you mean "id"?', "line 3, column 3"),
        ("SELECT * FROM\n tt", 'no table "tt". Did you mean "t"?', "line 2, column 2"),
        ("SELECT s, k, count(*) FROM t GROUP BY s", '"k" must appear in', "line 1, column 11"),
        ("SELECT id FROM t WHERE sum(id) > 1", "cannot stand in WHERE", "line 1, column 24"),
        ("SELECT sum(max(id)) FROM t", "cannot hold an aggregate", "line 1, column 8"),
        ("SELECT id FROM t UNION SELECT l FROM t", "no common type", "line 1, column 31"),
        ("SELECT * FROM t VERSION AS OF 1", "takes no version", "line 1, column 15"),
        (COUNTING.format("1", "n / 2 FROM r"), '"n" starts as int', "line 1, column 51"),
        ("SELECT * FROM range(day(now()))", "where a constant is needed", "line 1, column 1"),
        ("SELECT 1; SELECT 2", "Expected one query", "line 1, column 11"),
        ("DELETE FROM t", "Expected a query", "line 1, column 1"),
        ("SELECT 'open", "never closed", "line 1, column 8"),
    ],
)
def test_what_cannot_run_is_refused_with_its_line_and_column(text, cause, place):
    message = failure(text, t=T)
    assert cause in message
    assert f"At {place}:" in message


def test_wrong_arguments_are_named():
    assert "t= is a list" in failure("SELECT 1", t=[1])
    assert '"T" is passed twice' in failure("SELECT 1", t=T, T=T)
    assert "not 'mysql'" in failure("SELECT 1", dialect="mysql")


def test_comments_spacing_case_and_unused_columns_rebuild_nothing(lake):
    def view(text):
        return lh.gold(lh.external("default.t"), name="v")(lambda t: lh.query(text, t=t))

    table = lake.create("t", T)
    first = "WITH c AS (SELECT * FROM t) SELECT s, sum(id + 1) AS n FROM c GROUP BY s"
    again = (
        "with c as (select * -- All.\n from t)\nselect s, /* ! */ SUM(id+1) n from c group by s;"
    )
    lake.refresh(view(first))
    assert lake.refresh(view(again))["gold.v"].mode == "skip"
    lake.sql("ALTER TABLE t ADD COLUMNS (note STRING FIRST)")
    table.delete(pl.col("id") == 1)
    assert lake.refresh(view(again), strategy="incremental")["gold.v"].mode == "incremental"
    assert rows_of(lake, "gold.v") == [("a", 5), ("b", 3), (None, 4)]
    assert lake.refresh(view(first.replace("1", "2")))["gold.v"].mode == "rebuild"


def test_recursive_query_rebuilds_and_says_so_unless_it_reads_no_table(lake):
    def view(name, text):
        return lh.gold(lh.external("default.t"), name=name)(lambda t: lh.query(text, t=t))

    chain = view("chain", COUNTING.format("1L", "id FROM r JOIN t ON id = n + 1"))
    spine = view("spine", COUNTING.format("1", "n + 1 FROM r WHERE n < 3") + " JOIN t ON n = id")
    table = lake.create("t", T.select("id"))
    lake.refresh([chain, spine])
    table.delete(pl.col("id") == 3)
    reports = lake.refresh([chain, spine], strategy="incremental")
    assert (reports["gold.chain"].mode, reports["gold.spine"].mode) == ("rebuild", "incremental")
    assert "WITH RECURSIVE" in reports["gold.chain"].reason
    assert rows_of(lake, chain) == [(1,), (2,)]
    assert rows_of(lake, spine) == [(1, 1), (2, 2)]
    assert lake.refresh(chain)["gold.chain"].mode == "skip"


def fingerprints():
    from lakehouse_assets.ivm.query import read_query
    from tests.sql.lowering.shapes import ALL, SCHEMAS

    def of(text):
        schemas = [pl.Schema(each) for each in SCHEMAS.values()]
        return read_query(lambda a, b, c: lh.query(text, a=a, b=b, c=c), schemas).fingerprint

    return hashlib.sha256("".join(map(of, ALL)).encode()).hexdigest()


@pytest.mark.slow
def test_plan_is_the_same_in_every_process():
    code = "from tests.sql.lowering.test_query import fingerprints; print(fingerprints())"
    env = os.environ | {"PYTHONHASHSEED": "1"}
    theirs = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, check=True)
    assert theirs.stdout.decode().strip() == fingerprints()


def test_fields_that_differ_only_in_case_are_told_apart():
    rows = pl.DataFrame({"s": [{"a": 1, "A": 2}]})
    found = lh.query("SELECT string(s), to_json(s), s.* FROM t", t=rows)
    assert found.collect().row(0) == ("{1, 2}", '{"a":1,"A":2}', 1, 2)
    assert '"A" is ambiguous: it could be a or A' in failure("SELECT s.A FROM t", t=rows)


def test_python_objects_pass_through_a_join_and_are_refused_as_its_key():
    rows = pl.DataFrame([pl.Series("id", [1]), pl.Series("held", [{1}], pl.Object)])
    found = lh.query("SELECT held, s FROM o JOIN t USING (id)", o=rows, t=T)
    assert found.collect().rows() == [({1}, "a")]
    assert "on Python objects" in failure("SELECT 1 FROM o a JOIN o b USING (held)", o=rows)
