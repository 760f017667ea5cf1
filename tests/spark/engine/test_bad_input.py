import socket
import sys
import types

import dagster as dg
import polars as pl
import pytest
from click.testing import CliRunner

import lakehouse_assets as lh
from lakehouse_assets.cli.main import main
from lakehouse_assets.testing import check_view
from tests.tables import files_under

SOURCE = lh.external("source.numbers")
SAME = lh.gold(SOURCE, name="same", engine="spark")(lambda rows: rows)


@pytest.fixture(autouse=True)
def numbers(lake):
    return lake.create(SOURCE.name, pl.DataFrame({"id": [1, 2]}))


@pytest.fixture
def unstarted(monkeypatch, tmp_path):
    """All is refused before Java starts, so neither it nor pyspark has to be installed."""
    context = types.SimpleNamespace(_active_spark_context=None)
    pyspark = types.SimpleNamespace(SparkContext=context, SparkConf=None)
    monkeypatch.setitem(sys.modules, "pyspark", pyspark)
    (java := tmp_path / "jdk/bin/java").parent.mkdir(parents=True)
    java.touch(0o700)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "jdk"))
    return java


@pytest.fixture
def closed_master(unstarted):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"spark://127.0.0.1:{unheard.getsockname()[1]}"


def test_a_missing_extra_is_named_but_does_not_stop_a_plan(lake, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    assert lake.plan(SAME)["gold.same"].reason == "This is its first build. It runs on Spark."
    with pytest.raises(lh.RefreshError, match=r"gold.same: .*lakehouse-assets\[spark\]"):
        lake.refresh(SAME)
    assert files_under(tmp_path / "lake/gold") == []


def test_checking_a_function_on_samples_needs_no_spark(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    assert len(check_view(SAME, pl.DataFrame({"id": [1, 2, 3]}), steps=1)) == 1


def test_missing_java_is_named(lake, unstarted):
    unstarted.unlink()
    with pytest.raises(lh.RefreshError, match=r"gold.same: .*needs Java 17 .* in JAVA_HOME"):
        lake.refresh(SAME)


def test_an_unreachable_master_is_named(tmp_path, closed_master):
    lake = lh.Lakehouse(tmp_path / "lake", spark={"spark.master": closed_master})
    with pytest.raises(lh.RefreshError, match=f"gold.same: .*{closed_master} cannot be reached"):
        lake.refresh(SAME)


def test_dagster_uses_the_resource_and_stores_no_secret(tmp_path, closed_master, monkeypatch):
    monkeypatch.setenv("MASTER", closed_master)
    spark = lh.Spark(master=dg.EnvVar("MASTER"), settings={"spark.authenticate.secret": "hunter2"})
    defs = lh.build_definitions(SAME, storage=lh.Storage(root=tmp_path / "lake"), spark=spark)
    job, instance = defs.resolve_job_def("lakehouse_refresh"), dg.DagsterInstance.ephemeral()
    result = job.execute_in_process(instance=instance, raise_on_error=False)
    kept = repr([instance.all_logs(result.run_id), instance.get_runs(), job.get_job_snapshot()])
    assert f"{closed_master} cannot be reached" in kept
    assert "hunter2" not in kept + repr(defs.resources["lakehouse_spark"])


def test_the_command_uses_the_pipelines_resource(tmp_path, closed_master, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "sparked.py").write_text(
        "import lakehouse_assets as lh\n"
        "same = lh.gold(lh.external('source.numbers'), name='same', engine='spark')(lambda r: r)\n"
        f"defs = lh.build_definitions(same, spark=lh.Spark(master={closed_master!r}))\n"
    )
    result = CliRunner().invoke(main, ["run", "-f", "sparked.py", "--root", "lake"])
    assert result.exit_code == 1
    assert f"{closed_master} cannot be reached" in result.output


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (lambda rows: rows.map_batches(lambda it: it), {}, "map_batches is an opaque function"),
        (lambda rows: rows.collect(), {}, "it collects data"),
        (lambda rows: rows.head(1), {}, "depends on the order"),
        (lambda rows: rows, {"write": lh.Append()}, "lh.Append"),
    ],
)
def test_what_cannot_be_distributed_is_refused_when_planned(
    lake, monkeypatch, function, options, cause
):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    dataset = lh.gold(SOURCE, name="view", engine="spark", **options)(function)
    report = lake.plan(dataset)["gold.view"]
    assert report.mode == "failed"
    assert "gold.view: it cannot run on Spark" in report.reason
    with pytest.raises(lh.RefreshError, match=cause):
        lake.refresh(dataset)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("local[2]", "takes a dict"),
        ({"master": "local"}, '"master" is not a setting'),
        ({"spark.authenticate.secret": ["hunter2"]}, "text or numbers"),
        ({"spark.lakehouse.taskBytes": "64m"}, "a whole number"),
        ({"spark.lakehouse.tasks": 4}, "must be one of spark.lakehouse.taskBytes"),
    ],
)
def test_wrong_settings_are_refused_at_once(tmp_path, settings, message):
    for declare in (
        lambda: lh.Lakehouse(tmp_path, spark=settings),
        lambda: lh.Spark(settings=settings),
    ):
        with pytest.raises(lh.LakehouseError, match=message) as raised:
            declare()
        assert "hunter2" not in str(raised.value)
