"""Taking back the columns of a bronze table, and the wider types, that only retracted files had."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.features.constraints import conditions
from lakehouse_assets.delta.footers import read_footers
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.overwriting import forget_change
from lakehouse_assets.delta.operations.retyping import rewrite
from lakehouse_assets.delta.protocol.schema import stored_schema
from lakehouse_assets.delta.protocol.widening import overlaid, wider
from lakehouse_assets.delta.scan.changes import DELETE
from lakehouse_assets.delta.scan.scanning import reader, scan
from lakehouse_assets.delta.scan.skipping import files_matching
from lakehouse_assets.delta.state.removals import trimmed
from lakehouse_assets.delta.transaction.transaction import Transaction, batches
from lakehouse_assets.delta.transaction.writing import FileWriter
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.bronze.needed_types import types_without
from lakehouse_assets.refresh.bronze.retracted import RetractedLoads
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.streaming.inputs.new_rows import feed_schema
from lakehouse_assets.refresh.streaming.intake import added_columns
from lakehouse_assets.retraction.choice import Loaded
from lakehouse_assets.state.bronze import BronzeState, Layouts


def brought_by(
    loaded: Loaded, numbers: Collection[int]
) -> tuple[list[str], dict[str, pl.DataType]]:
    """The columns that no other file has, and the types of those that no other needs as wide.

    Neither has a column that something about the table names.
    """
    table, source = loaded.table, loaded.target.dataset.source
    state, metadata = BronzeState.of(loaded.target.standing.content), table.metadata
    assert state is not None
    assert source is not None
    gone = {*numbers, *(it.delivery for it in RetractedLoads.of(table).all)}
    is_emptied = {*loaded.log.frame()["delivery"]} <= gone
    if is_emptied or trimmed(table) or conditions(metadata) or metadata.mapping != "none":
        return [], {}
    named = {*(source.schema or ()), *metadata.partition_by, *table.cluster_by}
    free = {name: dtype for name, dtype in metadata.schema.items() if name not in named}
    found = [name for name, ends in state.layouts.brought.items() if {*ends} <= gone]
    checks = {name: pl.col(name).is_null() for name in found if name in free}
    types = {}
    for name, needed in types_without(state.layouts.needed, gone).items():
        if name in free and name not in checks:
            wide, narrow = free[name], overlaid(free[name], needed)
            if narrow != wide == wider(narrow, wide):
                back = pl.col(name).cast(narrow, strict=False).cast(wide, strict=False)
                types[name], checks[name] = narrow, back.eq_missing(pl.col(name))
    if not checks:
        return [], {}
    rest = scan(table, [*checks, "_delivery"]).remove(pl.col("_delivery").is_in(list(numbers)))
    holds = rest.select(it.all().alias(name) for name, it in checks.items()).collect()
    names = [it.name for it in holds if it.item()]
    return [it for it in names if it not in types], {it: types[it] for it in names if it in types}


def first_to_miss(
    runner: Runner, below: Sequence[Dataset], bronze: Snapshot, schema: pl.Schema
) -> str | None:
    """A table whose declaration does not work if `bronze` has that schema."""
    schemas = {bronze.name: schema}
    keeps_types = all(bronze.metadata.schema[name] == dtype for name, dtype in schema.items())

    def columns(dataset: Dataset, *, as_changes: bool) -> pl.LazyFrame:
        snapshot = runner.snapshot(dataset)
        assert snapshot is not None
        kept = schemas.get(dataset.name, own := snapshot.metadata.schema)
        added = {k: v for k, v in feed_schema(snapshot).items() if as_changes and k not in own}
        return pl.LazyFrame(schema={**kept, **added})

    for dataset in (it for it in below if it.kind in ("view", "streaming")):
        feeds = dataset.feed_places
        try:
            frames = [
                columns(it, as_changes=feeds.get(at, False)) for at, it in enumerate(dataset.inputs)
            ]
            rows = dataset(*frames).lazy()
            given = rows.collect_schema()
            rows.select(*(it.expr.alias(it.name) for it in dataset.expect)).collect_schema()
            if dataset.write:
                if keeps_types:  # Or else it is recomputed, in its new types.
                    added_columns(runner.target(dataset), given)
                given = dataset.write.table_schema(given)
            schemas[dataset.name] = stored_schema(dataset.name, given)
        except Exception:
            return dataset.name
    return None


def delete_with_columns(
    transaction: Transaction, table: Snapshot, where: pl.Expr, columns: Collection[str]
) -> None:
    """Every file that has one of the columns is written again, or it could not return retyped."""
    footers = read_footers(table.log, table.files)
    having = {file for file, it in footers.items() if not {*columns}.isdisjoint(it.polars)}
    matching = {*files_matching(table.metadata, table.files, where)}
    files = [it for it in table.files if it in having or it in matching]
    rows = reader(table, transaction.metadata.schema).scan(files)
    writer = FileWriter(transaction.metadata, transaction.put, indexed=table.cluster_by)
    for some in batches(rows.remove(where)):
        writer.write(transaction.fit(some))
    if not (count := rows.filter(where).select(pl.len()).collect().item()):
        transaction.files.move(files, writer.close())
        return
    transaction.swap_files(files, writer.close())
    forget_change(transaction)
    transaction.rows_removed = count
    for some in batches(rows.filter(where)):
        transaction.record(transaction.fit(some), DELETE)


def delete_with_types(transaction: Transaction, where: pl.Expr, count: int) -> dict[str, str]:
    """Write the other rows in the transaction's columns, and give the commit's parameters.

    The deleted rows may not fit those, so the change feed cannot be read across the commit.
    """
    schema = transaction.metadata.schema
    stated = rewrite(
        transaction, lambda rows: rows.remove(where).select(*schema).cast(schema, strict=False)
    )
    transaction.rows_added, transaction.rows_removed = 0, count
    return stated


def layouts_without(layouts: Layouts, columns: Collection[str]) -> Layouts:
    if not columns:
        return layouts
    renames = [it for it in layouts.renames if not {*it.came} <= {*columns}]
    went = [name for it in layouts.renames if it not in renames for name in it.went]
    header = layouts.header and tuple(
        dict.fromkeys(it for it in (*layouts.header, *went) if it not in columns)
    )
    return replace(
        layouts,
        header=header,
        renames=tuple(renames),
        twins=layouts.twins and {k: v for k, v in layouts.twins.items() if k not in columns},
        brought={k: v for k, v in layouts.brought.items() if k not in columns},
        needed={k: v for k, v in layouts.needed.items() if k not in columns},
    )
