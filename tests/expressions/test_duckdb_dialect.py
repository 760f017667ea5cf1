"""dialect="duckdb" gives DuckDB's rows, names and types, in `lh.query` and in `lake.sql`."""

from datetime import UTC, date, datetime
from pathlib import Path

import duckdb
import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.errors import DeclarationError
from tests.expressions.lowering.awkward import awkward_rows
from tests.sql.differential.comparing import difference

QUERIES = (Path(__file__).parent / "duckdb_queries.txt").read_text().splitlines()
ROWS = awkward_rows()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    lake = lh.Lakehouse(tmp_path_factory.mktemp("lake"))
    lake.create("default.t", ROWS)
    return lake


@pytest.fixture(scope="module")
def engine():
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SET TimeZone = 'UTC'; CREATE TABLE t AS FROM ROWS")
        yield connection


@pytest.mark.slow
@pytest.mark.parametrize("text", QUERIES, ids=range(1, len(QUERIES) + 1))
def test_a_query_means_what_it_does_in_duckdb(shared, engine, text):
    expected = pl.DataFrame(engine.sql(text).to_arrow_table())
    assert difference(lh.query(text, dialect="duckdb", t=ROWS).collect(), expected) is None
    assert difference(shared.sql(text, dialect="duckdb"), expected) is None


def test_the_same_text_has_each_dialects_meaning():
    text = "SELECT CAST(2.7 AS INT) AS n, concat('a', NULL) AS s, x FROM t ORDER BY x LIMIT 1"
    rows = pl.DataFrame({"x": [None, 1]})
    assert lh.query(text, t=rows).collect().row(0) == (2, None, None)
    assert lh.query(text, dialect="duckdb", t=rows).collect().row(0) == (3, "a", 1)


def test_a_temporary_view_keeps_sparks_meaning_and_parameters_are_bound(shared):
    shared.sql("CREATE TEMPORARY VIEW cut AS SELECT CAST(2.7 AS INT) AS n")
    found = shared.sql("SELECT n, 2.7::INT, $word FROM cut", {"word": "it's"}, dialect="duckdb")
    assert found.row(0) == (2, 3, "it's")


def test_today_is_the_day_of_the_query():
    text = "SELECT current_date AS a, today() AS b, now()::DATE AS c, current_date - 1 AS d"
    *days, before = lh.query(text, dialect="duckdb").collect().row(0)
    assert set(days) == {datetime.now(UTC).date()}
    assert before == date.fromordinal(days[0].toordinal() - 1)


@pytest.mark.parametrize(
    ("text", "cause", "column"),
    [
        ("SELECT nope FROM t", 'There is no column "nope"', 8),
        ("SELECT 1, uper(s) FROM t", 'Did you mean "upper"', 11),
        ("SELECT day * s FROM t", "No function matches", 8),
        ("SELECT id FROM t WHERE sum(id) > 1", "aggregate", 24),
        ("SELECT s, count(*) FROM t", "GROUP BY", 8),
        ("SELECT 1 +", "Syntax error", 11),
        ("SELECT 1; SELECT 2", "Expected one query", 11),
        ("SELECT 'a'::ENUM('a')", "A column of the type", 8),
        ("SELECT current_setting('threads')", "reads or changes the session", 8),
        ("SELECT nextval('s')", "reads or changes the session", 8),
        ("SELECT * FROM t USING SAMPLE 3", "not supported", 30),
        ("DROP TABLE t", "Expected a query", 1),
    ],
)
def test_what_cannot_run_is_refused_at_its_place(text, cause, column):
    with pytest.raises(DeclarationError, match=cause) as raised:
        lh.query(text, dialect="duckdb", t=ROWS)
    assert f"At line 1, column {column}:" in str(raised.value)


@pytest.mark.parametrize(
    "template",
    [
        "FROM '{}'",
        "FROM read_csv('{}')",
        "FROM query('FROM ''{}''')",
        "SELECT read_text('{}')",
        "COPY t TO '{}'",
    ],
)
def test_a_query_reaches_no_file(shared, tmp_path, template):
    (path := tmp_path / "rows.csv").write_text("a\n1\n")
    for run in (shared.sql, lambda text, dialect: lh.query(text, dialect=dialect, t=ROWS)):
        with pytest.raises(lh.LakehouseError):
            run(template.format(path), dialect="duckdb")
    assert path.read_text() == "a\n1\n"
