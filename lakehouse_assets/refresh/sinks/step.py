"""A sink's step: send the batches that wait, then pin what is new and send that."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from time import monotonic, sleep

from msgspec import structs

from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.state.files import MissingStateError
from lakehouse_assets.delta.vacuum.vacuuming import vacuum
from lakehouse_assets.errors import ConflictError
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.model.report import Check
from lakehouse_assets.model.sources.source import GIVE_UP
from lakehouse_assets.refresh.sinks.calling import call_sink
from lakehouse_assets.refresh.sinks.outbox import Outbox
from lakehouse_assets.refresh.sinks.pinning import Pin
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.step import Done, Hooks
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.storage.backoff import attempts
from lakehouse_assets.storage.scratch import locked

_SECONDS_FOR_OTHERS = 10.0


class _BusyError(Exception):
    """Another process is in the function."""


class SinkStep(Hooks):
    """Creating it decides, and writes nothing. `carry_out` calls the function."""

    operators: tuple[str, ...] = ()
    follows_changes = True
    checks: Mapping[str, Check] = {}

    def __init__(self, target: Target, source: Snapshot, *, reset: bool, force: bool) -> None:
        self._outbox = outbox = Outbox(target)
        self._pin = Pin(outbox, source, reset=reset, forgets=reset and force and _is_stuck(outbox))
        self.warnings: list[str] = []
        self._sent: list[int] = []
        self._added = self._removed = 0
        self.inputs: Sequence[Input] = []
        if target.is_on_branch:
            self.decision = Decision("skip", "A sink never fires on a branch.")
            return
        self.inputs = [self._pin.read]
        self.decision = self._decide()

    @property
    def work(self) -> object:
        # Only its bytecode, since its constants and its closure may be secret.
        sink = self._outbox.target.dataset.sink
        code = getattr(sink and sink.function, "__code__", None)
        first = [it.id for it in self._outbox.pending[:1]]
        return code and [code.co_code.hex(), code.co_names], first or [self._pin.source.version]

    def _decide(self) -> Decision:
        decision, stored = self._pin.decision, self._pin.stored
        if self._pin.reset or stored is None:
            return decision
        if pending := self._outbox.pending:
            rows = sum(it.part.rows for it in pending)
            waits = f"{len(pending):,} pinned batch(es) of {rows:,} row(s) waited to be sent."
            more = "" if decision.mode == "skip" else f" {decision.reason}"
            return Decision("incremental", waits + more)
        if stored.purges and decision.mode == "skip":
            return Decision("incremental", "Its copies of erased rows are deleted.")
        return decision

    def carry_out(self) -> Done:
        decision = self.decision
        try:
            if not self._pin.reset:
                self._send()
            # What waits now is another process's, or this one was stopped.
            if self._pin.reset or not self._outbox.pending:
                self._pin_next()
            self._send()
        except _BusyError:
            name = self._outbox.target.name
            decision = replace(decision, reason="Another process is sending its batches.")
            self.warnings.append(f"{name}: another process is sending its batches.")
        else:
            self._outbox = purged(self._outbox)
        if sent := self._sent:
            ids = f"batch {sent[0]}" if len(sent) == 1 else f"batches {sent[0]} to {sent[-1]}"
            decision = replace(decision, reason=f"{decision.reason} It sent {ids}.")
        return Done(decision, self._outbox.target.snapshot, self._added, self._removed)

    def _pin_next(self) -> None:
        def renewed(outbox: Outbox) -> Pin:
            # The input is opened after the outbox, so it is never behind the cursor.
            return replace(self._pin, outbox=outbox, source=load_snapshot(self._pin.source.log))

        pin, self._outbox = pinned(self._outbox, renewed, self.warnings)
        self.inputs = [pin.read]

    def _send(self) -> None:
        if not self._outbox.pending:
            return
        with _alone(self._outbox.target):
            self._outbox = self._outbox.reopened()
            self._outbox.note_ids()
            while pending := self._outbox.pending:
                if (given_up := GIVE_UP.get()) and given_up.is_set():
                    return
                outbox, batch = self._outbox, pending[0]
                call_sink(outbox.target.dataset, outbox.rows(batch.part).collect(), batch.id)
                self._outbox = outbox.delivered(batch)
                self._sent.append(batch.id)
                self._added += batch.part.rows - batch.removed
                self._removed += batch.removed


def _is_stuck(outbox: Outbox) -> bool:
    """Whether a plain reset cannot help: it has no state, or its deletes have former columns."""
    try:
        return any(it.is_former for it in outbox.pending)
    except MissingStateError:
        return True


def pinned(
    outbox: Outbox, plan: Callable[[Outbox], Pin], warnings: list[str]
) -> tuple[Pin, Outbox]:
    """Carry out the pin that `plan` makes, and make it again after another process's commit."""
    for is_last in attempts():
        pin = plan(outbox.reopened())
        try:
            return pin, pin.outbox if pin.decision.mode == "skip" else pin.carry_out(warnings)
        except ConflictError:
            if is_last:
                raise
    raise AssertionError


def purged(outbox: Outbox) -> Outbox:
    """After an erasure: delete the batches that were delivered, and all earlier parts."""
    if not (state := outbox.state) or not state.purges or outbox.pending:
        return outbox
    with suppress(ConflictError):  # It stays due.
        for purges in (True, False):
            with outbox.writing() as transaction:
                outbox = outbox.store(
                    transaction, structs.replace(state, batches=(), purges=purges)
                )
            if purges:
                vacuum(outbox.target.log, timedelta(0), force=True)
    return outbox


@contextmanager
def _alone(target: Target) -> Iterator[None]:
    """Keep other processes out of the function, or a slow one could undo a later batch."""
    uri, deadline = target.log.store.uri, monotonic() + _SECONDS_FOR_OTHERS
    with ExitStack() as stack:
        while not is_url(uri):
            with suppress(BlockingIOError):
                stack.enter_context(locked(Path(uri), wait=False))
                break
            if monotonic() > deadline:
                raise _BusyError
            sleep(0.05)
        yield
