"""Running stages as Spark RDDs of opaque messages."""

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from lakehouse_assets.model.quoting import foreign
from lakehouse_assets.spark.stages import MODULES_ADVICE, Outcome, Stage

# Spark wraps a task's error in pages of Java.
_MARKED = re.compile(r"<lakehouse>([^{].*?)</lakehouse>", re.DOTALL)


def run(spark: Any, stage: Stage) -> list[Outcome]:
    return collected(spark, _rdd(spark, stage))


def collected(spark: Any, rdd: Any) -> list[Any]:
    """Collect an RDD in another thread, so that this one can cancel the job after a signal."""
    beside = ThreadPoolExecutor(1)
    job = beside.submit(rdd.collect)
    beside.shutdown(wait=False)
    try:
        return list(job.result())
    finally:
        if not job.done():
            spark.cancelAllJobs()


def cause_in(text: str) -> str | None:
    """The error of a task, out of Spark's report of it."""
    found = _MARKED.search(text)
    return found[1] if found else None


def _rdd(spark: Any, stage: Stage) -> Any:
    if stage.inputs:
        first, *others = (_rdd(spark, each) for each in stage.inputs)
        sent = spark.union([first, *others]) if others else first
        messages = sent.partitionBy(stage.tasks, int).values()
    else:
        messages = spark.parallelize([], stage.tasks)
    describe = _describer()
    return messages.mapPartitionsWithIndex(_task(stage.work, describe, describe()))


def _describer() -> Callable[[], str]:
    """A function that names the installed versions. Inner, so that it is pickled by value."""

    def describe() -> str:
        from importlib.metadata import PackageNotFoundError, version

        try:
            ours = version("lakehouse-assets")
        except PackageNotFoundError:
            return "no lakehouse-assets"
        import polars as pl

        # Rows find each other by these hashes, which another build could compute otherwise.
        probe = pl.select(pl.lit("a key").hash(1) ^ pl.lit(7, pl.Int64).hash(2)).item()
        return f"lakehouse-assets {ours} and Polars {pl.__version__} (hashes {probe:x})"

    return describe


def _task(
    work: bytes, describe: Callable[[], str], expected: str
) -> Callable[[int, Iterable[Any]], Iterator[Any]]:
    def task(number: int, messages: Iterable[Any]) -> Iterator[Any]:
        import pickle

        if (found := describe()) != expected:
            cause = (
                f"an executor has {found}, and the driver has {expected}. Install the same on "
                "every node, or name a Python that has them in spark.pyspark.python."
            )
            raise RuntimeError(f"<lakehouse>{cause}</lakehouse>")
        try:
            function = pickle.loads(work)
        except Exception as error:
            cause = f"an executor cannot load the function ({error}). {MODULES_ADVICE}"
            raise RuntimeError(f"<lakehouse>{cause}</lakehouse>") from None
        try:
            yield from function(number, messages)
        except Exception as error:
            cause = f"{type(error).__name__}: {foreign(error)}"
            if isinstance(error, FileNotFoundError):
                cause += ". Every executor must reach the tables at the same path or URL."
            raise RuntimeError(f"<lakehouse>{cause}</lakehouse>") from None

    return task
