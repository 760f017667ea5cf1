"""Applying a table's rules in Spark's tasks, and adding up their counts on the driver."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import polars as pl

from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.report import ExpectationError
from lakehouse_assets.refresh.expectations.screen import Screen, Screened
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.spark.distributed_frame import DistributedFrame
from lakehouse_assets.spark.jobs import Jobs

Work = Callable[[Screen, Transaction, pl.LazyFrame], Any]


def screened(
    jobs: Jobs, target: Target, screen: Screen, flagged: DistributedFrame, work: Work
) -> tuple[list[Any], list[DataFile]]:
    """Run `work` in each task with a screen of its own. Gives the results and the written files."""
    dataset = target.dataset
    rules = Dataset(name=dataset.name, layer=dataset.layer, expect=dataset.expect)
    results = jobs.run([flagged], partial(_in_task, Target(rules, target.log, None, None), work))
    screen.take_over([found for (_, found), _ in results])
    return [value for (value, _), _ in results], [f for _, share in results for f in share.files]


def _in_task(
    target: Target, work: Work, transaction: Transaction, rows: pl.LazyFrame
) -> tuple[Any, Screened]:
    screen, value = Screen(target, None), None
    with suppress(ExpectationError):  # The driver raises it, with the counts of all tasks.
        value = work(screen, transaction, rows)
    return value, screen.hand_over(transaction)
