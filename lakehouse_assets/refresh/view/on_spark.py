"""A view's rebuild, with the rows kept in Spark's executors."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.refresh.expectations.on_spark import screened
from lakehouse_assets.refresh.expectations.screen import Screen
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.spark.comparing import supersede
from lakehouse_assets.spark.distributed_frame import DistributedFrame
from lakehouse_assets.spark.jobs import Jobs
from lakehouse_assets.spark.operators import Distribution


def stage_view(jobs: Jobs, target: Target, screen: Screen, flagged: DistributedFrame) -> None:
    jobs.transaction.insert(screen.admit(pl.DataFrame(schema=flagged.schema)))
    _, written = screened(jobs, target, screen, flagged, Screen.insert)
    supersede(jobs, written, target.dataset.keys, check=True)


@contextmanager
def distributed(
    jobs: Jobs, plan: ViewPlan, inputs: Sequence[Snapshot], *, is_pure: bool
) -> Iterator[Distribution]:
    # It is never committed, so its files go when the block ends.
    with jobs.cluster.kept(), jobs.begin() as scratch:
        yield Distribution(plan, inputs, jobs, Jobs(jobs.cluster, scratch), is_pure=is_pure)
