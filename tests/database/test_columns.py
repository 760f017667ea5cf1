"""A column that goes takes the rows' digests with it."""

from collections import Counter
from contextlib import nullcontext

import polars as pl
import pytest

from tests.database.polls import came, is_quiet, polled
from tests.tiny_limits import forced


def test_a_table_made_anew_with_fewer_columns_and_the_same_ids_loses_no_row(lake, database):
    raw, columns = polled(database, "id"), "id int PRIMARY KEY, v varchar(9), n decimal(5, 2)"
    database.execute(
        f"CREATE TABLE t ({columns}, w int); "
        "INSERT INTO t VALUES (1, 'a', 1.5, 0), (2, 'b', NULL, 0), (3, 'c', 3, 0)"
    )
    lake.refresh(raw)
    database.execute("UPDATE t SET v = 'later' WHERE id = 3")
    lake.refresh(raw)
    database.execute(
        f"DROP TABLE t; CREATE TABLE t ({columns}); "
        "INSERT INTO t VALUES (1, 'a', 1.5), (2, 'other', NULL), (3, 'c', 3), (4, 'd', 4)"
    )
    assert sorted(it[:2] for it in came(lake, raw)) == [(2, "other"), (3, "c"), (4, "d")]
    assert is_quiet(lake, raw)


@pytest.mark.parametrize("limits", [nullcontext, pytest.param(forced, marks=pytest.mark.slow)])
def test_ties_with_no_key_come_once_while_columns_come_and_go(lake, sqlite, limits):
    raw = polled(sqlite, "at")
    for change, expected in [
        ("CREATE TABLE t (at int, v text, x int); INSERT INTO t VALUES (5, 'a', 0)", [(5, "a")]),
        ("ALTER TABLE t ADD w int DEFAULT 7; INSERT INTO t VALUES (5, 'b', 0, 8)", [(5, "b")]),
        ("ALTER TABLE t DROP x; INSERT INTO t VALUES (5, 'a', 7)", [(5, "a")]),
        ("ALTER TABLE t ADD y int", []),
        ("ALTER TABLE t RENAME y TO z; UPDATE t SET w = 9 WHERE v = 'b'", [(5, "b")]),
        ("ALTER TABLE t DROP z; DELETE FROM t", []),
    ]:
        sqlite.execute(change)
        with limits():
            assert Counter(it[:2] for it in came(lake, raw)) == Counter(expected)


def test_an_erased_row_stays_out_when_a_column_goes(lake, sqlite):
    raw = polled(sqlite, "id")
    sqlite.execute("CREATE TABLE t (id int, v text, w int); INSERT INTO t VALUES (1, 'ann', 0)")
    lake.refresh(raw)
    lake.erase(raw, where=pl.col("v") == "ann")
    sqlite.execute("ALTER TABLE t DROP w; INSERT INTO t VALUES (2, 'bob')")
    assert "1 row(s) that were erased" in lake.refresh(raw)["bronze.raw"].warnings[-1]
    assert lake.table(raw).scan().collect()["v"].to_list() == ["bob"]


@pytest.mark.server
def test_postgres_own_types_bring_no_row_again_when_a_column_goes(lake, postgres):
    raw = polled(postgres, "id", schema={"s": pl.Float64})
    postgres.execute(
        "CREATE TABLE t AS SELECT 1 id, 0 w, '1.5' s, ARRAY[1, NULL] a, now() at, 'NaN'::float4 f, "
        "'\\x00'::bytea b, '{}'::jsonb j, 'infinity'::date d, 1.5::numeric(9, 2) n, 2 wider"
    )
    lake.refresh(raw)
    postgres.execute("ALTER TABLE t DROP w, ALTER n TYPE numeric(12, 2), ALTER wider TYPE bigint")
    report = lake.refresh(raw)["bronze.raw"]
    assert (report.rows, [it for it in report.warnings if "alone" in it]) == (1, [])
