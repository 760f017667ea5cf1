import re
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from benchmarks import postgres as benchmark
from tests.assets.deployment import Deployment, deploy
from tests.postgres.pipeline import Followed, log_end, slots
from tests.postgres.server import until
from tests.tables import rows_of

pytestmark = pytest.mark.server
ROOT = Path(__file__).parents[2]
LANDING = "lakehouse_landing"
NOISE = "INSERT INTO other SELECT generate_series(1, 9000)"


@pytest.fixture
def little_wal(monkeypatch):
    monkeypatch.setattr("lakehouse_assets.refresh.bronze.postgres.step._QUIET_BYTES", 400_000)


@pytest.mark.parametrize("page", ["README.md", "docs/guides/postgres.md"])
def test_the_printed_pipeline_takes_a_table_to_gold(page, postgres, tmp_path, monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    [code] = [it for it in examples if "lh.Postgres" in it]
    postgres.execute("""
        CREATE TABLE orders (order_id int PRIMARY KEY, region text, amount numeric(10, 2));
        INSERT INTO orders VALUES (1, 'north', 5), (2, 'north', 7), (3, 'south', 1)""")
    monkeypatch.setenv("SHOP_URL", postgres.url)
    monkeypatch.setenv("LAKEHOUSE_ROOT", str(tmp_path / "lake"))
    monkeypatch.chdir(tmp_path)
    exec(code, names := {})
    deployment, lake = Deployment(names["defs"]), lh.Lakehouse(tmp_path / "lake")
    assert deployment.run().success
    postgres.execute("UPDATE orders SET amount = 6.5 WHERE order_id = 1")
    postgres.execute("DELETE FROM orders WHERE order_id = 3")
    assert deployment.run().success
    assert rows_of(lake, names["revenue"]) == [("north", Decimal("13.5"))]


def test_a_sensor_moves_nothing_itself_and_asks_for_the_runs_that_do(
    lake, postgres, tmp_path, little_wal
):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE other (n int)")
    raw = Followed(lake, postgres).raw
    deployment = deploy(tmp_path, raw)
    assert deployment.tick(LANDING) == {raw.name}
    assert lake.plan(raw)[raw.name].reason == "A snapshot of public.t."
    assert (slots(postgres), postgres.execute("SELECT FROM pg_publication")) == ({}, [])
    assert not (tmp_path / "lake/bronze").exists()
    assert deployment.launch().success
    for statement, version in [(NOISE, 0), (NOISE, 0), ("INSERT INTO t VALUES (1)", 1)]:
        before = slots(postgres)
        postgres.execute("INSERT INTO other VALUES (1)")
        assert deployment.tick(LANDING) == set()
        postgres.execute(statement)
        end = log_end(postgres)
        assert deployment.tick(LANDING) == {raw.name}
        assert slots(postgres) == before
        assert deployment.launch().success
        assert min(slots(postgres).values()) >= end
        assert lake.table(raw).version == version


def test_a_watch_follows_the_table_and_releases_the_wal_of_others(followed, postgres, little_wal):
    lake = followed.lake
    postgres.execute("DELETE FROM t WHERE id = 1")
    with closing(lake.watch(followed.rows)) as news:
        next(name for name, _ in news if name == followed.rows.name)
        version = lake.table(followed.raw).version
        postgres.execute(NOISE)
        end = log_end(postgres)
        until(lambda: min(slots(postgres).values()) >= end - 400_000)
        postgres.execute("DELETE FROM t WHERE id = 2")
        next(name for name, _ in news if name == followed.rows.name)
    assert lake.table(followed.raw).version == version + 1
    assert rows_of(lake, followed.rows) == [(3, "c")]


def test_a_branch_leaves_the_server_as_it_is(followed, postgres, caplog):
    branch, before = followed.lake.branch("trial"), slots(postgres)
    postgres.execute("DELETE FROM t WHERE id = 1")
    assert Followed(branch, postgres).refresh().mode == "skip"
    assert Followed(branch, postgres, name="new").check().rows == 2
    branch.sql("DROP TABLE bronze.raw FORCE")
    assert "slot" not in caplog.text
    assert slots(postgres) == before
    assert len(postgres.execute("SELECT FROM pg_publication")) == 1
    assert followed.check().rows_added == 1


def test_maintenance_and_an_erasure_leave_the_table_following(followed, postgres):
    lake = followed.lake
    postgres.execute("UPDATE t SET v = 'secret' WHERE id = 2; DELETE FROM t WHERE id = 2")
    followed.refresh()
    lake.erase(followed.rows, where=pl.col("id") == 2)
    lake.maintain(followed.rows)
    postgres.execute("UPDATE t SET v = 'later' WHERE id = 3")
    assert followed.check().reason == "1 new change."
    assert followed.events("id") == [(1,), (3,), (3,)]


def test_a_history_closes_the_row_of_a_key_that_changed(followed, postgres):
    write = lh.Scd2(["id"], sequence_by="_position", delete_when=pl.col("_op") == "d")

    @lh.silver(followed.raw, write=write)
    def history(events):
        return events.select("id", "v", "_op", "_position")

    postgres.execute("UPDATE t SET v = 'x' WHERE id = 1; UPDATE t SET id = 9 WHERE id = 1")
    followed.lake.refresh(history)
    rows = followed.lake.table(history).scan().filter(pl.col("id").is_in([1, 9])).sort("id", "v")
    found = rows.select("id", "v", pl.col("valid_to").is_null()).collect().rows()
    assert found == [(1, "a", False), (1, "x", False), (9, "x", True)]


def test_the_benchmark_runs_at_a_tiny_size(postgres_server, capsys, monkeypatch):
    monkeypatch.setattr("benchmarks.harness.in_fresh_process", lambda work, *given: work(*given))
    benchmark.main(["--rows=100", "--changes=100", "--commits=1", "--idle=0"])
    assert capsys.readouterr().out.count("| --- | --- | --- |\n") == 3
