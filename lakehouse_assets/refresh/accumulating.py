"""An accumulating table's step: run its function on the new rows, and append or upsert them."""

from collections.abc import Mapping, Sequence

import polars as pl

from lakehouse_assets.algebra.arrival import ARRIVAL, check_splittable, run_with
from lakehouse_assets.algebra.multisets import lacking_keys
from lakehouse_assets.algebra.query import call, digests_for, read_query, read_with_lookups
from lakehouse_assets.algebra.unprovable import Unprovable
from lakehouse_assets.delta.actions import Json
from lakehouse_assets.delta.changes import Changes
from lakehouse_assets.delta.keyed import KeyedRows
from lakehouse_assets.delta.replacing import replace_rows
from lakehouse_assets.delta.scanning import scan
from lakehouse_assets.delta.snapshot import Snapshot
from lakehouse_assets.delta.state import MissingStateError, StateDraft, standing
from lakehouse_assets.errors import DataError, DeclarationError, HistoryError
from lakehouse_assets.model.properties import CHANGE_FEED
from lakehouse_assets.model.report import Check
from lakehouse_assets.model.writes import Upsert
from lakehouse_assets.refresh import new_rows
from lakehouse_assets.refresh.cursors import Input
from lakehouse_assets.refresh.decisions import decide_accumulating, reset_advice
from lakehouse_assets.refresh.step import Done, committed
from lakehouse_assets.refresh.target import Target
from lakehouse_assets.refresh.upsert import Events


class AccumulatingStep:
    def __init__(self, target: Target, inputs: Sequence[Snapshot], *, reset: bool) -> None:
        dataset = target.dataset
        assert dataset.function is not None
        self._target, self._function, self._write = target, dataset.function, dataset.write
        self._stored = self._stored_state(reset=reset)
        self._first = Input(inputs[0], self._stored.get("input"))
        self._lookups = inputs[1:]
        self.inputs: Sequence[Input] = [self._first]
        self._is_bronze = standing(inputs[0]).content.get("kind") == "bronze"
        self._fingerprint = dataset.version or self._describe(inputs)
        self._check_splittable([pl.LazyFrame(schema=each.metadata.schema) for each in inputs[1:]])
        self._movement = self._first.movement()
        start = "It was reset." if reset else None if self._stored else "This is its first load."
        has_deliveries = self._is_bronze and self._first.is_same_table
        self.decision = decide_accumulating(
            target.name, start=start, first=self._movement, has_deliveries=has_deliveries
        )
        self.operators: tuple[str, ...] = ()
        self.warnings = []
        if self._stored.get("fingerprint", self._fingerprint) != self._fingerprint:
            self.warnings.append(
                f"{target.name}: its function has changed, and applies to new rows only. "
                + reset_advice(target.name)
            )
        self.checks: Mapping[str, Check] = {}
        self.follows_changes = True
        self.work: object = None
        if self.decision.mode != "skip":
            self.work = self._code(), [each.version for each in inputs]

    def carry_out(self) -> Done:
        target, first = self._target, self._first
        if self._is_bronze:
            is_whole = self._movement.lost is not None
            new = new_rows.from_bronze(first, self._stored.get("deliveries"), whole=is_whole)
        elif self._stored:
            new = new_rows.from_feed(first.changes)
        else:
            new = new_rows.from_snapshot(first.snapshot)
        content = {
            "kind": "accumulating",
            "write": self._signature(),
            "fingerprint": self._stored.get("fingerprint", self._fingerprint),
            "input": first.cursor,
            "deliveries": new.deliveries,
        }
        lookups = [scan(each) for each in self._lookups]
        if isinstance(self._write, Upsert):
            return self._upsert(self._write, new, lookups, content)
        if new.deleted is not None:
            raise self._cannot_take_back(new.deleted.height)
        result = call(self._function, [new.rows.drop(ARRIVAL), *lookups])
        begin = target.extending if self._stored else target.replacing
        with begin(result.collect_schema()) as transaction:
            if self._stored:
                transaction.insert(result)
            else:
                replace_rows(transaction, result)
            transaction.state = StateDraft(content)
            return committed(transaction, self.decision)

    def _upsert(
        self, write: Upsert, new: new_rows.NewRows, lookups: Sequence[pl.LazyFrame], content: Json
    ) -> Done:
        target, source = self._target, self._first.snapshot
        root = read_with_lookups(self._function, source.metadata.schema, lookups)
        rows = run_with(root, new.rows, ARRIVAL).collect()
        events = Events(target.name, write, rows)
        if new.deleted is not None:
            # Without a change feed, an update shows as a delete and an insert of the same key.
            keys = run_with(root, new.deleted.lazy(), ()).select(write.keys)
            if lost := lacking_keys(keys, rows.select(write.keys)).collect().height:
                raise self._cannot_take_back(lost)
        marks = KeyedRows(target.log, write.keys, self._stored.get("marks", ()))
        if self._stored:
            with target.extending(events.schema, write.keys) as transaction:
                marks = events.merge_into(transaction, marks)
                transaction.state = StateDraft(content | {"marks": marks.parts})
                return committed(transaction, self.decision)
        if not self._is_bronze and events.has_ties():
            in_order = new_rows.from_feed(self._whole_feed()).rows
            events = Events(target.name, write, run_with(root, in_order, ARRIVAL).collect())
        table, winners = events.first_load()
        with target.replacing(table.schema, write.keys) as transaction:
            replace_rows(transaction, table, write.keys)
            marks = events.remember(transaction, marks, winners)
            transaction.state = StateDraft(content | {"marks": marks.parts})
            return committed(transaction, self.decision)

    def _whole_feed(self) -> Changes:
        """A snapshot does not say which of two rows came last. The changes since version 0 do."""
        changes = Changes(self._first.snapshot, 0)
        try:
            changes.check()
        except HistoryError as error:
            raise DataError(
                f"{self._target.name}: some keys have several rows, and their order is lost "
                f"({error}) Give lh.Upsert a sequence_by that tells them apart."
            ) from None
        return changes

    def _cannot_take_back(self, count: int) -> DataError:
        name, source = self._target.name, self._first.snapshot
        switch = "" if source.metadata.is_on(CHANGE_FEED) else f" (it lacks {CHANGE_FEED})"
        return DataError(
            f"{name}: {count:,} row(s) were deleted from its first input {source.name}, or "
            f"replaced with no update in its change feed{switch}. An accumulating table cannot "
            f"take rows back: leave out write= to make it a view. {reset_advice(name)}"
        )

    def _stored_state(self, *, reset: bool) -> Json:
        target = self._target
        try:
            stored = target.standing.content
        except MissingStateError:
            if reset:
                return {}
            raise
        if reset or target.snapshot is None or not (stored or target.snapshot.files):
            return {}
        if stored.get("kind") != "accumulating":
            cause = "it holds rows that were not accumulated by this dataset"
        elif stored["write"] != self._signature():
            cause = f"its write mode changed from {stored['write']} to {self._signature()}"
        elif target.has_other_partitioning:
            cause = "its partition_by changed"
        else:
            return stored
        raise DeclarationError(f"{target.name}: {cause}. {reset_advice(target.name)}")

    def _signature(self) -> Json:
        """What the stored rows and marks depend on."""
        if not isinstance(write := self._write, Upsert):
            return {"mode": "append"}
        return {
            "mode": "upsert",
            "keys": sorted(write.keys),
            "sequence_by": list(write.sequence_by),
            "sequence_excluded": not set(write.sequence_by).isdisjoint(write.exclude),
        }

    def _code(self) -> str:
        """Unlike the fingerprint, this is the same even if the function reads the clock."""
        return digests_for(self._function).of_value([self._function, self._write])

    def _describe(self, inputs: Sequence[Snapshot]) -> str:
        query = read_query(self._function, [each.metadata.schema for each in inputs])
        write = self._write
        extras = [write.delete_when, write.exclude] if isinstance(write, Upsert) else []
        return digests_for(self._function).of_value([query.fingerprint, extras])

    def _check_splittable(self, empty_lookups: Sequence[pl.LazyFrame]) -> None:
        schema = self._first.snapshot.metadata.schema
        try:
            try:
                root = read_with_lookups(self._function, schema, empty_lookups)
            except Exception:  # It may need a lookup's rows, which it is free to collect.
                root = read_with_lookups(self._function, schema, [*map(scan, self._lookups)])
            check_splittable(root)
        except Unprovable as obstacle:
            raise DeclarationError(
                f"{self._target.name}: the function gets only new rows, so it must treat each row "
                f"of its first input on its own, but {obstacle}. Leave out write= to make it a "
                "view, or let lh.Upsert's keys and sequence_by keep one row for each key."
            ) from None
