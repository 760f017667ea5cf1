import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from tests.postgres.pipeline import Followed

pytestmark = pytest.mark.server


class Rescued(str):
    """The value is null, and `_rescued` has this text."""


UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
TEXTS = ["", "\\N", "a\tb\nc\r\\d\b\f\v", '"', " NULL ", "\ufeffé😀", "\\.", "#", "\\\\n"]
MOMENT = datetime(2026, 3, 1, 9, 5, 0, 123456)
# Each type's Polars type, and what is stored for each literal.
CASES = {
    "boolean": (pl.Boolean, {"yes": True, "no": False}),
    "smallint": (pl.Int16, {"-32768": -32768}),
    "bigint": (pl.Int64, {str(-(2**63)): -(2**63), str(2**63 - 1): 2**63 - 1}),
    "real": (pl.Float32, {"0.5": 0.5, "-Infinity": -math.inf, "1e-45": 2.0**-149}),
    "float8": (pl.Float64, {"0.30000000000000004": 0.1 + 0.2, "NaN": math.nan, "-0": -0.0}),
    "numeric(38,10)": (
        pl.Decimal(38, 10),
        {(most := "9" * 28 + "." + "9" * 10): Decimal(most), "NaN": Rescued("NaN")},
    ),
    "numeric(3,-2)": (pl.Decimal(5, 0), {"12345": Decimal(12300)}),
    "numeric(2,5)": (pl.Decimal(5, 5), {"0.00012": Decimal("0.00012")}),
    "numeric": (pl.String, {"1e40": "1" + "0" * 40, "1.50": "1.50", "inf": "Infinity"}),
    "numeric(39,0)": (pl.String, {"7": "7"}),
    "price": (pl.Decimal(6, 2), {"1.5": Decimal("1.50")}),
    "text": (pl.String, {it: it for it in TEXTS}),
    "char(3)": (pl.String, {"a": "a  "}),
    "bytea": (pl.Binary, {"\\x005cff0a": b"\0\\\xff\n", "": b""}),
    "uuid": (pl.String, {UUID.upper(): UUID}),
    "json": (pl.String, {'{"a":\n1.10}': '{"a":\n1.10}', "null": "null"}),
    "jsonb": (pl.String, {'{"b":1e2,"a":"\\t"}': '{"a": "\\t", "b": 100}'}),
    "mood": (pl.String, {"so so": "so so"}),
    "time": (pl.String, {"24:00": "24:00:00"}),
    "interval": (pl.String, {"1 month 90.5 s": "P1MT1M30.5S"}),
    "date": (
        pl.Date,
        {
            "0001-01-01": date(1, 1, 1),
            "9999-12-31": date(9999, 12, 31),
            **{it: Rescued(it) for it in ("infinity", "0044-03-15 BC", "12345-01-01")},
        },
    ),
    "timestamp": (pl.Datetime("us"), {str(MOMENT): MOMENT, "1500-01-01": datetime(1500, 1, 1)}),
    "timestamptz": (
        pl.Datetime("us", "UTC"),
        {
            "2026-03-01 10:05:00.123456+01": MOMENT.replace(tzinfo=UTC),
            "1800-01-01 00:00+00": datetime(1800, 1, 1, tzinfo=UTC),
            **{it: Rescued(it) for it in ("-infinity", "0044-03-15 12:00:00+00 BC")},
        },
    ),
    "int[]": (
        pl.List(pl.Int32),
        {
            "{1,NULL}": [1, None],
            "{}": [],
            **{it: Rescued(it) for it in ("{{1},{2}}", "[0:1]={1,2}")},
        },
    ),
    "text[]": (
        pl.List(pl.String),
        {'{"",NULL,"NULL","a,\\"b\\\\","{x}","\n"}': ["", None, "NULL", 'a,"b\\', "{x}", "\n"]},
    ),
    "text[][]": (
        pl.List(pl.List(pl.String)),
        {'{{"}",b},{NULL,d}}': [["}", "b"], [None, "d"]], "{}": [], "{a}": Rescued("{a}")},
    ),
    "int[][][]": (pl.List(pl.List(pl.List(pl.Int32))), {"{{{1},{2}}}": [[[1], [2]]]}),
    "price[]": (pl.List(pl.Decimal(6, 2)), {"{2}": [Decimal("2.00")], "{NaN}": Rescued("{NaN}")}),
    "mood[]": (pl.List(pl.String), {'{ok,"so so"}': ["ok", "so so"]}),
    "bytea[]": (pl.List(pl.Binary), {'{"\\\\x00"}': [b"\0"]}),
    "timestamp[]": (pl.List(pl.Datetime("us")), {f'{{"{MOMENT}"}}': [MOMENT]}),
    "int4range": (pl.String, {"[1,2]": "[1,3)"}),
}


def test_a_snapshot_and_the_log_give_each_value_exactly_under_any_settings(lake, postgres):
    columns = ", ".join(f"c{at} {it}" for at, it in enumerate(CASES))
    postgres.execute(f"""
        CREATE TYPE mood AS ENUM ('ok', 'so so'); CREATE DOMAIN price AS numeric(6, 2);
        CREATE TABLE t (id serial PRIMARY KEY, {columns})""")
    literals = [[*values] for _, values in CASES.values()]
    for row in range(len(TEXTS) + 1):
        given = [it[row] if row < len(it) else None for it in literals]
        postgres.execute(f"INSERT INTO t VALUES (DEFAULT{', %s' * len(given)})", *given)
    odd = {"DateStyle": "German", "TimeZone": "XYZ-5:30", "bytea_output": "escape"}
    for name, value in (odd | {"extra_float_digits": -3, "client_encoding": "LATIN1"}).items():
        postgres.execute(f"ALTER DATABASE {postgres.name} SET {name} = '{value}'")
    followed = Followed(lake, postgres)
    lake.refresh(followed.raw)
    postgres.execute("UPDATE t SET id = id")
    lake.refresh(followed.raw)
    for op in "ru":
        rows = lake.table(followed.raw).scan().filter(_op=op).sort("id").collect()
        rescued = [json.loads(it or "{}") for it in rows["_rescued"]]
        for at, (kind, (dtype, values)) in enumerate(CASES.items()):
            column = rows[f"c{at}"]
            wanted = [*values.values()] + [None] * (rows.height - len(values))
            got = [
                it.get(column.name, one) for it, one in zip(rescued, column.to_list(), strict=True)
            ]
            assert column.dtype == dtype, kind
            assert [str(it) for it in got] == [str(it) for it in wanted], (op, kind)
            assert [column.name in it for it in rescued] == [type(it) is Rescued for it in wanted]


def test_a_table_of_one_column_keeps_empty_texts_and_nulls(lake, postgres, monkeypatch):
    monkeypatch.setattr("lakehouse_assets.ingest.postgres.session._BLOCK_BYTES", 8)
    values = ["", None, "", *TEXTS, "x" * 50, "", ""]
    postgres.execute("CREATE TABLE t (v text); ALTER TABLE t REPLICA IDENTITY FULL")
    postgres.execute("INSERT INTO t SELECT unnest(%s)", values)
    followed = Followed(lake, postgres)
    lake.refresh(followed.raw)
    assert followed.events("v") == [(it,) for it in values]


def test_schema_gives_a_column_another_type_also_later(lake, postgres):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, n numeric, d date, j jsonb)")
    postgres.execute("""INSERT INTO t VALUES (1, 1.234, 'infinity', '{"a": 1}')""")
    types = {"d": pl.String, "j": pl.Struct({"a": pl.Int64})}
    lake.refresh(Followed(lake, postgres, schema=types).raw)
    postgres.execute("INSERT INTO t VALUES (2, 'NaN'), (3, 0.0001), (4, 1.5)")
    followed = Followed(lake, postgres, schema=types | {"n": pl.Decimal(9, 3)})
    lake.refresh(followed.raw)
    assert followed.events("n", "d", "j", "_rescued") == [
        (Decimal("1.234"), "infinity", {"a": 1}, None),
        (None, None, None, '{"n":"NaN"}'),
        (None, None, None, '{"n":"0.0001"}'),
        (Decimal("1.5"), None, None, None),
    ]


def test_names_stay_text(lake, postgres):
    table = '"My.Schema"."a""b; DROP TABLE %s--"'
    postgres.execute(f"""
        CREATE SCHEMA "My.Schema";
        CREATE TABLE {table} (id int PRIMARY KEY, "it's ""%s" text, "ID" int, _op text, "*" int);
        INSERT INTO {table} VALUES (1, 'a', 2, 'mine', 3)""")
    followed = Followed(lake, postgres, table)
    followed.refresh()
    postgres.execute(f"UPDATE {table} SET id = id")
    Followed(lake, postgres, 'My.Schema.a"b; DROP TABLE %s--').refresh()
    rows = followed.events("id", "it's \"%s", "ID_2", "_op_2", "*_2", "_op")
    assert rows == [(1, "a", 2, "mine", 3, op) for op in "ru"]
