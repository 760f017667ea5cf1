"""A dataset's columns, traced to those of its inputs."""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.ivm.algebra.lineage import NO_INPUT, column_origins
from lakehouse_assets.ivm.algebra.nodes import Origin
from lakehouse_assets.ivm.query import Function, read_query, read_with_lookups
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.sources.schema import FEED_COLUMNS
from lakehouse_assets.model.writes import VALID_FROM, VALID_TO, ByKey, Scd2
from lakehouse_assets.refresh.streaming.inputs.new_rows import feed_schema

Lineage = dict[str, list[tuple[str, str]]]
"""For each column, tables and their columns."""


def column_lineage(dataset: Dataset, inputs: Sequence[Snapshot]) -> Lineage:
    """Empty where the function's plan cannot be read."""
    if dataset.function is None:
        return {}
    schemas = [each.metadata.schema for each in inputs]
    if dataset.reads_feed:
        schemas[0] = feed_schema(inputs[0])
    given, write = {}, dataset.write
    with suppress(Exception):  # The refresh reports a function that raises.
        given = _origins(dataset.function, schemas, accumulates=write is not None)
    if not given:
        return {}
    excluded = write.exclude if isinstance(write, ByKey) else ()
    stored = {name: origins for name, origins in given.items() if name not in excluded}
    if isinstance(write, Scd2):
        moments = {origin for name in write.sequence_by for origin in given.get(name, ())}
        stored |= {VALID_FROM: moments, VALID_TO: moments}
    return {
        name: sorted({(inputs[n].name, own) for n, own in origins if own not in FEED_COLUMNS})
        for name, origins in stored.items()
    }


def _origins(
    function: Function, schemas: Sequence[pl.Schema], *, accumulates: bool
) -> dict[str, set[Origin]]:
    if root := read_query(function, schemas).root:
        traced = column_origins(root).items()
        return {name: {it for it in origins if it[0] != NO_INPUT} for name, origins in traced}
    if not accumulates:
        return {}
    # It may do more than a view can. Its lookups then go unread, so their columns are unknown.
    lookups = [pl.LazyFrame(schema=schema) for schema in schemas[1:]]
    traced = column_origins(read_with_lookups(function, schemas[0], lookups)).items()
    return {name: origins for name, origins in traced if all(n != NO_INPUT for n, _ in origins)}
