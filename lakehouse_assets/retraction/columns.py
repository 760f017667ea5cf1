"""Dropping the columns of a bronze table that only retracted files brought."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import polars as pl
from msgspec.structs import replace

from lakehouse_assets.delta.features.constraints import conditions
from lakehouse_assets.delta.footers import read_footers
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.overwriting import forget_change
from lakehouse_assets.delta.protocol.schema import stored_schema
from lakehouse_assets.delta.scan.changes import DELETE
from lakehouse_assets.delta.scan.scanning import reader, scan
from lakehouse_assets.delta.scan.skipping import files_matching
from lakehouse_assets.delta.state.removals import trimmed
from lakehouse_assets.delta.transaction.transaction import Transaction, batches
from lakehouse_assets.delta.transaction.writing import FileWriter
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.bronze.retracted import RetractedLoads
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.streaming.inputs.new_rows import feed_schema
from lakehouse_assets.refresh.streaming.intake import added_columns
from lakehouse_assets.retraction.choice import Loaded
from lakehouse_assets.state.tables import BronzeState, Layouts


def brought_by(loaded: Loaded, numbers: Collection[int]) -> list[str]:
    """The columns that no other file has, and that nothing about the table names."""
    table, state, source = (
        loaded.table,
        loaded.target.standing.content,
        loaded.target.dataset.source,
    )
    assert isinstance(state, BronzeState)
    assert source is not None
    gone = {*numbers, *(it.delivery for it in RetractedLoads.of(table).all)}
    metadata = table.metadata
    named = {*(source.schema or ()), *metadata.partition_by, *table.cluster_by}
    found = [
        name
        for name, ends in state.layouts.brought.items()
        if {*ends} <= gone and name in metadata.schema and name not in named
    ]
    is_emptied = {*loaded.log.frame()["delivery"]} <= gone
    if (
        not found
        or is_emptied
        or trimmed(table)
        or conditions(metadata)
        or metadata.mapping != "none"
    ):
        return []
    rest = scan(table, [*found, "_delivery"]).remove(pl.col("_delivery").is_in(list(numbers)))
    counts = rest.select(pl.count(*found)).collect().row(0, named=True)
    return [name for name in found if not counts[name]]


def first_to_miss(
    runner: Runner, below: Sequence[Dataset], dropped: Mapping[str, Collection[str]]
) -> str | None:
    """A table whose declaration does not work without the columns that these tables drop."""
    schemas: dict[str, pl.Schema] = {}

    def columns(dataset: Dataset, *, as_changes: bool) -> pl.LazyFrame:
        snapshot = runner.snapshot(dataset)
        assert snapshot is not None
        own, gone = snapshot.metadata.schema, dropped.get(dataset.name, ())
        kept = schemas.get(dataset.name) or {k: v for k, v in own.items() if k not in gone}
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
    )
