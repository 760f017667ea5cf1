"""A streaming table's step: which of its first input's rows are new, and may it take them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import put_part
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.scan.changes import Changes
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.files import MissingStateError, StateDraft, standing
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import DeclarationError, HistoryError
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.ivm.query import digests_for
from lakehouse_assets.ivm.streaming.arrival import ParsedFunction, RowFunction
from lakehouse_assets.model.report import Check
from lakehouse_assets.model.writes import ByKey, Scd2, Upsert
from lakehouse_assets.refresh.bronze.files.delivery_log import DeliveryLog
from lakehouse_assets.refresh.expectations.screen import Screen, standing_checks
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision, decide_streaming, reset_advice
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.steps.step import Done
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming import on_spark, replay_basis
from lakehouse_assets.refresh.streaming.erased_events import ERASED, ErasedEvents
from lakehouse_assets.refresh.streaming.events.placeholders import without_placeholders
from lakehouse_assets.refresh.streaming.files.increments import Increments
from lakehouse_assets.refresh.streaming.files.landed import Landed, Sequencing
from lakehouse_assets.refresh.streaming.files.snapshots import Snapshots
from lakehouse_assets.refresh.streaming.files.upstream import Find, Upstream
from lakehouse_assets.refresh.streaming.half_rows import repair_for
from lakehouse_assets.refresh.streaming.inputs import new_rows
from lakehouse_assets.refresh.streaming.inputs.order import ORDER, is_derived
from lakehouse_assets.refresh.streaming.inputs.retained import Retained
from lakehouse_assets.refresh.streaming.inputs.row_function import (
    Reading,
    read_function,
    row_by_row,
)
from lakehouse_assets.refresh.streaming.intake import Intake, added_columns
from lakehouse_assets.refresh.streaming.late_columns import check_same_outcome
from lakehouse_assets.refresh.streaming.modes.origins import ORIGINS
from lakehouse_assets.refresh.streaming.set_aside import SetAside
from lakehouse_assets.refresh.streaming.signature import (
    Logic,
    check_columns_kept,
    check_signature,
    signature,
    since,
    table_alteration,
)
from lakehouse_assets.spark.cluster import Cluster


class StreamingStep:
    def __init__(
        self,
        target: Target,
        inputs: Sequence[Snapshot],
        find: Find,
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
        self._first = Input(inputs[0], self._stored.get("input"), as_feed=dataset.reads_feed)
        self._lookups = inputs[1:]
        cursor = self._first.stored
        self._repair = repair_for(target, self._first, self._lookups, self._stored)
        if self._repair:
            self._stored, self._first = {}, replace(self._first, stored=None)
        self.inputs: Sequence[Input] = [self._first]
        self.warnings: list[str] = []
        self._upstream = Upstream.of(target, self._stored, find)
        of_input = standing(inputs[0]).content
        is_bronze = of_input.get("kind") == "bronze"
        self._first.note(**DeliveryLog(inputs[0].log, of_input).note(cursor))
        self._by_delivery = is_bronze and not dataset.reads_feed
        self._schemas = [each.metadata.schema for each in inputs]
        if dataset.reads_feed:
            self._schemas[0] = new_rows.feed_schema(inputs[0])
        self._logic = Logic(dataset, self._schemas, self._stored)
        if self._logic.has_changed:
            self.warnings.append(
                f"{target.name}: its function has changed, and applies to new rows only. "
                + reset_advice(target.name)
            )
        self._altered = table_alteration(target, self._stored)
        subject = digest_of([self._logic.fingerprint, pl.__version__, str(self._schemas[0])])
        self._reading = Reading(self._function, subject, self._stored.get("reading", {}))
        self._unfilled = self._check_declaration()
        self._set_aside = SetAside.of(dataset, inputs, self._stored)
        self._movement = self._first.movement()
        if dataset.reads_feed:
            self._movement = new_rows.unnetted(self._first, self._movement)
        has_snapshots = isinstance(self._write, ByKey) and self._write.snapshot
        self._snapshots = Snapshots(dataset, inputs[0], self._stored) if has_snapshots else None
        self.decision = self._decide(reset=reset)
        self.decision = on_spark.announced(self.decision) if self._cluster else self.decision
        self.operators: tuple[str, ...] = ()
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
        with row_by_row(self._target.name):
            if self._cluster and (done := self._load_on_spark(self._cluster)):
                return done
            new, write = self._new_rows(), self._write
            self.warnings += self._set_aside.warnings(
                self._target.name, self._first.snapshot.name, new.rows
            )
            new = replace(new, rows=self._set_aside.without(new.rows))
            function = self._checked_function(new.rows)
            self._check_late_columns(function)
            new, judged = self._upstream.checked(new, function) if self._upstream else (new, {})
            intake = Intake(
                self._target, self._stored, self._first.snapshot, function, self._altered
            )
            staged = (
                intake.by_key(write, new, self._snapshots)
                if isinstance(write, ByKey)
                else intake.appended(new)
            )
            with staged as (transaction, own):
                self.warnings += intake.warnings
                own = {"deliveries": new.deliveries, **judged, **own}
                return self._commit(transaction, own, intake.screen)

    def _decide(self, *, reset: bool) -> Decision:
        if self._repair:
            return Decision("rebuild", self._repair)
        decision = decide_streaming(
            self._target.name,
            start="It was reset." if reset else None if self._stored else "This is its first load.",
            first=self._movement,
            has_deliveries=self._by_delivery and self._first.is_same_table,
        )
        if decision.mode != "skip":
            return decision
        if not self._input_alteration.is_none:
            return Decision("incremental", f"The columns of {self._movement.name} have changed.")
        if self._snapshots and self._snapshots.has_new:
            return Decision("incremental", f"The snapshots of {self._movement.name} have changed.")
        has_parts = any(map(self._stored.get, ("events", "marks", ORIGINS, ERASED)))
        if has_parts and not self._altered.only_adds:
            return Decision("incremental", "Its state follows its altered columns.")
        return decision

    def _load_on_spark(self, cluster: Cluster) -> Done | None:
        target, source = self._target, self._first.snapshot
        rows = self._set_aside.without(new_rows.from_snapshot(source).rows)
        function, landed = self._checked_function(rows), Landed.of(target.dataset, source, {})
        is_plain = landed is None or Increments(landed, landed.deliveries).is_as_numbered
        if not isinstance(function, ParsedFunction):
            obstacle = "Spark runs a function by its plan."
        elif self._history_to_replay:
            obstacle = f"only the change feed of {source.name} has its rows' earlier images."
        elif landed and not is_plain and Sequencing.of(landed.write, function).arrival:
            obstacle = f"the names of the files of {source.name} do not plainly give their order."
        else:
            screen, lookups = Screen(target, {}), [*map(scan, self._lookups)]
            above = self._upstream
            judged = above.checked(new_rows.NewRows(rows), function)[1] if above else {}
            try:
                with on_spark.first_load(
                    cluster,
                    target,
                    screen,
                    source,
                    lookups,
                    is_bronze=self._by_delivery,
                    is_ordered=self._by_delivery and is_plain,
                ) as (transaction, own):
                    return self._commit(transaction, judged | own, screen)
            except on_spark.OneMachineError as error:
                obstacle = str(error)
        self.decision = on_spark.unannounced(self.decision)
        self.warnings.append(f"{target.name}: it was loaded without Spark, since {obstacle}")
        return None

    def _commit(self, transaction: Transaction, own: Json, screen: Screen) -> Done:
        dataset, first = self._target.dataset, self._first
        decision = replace(self.decision, reason=self.decision.reason + self._reading.note)
        if took_images := self._starts_with_images:
            cause = f"it took in earlier images of the rows of {first.snapshot.name}"
            first.note(retained=asdict(Retained("changed", cause)))
        transaction.state = StateDraft(
            {
                "kind": "accumulating",
                "write": signature(dataset),
                **self._logic.state,
                "reading": self._reading.state,
                "input": first.cursor | {"columns": first.snapshot.metadata.struct["fields"]},
                "columns": transaction.metadata.struct["fields"],
                "unfilled": self._unfilled,
                **self._set_aside.state,
                **own,
                **replay_basis.recorded(
                    dataset, self._stored, first, self._lookups, own, took_images=took_images
                ),
                **screen.stage(transaction),
                **self._renamed_erased(transaction, screen.erased),
            }
        )
        self.checks = screen.checks
        self.warnings += screen.warnings()
        order = {ORDER: own[ORDER]["path"]} if ORDER in own else {}
        stated = {"mode": decision.mode, "reason": decision.reason, **order}
        snapshot = transaction.commit("REFRESH", stated)
        return Done(decision, snapshot, transaction.rows_added, transaction.rows_removed)

    def _renamed_erased(self, transaction: Transaction, erased: ErasedEvents) -> Json:
        if erased.renamed and not self._stored:
            return {ERASED: [put_part(transaction, erased.read())]}
        if self._altered.only_adds or not (parts := self._stored.get(ERASED)):
            return {}
        rows = ErasedEvents(transaction.log, parts=parts).read()
        return {ERASED: [put_part(transaction, self._altered.applied(rows))]}

    @cached_property
    def _takes_every_image(self) -> bool:
        """A view, an upsert or a history is first loaded as it stands."""
        is_start = not self._stored and is_derived(self._first.snapshot)
        return not (isinstance(self._write, Upsert) or is_start)

    @cached_property
    def _history_to_replay(self) -> Changes | None:
        """For a first load: an appended table needs the rows' order, and a history their images."""
        is_history = isinstance(self._write, Scd2) and self._takes_every_image
        if self._by_delivery or (isinstance(self._write, ByKey) and not is_history):
            return None
        return new_rows.usable_history(self._first.snapshot, if_edited=is_history)

    @property
    def _starts_with_images(self) -> bool:
        """Whether a first load takes rows that only its input's history has, until a vacuum."""
        if self._stored or self._target.dataset.reads_feed or not self._takes_every_image:
            return False
        return (changes := self._history_to_replay) is not None and not changes.only_adds

    def _new_rows(self) -> new_rows.NewRows:
        first, movement = self._first, self._movement
        # Only columns have changed, and the log need not reach back to the cursor.
        is_idle = self._stored and not (movement.changed_rows or movement.lost)
        if self._by_delivery:
            is_whole = bool(is_idle or movement.lost)
            return new_rows.from_bronze(first, self._stored.get("deliveries"), whole=is_whole)
        changes = Changes(first.snapshot, movement.version + 1) if is_idle else first.changes
        if not self._target.dataset.reads_feed:
            if unread := changes if self._stored else self._history_to_replay:
                return new_rows.from_feed(unread, self._erased, every_image=self._takes_every_image)
            return new_rows.from_snapshot(first.snapshot)
        if not self._stored:
            try:
                changes.check()
            except HistoryError:
                name = first.snapshot.name
                note = f" The earliest changes of {name} are gone, so its rows count as inserts."
                self.decision = replace(self.decision, reason=self.decision.reason + note)
                return new_rows.as_inserts(first.snapshot)
        return new_rows.the_feed(changes, self._erased)

    def _held_rows(self) -> pl.LazyFrame:
        rows = new_rows.held_rows(self._first.snapshot, as_feed=self._target.dataset.reads_feed)
        return without_placeholders(self._set_aside.without(rows))

    def _checked_function(self, rows: pl.LazyFrame) -> RowFunction:
        return self._reading.checked(rows, self._held_rows, [*map(scan, self._lookups)])

    def _check_late_columns(self, function: RowFunction) -> None:
        source = self._input_alteration
        if source.is_none or self._stored["input"]["rows"] == 0:
            return
        # A function that was adapted to a renamed column is not meant for the old names.
        if source.only_adds or self._logic.is_as_last_time:
            root = function.root if isinstance(function, ParsedFunction) else None
            rows, lookups = self._held_rows(), [*map(scan, self._lookups)]
            check_same_outcome(self._target, rows, lookups, root, source, self._altered)

    @cached_property
    def _input_alteration(self) -> Alteration:
        first = self._first
        if first.stored is None or not first.is_same_table:
            return Alteration((), ())
        return since(first.snapshot, first.stored.get("columns"), first.consumed)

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
            raise DeclarationError(
                f"{target.name}: it holds rows that were not accumulated by this dataset. "
                + reset_advice(target.name)
            )
        return stored

    def _check_declaration(self) -> list[str]:
        """Gives the stored columns that the function leaves null."""
        target, stored, given = self._target, self._stored, self._given_schema()
        if not stored:
            return []
        if stored["write"]["mode"] != signature(target.dataset)["mode"]:
            check_signature(target, stored, self._altered)
        source = self._input_alteration
        unfilled, warnings = check_columns_kept(
            target, stored, given, self._altered, input_grew=source.only_adds and not source.is_none
        )
        check_signature(target, stored, self._altered)
        self.warnings += warnings
        return unfilled

    def _given_schema(self) -> pl.Schema:
        first, *others = self._schemas

        def read(lookups: Sequence[pl.LazyFrame]) -> pl.Schema:
            schema = read_function(self._function, first, lookups).schema
            added_columns(self._target, schema)
            return schema

        with row_by_row(self._target.name):
            try:
                return read([pl.LazyFrame(schema=schema) for schema in others])
            except Exception:  # It may need a lookup's rows, which it is free to collect.
                return read([*map(scan, self._lookups)])
