"""Functions that read something besides their inputs: the environment, a file, the clock."""

import collections
import contextlib
import dataclasses
import datetime as dt
import decimal
import email.utils
import enum
import functools
import hashlib
import http
import importlib
import itertools
import json
import logging
import math
import os
import random
import re
import sqlite3
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from os import getenv
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.ivm.query import read_query
from lakehouse_assets.storage import clock
from tests.assets.deployment import deploy

SOURCE = lh.external("source.rows")
SCHEMA = pl.Schema({"x": pl.Int64})
x = pl.col("x")


@pytest.fixture
def source(lake):
    return lake.create(SOURCE.name, pl.DataFrame({"x": [5, 6]}))


def view(function, **options):
    return lh.gold(SOURCE, name="t", **options)(function)


def mapping(udf):
    return lambda rows: rows.select(x.map_elements(udf, return_dtype=pl.Int64))


def refreshed(lake, function, **options):
    """The report, once the table has been held against plain Polars."""
    report = lake.refresh(view(function, **options), strategy="incremental")["gold.t"]
    expected = function(lake.table(SOURCE.name).scan()).lazy().collect()
    assert sorted(lake.table("gold.t").scan().collect().rows()) == sorted(expected.rows())
    return report


def test_environment_variable_counts_by_its_value_and_is_not_stored(
    lake, source, monkeypatch, tmp_path
):
    function = mapping(lambda value: value * len(os.environ["SALT"]))
    monkeypatch.setenv("SALT", "open-sesame")
    refreshed(lake, function)
    monkeypatch.setenv("UNRELATED", "1")
    source.append(pl.DataFrame({"x": [7]}))
    assert refreshed(lake, function).mode == "incremental"
    monkeypatch.setenv("SALT", "open-sesame-again")
    assert "the environment variable SALT" in refreshed(lake, function).reason
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    assert not any(b"sesame" in path.read_bytes() for path in files)


def test_upgraded_library_rebuilds_the_views_whose_udfs_call_it(lake, source, monkeypatch):
    function = mapping(lambda value: int(np.square(value)))
    refreshed(lake, function)
    monkeypatch.setattr(np, "__version__", "99.0.0")
    assert "the version of numpy" in refreshed(lake, function).reason


@pytest.mark.parametrize(
    ("pattern", "version"), [("a.csv", None), ("*.csv", None), ("", None), ("a.csv", "1")]
)
def test_scanned_file_is_followed(lake, source, tmp_path, pattern, version):
    (folder := tmp_path / "names").mkdir()
    modes = []
    for name in "aab":
        (folder / "a.csv").write_text(f"x,name\n5,{name}\n")
        os.utime(folder / "a.csv", (0, 0))
        report = refreshed(
            lake, lambda rows: rows.join(pl.scan_csv(folder / pattern), on="x"), version=version
        )
        modes.append(report.mode)
    assert modes == ["rebuild", "skip", "rebuild"]


def test_udf_that_reads_a_file_is_rebuilt_until_a_version_vouches(lake, source, tmp_path):
    path = tmp_path / "rate"
    function = mapping(lambda value: value * int(path.read_text()))
    for rate in "23":
        path.write_text(rate)
        report = refreshed(lake, function)
    assert re.search(r"uses pathlib.*version=", report.reason)
    refreshed(lake, function, version="1")
    source.append(pl.DataFrame({"x": [7]}))
    assert refreshed(lake, function, version="1").mode == "incremental"


def test_rule_that_reads_a_file_counts_where_the_function_has_no_plan(lake, source, tmp_path):
    path = tmp_path / "limit"
    small = x.map_elements(lambda value: value < int(path.read_text()), return_dtype=pl.Boolean)
    dataset = view(lambda rows: rows.collect(), expect=[lh.drop("small", small)])
    for limit, rows in ("6", 1), ("7", 2):
        path.write_text(limit)
        assert lake.refresh(dataset)["gold.t"].rows == rows


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: mapping(lambda _: int(time.time() > 0))(rows).group_by("x").len().unique(),
        lambda rows: rows.filter(x < time.time_ns()),
    ],
    ids=["in a udf", "in the function"],
)
def test_rebuild_that_finds_the_same_rows_writes_nothing(lake, source, tmp_path, function):
    refreshed(lake, function)
    before = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert refreshed(lake, function).mode == "rebuild"
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.slow
def test_sensor_asks_hourly_for_a_view_that_reads_the_clock(lake, source, tmp_path):
    deployment = deploy(tmp_path, view(mapping(lambda value: min(value, int(time.time())))))
    for minutes, runs in (0, 1), (59, 0), (61, 1), (62, 0):
        with clock.using(lambda minutes=minutes: time.time() + 60 * minutes):
            assert deployment.settle() == [{"gold.t"}] * runs


@pytest.mark.slow
def test_sensor_asks_for_a_view_whose_scanned_file_changed(lake, source, tmp_path):
    path = tmp_path / "names.csv"
    deployment = deploy(tmp_path, view(lambda rows: rows.join(pl.scan_csv(path), on="x")))
    for name, runs in ("a", 1), ("a", 0), ("b", 1):
        path.write_text(f"x,name\n5,{name}\n")
        assert deployment.settle() == [{"gold.t"}] * runs


def in_a_thread(rows):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(rows.collect).result()


@pytest.mark.parametrize(
    "collect",
    [
        lambda rows: pl.collect_all([rows])[0],
        lambda rows: pl.concat(rows.collect_batches()),
        in_a_thread,
    ],
    ids=["collect_all", "collect_batches", "thread"],
)
def test_function_that_hides_its_failure_to_collect_gets_real_rows(lake, source, collect):
    def above_least(rows):
        least = 0
        with contextlib.suppress(BaseException):
            least = collect(rows)["x"].min()
        return rows.filter(x > least)

    refreshed(lake, above_least)
    source.append(pl.DataFrame({"x": [1]}))
    assert "collects data" in refreshed(lake, above_least).reason
    with pytest.raises(lh.LakehouseError, match="collects data"):
        lake.refresh(lh.silver(SOURCE, name="log", write=lh.Append())(above_least))


def test_udf_that_collects_another_input_follows_that_input(lake, source):
    rates = lake.create("source.rates", pl.DataFrame({"rate": [2]}))

    @lh.gold(SOURCE, lh.external("source.rates"))
    def priced(rows, rates):
        return mapping(lambda value: value * rates.collect()["rate"].max())(rows)

    lake.refresh(priced)
    rates.append(pl.DataFrame({"rate": [3]}))
    lake.refresh(priced)
    assert sorted(lake.table(priced).scan().collect()["x"]) == [15, 18]


@dataclasses.dataclass(frozen=True)
class Tariff:
    rate: int = 2

    def of(self, value):
        return value * self.rate


class Size(enum.Enum):
    SMALL = 1


class Tally:
    count = 0

    def next(self):
        self.count += 1
        return self.count


TARIFF, TALLY, NUMBERS, SEEN, LOG, NAME = Tariff(), Tally(), itertools.count(), set(), [], "RATE"
TOTALS, NOW, DIGITS = collections.Counter(), dt.datetime.now, re.compile(r"\d")
LOGGER, SQUARE, WEIGHTS = logging.getLogger(__name__), np.square, np.arange(3)
QUERIES = {"rates": "SELECT * FROM read_csv('rates.csv')"}


@functools.cache
def factorial(value):
    return value * factorial(value - 1) if value else 1


def imports_json(value, options=None):
    from json import dumps

    options = options or {}
    options["indent"] = 1
    return dumps(value, **options)


def extends_its_default(value, parts=()):
    parts = list(parts)
    parts.append(value)
    return parts


def imports_time(_):
    import time as timing

    return [timing.time() for _ in range(2)]


def running_total(value):
    TOTALS["all"] += value
    return TOTALS["all"]


def unseen_in(udf):
    """The same answer is due as a UDF and in a function that has no plan."""
    functions = mapping(udf), lambda rows: udf(rows.collect())
    (found,) = {read_query(function, [SCHEMA]).outside.unseen for function in functions}
    return found


@pytest.mark.parametrize(
    "udf",
    [
        lambda v: (
            str(v).upper().strip() + DIGITS.sub("", v) + re.sub("a", "b", v, flags=re.IGNORECASE)
        ),
        lambda v: math.floor(v * math.pi) + json.loads(v) + factorial(v),
        lambda v: decimal.Decimal(v).quantize(1, decimal.ROUND_UP),
        lambda v: dt.datetime.fromisoformat(v).astimezone(dt.UTC) + dt.timedelta(1),
        lambda v: hashlib.sha256(v).hexdigest() + uuid.uuid5(uuid.NAMESPACE_DNS, v).hex,
        lambda v: np.log(v) + SQUARE(v) + WEIGHTS[v],
        lambda v: TARIFF.of(v) + Size(v).value + getattr(TARIFF, v),
        lambda v: LOGGER.info(v) or LOG.append(v),
        lambda v: os.environ.get("A", "1") + getenv(NAME),
        imports_json,
        extends_its_default,
        lambda v, least=1: v.to_pandas().query("x > @least").sql("SELECT 1"),
        lambda v: sys.stderr.write(v) + sys.float_info.epsilon + http.HTTPStatus(v),
        lambda v: email.utils.parsedate_to_datetime(v),
    ],
)
def test_ordinary_udf_is_fingerprinted(udf):
    assert unseen_in(udf) is None


@pytest.mark.parametrize(
    ("udf", "named"),
    [
        (lambda v: dt.date.today(), "clock"),
        (lambda v: v.today(), "clock"),
        (lambda v: NOW(), "clock"),
        (lambda v: np.datetime64("now"), "clock"),
        (imports_time, "time.time"),
        (lambda v: random.random(), "random"),
        (lambda v: np.random.default_rng().random(), "numpy.random"),
        (lambda v: uuid.uuid4(), "uuid4"),
        (lambda v: hash(v), "hash"),
        (lambda v: Path(v).exists(), "pathlib"),
        (lambda v: pl.read_csv(v), "read_csv"),
        (lambda v: v.sql(QUERIES["rates"]), "in SQL"),
        (lambda v: v.to_pandas().query("x == @NAME"), "@NAME"),
        (lambda v: sqlite3.connect(v), "sqlite3"),
        (lambda v: os.environ["RATE_" + v], "os.environ"),
        (lambda v: getenv("A" if v else "B"), "getenv"),
        (lambda v: globals()[v], "globals"),
        (lambda v: Tariff.__subclasses__(), "__subclasses__"),
        (lambda v: getattr(os, v), "uses os"),
        (lambda v: importlib.import_module(v), "importlib"),
        (lambda v: v in SEEN or SEEN.add(v), "state .* SEEN"),
        (running_total, "state .* TOTALS"),
        (lambda v: next(NUMBERS), "state"),
        (lambda v: TALLY.next(), "state .* Tally"),
    ],
)
def test_what_cannot_be_fingerprinted_is_named(udf, named):
    assert re.search(named, unseen_in(udf))


def test_remote_file_is_not_fingerprinted_and_its_address_is_not_shown():
    options = {
        "endpoint_url": "http://127.0.0.1:1",
        "aws_access_key_id": "dummy",
        "aws_secret_access_key": "dummy",
        "aws_region": "us-east-1",
    }
    remote = pl.scan_parquet(
        "s3://hidden/a.parquet",
        schema=SCHEMA,
        storage_options=options,
        credential_provider=None,
        glob=False,
    )
    unseen = read_query(lambda rows: rows.join(remote, on="x"), [SCHEMA]).outside.unseen
    assert unseen == "scans a file that is not on this machine"


def test_package_installed_in_any_folder_is_a_library(tmp_path, monkeypatch):
    (tmp_path / "vendored-1.dist-info").mkdir()
    (tmp_path / "vendored-1.dist-info/RECORD").write_text("vendored.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    found = {}
    for name in "vendored", "beside_it":
        (tmp_path / f"{name}.py").write_text("def udf(value): return [value]")
        importlib.invalidate_caches()
        found[name] = unseen_in(importlib.import_module(name).udf)
        del sys.modules[name]
    assert found == {"vendored": "uses vendored.udf", "beside_it": None}
