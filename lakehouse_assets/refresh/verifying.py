"""Verifying a pipeline's tables, each against the input versions that it consumed."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import polars as pl

from lakehouse_assets.delta.log.history import past_snapshot
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.errors import HistoryError, VerifyError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.expectations.quarantine import Quarantine
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.steps.blame import blamed_on
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.erasing import unfinished_erasure
from lakehouse_assets.refresh.steps.progress import working
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.verify import streaming
from lakehouse_assets.refresh.verify.comparison import Verdict, not_compared
from lakehouse_assets.refresh.verify.views import ViewCheck
from lakehouse_assets.refresh.view.step import ViewStep
from lakehouse_assets.state.inputs import Cursor
from lakehouse_assets.state.kinds import ViewState

_ROWS_SHOWN = 10


def verify_all(runner: Runner, datasets: Sequence[Dataset]) -> dict[str, str]:
    tables = (verify_table(runner, each) for each in datasets if each.function)
    results = {name: verdict for verdicts in tables for name, verdict in verdicts.items()}
    differences = {name: rows for name, (_, rows) in results.items() if rows is not None}
    if differences:
        with pl.Config(tbl_rows=_ROWS_SHOWN, tbl_cols=20, tbl_hide_dataframe_shape=True):
            parts = [f"{name}: {results[name][0]}\n{rows}" for name, rows in differences.items()]
        advice = "To compute a table again, name it in reset (lakehouse run --reset NAME)."
        raise VerifyError("\n".join([*parts, advice]), differences)
    return {name: sentence for name, (sentence, _) in results.items()}


def verify_table(runner: Runner, dataset: Dataset, turn: int | None = None) -> dict[str, Verdict]:
    """Verify a view or a streaming table, and its quarantine table if it has one.

    With `turn`, only one slice of the keys is compared. Consecutive turns cover them all.
    """
    with blamed_on(dataset), working(dataset.name, "being verified"):
        target = runner.target(dataset)
        names = list(filter(None, (dataset.name, dataset.quarantine)))
        if target.snapshot is None:
            return dict.fromkeys(names, ("It has not been built yet.", None))
        if unfinished_erasure(target.snapshot):
            return dict.fromkeys(names, not_compared("an erasure is unfinished"))
        inputs = []
        for source in target.dataset.inputs:
            if (latest := runner.snapshot(source)) is None:
                return dict.fromkeys(names, not_compared(f"its input {source.name} is not there"))
            inputs.append(latest)
        verdicts, held = {}, None
        if dataset.quarantine:
            held = Quarantine.of(target)
            if held.table.snapshot is None or held.is_behind:
                verdicts[dataset.quarantine] = _unpublished(held)
                held = None
        if dataset.kind != "view":
            table = held.table.snapshot if held else None
            return streaming.verdicts(target, inputs, table, turn) | verdicts
        return _of_view(runner, target, inputs, held, turn) | verdicts


def _unpublished(held: Quarantine) -> Verdict:
    if held.is_spoilt and held.table.snapshot is None:
        return "It has been removed.", pl.DataFrame({"table": [held.table.name]})
    return not_compared(f"it is not in step with {held.owner.name} until the next refresh")


def _of_view(
    runner: Runner,
    target: Target,
    latest: Sequence[Snapshot],
    held: Quarantine | None,
    turn: int | None,
) -> dict[str, Verdict]:
    assert target.snapshot is not None
    cursors = {each.name: each for each in target.standing.content.cursors}
    inputs = [_as_consumed(each, cursors.get(each.name)) for each in latest]
    days = (ViewState.of(target.standing.content) or ViewState()).days
    renewed = partial(ViewStep, target, inputs, "auto", reset=False, days=days)
    step, is_edited = renewed(), bool(target.standing.edited or (held and held.is_spoilt))
    if days and step.plan is None:  # Its function may read the clock where we cannot set the day.
        step = (renewed := partial(renewed, days=None))()
    tables = [(target.snapshot, step.rules.kept)]
    if held and held.table.snapshot:
        tables.append((held.table.snapshot, step.rules.set_aside))
    cluster = runner.cluster if target.dataset.engine == "spark" else None
    return {
        stored.name: ViewCheck(stored, step, renewed, part, is_edited).verdict(turn, cluster)
        for stored, part in tables
    }


def _as_consumed(latest: Snapshot, cursor: Cursor | None) -> Snapshot:
    """The input at the version that was consumed: a table that is only behind is not wrong."""
    if cursor and cursor.id == latest.metadata.id and cursor.version < latest.version:
        with suppress(HistoryError):
            return past_snapshot(latest.log, Input(latest, cursor).last_unchanged, None)
    return latest
