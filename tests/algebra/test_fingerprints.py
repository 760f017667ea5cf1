"""What counts as a changed function."""

import importlib
import os
import subprocess
import sys

import polars as pl
import pytest

import lakehouse_assets as lh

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
