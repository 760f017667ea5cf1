"""An accumulating table's step: which of its first input's rows are new, and may it take them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from lakehouse_assets.algebra.arrival import check_splittable
from lakehouse_assets.algebra.query import digests_for, read_query, read_with_lookups
from lakehouse_assets.algebra.rules import Rules
from lakehouse_assets.algebra.unprovable import Unprovable
from lakehouse_assets.delta.actions import Json
from lakehouse_assets.delta.scanning import scan
from lakehouse_assets.delta.snapshot import Snapshot
from lakehouse_assets.delta.state import MissingStateError, StateDraft, standing
from lakehouse_assets.delta.transaction import Transaction
from lakehouse_assets.errors import DeclarationError, HistoryError
from lakehouse_assets.model.report import Check
from lakehouse_assets.model.writes import ByKey, Scd2, Upsert
from lakehouse_assets.refresh import new_rows, on_spark
from lakehouse_assets.refresh.cursors import Input
from lakehouse_assets.refresh.decisions import decide_accumulating, reset_advice
from lakehouse_assets.refresh.intake import Intake, added_columns
from lakehouse_assets.refresh.screen import Screen, standing_checks
from lakehouse_assets.refresh.snapshots import Snapshots
from lakehouse_assets.refresh.step import Done, committed
from lakehouse_assets.refresh.target import Target
from lakehouse_assets.spark.cluster import Cluster


class AccumulatingStep:
    def __init__(
        self,
        target: Target,
        inputs: Sequence[Snapshot],
        *,
        reset: bool,
        erased: pl.Expr | None,
        cluster: Cluster,
    ) -> None:
        dataset, self._erased = target.dataset, erased
        assert dataset.function is not None
        self._target, self._function, self._write = target, dataset.function, dataset.write
        if dataset.engine == "spark":
            on_spark.check_distributable(dataset)
        self._stored = self._stored_state(reset=reset)
        self._cluster = cluster if dataset.engine == "spark" and not self._stored else None
        self._first = Input(inputs[0], self._stored.get("input"))
        self._lookups = inputs[1:]
        self.inputs: Sequence[Input] = [self._first]
        is_bronze = standing(inputs[0]).content.get("kind") == "bronze"
        self._by_delivery = is_bronze and not dataset.reads_feed
        schemas = [each.metadata.schema for each in inputs]
        if dataset.reads_feed:
            schemas[0] = new_rows.feed_schema(inputs[0])
        self._fingerprint = dataset.version or self._describe(schemas)
        self._check_function(schemas)
        self._movement = self._first.movement()
        if dataset.reads_feed:
            self._movement = new_rows.unnetted(self._first, self._movement)
        start = "It was reset." if reset else None if self._stored else "This is its first load."
        has_deliveries = self._by_delivery and self._first.is_same_table
        self.decision = decide_accumulating(
            target.name, start=start, first=self._movement, has_deliveries=has_deliveries
        )
        self._local_decision = self.decision
        self.decision = on_spark.announced(self.decision) if self._cluster else self.decision
        self._snapshots = None
        if isinstance(self._write, Upsert) and self._write.snapshot:
            self._snapshots = Snapshots(target.name, inputs[0], self._stored.get("deliveries"))
            if self.decision.mode == "skip" and self._snapshots.has_new:
                raise self._snapshots.empty()
        self.operators: tuple[str, ...] = ()
        self.warnings = []
        if self._stored.get("fingerprint", self._fingerprint) != self._fingerprint:
            self.warnings.append(
                f"{target.name}: its function has changed, and applies to new rows only. "
                + reset_advice(target.name)
            )
        rules = Rules(target.name, dataset.expect)
        self.checks: Mapping[str, Check] = standing_checks(rules, self._stored)
        self.follows_changes = True

    @property
    def work(self) -> object:
        # Unlike the fingerprint, the code is the same even if the function reads the clock.
        declared = [self._function, self._write, self._target.dataset.expect]
        code = digests_for(self._function).of_value(declared)
        return code, [each.version for each in (self._first.snapshot, *self._lookups)]

    def carry_out(self) -> Done:
        if self._cluster:
            try:
                return self._load_on_spark(self._cluster)
            except on_spark.OrderUnknownError:
                self.decision = self._local_decision
                self.warnings.append(
                    f"{self._target.name}: it was loaded without Spark, since some keys have "
                    "several rows that only the change feed puts in order. A sequence_by that "
                    "tells them apart lets Spark do it."
                )
        new, write, source = self._new_rows(), self._write, self._first.snapshot
        intake = Intake(self._target, self._stored, source, [*map(scan, self._lookups)])
        staged = (
            intake.by_key(write, new, self._snapshots)
            if isinstance(write, ByKey)
            else intake.appended(new)
        )
        with staged as (transaction, own):
            self.warnings += intake.warnings
            return self._commit(transaction, {"deliveries": new.deliveries, **own}, intake.screen)

    def _load_on_spark(self, cluster: Cluster) -> Done:
        target, screen, lookups = self._target, Screen(self._target, {}), map(scan, self._lookups)
        with on_spark.first_load(
            cluster, target, screen, self._first.snapshot, [*lookups], is_bronze=self._by_delivery
        ) as (transaction, own, warnings):
            self.warnings += warnings
            return self._commit(transaction, own, screen)

    def _commit(self, transaction: Transaction, own: Json, screen: Screen) -> Done:
        transaction.state = StateDraft(
            {
                "kind": "accumulating",
                "write": self._signature(),
                "fingerprint": self._stored.get("fingerprint", self._fingerprint),
                "input": self._first.cursor,
                **own,
                **screen.stage(transaction),
            }
        )
        self.checks = screen.checks
        self.warnings += screen.warnings()
        return committed(transaction, self.decision)

    def _new_rows(self) -> new_rows.NewRows:
        first = self._first
        if self._by_delivery:
            is_whole = self._movement.lost is not None
            return new_rows.from_bronze(first, self._stored.get("deliveries"), whole=is_whole)
        if not self._target.dataset.reads_feed:
            if self._stored:
                return new_rows.from_feed(first.changes, self._erased)
            return new_rows.from_snapshot(first.snapshot)
        if not self._stored:
            try:
                first.changes.check()
            except HistoryError:
                name = first.snapshot.name
                note = f" The earliest changes of {name} are gone, so its rows count as inserts."
                self.decision = replace(self.decision, reason=self.decision.reason + note)
                return new_rows.as_inserts(first.snapshot)
        return new_rows.the_feed(first.changes)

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
            old, new = stored["write"], self._signature()
            options = ["mode"] if old["mode"] != new["mode"] else old | new
            cause = "its write mode changed: " + ", ".join(
                f"{it} from {old.get(it)} to {new.get(it)}"
                for it in options
                if old.get(it) != new.get(it)
            )
        elif target.has_other_partitioning:
            cause = "its partition_by changed"
        else:
            return stored
        raise DeclarationError(f"{target.name}: {cause}. {reset_advice(target.name)}")

    def _signature(self) -> Json:
        """What the stored rows and helper rows depend on."""
        feed = {"input": "changes"} if self._target.dataset.reads_feed else {}
        if not isinstance(write := self._write, ByKey):
            return {"mode": "append", **feed}
        by_key = {"keys": sorted(write.keys), "sequence_by": list(write.sequence_by), **feed}
        if isinstance(write, Scd2):
            track = None if write.track is None else sorted(write.track)
            return {"mode": "scd2", **by_key, "track": track}
        is_excluded = not set(write.sequence_by).isdisjoint(write.exclude)
        return {"mode": "upsert", **by_key, "sequence_excluded": is_excluded}

    def _describe(self, schemas: Sequence[pl.Schema]) -> str:
        write = self._write
        extras = [write.delete_when, write.exclude] if isinstance(write, ByKey) else []
        fingerprint = read_query(self._function, schemas).fingerprint
        return digests_for(self._function).of_value([fingerprint, extras])

    def _check_function(self, schemas: Sequence[pl.Schema]) -> None:
        first, *others = schemas
        try:
            try:
                empty = [pl.LazyFrame(schema=schema) for schema in others]
                root = read_with_lookups(self._function, first, empty)
                added_columns(self._target, root.schema)
            except Exception:  # It may need a lookup's rows, which it is free to collect.
                root = read_with_lookups(self._function, first, [*map(scan, self._lookups)])
                added_columns(self._target, root.schema)
            check_splittable(root)
        except Unprovable as obstacle:
            raise DeclarationError(
                f"{self._target.name}: the function gets only new rows, so it must treat each row "
                f"of its first input on its own, but {obstacle}. Leave out write= to make it a "
                "view, or let lh.Upsert's keys and sequence_by keep one row for each key."
            ) from None
