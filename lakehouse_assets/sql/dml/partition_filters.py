"""Turns the WHERE of OPTIMIZE and REORG into a filter on partitions."""

from functools import reduce
from operator import and_, or_

import polars as pl
from sqlglot import exp

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol import partitions
from lakehouse_assets.delta.protocol.schema_enforcement import fit
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.sql.analyzer.context import Context
from lakehouse_assets.sql.analyzer.scans import balanced_tree
from lakehouse_assets.sql.dml.targets import Target


def partition_filter(context: Context, snapshot: Snapshot, where: exp.Expr) -> pl.Expr:
    metadata, target = snapshot.metadata, Target(context, snapshot, None)
    target.where(where)
    assert target.condition is not None
    used = [field.name for field in target.fields if field.value.sql in target.condition.sql]
    if not used or not set(used) <= set(metadata.partition_by):
        names = ", ".join(metadata.partition_by) or "it has none"
        raise SqlError(
            f"WHERE picks partitions, so it uses only partition columns ({names}).", where
        )
    if target.is_filtered_exactly:
        return target.scan.where
    # Polars cannot express it, so the engine picks among the partitions that there are.
    columns = [metadata.columns[name] for name in used]
    values = pl.DataFrame(
        {
            column.name: partitions.from_text(
                [file.partition_values.get(column.physical_name) for file in snapshot.files],
                column.dtype,
            )
            for column in columns
        }
    )
    rows = fit(snapshot.name, values.unique(), metadata.schema)
    tests = (
        reduce(and_, (pl.col(c.name).eq_missing(pl.lit(row[c.name], c.dtype)) for c in columns))
        for row in target.filtered(rows).iter_rows(named=True)
    )
    never = pl.col(used[0]).is_null() & pl.col(used[0]).is_not_null()
    return balanced_tree(or_, [never, *tests])
