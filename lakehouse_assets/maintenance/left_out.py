"""The events that a trim must keep, since later ones may leave out the values that they set."""

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.steps.blame import blamed_on
from lakehouse_assets.refresh.streaming.events.placeholders import (
    has_rescued_placeholder,
    placeholder_tests,
)
from lakehouse_assets.refresh.streaming.events.recovery import Recovery
from lakehouse_assets.refresh.streaming.inputs.new_rows import from_snapshot
from lakehouse_assets.refresh.streaming.inputs.row_function import read_function


def first_searched(bronze: Snapshot, dataset: Dataset | None) -> int | None:
    """The first delivery in which an upsert or a history may have to look for such a value."""
    schema = bronze.metadata.schema
    lacks = pl.any_horizontal(has_rescued_placeholder(), *placeholder_tests(schema).values())
    latest: int | None = scan(bronze).filter(lacks).select(pl.max("_delivery")).collect().item()
    # Change events may bring their first placeholder any day. Other rows show it only by one.
    if latest is None and not {"_op", "_position"} <= {*schema}:
        return None
    # Bronze alone cannot tell which events a function of several inputs removed.
    if not (dataset and dataset.function and dataset.by_key) or len(dataset.inputs) > 1:
        return 0
    rules = Rules(dataset.name, dataset.expect)
    with blamed_on(dataset):
        function = read_function(dataset.function, schema, [])
        recovery = Recovery(rules, dataset.by_key, function, schema)
        first = recovery.first_unstored(from_snapshot(bronze).rows)
    # The latest placeholder stays too, to show the next trim that this source sends them.
    return first if first is None or latest is None else min(first, latest)
