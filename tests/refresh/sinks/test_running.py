import random
import re
import runpy
import signal
import subprocess
import sys
import threading
from pathlib import Path

import dagster as dg
import pytest
from click.testing import CliRunner

import lakehouse_assets as lh
from lakehouse_assets.cli.main import main
from tests.assets.deployment import deploy, materialised
from tests.refresh.sinks.test_sinks import latest
from tests.tables import land, rows_of
from tests.watch.conftest import watch  # noqa: F401

GUIDE = (Path(__file__).parents[3] / "docs/guides/sinks.md").read_text()
KILLED = """
import os, signal, sys
import psycopg2.extensions
import pipeline

def die(moment):
    if moment == sys.argv[1]:
        os.kill(os.getpid(), signal.SIGKILL)

class Connection(psycopg2.extensions.connection):
    def cursor(self):
        die("before")
        return super().cursor()

    def __exit__(self, *error):
        die("during")
        super().__exit__(*error)
        die("after")

connect = psycopg2.connect
psycopg2.connect = lambda url: connect(url, connection_factory=Connection)
pipeline.lh.Lakehouse("lake", "landing").refresh(pipeline)
"""


@pytest.mark.server
def test_the_guides_sink_ends_equal_to_its_table_wherever_it_is_killed(
    lake, tmp_path, postgres, monkeypatch
):
    (tmp_path / "pipeline.py").write_text(re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1])
    postgres.execute(re.search(r"```postgresql\n(.*?)```", GUIDE, re.DOTALL)[1])
    monkeypatch.setenv("APP_DATABASE", postgres.url)
    chance, sink = random.Random(0), runpy.run_path(tmp_path / "pipeline.py")["app_orders"]
    moments = ["after", "before", "during", "after", "never", "during", "never"]
    for revision, moment in enumerate(moments):
        keys = chance.sample(range(300), 200)
        rows = (
            f"{it},{revision},{chance.randrange(999)}.50,{chance.choice('uud')}\n" for it in keys
        )
        land(tmp_path, f"orders/{revision}.csv", "order_id,revision,amount,op\n" + "".join(rows))
        if moment == "never":
            lake.refresh(sink)
        else:
            lake.refresh(sink.inputs)
            killed = subprocess.run(
                [sys.executable, "-c", KILLED, moment], cwd=tmp_path, check=False
            )
            assert killed.returncode == -signal.SIGKILL
        expected = sorted((it[0], it[2]) for it in rows_of(lake, "silver.orders"))
        found = postgres.execute("SELECT * FROM orders ORDER BY 1")
        assert (found == expected) == (moment == "never" or revision == 0)


@pytest.mark.slow
def test_a_sink_is_an_asset_with_runs_of_its_own(lake, tmp_path, target):
    deployment = deploy(tmp_path, target.sink(latest, owners="a@example.com"))
    land(tmp_path, "1.csv", "id,value\n1,a\n")
    assert deployment.settle() == [{"bronze.raw", "silver.latest"}, {"sink.out"}]
    assert target.equals(lake.table(latest))
    target.fails = "before"
    for number in (2, 3):
        land(tmp_path, f"{number}.csv", f"id,value\n1,{number}\n")
        assert deployment.settle()[1:] == ([{"sink.out"}] if number == 2 else [])
    assert "retry after a failure: sink.out" in deployment.skip_reason
    target.fails = None
    shown = materialised(deployment.run())["sink.out"]
    assert (shown["last_batch_id"], shown["rows_added"], shown["rows_removed"]) == (3, 2, 2)
    assert target.equals(lake.table(latest))
    assert deployment.settle() == []
    for job in ("compact", "vacuum", "verify"):
        assert deployment.execute(f"lakehouse_{job}").success
    spec = deployment.defs.resolve_assets_def(key := dg.AssetKey(["sink", "out"])).get_asset_spec(
        key
    )
    assert [it.asset_key.path for it in spec.deps] == [["silver", "latest"]]


@pytest.mark.slow
def test_a_watch_goes_on_while_a_sink_hangs(lake, tmp_path, target, watch):  # noqa: F811
    release = threading.Event()
    stuck = lh.sink(latest, name="stuck")(lambda changes, batch_id: release.wait(60))
    watching = watch(stuck, target.sink(latest))
    for number in (1, 2):
        land(tmp_path, f"{number}.csv", f"id,value\n1,{number}\n")
        watching.until(lambda number=number: target.applied == number)
    assert not watching.modes("sink.stuck")
    release.set()
    watching.until(lambda: sum(it.rows_added for k, it in watching.news if k == "sink.stuck") == 2)


@pytest.mark.slow
def test_the_commands_find_a_sink_and_do_not_trip_on_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    land(tmp_path, "1.csv", "id,value\n1,a\n")
    (tmp_path / "pipeline.py").write_text(
        "import lakehouse_assets as lh\n"
        'raw = lh.bronze("raw", lh.Files("*.csv"))\n'
        "@lh.sink(raw)\n"
        "def out(changes, batch_id):\n"
        '    changes.write_csv(f"{batch_id}.out")\n'
    )
    for command in ("plan", "run out", "run --reset out", "verify", "maintain"):
        result = CliRunner().invoke(main, [*command.split(), "--root=lake", "--landing=landing"])
        assert result.exit_code == 0, result.output
        assert ("sink.out" in result.output) == (command != "verify")
    land(tmp_path, "2.csv", "id,value\n2,b\n")
    result = CliRunner().invoke(main, ["run", "--branch=trial", "--root=lake", "--landing=landing"])
    assert (result.exit_code, "never fires on a branch" in result.output) == (0, True), (
        result.output
    )
    assert sorted(it.name for it in tmp_path.glob("*.out")) == ["1.out", "2.out"]
    result = CliRunner().invoke(main, ["explore", "--root=lake", "--out=page.html"])
    assert result.exit_code == 0, result.output
    assert "sink.out" in (tmp_path / "page.html").read_text()
