"""A dataset's columns, traced to those of its inputs."""

from collections.abc import Sequence
from contextlib import suppress

from lakehouse_assets.algebra.lineage import column_origins
from lakehouse_assets.algebra.query import read_query
from lakehouse_assets.delta.schema import CHANGE_TYPE, COMMIT_TIMESTAMP, COMMIT_VERSION
from lakehouse_assets.delta.snapshot import Snapshot
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.writes import VALID_FROM, VALID_TO, ByKey, Scd2
from lakehouse_assets.refresh.new_rows import feed_schema

Lineage = dict[str, list[tuple[str, str]]]
"""For each column, tables and their columns."""

_OF_THE_FEED = (CHANGE_TYPE, COMMIT_VERSION, COMMIT_TIMESTAMP)


def column_lineage(dataset: Dataset, inputs: Sequence[Snapshot]) -> Lineage:
    """Empty where the function's plan cannot be read."""
    if dataset.function is None:
        return {}
    schemas = [each.metadata.schema for each in inputs]
    if dataset.reads_feed:
        schemas[0] = feed_schema(inputs[0])
    root = None
    with suppress(Exception):  # The refresh reports a function that raises.
        root = read_query(dataset.function, schemas).root
    if root is None:
        return {}
    given, write = column_origins(root), dataset.write
    excluded = write.exclude if isinstance(write, ByKey) else ()
    stored = {name: origins for name, origins in given.items() if name not in excluded}
    if isinstance(write, Scd2):
        moments = {origin for name in write.sequence_by for origin in given.get(name, ())}
        stored |= {VALID_FROM: moments, VALID_TO: moments}
    return {
        name: sorted({(inputs[n].name, own) for n, own in origins if own not in _OF_THE_FEED})
        for name, origins in stored.items()
    }
