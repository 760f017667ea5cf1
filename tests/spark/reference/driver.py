"""Spark with Delta, in a process of its own, since a Python process can start only one JVM."""

import multiprocessing
import os
import sys
import time
from pathlib import Path

JARS = Path(__file__).parents[3] / "build" / "spark"
# Tiny tables: compiling code, in Spark or in the JVM, takes longer than running it.
SETTINGS = {
    "spark.master": "local[1]",
    "spark.driver.memory": "1g",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": (
        "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=200m -XX:+UseSerialGC -Xms1g"
    ),
    "spark.broadcast.compress": "false",
    "spark.shuffle.compress": "false",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.sources.default": "delta",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.subexpressionElimination.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.maxPlanStringLength": "100",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
    "spark.databricks.delta.snapshotPartitions": "1",
    # The tutorial's delta.targetFileSize is Databricks', and unknown to open-source Delta.
    "spark.databricks.delta.allowArbitraryProperties.enabled": "true",
}


class SparkError(Exception):
    pass


class Spark:
    def __init__(self, folder):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, str(folder)))
        self._process.start()
        theirs.close()

    def sql(self, statement):
        """A query's rows, as dictionaries."""
        rows = self.arrow(statement)
        return None if rows is None else rows.to_pylist()

    def arrow(self, statement):
        self._pipe.send(statement)
        rows, failure = self._pipe.recv()
        if failure:
            raise SparkError(f"{statement}: {failure}")
        return rows

    def stop(self):
        self._pipe.close()
        self._process.join()


def _sql(session, statement):
    result = session.sql(statement)
    return result.toArrow() if statement.startswith("SELECT") else None


def _serve(pipe, folder):
    os.environ |= {"TZ": "UTC", "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    time.tzset()
    from pyspark.sql import SparkSession

    places = {
        # The other jars are older copies of Spark's own.
        "spark.driver.extraClassPath": os.pathsep.join(
            str(jar) for name in ("delta-*", "unitycatalog-*") for jar in JARS.glob(name)
        ),
        "spark.sql.warehouse.dir": f"{folder}/warehouse",
        "spark.local.dir": f"{folder}/scratch",
    }
    session = SparkSession.builder.config(map=SETTINGS | places).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    gateway = session.sparkContext._gateway
    try:
        while True:
            statement = pipe.recv()
            try:
                pipe.send((_sql(session, statement), None))
            except Exception as error:
                pipe.send((None, str(error)[:3000]))
    except EOFError:
        session.stop()
    finally:
        gateway.shutdown()
        gateway.proc.kill()
        gateway.proc.wait()
