"""Comparing a stored view with a recomputation, both in Spark's executors."""

from collections.abc import Callable

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.algebra.multisets import Change
from lakehouse_assets.ivm.algebra.rounding import beyond_rounding, exact_columns
from lakehouse_assets.refresh.verify.comparison import Verdict, labelled
from lakehouse_assets.refresh.view.step import ViewStep
from lakehouse_assets.spark.cluster import Cluster
from lakehouse_assets.spark.comparing import by_columns, change_between
from lakehouse_assets.spark.jobs import Jobs

_EXAMPLES = 1000


def verdict(
    cluster: Cluster,
    stored: Snapshot,
    step: ViewStep,
    part: Callable[[pl.LazyFrame], pl.LazyFrame],
) -> Verdict:
    """Compare a table that has the view's columns. Only a sample of differing rows comes back."""
    assert step.plan is not None
    name, schema = stored.name, stored.metadata.schema

    def fitted(rows: pl.LazyFrame) -> pl.LazyFrame:
        return part(rows).map_batches(
            lambda batch: fit(name, batch, schema), schema=schema, streamable=True
        )

    # It is never committed, so what the operators write goes when the block ends.
    with Transaction(stored.log, None, stored.metadata) as scratch:
        jobs = Jobs(cluster, scratch)
        with step.distributed(jobs) as distribution:
            exact = exact_columns(schema)
            sides = by_columns(jobs, [distribution.rows.map(fitted), jobs.scan(stored)], exact)
            most = max(_EXAMPLES // sides[0].tasks, 1)

            def compare(_: Transaction, *frames: pl.LazyFrame) -> list[tuple[int, pl.DataFrame]]:
                change = beyond_rounding(change_between(*frames))
                return [(rows.height, rows.head(most)) for rows in (change.added, change.removed)]

            missing, unexpected = zip(
                *(found for found, _ in jobs.run(sides, compare)), strict=True
            )
    counts = [sum(count for count, _ in side) for side in (missing, unexpected)]
    if not any(counts):
        return f"Its {stored.rows or 0:,} row(s) equal a recomputation on Spark.", None
    examples = Change(*(pl.concat(rows for _, rows in side) for side in (missing, unexpected)))
    return f"{counts[0]:,} row(s) are missing, {counts[1]:,} unexpected.", labelled(examples)
