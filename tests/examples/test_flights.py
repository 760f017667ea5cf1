import subprocess
import sys

import polars as pl
import pytest

import lakehouse_assets as lh
from examples import flights
from tests.examples.oracle import assert_table_is

CURRENT = """
WITH flights AS (
    FROM (
        FROM read_csv('{landing}/flights/*.csv', nullstr = 'NA', union_by_name = true)
        QUALIFY row_number() OVER (
            PARTITION BY year, month, day, carrier, flight, origin, sched_dep_time
            ORDER BY revision DESC
        ) = 1
    ) WHERE op <> 'd'
), airlines AS (
    SELECT carrier, arg_max(name, filename) AS airline
    FROM read_csv('{landing}/airlines/*.csv', filename = true, header = true) GROUP BY ALL
), airports AS (
    SELECT faa, arg_max(name, filename) AS airport
    FROM read_csv('{landing}/airports/*.csv', filename = true, header = true, union_by_name = true)
    GROUP BY ALL
)
"""
PUNCTUALITY = """
SELECT airline, month, count(*) AS flights, count(*) - count(dep_delay) AS cancelled,
    count(*) FILTER (arr_delay > 15) AS late, avg(arr_delay) AS mean_delay,
    max(arr_delay) AS worst_delay
FROM flights JOIN airlines USING (carrier) GROUP BY ALL
"""
ROUTES = """
SELECT origin, dest, count(*) AS flights, sum(distance)::BIGINT AS miles, airport,
    rank() OVER (PARTITION BY origin ORDER BY count(*) DESC) AS rank
FROM flights LEFT JOIN airports ON dest = faa GROUP BY origin, dest, airport
"""


def assert_gold_equals_duckdb(lake, landing):
    current = CURRENT.format(landing=landing)
    assert_table_is(lake, "gold.punctuality", current + PUNCTUALITY)
    assert_table_is(lake, "gold.routes", current + ROUTES)


def total(lake, table):
    return lake.table(table).scan().select(pl.col("flights").sum()).collect().item()


@pytest.mark.parametrize(
    ("months", "count"), [(2, 51_955), pytest.param(12, 336_776, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_gold_equals_duckdb_before_and_after_the_corrections(lake, tmp_path, months, count):
    landing, source = tmp_path / "landing", flights.read_source("flights")
    for month in range(1, months + 1):
        flights.deliver_month(landing, source, month)
        lake.refresh(flights, strategy="incremental")
    assert total(lake, "gold.routes") == count
    assert_gold_equals_duckdb(lake, landing)

    flights.deliver_corrections(landing, source)
    lake.refresh(flights, strategy="incremental")

    assert total(lake, "gold.routes") < count
    assert_gold_equals_duckdb(lake, landing)


@pytest.mark.slow
def test_the_example_runs_as_a_script(tmp_path):
    subprocess.run([sys.executable, flights.__file__, tmp_path], check=True)
    assert_gold_equals_duckdb(lh.Lakehouse(tmp_path / "tables"), tmp_path / "landing")
