"""Telling the erasure's own deletes, which a streaming table passes over, from any other."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol.actions import Commit
from lakehouse_assets.delta.state.files import MissingStateError, standing
from lakehouse_assets.erasure.search.scope import Scope
from lakehouse_assets.errors import DataError, HistoryError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.erasing import ERASE
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.inputs import Cursor
from lakehouse_assets.state.kinds import AnyState, ViewState
from lakehouse_assets.state.streaming import StreamingState


class OwnDeletes:
    """Decides which deletes in its input one refresh of a streaming table may pass over."""

    def __init__(self, runner: Runner, scope: Scope) -> None:
        self._runner, self._scope = runner, scope
        self._doubt: str | None = None

    def pick(self, target: Target, pinned: Snapshot) -> pl.Expr | None:
        """All deletes, if only the erasure changed the input. Else those that match."""
        source, state = target.dataset.inputs[0], StreamingState.of(target.standing.content)
        if source.kind in ("view", "streaming") and source.name in self._scope and state:
            if (other := self._otherwise_changed(source, Input(pinned, state.input))) is None:
                return pl.lit(True)
            self._doubt = (
                f"More than the erasure has changed {other} since {target.name} was last "
                f"refreshed, so the deletes in {source.name} may not all be the erasure's."
            )
        # Not None, which would say that no erasure is under way.
        where = self._scope.get(source.name)
        return pl.lit(False) if where is None else where

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            if self._doubt:
                error.args = (f"{self._doubt} {error}",)
            raise

    def _otherwise_changed(self, dataset: Dataset, read: Input) -> str | None:
        """The first table, from this one upstream, that more than the erasure may have changed."""
        try:
            if not read.is_same_table:
                return dataset.name
            commits = read.changes.data_commits
            if not (causes := {commit.operation for commit in commits} - {ERASE}):
                return None
            if dataset.function is None or causes != {"REFRESH"}:
                return dataset.name
            if dataset.kind == "streaming" and any(map(_is_rebuild, commits)):
                return dataset.name  # A reset also drops the rows that its input lost earlier.
            then = standing(load_snapshot(read.snapshot.log, read.last_unchanged)).content
        except (HistoryError, MissingStateError):
            return dataset.name
        now = standing(read.snapshot).content
        # A function that reads what has no fingerprint may give other rows at any rebuild.
        is_opaque = isinstance(now, ViewState) and now.checked_at
        if is_opaque or not _has_same_definition(then, now):
            return dataset.name
        read_by: Iterable[tuple[Dataset, Cursor | None]] = zip(
            dataset.inputs, then.cursors, strict=False
        )
        if isinstance(then, StreamingState) and then.feeds:
            cursors = {it.name: it for it in then.cursors}
            read_by = ((it, cursors[it.name]) for it in dataset.feeds if it.name in cursors)
        for source, cursor in read_by:
            # The latest version has at least the changes that were passed on.
            if (latest := self._runner.snapshot(source)) is None:
                return source.name
            if other := self._otherwise_changed(source, Input(latest, cursor)):
                return other
        return None


def _is_rebuild(commit: Commit) -> bool:
    return bool(commit.info.get("operationParameters", {}).get("mode") == "rebuild")


def _has_same_definition(then: AnyState, now: AnyState) -> bool:
    match then, now:
        case ViewState() as a, ViewState() as b:
            return (a.fingerprint, a.outside, a.rules) == (b.fingerprint, b.outside, b.rules)
        case StreamingState() as c, StreamingState() as d:
            return (c.fingerprint, c.write) == (d.fingerprint, d.write)
    return False
