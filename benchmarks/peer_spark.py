"""The headline pipeline, written by hand on Spark with Delta: a MERGE at each step.

As the other peers, it is handed the change in memory and keeps no cursor. The JVM has run
refreshes on scratch copies before the clock starts.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import orders as data

JARS = Path(__file__).parents[1] / "build" / "spark"
WARM_UPS = 2
_FILE_ROWS = 1_000_000
_CORES = len(os.sched_getaffinity(0))
_SETTINGS = {
    "spark.master": f"local[{_CORES}]",
    "spark.driver.memory": "4g",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.shuffle.partitions": str(_CORES),
    "spark.sql.autoBroadcastJoinThreshold": "64m",
    "spark.sql.codegen.cache.maxEntries": "2000",
    "spark.databricks.delta.snapshotPartitions": "1",
}
_SALES = "SELECT /*+ BROADCAST(c) */ o.*, c.name, c.region FROM {} o JOIN {} c USING (customer_id)"
_CHANGED = "'delta.enableChangeDataFeed' = 'true', 'delta.enableDeletionVectors' = 'true'"


def build(folder, rows, uuids=False):
    spark = _session()
    orders, sales, revenue, customers = _tables(folder)

    def create(table, query, properties=_CHANGED):
        spark.sql(f"CREATE TABLE {table} USING DELTA TBLPROPERTIES ({properties}) AS {query}")

    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        data.first_orders(rows, uuids).write_parquet(f"{scratch}/orders", row_group_size=100_000)
        data.customers().write_parquet(f"{scratch}/customers")
        # The rows stay in key order, so that a merge of recent keys skips most files.
        spark.conf.set("spark.sql.files.maxRecordsPerFile", _FILE_ROWS)
        create(orders, f"SELECT * FROM parquet.`{scratch}/orders`")
        create(customers, f"SELECT * FROM parquet.`{scratch}/customers`")
    create(sales, _SALES.format(orders, customers))
    create(
        revenue,
        "SELECT date(ordered_at) AS day, region, CAST(sum(amount) AS DECIMAL(38, 2)) AS revenue, "
        f"count(*) AS orders FROM {sales} GROUP BY ALL",
        "'delta.enableDeletionVectors' = 'true'",
    )


def warm_up(folder, change):
    for _ in range(WARM_UPS):
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            shutil.copytree(folder, f"{scratch}/copy", copy_function=os.link)
            merge_each_step(Path(scratch, "copy"), change)()


def merge_each_step(folder, change):
    spark = _session()
    # An earlier change may have been made to another copy at this path.
    spark._jvm.org.apache.spark.sql.delta.DeltaLog.clearCache()
    rows = spark.read.parquet(str(change)).cache()
    rows.count()
    rows.createOrReplaceTempView("batch")
    of_orders = "order_id" in rows.columns
    orders, sales, revenue, customers = _tables(folder)
    if not of_orders:
        _upsert(spark, customers, "batch", "t.customer_id = s.customer_id")
    # A job that keeps running has its tables' logs loaded.
    for table in (orders, sales, revenue, customers):
        spark.sql(f"SELECT * FROM {table} LIMIT 1").collect()

    def last_changes(table):
        path = table.removeprefix("delta.").strip("`")
        version = max(int(log.stem) for log in Path(path, "_delta_log").glob("[0-9]*.json"))
        return f"table_changes_by_path('{path}', {version})"

    def new_rows(table):
        return (
            "(SELECT * EXCEPT (_change_type, _commit_version, _commit_timestamp) "
            f"FROM {last_changes(table)} WHERE _change_type IN ('insert', 'update_postimage'))"
        )

    def run():
        if of_orders:
            # The lowest key is in the condition, so that Delta skips files.
            lowest = spark.sql("SELECT min(order_id) FROM batch").first()[0]
            on = f"t.order_id = s.order_id AND t.order_id >= {lowest!r}"
            _upsert(spark, orders, "batch", on, "AND s.updated_at >= t.updated_at")
            _upsert(spark, sales, f"({_SALES.format(new_rows(orders), customers)})", on)
        else:
            spark.sql(
                f"MERGE INTO {sales} t USING {new_rows(customers)} s "
                "ON t.customer_id = s.customer_id "
                "WHEN MATCHED THEN UPDATE SET name = s.name, region = s.region"
            )
        spark.sql(f"""
            MERGE INTO {revenue} t USING (
                SELECT date(ordered_at) AS day, region, sum(amount * sign) AS revenue,
                    sum(sign) AS orders
                FROM (
                    SELECT *, if(_change_type IN ('insert', 'update_postimage'), 1, -1) AS sign
                    FROM {last_changes(sales)}
                )
                GROUP BY ALL
            ) s ON t.day = s.day AND t.region = s.region
            WHEN MATCHED AND t.orders + s.orders = 0 THEN DELETE
            WHEN MATCHED THEN UPDATE SET revenue = t.revenue + s.revenue,
                orders = t.orders + s.orders
            WHEN NOT MATCHED THEN INSERT *
        """)

    return run


def _upsert(spark, table, source, on, newer=""):
    spark.sql(
        f"MERGE INTO {table} t USING {source} s ON {on} "
        f"WHEN MATCHED {newer} THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
    )


def _tables(folder):
    names = ("silver/orders", "silver/sales", "gold/revenue", "source/customers")
    return [f"delta.`{folder.absolute() / name}`" for name in names]


def _session():
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    from pyspark.sql import SparkSession

    # The other jars are older copies of Spark's own.
    jars = [str(jar) for name in ("delta-*", "unitycatalog-*") for jar in JARS.glob(name)]
    if not jars:
        raise SystemExit(f"Delta's jars are not in {JARS}. Run `make parts`.")
    places = {
        "spark.driver.extraClassPath": os.pathsep.join(jars),
        "spark.sql.warehouse.dir": tempfile.gettempdir(),
    }
    spark = SparkSession.builder.config(map=_SETTINGS | places).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    return spark
