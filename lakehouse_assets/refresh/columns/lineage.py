"""Column lineage: the input columns from which each of a table's columns is computed."""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.ivm.algebra.lineage import NO_INPUT, column_origins
from lakehouse_assets.ivm.algebra.nodes import Origin
from lakehouse_assets.ivm.query import Function, read_query, read_with_lookups
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.sources.schema import FEED_COLUMNS
from lakehouse_assets.model.writes import VALID_FROM, VALID_TO
from lakehouse_assets.refresh.streaming.inputs.new_rows import input_schemas

Lineage = dict[str, list[tuple[str, str]]]
"""For each column, its origins as (table, column)."""


def column_lineage(dataset: Dataset, inputs: Sequence[Snapshot]) -> Lineage:
    """Empty where the function's plan cannot be read."""
    if dataset.function is None:
        return {}
    given, write, schemas = {}, dataset.write, input_schemas(dataset, inputs)
    with suppress(Exception):  # The refresh reports a function that raises.
        given = _origins(dataset.function, schemas, is_streaming=write is not None)
    if not given:
        return {}
    stored = {name: it for name, it in given.items() if not (write and name in write.exclude)}
    if write and write.keeps_history:
        moments = {origin for name in write.sequence_by for origin in given.get(name, ())}
        stored |= {VALID_FROM: moments, VALID_TO: moments}
    return {
        name: sorted({(inputs[n].name, own) for n, own in origins if own not in FEED_COLUMNS})
        for name, origins in stored.items()
    }


def _origins(
    function: Function, schemas: Sequence[pl.Schema], *, is_streaming: bool
) -> dict[str, set[Origin]]:
    if root := read_query(function, schemas).root:
        traced = column_origins(root).items()
        return {name: {it for it in origins if it[0] != NO_INPUT} for name, origins in traced}
    if not is_streaming:
        return {}
    # It may do more than a view can. Its lookups then go unread, so their columns are unknown.
    lookups = [pl.LazyFrame(schema=schema) for schema in schemas[1:]]
    traced = column_origins(read_with_lookups(function, schemas[0], lookups)).items()
    return {name: origins for name, origins in traced if all(n != NO_INPUT for n, _ in origins)}
