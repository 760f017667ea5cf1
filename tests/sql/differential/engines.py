"""Each dialect's own engine. It answers one query for each of a round's states of the tables."""

import logging
import os
import re
from contextlib import contextmanager
from pathlib import Path

import duckdb
import polars as pl

_STATES_AT_ONCE = 11
_SPARK_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xss16m",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.session.timeZone": "UTC",
    # On a few rows, compiling code and shuffling are all that a query would cost.
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.leafNodeDefaultParallelism": "1",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.maxPlanStringLength": "100",
    "spark.sql.maxSinglePartitionBytes": str(2**63 - 1),
    "spark.shuffle.compress": "false",
    # A long run would otherwise keep the history of a thousand queries.
    "spark.sql.ui.retainedExecutions": "1",
    "spark.ui.retainedJobs": "1",
    "spark.ui.retainedStages": "1",
}


class Refused(Exception):  # noqa: N818
    """The engine does not take the query, whatever the rows."""


class DuckDB:
    def __init__(self):
        self._connection = duckdb.connect(
            config={"threads": 1, "autoinstall_known_extensions": False}
        )
        self._count = 0

    def load(self, states):
        self._count = len(states)
        for number, state in enumerate(states):
            self._connection.execute(f"CREATE SCHEMA IF NOT EXISTS s{number}")
            for name, rows in state.items():
                self._connection.register("given", rows)
                self._connection.execute(f"CREATE OR REPLACE TABLE s{number}.{name} AS FROM given")

    def answers(self, query):
        """A frame or an error for each state."""
        return [self._answer(query.sql, number) for number in range(self._count)]

    def _answer(self, sql, number):
        self._connection.execute(f"USE s{number}")
        try:
            return pl.DataFrame(self._connection.sql(sql).to_arrow_table())
        except (duckdb.ProgrammingError, duckdb.NotImplementedException) as error:
            if not isinstance(error, duckdb.InvalidInputException):
                raise Refused(str(error)) from None
            return error
        except duckdb.Error as error:
            return error

    def seconds(self):
        """The CPU time that it has used outside this process."""
        return 0.0


class Spark:
    def __init__(self, session):
        self._session, self._count, self._names = session, 0, ()
        self._process = session._jvm.ProcessHandle.current().pid()

    def load(self, states):
        self._count, self._names = len(states), list(states[0])
        for number, state in enumerate(states):
            for name, rows in state.items():
                frame = self._session.createDataFrame(
                    rows.to_arrow(compat_level=pl.CompatLevel.oldest()), _ddl(rows)
                )
                frame.coalesce(1).createOrReplaceTempView(f"{name}_{number}")

    def answers(self, query):
        """One Spark query covers several states, unless one of them fails."""
        from pyspark.errors import AnalysisException

        size, numbers = 1 if query.may_fail else _STATES_AT_ONCE, range(self._count)
        try:
            batches = (numbers[start : start + size] for start in numbers[::size])
            return [each for batch in batches for each in self._each(query.sql, batch)]
        except AnalysisException as error:
            raise Refused(str(error)) from None

    def _each(self, sql, numbers):
        found = self._answer(sql, numbers)
        if isinstance(found, pl.DataFrame):
            return [found.filter(state=number).drop("state") for number in numbers]
        return [self._each(sql, [number])[0] for number in numbers] if numbers[1:] else [found]

    def _answer(self, sql, numbers):
        from pyspark.errors import AnalysisException

        def in_state(number):
            own = re.sub(rf" ({'|'.join(self._names)})(?= t\d)", rf" \1_{number}", sql)
            return f"(SELECT {number} AS state, * FROM ({own}))"

        frame = self._session.sql(" UNION ALL ".join(map(in_state, numbers)))
        try:
            return pl.DataFrame(frame.coalesce(1).toArrow())
        except AnalysisException:
            raise
        except Exception as error:
            return error

    def seconds(self):
        fields = Path(f"/proc/{self._process}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _ddl(rows):
    from lakehouse_assets.expressions.typing.types import spark_name

    return ", ".join(f"{name} {spark_name(dtype)}" for name, dtype in rows.schema.items())


@contextmanager
def engine_of(dialect, folder):
    if dialect == "duckdb":
        yield DuckDB()
        return
    from pyspark.sql import SparkSession

    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    settings = {**_SPARK_SETTINGS, "spark.sql.warehouse.dir": str(folder / "warehouse")}
    session = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    logging.getLogger("SQLQueryContextLogger").disabled = True
    try:
        yield Spark(session)
    finally:
        session.stop()
