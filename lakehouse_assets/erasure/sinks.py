"""Erasing from sinks. Each keeps the erased rows until it has sent their deletes, and no longer."""

from collections.abc import Iterator, Mapping, Sequence
from contextvars import copy_context
from threading import Thread

import polars as pl
from msgspec import structs

from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.operations.state_parts import put_part
from lakehouse_assets.delta.scan.changes import IS_ADDED
from lakehouse_assets.erasure.disk import drop_past
from lakehouse_assets.erasure.search.copies import Search
from lakehouse_assets.errors import HistoryError, LakehouseError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.runner import Runner, blamed_on
from lakehouse_assets.refresh.sinks.outbox import Outbox
from lakehouse_assets.refresh.sinks.pinning import Pin
from lakehouse_assets.refresh.sinks.step import pinned
from lakehouse_assets.refresh.steps.erasing import REDACTED
from lakehouse_assets.state.sinks import DELIVERED

_SECONDS_A_BATCH = 60.0


class Sinks:
    """The sinks that have been sent rows of a table in `scope`."""

    def __init__(self, runner: Runner, datasets: Sequence[Dataset], scope: Mapping[str, Search]):
        self._runner, self._scope = runner, scope
        sinks = (it for it in datasets if it.sink and it.inputs[0].name in scope)
        self._sinks = [it for it in sinks if runner.snapshot(it)]

    def pin(self) -> list[str]:
        """Pin the deletes, so that no sink needs its input's past, whether or not it answers."""
        warnings: list[str] = []
        for sink in self._sinks:
            with blamed_on(sink):
                self._pin(sink, warnings, forgets=self._runner.catalog.is_branch)
        return warnings

    def tell(self, *, force: bool) -> Iterator[str]:
        """Send the deletes, and take the rows off the disk. Gives warnings."""
        untold = []
        for sink in self._sinks:
            failure = None if self._runner.catalog.is_branch else self._sent(sink)
            with blamed_on(sink):
                if failure and self._may_hold_them(sink):
                    if force:
                        yield f"{self._give_up(sink)} {failure}"
                    else:
                        untold.append(failure)
                drop_past(self._runner.log(sink), (), force=force)
        if untold:
            raise HistoryError(
                "\n".join(["The rows are erased, but a sink has not been told.", *untold])
                + "\nIt keeps them until its function has taken their deletes, at any refresh. "
                "Mend it and erase again, or force it and delete them from its target yourself."
            )

    def _outbox(self, sink: Dataset) -> Outbox:
        return Outbox(self._runner.target(sink))

    def _pin(self, sink: Dataset, warnings: list[str], *, forgets: bool) -> None:
        def plan(outbox: Outbox) -> Pin:
            source = load_snapshot(self._runner.log(sink.inputs[0]))
            return Pin(outbox, source, forgets=forgets, is_erasing=True)

        pinned(self._outbox(sink), plan, warnings)

    def _sent(self, sink: Dataset) -> str | None:
        """Refresh the sink. Gives why its batches are not all sent, if they are not."""
        errors: list[BaseException] = []

        def refresh() -> None:
            try:
                self._runner.refresh_table(sink)
            except BaseException as error:
                errors.append(error)

        thread = Thread(target=copy_context().run, args=(refresh,), daemon=True)
        thread.start()
        delivered = None
        while thread.is_alive() and delivered != (
            delivered := self._outbox(sink).counter(DELIVERED)
        ):
            thread.join(_SECONDS_A_BATCH)
        for error in errors:
            if not isinstance(error, LakehouseError):
                raise error
            return str(error)
        if self._outbox(sink).pending:
            return f"{sink.name}: its function does not return, here or in another process."
        return None

    def _condition(self, sink: Dataset) -> pl.Expr | None:
        """What finds the erased rows in all of its batches, if anything does."""
        outbox, where = self._outbox(sink), self._scope[sink.inputs[0].name].where
        for batch in outbox.pending if where is not None else ():
            names = {*outbox.rows(batch.part).collect_schema()}
            assert where is not None
            if batch.is_former or names & {*REDACTED} or not {*where.meta.root_names()} <= names:
                return None
        return where

    def _may_hold_them(self, sink: Dataset) -> bool:
        outbox, where = self._outbox(sink), self._condition(sink)
        parts = (outbox.rows(it.part) for it in outbox.pending)
        return any(where is None or it.filter(where).head(1).collect().height for it in parts)

    def _give_up(self, sink: Dataset) -> str:
        outbox, name = self._outbox(sink), sink.name
        if (where := self._condition(sink)) is None:
            self._pin(sink, [], forgets=True)
            return (
                f"{name} was not told, and has given up its pinned batches. Empty its target: it "
                "sends every row again, and no deletes."
            )
        assert outbox.state is not None
        with outbox.writing() as transaction:
            batches = []
            for batch in outbox.pending:
                # It keeps its id, so a target that has applied it does not do so twice.
                if (rows := outbox.rows(batch.part).remove(where).collect()).height:
                    part, removed = put_part(transaction, rows), rows.remove(IS_ADDED).height
                    batches.append(structs.replace(batch, part=part, removed=removed))
            outbox.store(transaction, structs.replace(outbox.state, batches=tuple(batches)))
        return f"{name} was not told. Delete the rows from its target yourself."
