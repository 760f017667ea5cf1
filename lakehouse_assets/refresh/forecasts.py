"""Whether a table that fails on its inputs as they stand may pass once they are refreshed."""

from collections.abc import Mapping

import polars as pl

from lakehouse_assets.delta.protocol.schema import stored_schema
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.ivm.query import call
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.report import Report
from lakehouse_assets.refresh.bronze.declared_types import DeclaredTypes
from lakehouse_assets.refresh.resets.losses import LossError, advises_reset
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.streaming.inputs.new_rows import feed_schema


def may_pass(
    runner: Runner, dataset: Dataset, plans: Mapping[str, Report], error: LakehouseError
) -> bool:
    if isinstance(error, LossError):
        # What a restore took out of bronze is about to be loaded again.
        bronze = (it for it in dataset.feeds or dataset.inputs[:1] if it.kind == "bronze")
        loading = (it for it in bronze if plans[it.name].mode != "skip")
        return any(runner.target(it).standing.undone is not None for it in loading)
    if advises_reset(error):  # It is about the table itself, whatever its inputs become.
        return False
    try:
        runner.target(dataset)
        if all(_columns(runner, it, plans) == runner.schema(it) for it in dataset.inputs):
            return False
        _given(runner, dataset, plans)
    except Exception:  # Its function fails on the columns to come, too.
        return False
    return True


def _columns(runner: Runner, dataset: Dataset, plans: Mapping[str, Report]) -> pl.Schema:
    """The table's columns after the run, as far as its declaration tells."""
    now, plan = runner.schema(dataset) or pl.Schema(), plans.get(dataset.name)
    if plan is None or plan.mode == "skip":
        return now
    if dataset.source is not None:
        declared = dataset.source.schema
        added = stored_schema(dataset.name, declared) if declared else {}
        changed = DeclaredTypes(runner.target(dataset)).types if now else {}
        return pl.Schema({**added, **now, **changed})
    given, write = _given(runner, dataset, plans), dataset.write
    stored = stored_schema(dataset.name, write.table_schema(given) if write else given)
    is_extended = write is not None and plan.mode == "incremental"
    return pl.Schema({**now, **stored}) if is_extended else stored


def _given(runner: Runner, dataset: Dataset, plans: Mapping[str, Report]) -> pl.Schema:
    """The columns that the function will give once its inputs are refreshed."""
    assert dataset.function is not None
    schemas = [_columns(runner, each, plans) for each in dataset.inputs]
    for at, as_changes in dataset.feed_places.items():
        if as_changes and (table := runner.snapshot(dataset.inputs[at])):
            feed = {k: v for k, v in feed_schema(table).items() if k not in table.metadata.schema}
            schemas[at] = pl.Schema({**schemas[at], **feed})
    return call(dataset.function, [pl.LazyFrame(schema=it) for it in schemas]).collect_schema()
