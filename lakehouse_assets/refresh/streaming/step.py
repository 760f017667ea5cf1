"""A streaming table's step: decide whether there is anything new, then load it and commit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl
from msgspec import structs

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.files import StateDraft
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.ivm.query import digests_for
from lakehouse_assets.ivm.streaming.arrival import ARRIVAL, ParsedFunction, RowFunction
from lakehouse_assets.model.report import Check
from lakehouse_assets.refresh.bronze.files.delivery_log import DeliveryLog
from lakehouse_assets.refresh.expectations.screen import Screen, standing_checks
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision, decide_streaming
from lakehouse_assets.refresh.steps.engine import announced, unannounced
from lakehouse_assets.refresh.steps.step import Done, Hooks, committed
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming import on_spark
from lakehouse_assets.refresh.streaming.declaration import Declaration, stored_state
from lakehouse_assets.refresh.streaming.events.placeholders import without_placeholders
from lakehouse_assets.refresh.streaming.files.file_input import FileInput, Sequencing
from lakehouse_assets.refresh.streaming.files.increments import Increments
from lakehouse_assets.refresh.streaming.files.upstream import Find, Upstream
from lakehouse_assets.refresh.streaming.half_rows import repair_for
from lakehouse_assets.refresh.streaming.inputs import new_rows
from lakehouse_assets.refresh.streaming.inputs.first_input import FirstInput
from lakehouse_assets.refresh.streaming.inputs.lookups import searching_function
from lakehouse_assets.refresh.streaming.inputs.order import ORDER
from lakehouse_assets.refresh.streaming.inputs.row_function import Reading, row_by_row
from lakehouse_assets.refresh.streaming.inputs.set_aside import SetAside
from lakehouse_assets.refresh.streaming.intake import Intake
from lakehouse_assets.refresh.streaming.modes.mode import Fields
from lakehouse_assets.refresh.streaming.replay_basis import REMOVED, basis_of, following, past
from lakehouse_assets.refresh.streaming.signature import signature
from lakehouse_assets.refresh.streaming.snapshots.series import Snapshots
from lakehouse_assets.spark.cluster import Cluster
from lakehouse_assets.state.inputs import Cursor, Retained
from lakehouse_assets.state.tables import PlanCheck, ReplayBasis, StreamingState


class StreamingStep(Hooks):
    """Creating it decides, and writes nothing. `carry_out` does what was decided."""

    operators: tuple[str, ...] = ()
    follows_changes = True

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
        dataset, (source, *lookups) = target.dataset, inputs
        assert dataset.function is not None
        if dataset.engine == "spark":
            on_spark.check_distributable(dataset)
        stored = stored_state(target, reset=reset)
        self._cluster = cluster if dataset.engine == "spark" and not stored else None
        self._answered_mend = stored.input.mend if stored else 0
        first = Input(source, stored.input if stored else None, as_feed=dataset.reads_feed)
        if repair := repair_for(target, first, lookups, stored):
            stored, first = None, replace(first, stored=None)

        self._target, self._function, self._erased = target, dataset.function, erased
        self._stored, self._source, self._lookups = stored, source, lookups
        self._first = FirstInput(dataset, first, stored)
        self._declared = declared = Declaration(target, first, lookups, stored)
        subject = digest_of([declared.logic.fingerprint, pl.__version__, str(declared.schemas[0])])
        plan_check = stored.plan_check if stored else PlanCheck()
        self._reading = Reading(self._function, subject, plan_check)
        self._set_aside = SetAside.of(dataset, inputs, stored)
        self._upstream = Upstream.of(target, stored, find)
        has_snapshots = dataset.by_key and dataset.by_key.snapshot
        self._snapshots = Snapshots(dataset, source, stored) if has_snapshots else None

        self.inputs: Sequence[Input] = [first]
        self.warnings = declared.warnings
        rules = Rules(target.name, dataset.expect)
        self.checks: Mapping[str, Check] = standing_checks(rules, stored)
        decision = Decision("rebuild", repair) if repair else self._decide(reset=reset)
        self.decision = announced(decision) if self._cluster else decision

    @property
    def work(self) -> object:
        # Unlike the fingerprint, the code is the same even if the function reads the clock.
        declared = [self._function, self._target.dataset.write, self._target.dataset.expect]
        code = digests_for(self._function).of_value(declared)
        return code, [each.version for each in (self._source, *self._lookups)]

    def _decide(self, *, reset: bool) -> Decision:
        first, stored, name = self._first, self._stored, self._source.name
        decision = decide_streaming(
            self._target.name,
            start="It was reset." if reset else None if stored else "This is its first load.",
            first=first.movement,
            has_deliveries=first.by_delivery and first.input.is_same_table,
        )
        if decision.mode != "skip" or stored is None:
            return decision
        if not self._declared.input_altered.is_none:
            return Decision("incremental", f"The columns of {name} have changed.")
        if self._snapshots and self._snapshots.has_new:
            return Decision("incremental", f"The snapshots of {name} have changed.")
        has_parts = stored.events or stored.tombstones or stored.origins or stored.erased
        if has_parts and not self._declared.altered.only_adds:
            return Decision("incremental", "Its state follows its altered columns.")
        return decision

    def carry_out(self) -> Done:
        with row_by_row(self._target.name):
            if self._cluster:
                try:
                    return self._load_on_spark(self._cluster)
                except on_spark.OneMachineError as obstacle:
                    self.decision = unannounced(self.decision)
                    self.warnings.append(
                        f"{self._target.name}: it was loaded without Spark, since {obstacle}"
                    )
            return self._load()

    def _load(self) -> Done:
        target = self._target
        new = self._first.read(self._erased)
        self.decision = replace(self.decision, reason=self.decision.reason + new.note)
        self.warnings += self._set_aside.warnings(target.name, self._source.name, new.rows)
        new = replace(new, rows=self._set_aside.without(new.rows))
        function = self._checked_function(new.rows)
        self._declared.check_late_columns(function, self._held_rows)
        new, upstream = self._upstream.checked(new, function) if self._upstream else (new, None)
        intake = Intake(target, self._stored, self._source, function, self._declared.altered)
        with intake.staged(new, self._snapshots) as (transaction, own):
            self.warnings += intake.warnings
            own = {"deliveries": new.deliveries, "upstream": upstream, **own}
            return self._commit(transaction, intake.screen, own)

    def _load_on_spark(self, cluster: Cluster) -> Done:
        """Raises `OneMachineError` if the rows cannot be shared out by key."""
        target, source, is_bronze = self._target, self._source, self._first.by_delivery
        new = new_rows.NewRows(self._set_aside.without(new_rows.from_snapshot(source).rows))
        function = self._checked_function(new.rows)
        files = FileInput.of(target.dataset, source, None)
        is_plain = files is None or Increments(files, files.deliveries).is_as_numbered
        if not isinstance(function, ParsedFunction):
            raise on_spark.OneMachineError("Spark runs a function by its plan.")
        if self._first.history_to_replay:
            raise on_spark.OneMachineError(
                f"only the change feed of {source.name} has its rows' earlier images."
            )
        if files and not is_plain and Sequencing.of(files.write, function).arrival:
            raise on_spark.OneMachineError(
                f"the names of the files of {source.name} do not plainly give their order."
            )
        screen = Screen(target, None)
        upstream = self._upstream.checked(new, function)[1] if self._upstream else None
        with on_spark.first_load(
            cluster,
            target,
            screen,
            source,
            function,
            is_bronze=is_bronze,
            is_ordered=is_bronze and is_plain,
        ) as (transaction, own):
            return self._commit(transaction, screen, {"upstream": upstream, **own})

    def _held_rows(self) -> pl.LazyFrame:
        rows = new_rows.held_rows(self._source, as_feed=self._target.dataset.reads_feed)
        return without_placeholders(self._set_aside.without(rows))

    def _checked_function(self, rows: pl.LazyFrame) -> RowFunction:
        lookups, declared = [*map(scan, self._lookups)], self._declared
        # Without lookups, the plan that was read for the decision is the one to run.
        is_same = not lookups and rows.drop(ARRIVAL).collect_schema() == declared.schemas[0]
        read = declared.function if is_same else None
        if lookups and self._stored:
            first = rows.drop(ARRIVAL).collect_schema()
            read = searching_function(self._function, first, self._lookups)
        return self._reading.checked(rows, self._held_rows, lookups, read)

    def _commit(self, transaction: Transaction, screen: Screen, own: Fields) -> Done:
        """`own` has the fields of the state that the load has set."""
        state = StreamingState(
            write=signature(self._target.dataset),
            input=self._cursor(),
            plan_check=self._reading.state,
            columns=tuple(transaction.metadata.struct["fields"]),
            unfilled=tuple(self._declared.unfilled),
            set_aside_after=self._set_aside.after,
            checks=screen.checks,
            quarantine=screen.stage(transaction),
            **self._declared.logic.state,
            **own,
        )
        basis = self._replay_basis(state.position)
        transaction.state = StateDraft(structs.replace(state, replay=basis))
        self.checks = screen.checks
        self.warnings += screen.warnings()
        decision = replace(self.decision, reason=self.decision.reason + self._reading.note)
        order = {ORDER: state.row_order.path} if state.row_order else {}
        return committed(transaction, decision, **order)

    def _replay_basis(self, position: int) -> ReplayBasis:
        inputs, stored = [self._source, *self._lookups], self._stored
        basis = basis_of(self._target.dataset, inputs, position, self._declared.logic.query)
        if stored:
            return past(following(basis, stored), self._first.input, stored)
        if self._first.starts_with_images:
            return structs.replace(basis, took_images=True).broken(REMOVED, position)
        return basis

    def _cursor(self) -> Cursor:
        source, cursor = self._source, self._first.input.cursor
        if self._first.starts_with_images:
            cause = f"it took in earlier images of the rows of {source.name}"
            cursor = structs.replace(cursor, retained=Retained(level="changed", cause=cause))
        mend = max(DeliveryLog.of(source).last_mend, self._answered_mend)
        return structs.replace(cursor, columns=tuple(source.metadata.struct["fields"]), mend=mend)
