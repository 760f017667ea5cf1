import json
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from tests.database.polls import came, data, is_quiet, polled

NOON = datetime(2026, 3, 1, 12, 0, 0, 123456)
WIDE = "1234567890123456789012345678.0123456789"


def check(lake, database, cases, cursors):
    """Each case is a type, a value in SQL, and the value that is loaded or the text rescued."""
    columns = ", ".join(f"c{at} {kind}" for at, (kind, _, _) in enumerate(cases))
    values = ", ".join(value for _, value, _ in cases)
    database.execute(f"CREATE TABLE t ({columns}); INSERT INTO t VALUES ({values})")
    database.execute("INSERT INTO t (c0) VALUES (NULL)")
    lake.refresh(polled(database))
    full, empty = data(lake).rows()
    assert set(empty) == {None}
    rescued = json.loads(full[-1] or "{}")
    found = [{rescued[f"c{at}"]} if f"c{at}" in rescued else it for at, it in enumerate(full[:-1])]
    assert found == [expected for _, _, expected in cases]
    for at in (at for at, (kind, _, _) in enumerate(cases) if kind in cursors):
        lake.sql("DROP TABLE bronze.raw")
        assert len(came(lake, raw := polled(database, f"c{at}"))) == 2
        assert is_quiet(lake, raw)


@pytest.mark.server
def test_postgres(lake, postgres):
    postgres.execute(
        f"ALTER DATABASE {postgres.name} SET TimeZone = 'Asia/Kolkata'; "
        f"ALTER DATABASE {postgres.name} SET DateStyle = 'German'; "
        f"ALTER DATABASE {postgres.name} SET extra_float_digits = -5; "
        "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN price AS numeric(5, 2)"
    )
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    cases = [
        ("bigint", "9223372036854775807", 2**63 - 1),
        ("boolean", "true", True),
        ("float8", "0.1::float8 + 0.2", 0.1 + 0.2),
        ("float4", "'Infinity'", float("inf")),
        ("numeric(38, 10)", WIDE, Decimal(WIDE)),
        ("numeric(5, 2)", "'NaN'", {"NaN"}),
        ("numeric", "1e-50", f"0.{'0' * 49}1"),
        ("price", "1.5", Decimal("1.50")),
        ("timestamptz", "'2026-03-01 14:00:00.123456+02'", NOON.replace(tzinfo=UTC)),
        ("timestamp", f"'{NOON}'", NOON),
        ("timestamp", "'infinity'", {"infinity"}),
        ("date", "'0044-03-15 BC'", {"0044-03-15 BC"}),
        ("interval", "'1 month 2 seconds'", "P1MT2S"),
        ("uuid", f"'{uuid}'", uuid),
        ("jsonb", """'{"a": 1.10}'""", '{"a": 1.10}'),
        ("bytea", r"'\x00ff'", b"\0\xff"),
        ("text", r"'N/A\'", "N/A\\"),
        ("mood", "'ok'", "ok"),
        ("int[]", "'{1,NULL}'", [1, None]),
        ("int[]", "'{{1},{2}}'", {"[[1],[2]]"}),
        ("text[]", """'{"a,b","",NULL,"null"}'""", ["a,b", "", None, "null"]),
        ("timestamptz[]", f"'{{{NOON}+00}}'", [NOON.replace(tzinfo=UTC)]),
    ]
    check(lake, postgres, cases, {"bigint", "float8", "timestamptz", "timestamp", "uuid", "text"})


@pytest.mark.server
def test_mysql(lake, mysql):
    cases = [
        ("bigint unsigned", str(2**64 - 1), Decimal(2**64 - 1)),
        ("int(12) unsigned zerofill", str(2**32 - 1), 2**32 - 1),
        ("tinyint(1)", "2", 2),
        ("bit(64)", str(2**64 - 1), Decimal(2**64 - 1)),
        ("float", "16777215", 16777215.0),
        ("double", "0.1e0 + 0.2e0", 0.1 + 0.2),
        ("decimal(38, 10)", WIDE, Decimal(WIDE)),
        ("decimal(65, 30)", "1.5", f"1.5{'0' * 29}"),
        ("timestamp(6) NULL", "'2026-03-01 17:30:00.123456'", NOON.replace(tzinfo=UTC)),
        ("datetime(6)", f"'{NOON}'", NOON),
        ("datetime", "'0000-00-00'", {"0000-00-00 00:00:00.000000"}),
        ("date", "'2026-00-00'", {"2026-00-00"}),
        ("time", "'-838:59:59'", "-838:59:59"),
        ("year", "2026", 2026),
        ("json", """'{"a": "é"}'""", '{"a": "é"}'),
        ("blob", "x'00ff'", b"\0\xff"),
        ("varchar(9) CHARSET latin1", r"'é\'", "é\\"),
        ("text", "'😀'", "😀"),
        ("enum('b', 'a')", "'a'", "a"),
    ]
    cursors = {"bigint unsigned", "decimal(38, 10)", "timestamp(6) NULL", "datetime", "date"}
    check(lake, mysql, cases, {*cursors, "varchar(9) CHARSET latin1"})


@pytest.mark.server
def test_a_zero_date_of_mysql_is_a_cursor_and_not_null(lake, mysql):
    mysql.execute("CREATE TABLE t (at datetime NOT NULL, n int); INSERT INTO t VALUES (0, 1)")
    assert came(lake, raw := polled(mysql, "at")) == [(None, 1)]
    mysql.execute(f"INSERT INTO t VALUES (0, 2), ('{NOON:%F}', 3)")
    assert came(lake, raw) == [(None, 2), (datetime(2026, 3, 1), 3)]
    assert is_quiet(lake, raw)


def test_sqlite(lake, sqlite):
    cases = [
        ("bigint", "9223372036854775807", 2**63 - 1),
        ("integer", "'N/A'", {"N/A"}),
        ("int", "'1,234'", {"1,234"}),
        ("int", "1.5", {"1.5"}),
        ("int", "x'31'", {"x'31'"}),
        ("real", "0.1 + 0.2", 0.1 + 0.2),
        ("real", "'inf'", {"inf"}),
        ("decimal(5, 2)", "1.1", Decimal("1.10")),
        ("decimal(5, 2)", "1.005", {"1.005"}),
        ("boolean", "1", True),
        ("boolean", "2", {"2"}),
        ("date", "'2026-03-01'", date(2026, 3, 1)),
        ("date", "'01/03/2026'", {"01/03/2026"}),
        ("datetime", f"'{NOON}'", NOON),
        ("timestamp", "1700000000", {"1700000000"}),
        ("text", "CAST(x'ff' AS text)", {"x'ff'"}),
        ("varchar", "'a' || char(0) || 'b'", "a\0b"),
        ("blob", "x'00ff'", b"\0\xff"),
        ("blob", "'00'", {"00"}),
        ("", "7", "7"),
    ]
    check(lake, sqlite, cases, {"real", "text", "varchar"})


def test_schema_overrides_a_type_and_brings_back_what_was_rescued(lake, sqlite):
    sqlite.execute("CREATE TABLE t (a int, b text); INSERT INTO t VALUES ('x', '1.50')")
    lake.refresh(polled(sqlite, "b"))
    sqlite.execute("INSERT INTO t VALUES (7, 'two')")
    lake.refresh(polled(sqlite, "b", schema={"a": pl.String, "b": pl.Decimal(5, 2)}))
    assert data(lake).rows() == [("x", Decimal("1.50"), None), ("7", None, '{"b":"two"}')]


def test_odd_names_are_quoted(lake, database):
    table, names = 'Or"der`s. 100%s; --', ["se`l\"e'ct %s", "n", "_row", "d", "p"]
    quoted = ['"' + it.replace('"', '""') + '"' for it in (table, *names)]
    database.execute(
        f"CREATE TABLE {quoted[0]} ({' int, '.join(quoted[1:])} int); "
        f"INSERT INTO {quoted[0]} VALUES (1, 2, 3, 4, 5)"
    )
    for cursor in (None, *names[:2]):
        lake.sql("DROP TABLE IF EXISTS bronze.raw")
        assert came(lake, raw := polled(database, cursor, table)) == [(1, 2, 3, 4, 5)]
        assert is_quiet(lake, raw)
    assert data(lake).columns[:3] == [*names[:2], "_row_2"]
