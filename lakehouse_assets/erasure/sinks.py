"""Erasing from sinks. Each keeps the erased rows until it has sent their deletes, and no longer."""

from collections.abc import Iterator, Mapping, Sequence
from contextvars import copy_context
from threading import Thread

import polars as pl
from msgspec import structs

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.operations.state_parts import put_part, scan_part
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE
from lakehouse_assets.delta.scan.changes import AFTER_UPDATE, DELETE, INSERT, IS_ADDED
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.erasure.disk import drop_past
from lakehouse_assets.erasure.search.copies import Redaction, Search
from lakehouse_assets.errors import ConflictError, HistoryError, LakehouseError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.sinks.netting import keys_of
from lakehouse_assets.refresh.sinks.outbox import Outbox
from lakehouse_assets.refresh.sinks.pinning import Pin
from lakehouse_assets.refresh.sinks.step import pinned
from lakehouse_assets.refresh.sinks.trimmed import as_changes
from lakehouse_assets.refresh.steps.blame import blamed_on
from lakehouse_assets.refresh.steps.erasing import REDACTED
from lakehouse_assets.refresh.streaming.late_columns import padded
from lakehouse_assets.state.kinds import SinkState
from lakehouse_assets.state.sinks import DELIVERED
from lakehouse_assets.storage.backoff import attempts

_SECONDS_A_BATCH = 60.0


class Sinks:
    """The sinks that have been sent rows of a table in `scope`."""

    def __init__(self, runner: Runner, datasets: Sequence[Dataset], scope: Mapping[str, Search]):
        self._runner, self._scope = runner, scope
        sinks = (it for it in datasets if it.sink and it.inputs[0].name in scope)
        self._sinks = [it for it in sinks if runner.snapshot(it)]
        self._passed = {it.name for it in datasets}

    def pin(self) -> list[str]:
        """Pin the deletes, so that no sink needs its input's past, whether or not it answers."""
        warnings: list[str] = []
        for sink in self._sinks:
            with blamed_on(sink):
                self._pin(sink, warnings, forgets=self._runner.catalog.is_branch)
                for is_last in attempts():
                    try:
                        self._pin_trimmed(sink)
                        break
                    except ConflictError:
                        if is_last:
                            raise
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
        for name in self._left_out():
            held = f"{name} was not passed, so the rows are still in its copy and in its target."
            if not force:
                raise HistoryError(f"The rows are erased, but {held} Pass it, and erase again.")
            yield f"{held} Pass it, and erase again."

    def _left_out(self) -> Iterator[str]:
        """The sinks that were not passed, and hold such rows."""
        catalog = self._runner.catalog
        for log in () if catalog.is_branch else catalog.tables("sink"):
            if log.name in self._passed:
                continue
            with explained(log.name):
                state = SinkState.of(standing(load_snapshot(log)).content)
                if not state or not (search := self._scope.get(state.input.name)):
                    continue
                parts = {*state.known, *state.trimmed, *(it.part for it in state.batches)}
                schema = load_snapshot(
                    catalog.named(state.input.name, state.input.uri)
                ).metadata.schema
                rows = (padded(scan_part(log, it), schema) for it in parts)
                if search.where is None or any(any(search.count(it)) for it in rows):
                    yield log.name

    def _outbox(self, sink: Dataset) -> Outbox:
        return Outbox(self._runner.target(sink))

    def _pin(self, sink: Dataset, warnings: list[str], *, forgets: bool) -> None:
        def plan(outbox: Outbox) -> Pin:
            source = load_snapshot(self._runner.log(sink.inputs[0]))
            return Pin(outbox, source, forgets=forgets, is_erasing=True)

        pinned(self._outbox(sink), plan, warnings)

    def _pin_trimmed(self, sink: Dataset) -> None:
        """Pin the deletes of the rows that only the sink has, since `keep=` has trimmed them."""
        outbox, search = self._outbox(sink), self._scope[sink.inputs[0].name]
        if not ((state := outbox.state) and state.trimmed):
            return
        schema = load_snapshot(self._runner.log(sink.inputs[0])).metadata.schema
        every = outbox.scan(state.trimmed, schema).drop(CHANGE_TYPE)
        where = search.predicate(every).fill_null(False)
        redaction = search.redaction(every.remove(where)) or Redaction(pl.lit(False), {})
        marks = {"is_theirs": where, "is_quoted": redaction.where & ~where}
        with outbox.writing() as transaction:
            pinned, batches, parts, edits = outbox.batching(transaction), [], [], []
            for part in state.trimmed:
                typed = outbox.scan([part], schema).with_columns(**marks).select(*marks)
                is_theirs, is_quoted = typed.collect()
                if not (is_hit := is_theirs | is_quoted).any():
                    parts.append(part)
                    continue
                rows = outbox.rows(part).collect()
                batches += pinned(as_changes([rows.filter(is_hit)], schema, DELETE), is_former=True)
                values = {k: v for k, v in redaction.values.items() if k in rows.columns}
                edits.append(rows.filter(is_quoted).with_columns(**values))
                if (left := pl.concat([rows.filter(~is_hit), edits[-1]])).height:
                    parts.append(put_part(transaction, left))
            for rows in as_changes(edits, schema, INSERT):
                batches += pinned([rows], is_former=True)
            if batches:
                due, last = (*outbox.pending, *batches), batches[-1].id
                changed = {"batches": due, "last": last, "trimmed": tuple(parts), "purges": True}
                outbox.store(transaction, structs.replace(state, **changed))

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

    def _hides_update(self, sink: Dataset, where: pl.Expr) -> bool:
        """Whether the target may keep an erased row as it was before, which `where` misses."""
        outbox, source = self._outbox(sink), load_snapshot(self._runner.log(sink.inputs[0]))
        if {*where.meta.root_names()} <= {*keys_of(source)}:
            return False
        is_update = where & (pl.col(CHANGE_TYPE) == AFTER_UPDATE)
        parts = (outbox.rows(it.part).filter(is_update) for it in outbox.pending)
        return any(it.head(1).collect().height for it in parts)

    def _give_up(self, sink: Dataset) -> str:
        outbox, name = self._outbox(sink), sink.name
        if (where := self._condition(sink)) is None or self._hides_update(sink, where):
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
