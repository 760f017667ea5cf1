"""What counts as a changed function."""

import functools
import importlib
import os
import subprocess
import sys

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.ivm.query import read_query
from tests.ivm.drift import KINDS, drifted

PIPELINE = '''
import polars as pl
import lakehouse_assets as lh
import rules

LIMIT = 1
NAMES = {"a", "b", "c", "d", "e"}

class Tax:
    _RATE = 19

    def of(self, value):
        from rules import FLOOR
        return value * self._RATE + FLOOR

def scaled(factor):
    return lambda value: value * factor + rules.offset(value)

def logic(rows):
    return rows.filter(pl.col("id") > LIMIT, pl.col("name").is_in(NAMES)).with_columns(
        pl.col("id").map_elements(scaled(2), return_dtype=pl.Int64),
        taxed=pl.col("id").map_elements(lambda v: Tax().of(v), return_dtype=pl.Int64),
        direct=pl.col("id").map_elements(rules.offset, return_dtype=pl.Int64),
    ).join(pl.LazyFrame({"name": ["a", "b"], "rank": [10, 20]}), on="name")

@lh.gold(lh.external("source.rows"))
def lazy(rows):
    """A docstring."""
    return logic(rows)  # A comment.

@lh.gold(lh.external("source.rows"))
def eager(rows):
    """A docstring."""
    return logic(rows.collect().lazy())  # A comment.
'''
RULES = """
STEP = 5
FLOOR = 100

def offset(value):
    return STEP if value in {1, 2, "x", "y", "z"} else 0
"""


@pytest.fixture
def deploy(lake, tmp_path, monkeypatch):
    lake.create("source.rows", pl.DataFrame({"id": [1, 2, 3], "name": ["a", "b", "z"]}))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def refresh(old="", new=""):
        for name, text in (("rules", RULES), ("versioned", PIPELINE)):
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return {
            report.mode for report in lake.refresh(importlib.import_module("versioned")).values()
        }

    assert refresh() == {"rebuild"}
    yield refresh
    for name in ("rules", "versioned"):
        del sys.modules[name]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LIMIT = 1", "LIMIT = 0"),
        ('"e"}', '"z"}'),
        ("scaled(2)", "scaled(3)"),
        ("value * factor", "value - factor"),
        ("STEP = 5", "STEP = 6"),
        ("_RATE = 19", "_RATE = 7"),
        ("FLOOR = 100", "FLOOR = 200"),
        ("else 0", "else 1"),
        ("[10, 20]", "[10, 21]"),
        ("direct=", "renamed="),
    ],
)
def test_change_to_logic_or_to_a_value_rebuilds(deploy, lake, old, new):
    assert deploy(old, new) == {"rebuild"}
    assert len(lake.verify(sys.modules["versioned"])) == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("A comment.", "Other words.\n\n"),
        ("A docstring.", "Other\n\n    words."),
        ('    """A docstring."""\n', ""),
        ("def offset(value):", 'def offset(value):\n    """Words."""'),
    ],
)
def test_comment_or_docstring_does_not_rebuild(deploy, old, new):
    assert deploy(old, new) == {"skip"}


def test_another_process_gives_the_same_fingerprint(deploy, tmp_path):
    check = (
        "import versioned, lakehouse_assets as lh\n"
        "print({report.mode for report in lh.Lakehouse('lake').plan(versioned).values()})"
    )
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        command = [sys.executable, "-W", "ignore", "-c", check]
        assert subprocess.check_output(command, cwd=tmp_path, env=environment) == b"{'skip'}\n"


def test_version_stands_in_for_the_fingerprint(lake):
    lake.create("source.rows", pl.DataFrame({"id": [1]}))

    def mode(version, step):
        declare = lh.gold(lh.external("source.rows"), name="t", version=version)
        return lake.refresh(declare(lambda rows: rows.select(pl.col("id") + step)))["gold.t"].mode

    assert [mode("1", 1), mode("1", 2), mode("2", 2)] == ["rebuild", "skip", "rebuild"]


SCHEMA = pl.Schema({**dict.fromkeys("pqrstu", pl.Int64), "k": pl.String})
DECORATED = """
import functools
def times(factor):
    return lambda f: functools.wraps(f)(lambda v: f(v) * factor)
class Plus:
    def __init__(self, f):
        functools.update_wrapper(self, f)
    def __call__(self, v):
        return self.__wrapped__(v) + 10
udf = times(2)(Plus(lambda v: v))
"""
CHAIN = "".join(f"def f{n}(v): return f{n + 1}(v)\n" for n in range(30))


def fingerprint_of(code):
    exec(code, module := {"__name__": __name__})
    udf = module["udf"]
    query = read_query(lambda rows: udf(rows.collect()), [SCHEMA])
    assert query.outside.unseen is None
    return query.fingerprint


@pytest.mark.parametrize(
    ("code", "old", "new"),
    [
        ("def udf(p, q): return p - q", "p, q", "q, p"),
        ("def udf(*p): return p", "*p", "**p"),
        ("def udf(p=1, *, q=2): return p", "p=1", "p=3"),
        (DECORATED, "times(2)", "times(3)"),
        (DECORATED, "+ 10", "+ 11"),
        (CHAIN + "f30 = lambda v: v + 1\nudf = f0", "+ 1", "+ 2"),
        ("A = [1]\nudf = lambda v: str(A)", "[1]", "(1,)"),
        ("udf = lambda v: udf.rate\nudf.rate = 1", "= 1", "= 2"),
        ("class A:\n _RATE_ = 1\nudf = lambda v: A._RATE_", "= 1", "= 2"),
        ("from enum import Enum\nclass A(Enum):\n B = 1\nudf = lambda v: A.B.value", "= 1", "= 2"),
        ("import collections as c\nA = c.defaultdict(int)\nudf = lambda v: A[v]", "int", "str"),
        (
            "import types\nA = types.ModuleType('a')\nA.b = 1\nudf = lambda v: getattr(A, v)",
            "1",
            "2",
        ),
    ],
    ids=lambda text: text[-12:],
)
def test_subtle_edit_changes_the_fingerprint(code, old, new):
    assert fingerprint_of(code) == fingerprint_of(code) != fingerprint_of(code.replace(old, new))


def test_values_too_deep_to_follow_are_not_taken_for_unchanged():
    deep = functools.reduce(lambda inner, _: [inner], range(2000), [])
    assert read_query(lambda rows: rows.collect().head(len(deep)), [SCHEMA]).outside.unseen


p, k = pl.col("p"), pl.col("k")


@pytest.mark.parametrize(
    "build",
    [
        lambda rows, a, b: rows.filter(p.is_in(pl.col("q").replace_strict({1: [a], 2: [b]}))),
        lambda rows, a, b: rows.filter(p.is_in(pl.Series([[a], [b]]))),
        lambda rows, a, b: rows.select(p.replace({1: a, 2: b})),
        lambda rows, a, b: rows.rename({"p": f"n{a}", "q": f"n{b}"}),
        lambda rows, a, b: rows.with_columns(p.alias(f"n{a}"), p.alias(f"n{b}")),
        lambda rows, a, b: rows.select(pl.lit(pl.Series([a, b], dtype=pl.Duration("ns")))),
    ],
)
def test_order_that_means_something_counts(build):
    one, other = (
        read_query(lambda rows, pair=pair: build(rows, *pair), [SCHEMA])
        for pair in [(3, 4), (4, 3)]
    )
    assert {one.fingerprint, one.as_written}.isdisjoint({other.fingerprint, other.as_written})


UNORDERED = """
import polars as pl, lakehouse_assets as lh
c, NAMES = pl.col, set("pqrst")
functions = [
    lambda a: a.cast({name: pl.Float64 for name in NAMES}),
    lambda a: a.cast({pl.Int64: pl.Float64, pl.String: pl.Binary}),
    lambda a: a.rename({name: name * 2 for name in NAMES}),
    lambda a: a.drop(NAMES),
    lambda a: a.select(pl.exclude(NAMES)),
    lambda a: a.drop_nulls(NAMES),
    lambda a: a.unique(NAMES),
    lambda a: a.with_columns(c(name).fill_null(0) for name in NAMES),
    lambda a: a.select(c("k").replace({name: name * 2 for name in NAMES})),
    lambda a: a.select(c("k").replace_strict({name: ord(name) for name in NAMES}, default=0)),
    lambda a: a.filter(c("k").is_in(pl.Series(list(NAMES)).implode())),
    lambda a: a.update(a.drop("k"), on="u"),
    lambda a: a.cast(dict.fromkeys(NAMES, pl.Int32)).group_by("k").sum().filter(c("p") > 0),
]
views = [lh.gold(lh.external("source.rows"), name=f"v{n}")(f) for n, f in enumerate(functions)]
reports = lh.Lakehouse("lake").refresh(*views, strategy="incremental")
print(*{report.mode for report in reports.values()})
"""


@pytest.mark.slow
def test_order_of_a_set_or_a_hash_map_does_not_count(lake, tmp_path):
    row = pl.DataFrame([(*range(6), "p")], SCHEMA, orient="row")
    source = lake.create("source.rows", row)

    def modes(seed):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        command = [sys.executable, "-c", UNORDERED]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    assert [modes("1"), modes("2")] == ["rebuild", "skip"]
    source.append(row.with_columns(u=9))
    assert modes("3") == "incremental"


def test_struct_field_that_was_dropped_and_added_again_rebuilds(lake):
    lake.sql(
        "CREATE TABLE source.rows (s STRUCT<p: INT, q: INT>) "
        "TBLPROPERTIES ('delta.columnMapping.mode' = 'name');"
        "INSERT INTO source.rows VALUES (named_struct('p', 1, 'q', 2))"
    )
    flat = lh.gold(lh.external("source.rows"), name="t")(lambda rows: rows.select("s").unnest("s"))
    lake.refresh(flat)
    lake.sql(
        "ALTER TABLE source.rows DROP COLUMN s.q; ALTER TABLE source.rows ADD COLUMNS (s.q INT)"
    )
    lake.refresh(flat)
    assert lake.table(flat).scan().collect().rows() == [(1, None)]


FACTOR = 1


def scaled(value):
    return sum([value] * FACTOR)


SCALED = p.map_elements(scaled, return_dtype=pl.Int64)


@pytest.mark.parametrize("kind", KINDS)
def test_drifted_plan_format_tells_a_changed_function_from_an_unchanged_one(
    lake, tmp_path, monkeypatch, kind
):
    lake.create("source.rows", pl.DataFrame({"p": [1, 2, 3]}))
    path = tmp_path / "chosen.csv"

    def refresh(function):
        report = lake.refresh(lh.gold(lh.external("source.rows"), name="t")(function))["gold.t"]
        return report, sorted(lake.table("gold.t").scan().collect()["p"])

    def above(least):
        return lambda rows: rows.filter(p > least).select(p)

    refresh(above(0))
    with drifted(kind):
        report, rows = refresh(above(1))
        assert ("cannot read" in report.reason, rows) == (True, [2, 3])
        assert refresh(above(1))[0].mode == "skip"
        assert refresh(above(2))[1] == [3]
        for factor in 1, 2:
            monkeypatch.setitem(globals(), "FACTOR", factor)
            assert refresh(lambda rows: rows.select(SCALED))[1] == [factor, 2 * factor, 3 * factor]
        for chosen in 1, 2:
            path.write_text(f"p\n{chosen}\n")
            assert refresh(lambda rows: rows.join(pl.scan_csv(path), on="p"))[1] == [chosen]


def test_view_for_spark_whose_plan_cannot_be_read_runs_on_one_machine(lake):
    lake.create("source.rows", pl.DataFrame({"p": [1, 2]}))
    declare = lh.gold(lh.external("source.rows"), name="t", engine="spark")
    with drifted("renamed steps"):
        report = lake.refresh(declare(lambda rows: rows.filter(p > 1)))["gold.t"]
    assert report.rows == 1
    assert "without Spark" in report.warnings[0]
