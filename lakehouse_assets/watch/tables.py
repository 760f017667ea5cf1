"""One watched table: when to look at it again, and what of its refreshes is worth a report."""

import math
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from time import monotonic, thread_time

from lakehouse_assets.delta.log.files import FOLDER
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.model.dataset import Dataset, Strategy
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.model.report import ExpectationError, Report
from lakehouse_assets.refresh.bronze.files.settling import Settling, Wait
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.steps.blame import blamed_on
from lakehouse_assets.refresh.steps.progress import LOGGER

_POLL_SECONDS = 0.1
_IDLE_RATIO = 100
"""A poll waits so many times the CPU time that it took, which slows it in a very large folder."""
_REST_RATIO = 5
_LOOK_SECONDS, _LOOK_SECONDS_IN_BUCKET = 30.0, 60.0
"""For what no poll sees: a restore, another writer's commit, or a new day."""
_FASTEST_SERVER_SECONDS, _SLOWEST_SERVER_SECONDS = 1.0, 10.0
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 5.0, 300.0
_UNKNOWN = "unknown"


@dataclass(frozen=True)
class _Failure:
    work: str | None
    kind: type
    reason: str
    pause: float
    retry_at: float


class Watched:
    """A table that is polled for a cheap signature, and looked at closely when that changes."""

    def __init__(self, runner: Runner, dataset: Dataset) -> None:
        self.dataset, self._runner = dataset, runner
        self.due = 0.0
        """When its next turn is, on the monotonic clock."""
        self.nudged = False
        """It is to be looked at in its lane's next round."""
        self.busy_since: float | None = None
        """Since when it has had work, which the tables below it may as well wait for."""
        self.failure: _Failure | None = None
        self._look_at, self._pace = 0.0, _FASTEST_SERVER_SECONDS
        self._signature: Hashable = None
        self._signed_at = self._rested_at = 0.0

    @property
    def is_settling(self) -> bool:
        """Whether files have landed that will be loaded in a moment."""
        return False

    def turn(self) -> bool:
        """Do what is due, and say whether the table has changed."""
        is_nudged, self.nudged, started = self.nudged, False, thread_time()
        try:
            with blamed_on(self.dataset):
                signature = self._poll()
        except LakehouseError:
            signature = None  # The look says why.
        pause = min(max((thread_time() - started) * _IDLE_RATIO, _POLL_SECONDS), _LOOK_SECONDS)
        has_changed = False
        is_news = signature != self._signature and monotonic() >= self._rested_at
        if is_nudged or is_news or monotonic() >= self._look_at:
            if signature != self._signature:
                self._signature, self._signed_at = signature, monotonic()
            has_changed = self._look(is_nudged=is_nudged)
            # A file that keeps growing would otherwise be looked at without a break.
            rest = 0 if has_changed else min((thread_time() - started) * _REST_RATIO, _LOOK_SECONDS)
            self._rested_at = monotonic() + rest
            self._pace = min(self._pace * 1.5, _SLOWEST_SERVER_SECONDS)
            if has_changed:
                self._pace = _FASTEST_SERVER_SECONDS
            self._look_at = monotonic() + self._next_look()
        # On a common beat, so that files which land together are found together.
        beat = round((monotonic() + pause) / _POLL_SECONDS) * _POLL_SECONDS
        self.due = min(self._look_at, math.inf if signature is None else beat)
        return has_changed

    def _poll(self) -> Hashable:
        """A value that changes when there may be news, or None if only a look can tell."""
        return None

    def _look(self, *, is_nudged: bool) -> bool:
        raise NotImplementedError

    def _next_look(self) -> float:
        if self._signature is None and not self.dataset.inputs:
            return self._pace
        return _LOOK_SECONDS_IN_BUCKET if is_url(self._runner.catalog.root) else _LOOK_SECONDS


class ExternalTable(Watched):
    _version: Hashable = None

    def _poll(self) -> Hashable:
        store = self._runner.log(self.dataset).store
        return None if is_url(store.uri) else hash(frozenset(store.names(FOLDER)))

    def _look(self, *, is_nudged: bool) -> bool:
        before = self._version
        try:
            found = self._runner.snapshot(self.dataset)
            self._version = found and (found.metadata.id, found.version)
        except LakehouseError:
            self._version = None  # The tables that read it say why.
        return self._version != before


class RefreshedTable(Watched):
    def __init__(
        self,
        runner: Runner,
        dataset: Dataset,
        strategy: Strategy | None,
        slot: AbstractContextManager[object],
        tell: Callable[[str, Report], None],
    ) -> None:
        super().__init__(runner, dataset)
        self._strategy, self._tell = strategy, tell
        # One that waits for a server would keep its slot from tables that could use it.
        may_hang = dataset.sink or (dataset.source and dataset.source.may_hang)
        self._slot = nullcontext() if may_hang else slot
        self._settling = Settling(is_strict=True)
        self._last: Report | None = None
        self._overdue: set[str] = set()

    @property
    def is_settling(self) -> bool:
        return any(not it.is_overdue for it in self._waits)

    @property
    def _waits(self) -> list[Wait]:
        return self._settling.waits.get(self.dataset.name, [])

    def _poll(self) -> Hashable:
        source = self.dataset.source
        return source.signature(self._runner.landing) if source else None

    def _look(self, *, is_nudged: bool) -> bool:
        runner, dataset, failure = self._runner, self.dataset, self.failure
        work: str | None = _UNKNOWN
        self._settling.waits.clear()
        try:
            with self._settling.applied():
                if failure:
                    work = runner.pending_work(dataset)
                    # With the mended file still being written, nothing is known yet.
                    is_same = work == failure.work and monotonic() < failure.retry_at
                    if is_same or (work is None and self._waits):
                        return False
                elif not (is_nudged and dataset.inputs):
                    work = runner.pending_work(dataset)
                    if work is None and self._last:
                        return False
                self.busy_since = monotonic()
                with self._slot:
                    report = runner.refresh_table(dataset, self._strategy)
        except LakehouseError as error:
            self._failed(error, work)
            return False
        finally:
            self._note_waits()
        self._succeeded(report)
        return report.mode != "skip"

    def _next_look(self) -> float:
        source = None if self.failure else self.dataset.source
        pause = (source and source.look_seconds) or super()._next_look()
        if self._waits:
            # Closing a file changes no signature.
            pause = min(max((monotonic() - self._signed_at) / 4, _POLL_SECONDS), pause)
        if self.failure and self.failure.retry_at > monotonic():
            pause = min(pause, self.failure.retry_at - monotonic())
        return pause

    def _note_waits(self) -> None:
        self.busy_since = max((it.since for it in self._waits), default=None)
        overdue = {it.name for it in self._waits if it.is_overdue}
        for name in sorted(overdue - self._overdue):
            LOGGER.info("%s: waiting for %s, which is still being written", self.dataset.name, name)
        self._overdue = overdue

    def _succeeded(self, report: Report) -> None:
        last, had_failed = self._last, self.failure is not None
        self._last, self.failure = report, None
        if had_failed:
            report = replace(report, reason=f"It has recovered. {report.reason}")
        # Some warnings, as of a skipped file, come with every refresh.
        warnings = tuple(it for it in report.warnings if not (last and it in last.warnings))
        awaits_source = not (last or self.dataset.inputs or self._waits) and report.version is None
        if report.mode != "skip" or had_failed or warnings or awaits_source:
            self._tell(self.dataset.name, replace(report, warnings=warnings))

    def _failed(self, error: LakehouseError, work: str | None) -> None:
        last, pause = self.failure, _FIRST_RETRY_SECONDS
        kind, reason = type(error), str(error)
        if last and last.work == work:
            pause = min(last.pause * 2, _LONGEST_RETRY_SECONDS)
        # The same fault may be worded differently each time, as with a request's id.
        is_known = last and (last.reason == reason or (last.work, last.kind) == (work, kind))
        self.failure = _Failure(work, kind, reason, pause, monotonic() + pause)
        if not is_known:
            checks = error.checks if isinstance(error, ExpectationError) else {}
            self._tell(self.dataset.name, Report(mode="failed", reason=reason, checks=checks))
