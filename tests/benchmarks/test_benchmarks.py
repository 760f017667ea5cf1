"""Each benchmark checks its contenders' results, so running it at a tiny size is a test."""

import importlib
import os
import subprocess
from contextlib import nullcontext

import pytest

from benchmarks import __main__ as bench
from benchmarks import harness, summary

# `s3` and the Spark peer need servers, and the TPC ones change how their processes read.
TINY = {
    "branches": "--rows 1000 --repeats 1",
    "cliffs.busy_writer": "--rows 1000 --rivals none",
    "cliffs.equal_snapshots": "--rows 100",
    "cliffs.history": "--rows 100 --refreshes 2 --keys rising",
    "cliffs.landed_files": "--files 200 --objects 0",
    "cliffs.memory": "--large 0 --small 0.001",
    "clustering": "--rows 20000 --files 4",
    "cliffs.sparse_json": "--rows 1000 --members 20 --repeats 1",
    "first_build": "--rows 1000 --repeats 1",
    "idle": "--tables 4 --repeats 1",
    "ingest": "--megabytes 1 --files 10",
    "latency": "--only watch --days 1 --scale 0.05 --repeats 1 --whole-days 0 --idle 0.1",
    "retraction": "--deliveries 4 --rows 50",
    "scale": "--rows 80000 --repeats 1 --strategy incremental",
    "soak": "--deliveries 50 --days 2 --rows 5",
    "sql": "--rows 10000 --repeats 1",
    "strategies": "--rows 10000 --repeats 1 --shares 0.01",
    "upsert": "--rows 10000 --repeats 1",
}


@pytest.fixture
def run(monkeypatch, capsys):
    """In this process, since starting one for each contender would take most of the time."""

    here = nullcontext(lambda work, *arguments: work(*arguments))

    def run(name, arguments):
        monkeypatch.setattr(harness, "process", lambda *_: here)
        monkeypatch.setattr(os, "sync", lambda: None)
        monkeypatch.setattr("sys.argv", [name, *arguments.split()])
        importlib.import_module(f"benchmarks.{name}").main()
        return capsys.readouterr().out

    return run


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY)
def test_benchmark_prints_a_table(run, name):
    assert "| --- |" in run(name, TINY[name])


@pytest.mark.slow
def test_headline_gives_the_readme_its_table_and_chart(run, tmp_path):
    results = summary.read(run("headline", "--rows 10000 --repeats 1 --peers delta-rs duckdb"))
    header, _, *lines = summary.table(results).splitlines()
    assert header == "| Change | Ours | Better delta-rs | DuckDB |"
    assert [it.split(" | ")[0] for it in lines][2:] == ["| UUID", "| 100 customers"]
    pytest.importorskip("matplotlib")
    summary.draw(results, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.browser
@pytest.mark.slow
def test_explorer_traces_what_the_change_feed_has(run):
    assert "| --- |" in run("explorer", "--rows 1000 --versions 8 --repeats 1")


def test_page_names_every_benchmark():
    runnable = {
        ".".join(path.relative_to(bench.ROOT / "benchmarks").with_suffix("").parts)
        for path in bench.ROOT.glob("benchmarks/**/*.py")
        if '__name__ == "__main__"' in path.read_text()
    }
    assert sorted(bench.names()) == sorted(runnable - {"__main__"})


def test_failing_benchmark_fails_the_run_and_loses_no_other_figures(monkeypatch, tmp_path):
    def run(name):
        if name == "b":
            raise subprocess.CalledProcessError(1, name)
        return f"new {name}"

    page = tmp_path / "page.md"
    page.write_text("".join(f"<!-- benchmarks.{it} -->\nold {it}\n<!-- end -->\n" for it in "abc"))
    monkeypatch.setattr(bench, "PAGE", page)
    monkeypatch.setattr(bench, "run", run)
    monkeypatch.setattr("sys.argv", ["benchmarks"])
    with pytest.raises(SystemExit, match="old figures: b"):
        bench.main()
    figures = [it for it in page.read_text().splitlines() if it[:1].isalpha()]
    assert figures == ["new a", "old b", "new c"]
