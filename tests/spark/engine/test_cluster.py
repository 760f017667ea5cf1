"""On one real cluster, whose two executors are processes of their own."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import lakehouse_assets as lh
from benchmarks.tpch import lake as tpch
from lakehouse_assets.shop import gold, silver
from lakehouse_assets.shop.delivery import deliver
from lakehouse_assets.spark.cluster import Cluster
from tests.shop.answers import assert_gold_equals_duckdb, assert_silver_equals_duckdb
from tests.spark.engine.pipelines import on_spark
from tests.stores import servers
from tests.tables import actions, bag, by_delta_rs

pytestmark = [pytest.mark.server, pytest.mark.slow]

MOST_RESULT_BYTES = 200_000
CLUSTER = {
    "spark.master": "local-cluster[2,1,512]",
    "spark.driver.memory": "600m",
    "spark.executor.memory": "512m",
    "spark.driver.maxResultSize": f"{MOST_RESULT_BYTES}b",
    "spark.scheduler.minRegisteredResourcesRatio": 1,
    "spark.locality.wait": 0,
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}
SOURCE = lh.external("source.numbers")


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    pyspark = pytest.importorskip("pyspark")
    if not shutil.which("java"):
        pytest.skip("Java is not installed")
    # The workers keep their logs under Spark's home, which should not be the installed package.
    home = tmp_path_factory.mktemp("spark")
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    with pytest.MonkeyPatch.context() as patch, Cluster().kept():
        # Spark's own test cluster looks for these.
        patch.setenv("SPARK_HOME", str(home))
        patch.setenv("SPARK_SCALA_VERSION", "2.13")
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        yield


def open_lake(folder, task_bytes, broadcast_bytes=0):
    sizes = {"taskBytes": task_bytes, "broadcastBytes": broadcast_bytes}
    settings = CLUSTER | {f"spark.lakehouse.{name}": size for name, size in sizes.items()}
    return lh.Lakehouse(folder / "lake", folder / "landing", spark=settings)


def forbid_spark(monkeypatch):
    monkeypatch.setattr(Cluster, "run", lambda *_: pytest.fail("Spark was asked."))


def numbers(folder, count, tasks):
    """Values that do not compress, and a lakehouse that reads them in so many tasks."""
    rows = pl.select(id=pl.int_range(count)).with_columns(
        group=pl.col("id") % 1000, value=pl.col("id").hash().reinterpret(signed=True) // 2**24
    )
    (file,) = actions(lh.Lakehouse(folder / "lake").create(SOURCE.name, rows), "add")
    return open_lake(folder, file["size"] // tasks + 1), rows


def test_the_shop_equals_duckdb_and_goes_on_without_spark(tmp_path, monkeypatch):
    lake, shop = open_lake(tmp_path, 16_000, 4_000), on_spark(silver, gold)
    deliver(tmp_path / "landing", days=4, scale=0.3)
    reports = lake.refresh(shop)
    assert [name for name, it in reports.items() if "on Spark" not in it.reason] == [
        name for name in reports if name.startswith("bronze")
    ]
    assert len(actions(lake.table("silver.orders"), "add")) > 1
    assert_silver_equals_duckdb(lake, tmp_path / "landing")
    assert_gold_equals_duckdb(lake, tmp_path / "landing")
    assert "on Spark" in lake.verify(shop)["gold.daily_revenue"]

    forbid_spark(monkeypatch)
    deliver(tmp_path / "landing", days=1, scale=0.3)
    reports = lake.refresh(shop, strategy="incremental")
    assert {report.mode for report in reports.values()} <= {"incremental", "skip"}
    assert reports["gold.daily_revenue"].mode == "incremental"
    assert_silver_equals_duckdb(lake, tmp_path / "landing")
    assert_gold_equals_duckdb(lake, tmp_path / "landing")


def test_all_22_queries_equal_plain_polars_and_go_on_without_spark(tmp_path, monkeypatch):
    lake = open_lake(tmp_path, 1, 0)
    tpch.create(lake, scale=0.02)
    tpch.change_orders(lake, 0.02)  # So that there are deletion vectors.
    size = sum(file.stat().st_size for file in tmp_path.glob("lake/tpch/lineitem/*.parquet"))
    lake = open_lake(tmp_path, size * 6 // 10, 50_000)
    views = [each for each in on_spark(tpch.VIEWS) if each.function]

    reports = lake.refresh(views)
    inputs = {it.name: by_delta_rs(lake.table(it)).lazy() for it in tpch.SOURCES.values()}
    assert len(views) == 22
    for view in views:
        assert "on Spark" in reports[view.name].reason
        stored = lake.table(view).scan().collect()
        expected = view(*(inputs[source.name] for source in view.inputs)).collect()
        assert stored.height, view.name
        assert_frame_equal(
            stored, expected, check_row_order=False, check_dtypes=False, rel_tol=1e-9
        )

    forbid_spark(monkeypatch)
    tpch.change_orders(lake, 0.02, 1)
    tpch.change_dimensions(lake)
    reports = lake.refresh(views, strategy="incremental")
    assert {report.mode for report in reports.values()} == {"incremental"}
    # As declared with no engine, so Polars alone recomputes them.
    assert all("equal a recomputation" in it for it in lake.verify(tpch.VIEWS).values())


def test_executors_run_sql_with_its_functions_in_duckdb_and_python(tmp_path):
    lake, _ = numbers(tmp_path, 3000, tasks=2)
    text = """
        SELECT `group`, sum(value % 7) AS rest, max(url_encode(id || ' ')) AS last,
          rank() OVER (PARTITION BY `group` % 3 ORDER BY min(id)) AS place
        FROM n WHERE `group` IN (SELECT id * 9 FROM n) GROUP BY 1
    """
    view = lh.gold(SOURCE, name="view", engine="spark")(lambda rows: lh.query(text, n=rows))
    assert "It runs on Spark" in lake.refresh(view)[view.name].reason
    assert bag(lake.table(view).scan()) == bag(
        lake.sql(f"WITH n AS (SELECT * FROM {SOURCE.name}) {text}")
    )
    lake.table(SOURCE).delete(pl.col("id") < 20)
    assert lake.refresh(view, strategy="incremental")[view.name].mode == "incremental"
    assert bag(lake.table(view).scan()) == bag(
        lake.sql(f"WITH n AS (SELECT * FROM {SOURCE.name}) {text}")
    )


def test_a_table_far_larger_than_the_driver_may_receive_is_built_and_compared(tmp_path):
    lake, rows = numbers(tmp_path, 300_000, tasks=2)

    @lh.gold(SOURCE, engine="spark", keys=["id"])
    def shares(rows):
        return rows.with_columns(most=pl.col("value").max().over("group"))

    lake.refresh(shares)
    assert sum(file["size"] for file in actions(lake.table(shares), "add")) > 10 * MOST_RESULT_BYTES
    lake.table(SOURCE).delete(pl.col("id") == 5)
    report = lake.refresh(shares, strategy="rebuild")["gold.shares"]
    assert (report.rows_added, report.rows_removed) == (0, 1)
    assert "299,999 row(s) equal" in lake.verify(shares)["gold.shares"]
    expected = shares(rows.remove(id=5))
    assert_frame_equal(by_delta_rs(lake.table(shares)), expected, check_row_order=False)


def test_executors_read_and_write_an_object_store_themselves(tmp_path):
    names, rows = lh.external("source.names"), pl.select(id=pl.int_range(2000) % 500, n=1)

    @lh.silver(SOURCE, names, engine="spark", write=lh.Upsert("id"))
    def latest(rows, names):
        return rows.join(names, on="n")

    with servers.seaweedfs(tmp_path) as s3:
        settings = CLUSTER | {"spark.lakehouse.taskBytes": 2000}
        lake = lh.Lakehouse(s3.new_place(), tmp_path, s3.options, spark=settings)
        lake.create(SOURCE.name, rows)
        lake.create(
            names.name, pl.DataFrame({"n": [1], "name": ["one"]}, {"n": pl.Int32, "name": str})
        )
        assert "on Spark" in lake.refresh(latest)["silver.latest"].reason
        assert bag(lake.table(latest).scan()) == bag((id, 1, "one") for id in range(500))


def test_an_executor_with_another_polars_is_refused(tmp_path, monkeypatch):
    lake, _ = numbers(tmp_path, 10, tasks=1)
    monkeypatch.setattr(pl, "__version__", "1.0.0")
    with pytest.raises(lh.RefreshError, match=r"gold.same: .* an executor has .*Polars 1\.0\.0"):
        lake.refresh(lh.gold(SOURCE, name="same", engine="spark")(lambda rows: rows))


def test_a_module_that_the_executors_lack_is_named(tmp_path, monkeypatch):
    lake, _ = numbers(tmp_path, 10, tasks=1)
    (tmp_path / "only_here.py").write_text("def double(value):\n    return sum([value] * 2)\n")
    monkeypatch.syspath_prepend(tmp_path)
    double = __import__("only_here").double

    @lh.gold(SOURCE, engine="spark")
    def doubled(rows):
        return rows.select(pl.col("id").map_elements(double, return_dtype=pl.Int64))

    with pytest.raises(lh.RefreshError, match=r"only_here.*spark\.submit\.pyFiles"):
        lake.refresh(doubled)


def test_killing_an_executor_midway_changes_nothing(tmp_path):
    lake, rows = numbers(tmp_path, 40_000, tasks=4)
    victim, released = tmp_path / "victim", tmp_path / "released"
    driver = os.getpid()  # It calls the function too, on the self-check's sample.

    def pause_once(values):
        """After the shuffle, so that the executor takes finished blocks with it."""
        if len(values) and os.getpid() != driver and not released.exists():
            # A Python worker's parent is its daemon, whose parent is the executor.
            daemon = Path(f"/proc/{os.getppid()}/stat").read_text()
            own = tmp_path / f"draft{os.getpid()}"
            own.write_text(daemon.rpartition(")")[2].split()[1])
            own.replace(victim)
            while not released.exists():
                time.sleep(0.05)
        return values

    @lh.gold(SOURCE, engine="spark")
    def totals(rows):
        grouped = rows.group_by("group").agg(pl.col("value").sum(), pl.len())
        joined = rows.join(grouped, on="group")
        paused = pl.col("value_right").map_batches(pause_once, pl.Int64, is_elementwise=True)
        return joined.with_columns(paused)

    with ThreadPoolExecutor(1) as pool:
        refresh = pool.submit(lake.refresh, totals)
        try:
            while not (victim.exists() or refresh.done()):
                time.sleep(0.05)
            executor = int(victim.read_text())
            assert b"CoarseGrainedExecutorBackend" in Path(f"/proc/{executor}/cmdline").read_bytes()
            assert os.getpid() in ancestors(executor)
            os.kill(executor, signal.SIGKILL)
        finally:
            released.touch()
        assert refresh.result()["gold.totals"].rows_added == rows.height

    table = lake.table(totals)
    assert table.version == 0
    assert bag(by_delta_rs(table)) == bag(totals(rows.lazy()))


def ancestors(process):
    while process > 1:
        process = int(Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[1])
        yield process
