"""TPC-DS's queries as views, against Spark.

A seeded part of the queries runs by default, and all of them with LAKEHOUSE_TEST_TPCDS=all, as in
`make tpcds`. The variable may also name queries, as in LAKEHOUSE_TEST_TPCDS=q1,q14a.
"""

import importlib.util
import os
import random
import re
import shutil
from collections import Counter
from dataclasses import dataclass

import polars as pl
import pytest

import lakehouse_assets as lh
from benchmarks.tpcds import lake as tpcds
from benchmarks.tpcds import queries
from tests.spark.reference.driver import JARS, Spark
from tests.spark.tpcds.dense import change, dense
from tests.tables import by_delta_rs

pytestmark = pytest.mark.server

TEXTS = queries.texts()
_ASKED = os.environ.get("LAKEHOUSE_TEST_TPCDS", "")
_PART = random.Random(19).sample(list(TEXTS), 16) if TEXTS else ["q1"]
CHOSEN = list(TEXTS) if _ASKED == "all" else _ASKED.split(",") if _ASKED else _PART
_LIMIT = re.compile(r"\s+LIMIT\s+(\d+)\s*$", re.IGNORECASE)


@dataclass
class History:
    lake: lh.Lakehouse
    first: dict
    """Each view's rows when it was built."""
    reports: list


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """The views, refreshed after changes to the facts, and then after changes to every table."""
    if not (
        TEXTS and importlib.util.find_spec("pyspark") and shutil.which("java") and JARS.is_dir()
    ):
        pytest.skip("needs Java, and Spark and TPC-DS from `make parts`")
    lake = lh.Lakehouse(tmp_path_factory.mktemp("lake"))
    tables = dense(tpcds.generate(tmp_path_factory.mktemp("generated"), 0.01), [*TEXTS.values()])
    tpcds.create(lake, tables)
    views = [queries.view(name, TEXTS[name]) for name in CHOSEN]
    built = refreshed(lake, views)
    first = {name: stored(lake, name) for name in CHOSEN if built[name].mode != "failed"}
    reports = []
    for seed, changed in enumerate([tpcds.FACTS, tables]):
        for name in changed:
            change(lake, name, seed)
        reports.append(refreshed(lake, views))
    return History(lake, first, reports)


@pytest.fixture(scope="module")
def spark(history, tmp_path_factory):
    """Spark, with the tables as they are after the changes."""
    folder = tmp_path_factory.mktemp("spark")
    spark = Spark(folder)
    for name in {table for each in CHOSEN for table in queries.tables_of(TEXTS[each])}:
        by_delta_rs(history.lake.table(f"tpcds.{name}")).write_parquet(
            path := folder / f"{name}.pq"
        )
        spark.sql(f"CREATE TEMPORARY VIEW {name} USING parquet OPTIONS (path '{path}')")
    yield spark
    spark.stop()


@pytest.mark.parametrize("name", CHOSEN)
def test_query_is_kept_up_incrementally_and_equals_spark(history, spark, name):
    for reports in history.reports:
        assert reports[name].mode in ("incremental", "skip"), reports[name].reason
    assert history.reports[-1][name].mode == "incremental"
    rows, text = stored(history.lake, name), TEXTS[name].strip()
    expected = answer(spark, text)
    assert rows.dtypes == expected.dtypes
    if rounded(rows) != rounded(expected):
        certain, possible = within_ties(spark, text, rows.width)
        assert rows.height == expected.height
        assert certain <= rounded(rows) <= possible


def test_most_queries_have_rows_that_the_changes_alter(history):
    last = {name: stored(history.lake, name) for name in history.first}
    filled = [name for name in last if any(any(row) for row in last[name].iter_rows())]
    altered = [name for name in last if rounded(last[name]) != rounded(history.first[name])]
    print(f"Of {len(CHOSEN)} queries, {len(filled)} have rows and {len(altered)} changed.")
    assert len(filled) >= 0.8 * len(CHOSEN)
    assert len(altered) >= 0.7 * len(CHOSEN)


def refreshed(lake, views):
    """The reports by the queries' names. A view that fails should fail only its own test."""
    try:
        reports = lake.refresh(views, strategy="incremental")
    except lh.RefreshError as error:
        reports = error.reports
    return {name.removeprefix("gold."): report for name, report in reports.items()}


def stored(lake, name):
    return lake.table(f"gold.{name}").scan().collect()


def answer(spark, text):
    rows = spark.arrow(f"SELECT * FROM ({text}\n)")
    return pl.DataFrame(rows.rename_columns([str(place) for place in range(rows.num_columns)]))


def rounded(rows):
    """The rows as a multiset. The last digits of a float follow the order of adding."""
    return Counter(
        tuple(f"{cell + 0:.9g}" if isinstance(cell, float) else cell for cell in row)
        for row in rows.iter_rows()
    )


def within_ties(spark, text, width):
    """The rows that a last LIMIT must give, and those that it may, since ties are left open."""
    limit = _LIMIT.search(text)
    assert limit, "The rows differ, and no LIMIT explains it."
    body, count = text[: limit.start()], int(limit[1])
    is_ordered = re.search(r"ORDER\s+BY(?![\s\S]*\bFROM\b)", body, re.IGNORECASE)
    up, down = (
        answer(spark, f"{body}\n{',' if is_ordered else 'ORDER BY'} {columns} LIMIT 100000")
        for way in ("ASC", "DESC")
        for columns in [", ".join(f"{place + 1} {way}" for place in range(width))]
    )
    # However ties are broken, the same rows lie before the end of each run of ties.
    ends = (n for n in range(up.height + 1) if rounded(up.head(n)) == rounded(down.head(n)))
    low = high = 0
    for high in ends:
        low = high if high <= count else low
        if high >= count:
            break
    return rounded(up.head(low)), rounded(up.head(high))
