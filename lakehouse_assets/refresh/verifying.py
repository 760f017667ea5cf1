"""Verifying a pipeline's tables, each against the input versions that it consumed."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import polars as pl

from lakehouse_assets.delta.history import past_snapshot
from lakehouse_assets.delta.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.state import standing
from lakehouse_assets.errors import HistoryError, VerifyError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh import verification_on_spark
from lakehouse_assets.refresh.cursors import Input
from lakehouse_assets.refresh.runner import Runner, blamed_on
from lakehouse_assets.refresh.target import Target
from lakehouse_assets.refresh.verification import Verdict, verdict
from lakehouse_assets.refresh.view import ViewStep

_ROWS_SHOWN = 10


def verify_all(runner: Runner, datasets: Sequence[Dataset]) -> dict[str, str]:
    views = (verify_table(runner, each) for each in datasets if each.kind == "view")
    results = {name: verdict for verdicts in views for name, verdict in verdicts.items()}
    differences = {name: rows for name, (_, rows) in results.items() if rows is not None}
    if differences:
        with pl.Config(tbl_rows=_ROWS_SHOWN, tbl_cols=20, tbl_hide_dataframe_shape=True):
            parts = [f"{name}: {results[name][0]}\n{rows}" for name, rows in differences.items()]
        advice = "To rebuild a view, name it in reset (lakehouse run --reset NAME)."
        raise VerifyError("\n".join([*parts, advice]), differences)
    return {name: sentence for name, (sentence, _) in results.items()}


def verify_table(runner: Runner, dataset: Dataset) -> dict[str, Verdict]:
    """For the view, and for its quarantine table if it has one."""
    with blamed_on(dataset):
        target = runner.target(dataset)
        if target.snapshot is None:
            return {dataset.name: ("It has not been built yet.", None)}
        step = ViewStep(target, _consumed_inputs(runner, target), "auto", reset=False)
        on_spark = partial(verification_on_spark.verdict, runner.cluster)
        compare = on_spark if dataset.engine == "spark" else verdict
        verdicts = {dataset.name: compare(target.snapshot, step, step.rules.kept)}
        if dataset.quarantine:
            held = load_snapshot(runner.catalog.named(dataset.quarantine))
            verdicts[held.name] = compare(held, step, step.rules.set_aside)
        return verdicts


def _consumed_inputs(runner: Runner, target: Target) -> list[Snapshot]:
    """A view that is merely behind its inputs is not wrong."""
    cursors = {each["name"]: each for each in standing(target.snapshot).content.get("inputs", ())}
    inputs = []
    for source in target.dataset.inputs:
        latest, cursor = load_snapshot(runner.log(source)), cursors.get(source.name)
        if cursor and cursor["id"] == latest.metadata.id and cursor["version"] < latest.version:
            with suppress(HistoryError):
                latest = past_snapshot(latest.log, Input(latest, cursor).last_unchanged, None)
        inputs.append(latest)
    return inputs
