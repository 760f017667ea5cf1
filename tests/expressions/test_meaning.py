"""Expressions on which engines differ. The answers are Spark 4's, in ANSI mode and UTC."""

import math
import random
from datetime import UTC, date, datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal

import polars as pl
import pytest

import lakehouse_assets as lh

D = Decimal


def at(*parts):
    return datetime(*parts, tzinfo=UTC)


ANSWERS = [
    # Literals
    ('"x"', "x", "string"),
    (r"'a\tb\'c\\'", "a\tb'c\\", "string"),
    (r"r'a\tb'", r"a\tb", "string"),
    ("'a' 'b'", "ab", "string"),
    ("'O''Brien'", "O'Brien", "string"),
    ("'a;b -- c'", "a;b -- c", "string"),
    ("22.00", D("22.00"), "decimal(4,2)"),
    ("0.05", D("0.05"), "decimal(2,2)"),
    ("1e2", 100.0, "double"),
    ("-2147483648", -(2**31), "int"),
    ("2147483648", 2**31, "bigint"),
    ("1L + 1S + 1Y", 3, "bigint"),
    ("X'4142'", b"AB", "binary"),
    ("NULL", None, "void"),
    # Arithmetic
    ("7 / 2", 3.5, "double"),
    ("-7 div 2", -3, "bigint"),
    ("7.5 div 2", 3, "bigint"),
    ("-7 % 3", -1, "int"),
    ("pmod(-7, 3)", 2, "int"),
    ("1 - -1", 2, "int"),
    ("1.10 / 3", D("0.366667"), "decimal(7,6)"),
    ("-2.0 / 3", D("-0.666667"), "decimal(7,6)"),
    ("1.10 * 2.5", D("2.750"), "decimal(6,3)"),
    ("1.10 + 1", D("2.10"), "decimal(4,2)"),
    ("1.10 % 0.3", D("0.20"), "decimal(2,2)"),
    ("9999999999.99999999 * 9999999999.9", D("99999999998999999900.000000001"), "decimal(30,9)"),
    ("1.5 + 1e0", 2.5, "double"),
    ("1 + NULL", None, "int"),
    ("NULL / 0", None, "double"),
    ("'2' + 1", 3, "bigint"),
    ("try_divide(1, 0)", None, "double"),
    ("5 & 3 | 8", 9, "int"),
    ("5 ^ 1", 4, "int"),
    ("4 | 1 ^ 5", 4, "int"),
    ("1 ^ 3 & 2", 3, "int"),
    ("1 + +1", 2, "int"),
    ("round(2.5)", D("3"), "decimal(2,0)"),
    ("round(1.005D, 2)", 1.01, "double"),
    ("round(1250, -2)", 1300, "int"),
    ("floor(-1.5)", D("-2"), "decimal(2,0)"),
    ("ceil(1.5D)", 2, "bigint"),
    ("abs(-1.50)", D("1.50"), "decimal(3,2)"),
    ("ln(0)", None, "double"),
    ("log(2, 8)", 3.0, "double"),
    ("log(exp(1))", 1.0, "double"),
    ("isnan(sqrt(-1))", True, "boolean"),
    ("sign(-4)", -1.0, "double"),
    # Comparison and three-valued logic
    ("1 = NULL", None, "boolean"),
    ("NULL <=> NULL", True, "boolean"),
    ("1 IN (2, NULL)", None, "boolean"),
    ("1 NOT IN (2, NULL)", None, "boolean"),
    ("1 NOT IN (SELECT NULL)", None, "boolean"),
    ("(1, 2) IN (SELECT 1, NULL)", None, "boolean"),
    ("(1, 2) IN (SELECT 3, NULL)", False, "boolean"),
    ("(1, 2) IN ((1, 3), (1, 2))", True, "boolean"),
    ("NULL AND false", False, "boolean"),
    ("NULL IS NOT TRUE", True, "boolean"),
    ("'10' > 9", True, "boolean"),
    ("'10' > '9'", False, "boolean"),
    ("'a' = 'A'", False, "boolean"),
    ("16777217 = CAST(16777216 AS FLOAT)", False, "boolean"),
    ("double('NaN') > double('Infinity')", True, "boolean"),
    ("DATE '2026-01-22' BETWEEN '2026-01-01' AND TIMESTAMP '2026-01-22 00:00:00'", True, "boolean"),
    ("greatest(1, NULL, 2.5)", D("2.5"), "decimal(11,1)"),
    ("nullif(1, 1)", None, "int"),
    ("nvl2(NULL, 1, 2)", 2, "int"),
    ("CASE 2 WHEN 1 THEN 'a' WHEN 2 THEN 'b' END", "b", "string"),
    ("if(false, 1 / 0, 2)", 2.0, "double"),
    # Casts
    ("CAST(3.9 AS INT)", 3, "int"),
    ("CAST(-3.9D AS BIGINT)", -3, "bigint"),
    ("CAST(' 007 ' AS INT)", 7, "int"),
    ("TRY_CAST('3.9' AS INT)", None, "int"),
    ("TRY_CAST('0x10' AS INT)", None, "int"),
    ("TRY_CAST('1_0' AS DOUBLE)", None, "double"),
    ("TRY_CAST('infinity' AS DATE)", None, "date"),
    ("CAST(1.005D AS DECIMAL(4, 2))", D("1.01"), "decimal(4,2)"),
    ("CAST(1.5 AS DECIMAL)", D("2"), "decimal(10,0)"),
    ("CAST('Yes' AS BOOLEAN)", True, "boolean"),
    ("CAST(true AS INT)", 1, "int"),
    ("CAST(0.5 AS STRING)", "0.5", "string"),
    ("CAST(12345678.9D AS STRING)", "1.23456789E7", "string"),
    ("CAST(-1e-4 AS STRING)", "-1.0E-4", "string"),
    ("CAST(1.5e22 AS STRING)", "1.5E22", "string"),
    ("CAST(100D AS STRING)", "100.0", "string"),
    ("CAST('2026-01' AS DATE)", date(2026, 1, 1), "date"),
    ("CAST('2026-1-2T23:00:00-05:00' AS DATE)", date(2026, 1, 2), "date"),
    ("CAST('2026-01-22 10:00:00+02:00' AS TIMESTAMP)", at(2026, 1, 22, 8), "timestamp"),
    ("TIMESTAMP_NTZ '2026-01-22 10:00:00+02:00'", datetime(2026, 1, 22, 10), "timestamp_ntz"),
    ("CAST(TIMESTAMP '2026-01-22 10:00:00.50' AS STRING)", "2026-01-22 10:00:00.5", "string"),
    ("CAST(TIMESTAMP '1970-01-01 00:01:00.9' AS BIGINT)", 60, "bigint"),
    ("CAST(60 AS TIMESTAMP)", at(1970, 1, 1, 0, 1), "timestamp"),
    ("CAST(array(1.9) AS ARRAY<INT>)", [1], "array<int>"),
    ("CAST(struct(1.9) AS STRUCT<a: INT>)", {"a": 1}, "struct<a:int>"),
    ("TRY_CAST('2026-01-22 10:00:00 +02:00' AS TIMESTAMP)", at(2026, 1, 22, 8), "timestamp"),
    ("TRY_CAST('2026-01-22 10:00:00+2' AS TIMESTAMP)", at(2026, 1, 22, 8), "timestamp"),
    ("TRY_CAST('2026-01-22 10:00:00 GMT' AS TIMESTAMP)", at(2026, 1, 22, 10), "timestamp"),
    ("TRY_CAST('2026-01-22 10' AS TIMESTAMP)", at(2026, 1, 22, 10), "timestamp"),
    ("TRY_CAST('1f' AS DOUBLE)", 1.0, "double"),
    ("CAST(DATE '2026-01-31' - DATE '2026-01-01' AS INT)", 30, "int"),
    # Text
    ("split('abc', NULL)", None, "array<string>"),
    ("""get_json_object('{"a": 1}', 'a')""", None, "string"),
    ("concat('a', NULL)", None, "string"),
    ("'a' || 1 || true", "a1true", "string"),
    ("concat_ws('-', 'a', NULL, array('b', NULL), '')", "a-b-", "string"),
    ("concat_ws(NULL, 'a')", None, "string"),
    ("length('añb')", 3, "int"),
    ("substring('abcdef', 0, 2)", "ab", "string"),
    ("substr('abcdef', -2)", "ef", "string"),
    ("substring('abc', -5, 3)", "a", "string"),
    ("substring('abc' FROM 2 FOR -1)", "", "string"),
    ("substring('abc', NULL)", None, "string"),
    ("left('abc', -1)", "", "string"),
    ("lpad('7', 3, '0')", "007", "string"),
    ("rpad('abc', 5, '')", "abc", "string"),
    (r"trim(' \ta ')", "\ta", "string"),
    ("trim(LEADING 'x' FROM 'xax')", "ax", "string"),
    ("ltrim('x', 'xax')", "ax", "string"),
    ("initcap('sPark  sql-x')", "Spark  Sql-x", "string"),
    ("upper('straße')", "STRASSE", "string"),
    ("reverse('abc')", "cba", "string"),
    ("locate('b', 'abc') + instr('abc', 'c') + position('z' IN 'abc')", 5, "int"),
    ("split('a.b.', '[.]')", ["a", "b", ""], "array<string>"),
    ("split_part('a,b', ',', -1)", "b", "string"),
    ("'A' LIKE 'a'", False, "boolean"),
    (r"'a%' LIKE 'a\%'", True, "boolean"),
    (r"'ab' LIKE 'a\%'", False, "boolean"),
    ("'a_' NOT LIKE 'a!_' ESCAPE '!'", False, "boolean"),
    ("'ab' NOT LIKE ANY ('a%', 'c%')", True, "boolean"),
    ("'A' ILIKE 'a'", True, "boolean"),
    ("'abc' RLIKE 'b'", True, "boolean"),
    (r"regexp_replace('a1b2', '(\\d)', '<$1>')", "a<1>b<2>", "string"),
    (r"regexp_extract('100-200', '(\\d+)-(\\d+)')", "100", "string"),
    ("md5('Spark')", "8cde774d6f7333752ed72cacddb05126", "string"),
    ("""get_json_object('{"a": {"b": 1}}', '$.a.b')""", "1", "string"),
    ("get_json_object('{', '$.a')", None, "string"),
    # Dates and times
    ("DATE '2026-01-31' + INTERVAL 1 MONTH", date(2026, 2, 28), "date"),
    ("DATE '2026-01-31' + 1", date(2026, 2, 1), "date"),
    ("DATE '2026-01-31' - INTERVAL 1 DAY", date(2026, 1, 30), "date"),
    ("DATE '2026-01-31' + INTERVAL 1 DAY 2 HOURS", at(2026, 2, 1, 2), "timestamp"),
    ("DATE '2026-01-31' - INTERVAL 1 DAY 2 HOURS", at(2026, 1, 29, 22), "timestamp"),
    ("DATE '2026-01-31' - DATE '2026-01-01'", timedelta(30), "interval day"),
    ("TIMESTAMP '2026-01-01' + INTERVAL 1 HOUR * 1.5", at(2026, 1, 1, 1, 30), "timestamp"),
    ("datediff('2026-01-31', '2026-01-01')", 30, "int"),
    ("date_add('2026-01-31', 1)", date(2026, 2, 1), "date"),
    ("add_months('2026-02-28', 1)", date(2026, 3, 28), "date"),
    ("timestampdiff(MONTH, DATE '2026-01-31', DATE '2026-02-28')", 0, "bigint"),
    ("timestampadd(HOUR, 25, DATE '2026-01-01')", at(2026, 1, 2, 1), "timestamp"),
    ("dayofweek('2026-01-25') * 10 + weekday('2026-01-25')", 16, "int"),
    ("extract(SECOND FROM TIMESTAMP '2026-01-01 00:00:01.5')", D("1.5"), "decimal(8,6)"),
    ("date_trunc('MONTH', DATE '2026-01-22')", at(2026, 1, 1), "timestamp"),
    ("trunc(DATE '2026-02-22', 'MM')", date(2026, 2, 1), "date"),
    ("date_format('2026-01-02 03:04:05', \"d MMM yyyy'T'HH:mm%\")", "2 Jan 2026T03:04%", "string"),
    ("to_date('22/01/2026', 'dd/MM/yyyy')", date(2026, 1, 22), "date"),
    ("unix_timestamp('1970-01-02 00:00:00')", 86400, "bigint"),
    ("from_unixtime(86400)", "1970-01-02 00:00:00", "string"),
    ("from_utc_timestamp('2016-08-31', 'Asia/Seoul')", at(2016, 8, 31, 9), "timestamp"),
    ("to_utc_timestamp('2016-08-31', 'Asia/Seoul')", at(2016, 8, 30, 15), "timestamp"),
    ("to_utc_timestamp('2026-10-25 02:30', 'Europe/Paris')", at(2026, 10, 25, 0, 30), "timestamp"),
    ("hour('2026-01-22 10:00:00+02:00')", 8, "int"),
    ("date_format('2026-01-22 10:00:00+02:00', 'HH')", "08", "string"),
    ("date_trunc('HOUR', '2026-01-22T10:30:00-05:00')", at(2026, 1, 22, 15), "timestamp"),
    ("timestampdiff(HOUR, '2026-01-22 10:00:00+02:00', '2026-01-22 10:00:00Z')", 2, "bigint"),
    ("to_timestamp('12:30', 'hh:mm')", at(1970, 1, 1, 0, 30), "timestamp"),
    ("to_date(20260122, 'yyyyMMdd')", date(2026, 1, 22), "date"),
    ("""date_format(DATE '2026-01-02', "'o''c' d")""", "o'c 2", "string"),
    ("months_between('2026-03-31', '2026-01-15')", 2.51612903, "double"),
    ("extract(DOW FROM DATE '2026-01-25')", 1, "int"),
    ("unix_timestamp() > 0", True, "boolean"),
    # Arrays, maps and structs
    ("array(1, NULL) < array(1, 2)", True, "boolean"),
    ("least(array(1, 2), array(1, NULL))", [1, None], "array<int>"),
    ("sort_array(array(array(1, 2), array(1, NULL)))[0]", [1, None], "array<int>"),
    ("reverse(array(1, 2))", [2, 1], "array<int>"),
    ("array(10, 20)[0]", 10, "int"),
    ("element_at(array(10, 20), 1) + element_at(array(10, 20), -1)", 30, "int"),
    ("try_element_at(array(10), 2)", None, "int"),
    ("map('a', 1)['b']", None, "int"),
    ("map('a', 1).a", 1, "int"),
    ("named_struct('Ab', 1).aB", 1, "int"),
    ("size(map('a', 1))", 1, "int"),
    ("array_contains(array(1, NULL), 2)", None, "boolean"),
    ("array_distinct(array(2, NULL, 1, 2, NULL))", [2, None, 1], "array<int>"),
    ("sort_array(array(2, NULL, 1))", [None, 1, 2], "array<int>"),
    ("array_join(array('a', NULL, 'b'), ',')", "a,b", "string"),
    ("concat(array(1), array(2L))", [1, 2], "array<bigint>"),
    ("sequence(3, 1)", [3, 2, 1], "array<int>"),
    ("transform(array(5, 5), (x, i) -> x + i)", [5, 6], "array<int>"),
    ("filter(array(1, 2), x -> x > 1)", [2], "array<int>"),
    # Aggregates, over (1, 1.10), (2, 2.25), (2, NULL)
    ("(SELECT sum(n) FROM t)", 5, "bigint"),
    ("(SELECT sum(d) FROM t)", D("3.35"), "decimal(13,2)"),
    ("(SELECT avg(d) FROM t)", D("1.675"), "decimal(7,6)"),
    ("(SELECT avg(d) FROM t WHERE false)", None, "decimal(7,6)"),
    ("(SELECT avg(DISTINCT n) FROM t)", 1.5, "double"),
    ("(SELECT count(DISTINCT n, d) FROM t)", 2, "bigint"),
    ("(SELECT count_if(n > 5) FROM t WHERE false)", 0, "bigint"),
    ("(SELECT count(*) FILTER (WHERE n = 2) FROM t)", 2, "bigint"),
    ("(SELECT size(collect_list(d)) FROM t)", 2, "int"),
    ("(SELECT collect_set(n) FROM t WHERE false)", [], "array<int>"),
    ("(SELECT last(d, true) FROM t)", D("2.25"), "decimal(3,2)"),
    ("(SELECT max(struct(d, n)).d FROM t)", D("2.25"), "decimal(3,2)"),
    ("(SELECT d FROM t ORDER BY struct(d, n) LIMIT 1)", None, "decimal(3,2)"),
    ("(SELECT corr(n, 1) FROM t)", None, "double"),
    ("EXISTS (SELECT count(*) FROM t WHERE false GROUP BY ROLLUP (n))", False, "boolean"),
    ("EXISTS (SELECT 1, count(*) FROM t WHERE false GROUP BY ALL)", False, "boolean"),
    ("(SELECT max_by(n, d) FROM t)", 2, "int"),
    ("(SELECT percentile(n, 0.25) FROM t)", 1.5, "double"),
    ("(SELECT any(n > 1) AND NOT every(n > 1) FROM t)", True, "boolean"),
]
REFUSED = [
    ("1 / 0", "Division by zero"),
    ("1.5 / 0", "Division by zero"),
    ("1D % 0", "Division by zero"),
    ("1 div 0", "Division by zero"),
    ("2147483647 + 1", "Overflow"),
    ("CAST(300 AS TINYINT)", "out of range"),
    ("CAST('3.9' AS INT)", "'3.9'"),
    ("CAST(DATE '2026-01-22' AS INT)", "date cannot be cast to int"),
    ("CAST(1 AS INT8)", "Syntax error|not supported"),
    ("CAST(1 AS VARCHAR(0)) + true", "no common type|no meaning"),
    ("array(1)[1]", "no element at index 1"),
    ("element_at(array(1), 0)", "no element at index 0"),
    ("true = 1", "no common type"),
    ("NOT 1", "A condition is true or false"),
    ("'a' || 1 + 2", "parentheses"),
    ("upper('a', 'b')", r"upper\(\): It takes 1"),
    ("split('a,b', ',', 1, 1)", r"split\(\)"),
    ("rand(7)", r"rand\(\)"),
    ("uper('a')", 'Did you mean "upper"'),
    ("date_format(now(), 'QQQ')", "in a pattern is not supported"),
    ("upper(DISTINCT 'a')", "not an aggregate"),
    ("row_number() OVER ()", "ORDER BY"),
    ("to_date('26-01-22', 'yyyy-MM-dd')", "26-01-22"),
    ("date_format(now(), 'yyyy[-MM]')", "in a pattern is not supported"),
    ("date_add(DATE '2026-01-31', 1.5)", "whole number"),
    ("regexp_extract('abc', 'b')", "has 0 group"),
    ("try_element_at(array(1), 0)", "counts from 1"),
    ("percentile(1, -0.2)", "from 0 to 1"),
    ("substr(X'414243', 2)", "this is binary"),
    ("1 << 33", "not supported"),
    ("INTERVAL 1 MONTH", "not supported"),
]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    lake = lh.Lakehouse(tmp_path_factory.mktemp("lake"))
    lake.sql("CREATE TEMP VIEW t(n, d) AS VALUES (1, 1.10), (2, 2.25), (2, NULL)")
    return lake


@pytest.mark.parametrize(("expression", "answer", "kind"), ANSWERS, ids=[it[0] for it in ANSWERS])
def test_expression_has_sparks_value_and_type(session, expression, answer, kind):
    found, found_kind = session.sql(f"SELECT {expression} AS v, typeof({expression}) AS k").row(0)
    assert (found, type(found), found_kind) == (answer, type(answer), kind)


@pytest.mark.parametrize(("expression", "cause"), REFUSED, ids=[it[0] for it in REFUSED])
def test_what_spark_refuses_or_we_cannot_match_is_an_error(session, expression, cause):
    with pytest.raises(lh.LakehouseError, match=cause):
        session.sql(f"SELECT {expression}")


@pytest.mark.parametrize(("precision", "scale"), [(10, 2), (18, 6), (38, 4)])
def test_decimal_arithmetic_is_exact_and_rounds_half_up(lake, precision, scale):
    draw, exact = random.Random(precision), Context(prec=100, rounding=ROUND_HALF_UP)
    numbers = [D(draw.randint(-(10**9), 10**9) or 1).scaleb(-scale) for _ in range(400)]
    dtype = pl.Decimal(precision, scale)
    lake.create(
        "t", pl.DataFrame({"a": numbers[::2], "b": numbers[1::2]}, {"a": dtype, "b": dtype})
    )
    found = lake.sql("SELECT a, b, a / b, a * b, a - b FROM t")
    for name, operation in zip(
        found.columns[2:], (exact.divide, exact.multiply, exact.subtract), strict=True
    ):
        unit = D(1).scaleb(-found.schema[name].scale)
        pairs = found.select("a", "b").rows()
        assert found[name].to_list() == [exact.quantize(operation(*it), unit) for it in pairs]


def test_result_columns_have_sparks_names(session):
    found = session.sql("SELECT N, t.n, n + 1, count(*), SUM(d), CAST(n AS LONG) FROM t GROUP BY n")
    assert found.columns == ["N", "n", "(n + 1)", "count(1)", "sum(d)", "n_1"]
    found = session.sql("SELECT -n, n <> 1, n IS NOT NULL FROM t")
    assert found.columns == ["(- n)", "(NOT (n = 1))", "(n IS NOT NULL)"]


def test_nulls_sort_lowest(session):
    assert session.sql("SELECT d FROM t ORDER BY d")["d"].to_list() == [None, D("1.1"), D("2.25")]
    assert session.sql("SELECT d FROM t ORDER BY d DESC")["d"][-1] is None
    assert session.sql("SELECT d FROM t ORDER BY d NULLS LAST")["d"][-1] is None
    ranks = session.sql("SELECT rank() OVER (ORDER BY d) AS r FROM t WHERE n = 2 ORDER BY d")
    assert ranks["r"].to_list() == [1, 2]


@pytest.mark.parametrize(
    "value",
    [
        "'; DROP TABLE t; -- \\ :v $v \0",
        2**63 - 1,
        2**70,
        0.1,
        math.inf,
        D("12345678901234567890.123"),
        D("1E+3"),
        True,
        b"\x00\xff",
        date(2026, 1, 22),
        at(2026, 1, 22, 10, 0, 0, 1),
        timedelta(hours=1),
        [1, None],
        {"a": "b"},
        None,
    ],
    ids=repr,
)
def test_parameter_comes_back_as_it_was_passed(session, value):
    assert session.sql("SELECT :v AS v, ':v' AS text", {"v": value}).row(0) == (value, ":v")


def test_parameters_stand_wherever_a_constant_can(session):
    query = "SELECT n + :by AS m FROM t WHERE array_contains(:ns, n) GROUP BY n + :by LIMIT :most"
    assert session.sql(query, {"by": 10, "ns": [2], "most": 5}).rows() == [(12,)]
    with pytest.raises(lh.LakehouseError, match='for :nmae\\. Did you mean "name"'):
        session.sql("SELECT :nmae", {"name": 1})
    with pytest.raises(lh.LakehouseError, match=":v is a object"):
        session.sql("SELECT :v", {"v": object()})
