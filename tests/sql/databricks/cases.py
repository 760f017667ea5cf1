"""SQL of the kind that Databricks users type, and Spark's answers to it.

`python -m tests.sql.databricks.cases` asks Spark again, and rewrites answers.jsonl.
"""

import json
import re
import tempfile
from pathlib import Path

import polars as pl

from lakehouse_assets.expressions.typing.types import spark_name
from lakehouse_assets.model.cells import sql_json

HERE = Path(__file__).parent
ANSWERS = HERE / "answers.jsonl"


def _text(name):
    return re.sub(r"\A(--.*\n)+", "", (HERE / name).read_text(encoding="utf-8"))


SETUP = _text("setup.sql").split(";\n")[:-1]
_STATEMENTS = [it.split("\n-- In Spark:\n") for it in _text("statements.sql").split(";\n")[:-1]]
STATEMENTS = {both[0]: both[-1] for both in _STATEMENTS}
EXPRESSIONS = [f"SELECT {line} AS v" for line in _text("expressions.sql").splitlines()]


def answer_of(rows):
    columns = [f"{name} {spark_name(dtype)}" for name, dtype in rows.schema.items()]
    return {"columns": columns, "rows": sorted(sql_json(list(row)) for row in rows.rows())}


def recorded():
    lines = map(json.loads, ANSWERS.read_text(encoding="utf-8").splitlines())
    return {line.pop("sql"): line for line in lines}


def record(spark):
    from tests.spark.reference.driver import SparkError

    for statement in SETUP:
        spark.sql(statement)
    with ANSWERS.open("w", encoding="utf-8") as file:
        for ours, theirs in (STATEMENTS | {it: it for it in EXPRESSIONS}).items():
            try:
                answer = answer_of(pl.from_arrow(spark.arrow(theirs)))
            except SparkError as error:
                answer = {"error": re.search(r"\[([A-Z_.\d]+)]|$", str(error))[1] or "yes"}
            print(json.dumps({"sql": ours, **answer}, ensure_ascii=False), file=file)


if __name__ == "__main__":
    from tests.spark.reference.driver import Spark

    with tempfile.TemporaryDirectory() as folder:
        reference = Spark(Path(folder))
        try:
            record(reference)
        finally:
            reference.stop()
