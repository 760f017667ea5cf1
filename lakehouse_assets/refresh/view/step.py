"""A view's step: skip it, apply its inputs' changes, or rebuild it."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import date
from functools import partial
from typing import ClassVar

import polars as pl
from msgspec import structs

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.operations.overwriting import supersede
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.files import StateDraft
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import DataError
from lakehouse_assets.ivm.algebra.evaluation import broken_premise, evaluate
from lakehouse_assets.ivm.algebra.nodes import Keyed
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.day import Calendar
from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.query import Query, call, read_query
from lakehouse_assets.ivm.self_check.check import self_check_failure
from lakehouse_assets.model.dataset import Strategy
from lakehouse_assets.model.report import Check
from lakehouse_assets.refresh.expectations.screen import Screen, standing_checks
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import (
    Decision,
    Movement,
    decide_view,
    refused_rebuild,
)
from lakehouse_assets.refresh.steps.engine import announced, not_on_spark
from lakehouse_assets.refresh.steps.step import Done, Hooks, committed
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.view import backlog, on_spark
from lakehouse_assets.refresh.view.arrangements import StoredArrangements
from lakehouse_assets.refresh.view.days import Days
from lakehouse_assets.refresh.view.definition import Definition, steady_query
from lakehouse_assets.refresh.view.estimates import estimate
from lakehouse_assets.refresh.view.increment import Increment
from lakehouse_assets.refresh.view.self_check import few_files, known_result, self_check_for
from lakehouse_assets.spark.cluster import Cluster
from lakehouse_assets.spark.jobs import Jobs
from lakehouse_assets.spark.operators import Distribution
from lakehouse_assets.state.kinds import SelfCheck, ViewState
from lakehouse_assets.state.records import Parts
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.caching import SharedCache

_MOST_PLAN_BYTES = 8 << 20  # A reading takes several times the memory of its plan.


class ViewStep(Hooks):
    _readings: ClassVar[SharedCache[Query]] = SharedCache(_MOST_PLAN_BYTES)
    """The last reading of each view's plan, which takes longer than most refreshes."""

    def __init__(
        self,
        target: Target,
        inputs: Sequence[Snapshot],
        strategy: Strategy,
        *,
        reset: bool,
        cluster: Cluster | None = None,
        checked: SelfCheck | None = None,
        days: Mapping[str, date] | None = None,
    ) -> None:
        dataset = target.dataset
        assert dataset.function is not None
        self._target, self._function = target, dataset.function
        standing = target.standing_or_blank
        stored = self._stored = ViewState.of(standing.content) or ViewState()
        cursors = stored.inputs if len(stored.inputs) == len(inputs) else [None] * len(inputs)
        self.inputs: Sequence[Input] = [Input(*pair) for pair in zip(inputs, cursors, strict=True)]
        self.rules = Rules(target.name, dataset.expect)
        self._calendar = Calendar(days)
        if reset:
            self._readings.drop(target.log.store.uri)
        read = partial(self._read, self._calendar)
        query = (
            read() if dataset.version else steady_query(self._function, read, stored.fingerprint)
        )
        self._self_check = self_check_for(
            query.fingerprint, inputs, None if reset else stored.self_check
        )
        answered = None if reset else known_result(self._self_check, stored.self_check)
        self._checked = checked or answered
        self._anew = partial(ViewStep, target, inputs, strategy, reset=reset)
        if misread := self._checked and self._checked.misread:
            query = replace(query, root=None, obstacle=misread, is_unreadable=True)
        is_on_spark = dataset.engine == "spark" and not query.is_unreadable
        self._cluster = (cluster or Cluster()) if is_on_spark else None
        if self._cluster and query.obstacle:
            raise not_on_spark(dataset.name, query.obstacle)
        self._is_pure = not query.calls_python
        self.plan = plan = (
            None if query.root is None else ViewPlan(query.root, is_stored=not dataset.expect)
        )
        self._definition = definition = Definition(target, standing, query, plan, inputs)
        self.follows_changes = plan is not None and strategy != "rebuild" and not definition.unseen
        self._days = Days(self._calendar, stored.days, plan)
        with self._calendar.applying():
            self._is_strict = strategy == "strict" and not (
                reset or definition.is_new(self.rules.flagged)
            )
        movements = {number: self._movement(number) for number in definition.columns}
        self._cause = "It was reset." if reset else definition.changed
        self.decision = self._announced(self._decide(strategy, movements))
        self._idle = self._idle_changes() if self.decision.mode == "skip" else []
        if self._idle:
            changes = ", ".join(map(str, self._idle))
            self.decision = Decision("incremental", f"{changes} leave what it reads as it was.")
        self.operators = tuple(plan.treatments()) if plan else (f"opaque: {query.obstacle}",)
        self.warnings: list[str] = []
        if definition.doubt:
            self.warnings.append(f"{target.name}: {definition.doubt}")
        if query.is_unreadable and (misread or dataset.engine == "spark"):
            where = " without Spark" if dataset.engine == "spark" else ""
            self.warnings.append(f"{target.name}: it is rebuilt{where}, since {query.obstacle}.")
        self.checks: Mapping[str, Check] = standing_checks(self.rules, standing.content)
        files, turn = [each.cursor.files for each in self.inputs], self._days.turn
        self.work: object = definition.digests, files, turn
        has_news = self._cause or any(each.changed_rows or each.lost for each in movements.values())
        if definition.unseen and not (has_news or turn or definition.is_due):
            self.work = None  # Or a sensor would ask for a run at every tick.

    def _decide(self, strategy: Strategy, movements: Mapping[int, Movement]) -> Decision:
        definition, query, table = self._definition, self._definition.query, self._target.snapshot
        invalid = " ".join(filter(None, [self._cause, definition.doubt]))
        if invalid and query.obstacle and (query.is_unreadable or definition.unseen):
            invalid += f" It cannot be kept up incrementally: {query.obstacle}."
        changed, estimates = {number: it.changed_rows for number, it in movements.items()}, {}
        is_too_large, days, obstacle = (
            False,
            self._days,
            query.obstacle or definition.state_obstacle,
        )
        if self.plan and table and not invalid and (any(changed.values()) or days.turn):
            obstacle = obstacle or days.obstacle(query.fingerprint, self._read)
            sizes = {number: self.inputs[number].rows for number in changed}
            kept = self._arrangements(self._operators, self._arranged)
            estimates = estimate(
                self.plan,
                sizes,
                changed,
                table.rows or 0,
                kept.sizes(),
                kept.state_rows,
                days.turns,
            )
            is_readable = not any(it.lost for it in movements.values())
            is_too_large = is_readable and backlog.is_sooner_streamed(self.plan, self.inputs)
        return decide_view(
            strategy=strategy,
            invalid=invalid or None,
            obstacle=obstacle,
            inputs=list(movements.values()),
            estimates=estimates,
            is_too_large=is_too_large,
            turn=days.turn,
        )

    def carry_out(self) -> Done:
        decision = self.decision
        if self._idle:
            return self._move_cursors()
        if self.plan and not self._checked:
            samples = [few_files(each.snapshot) for each in self.inputs]
            if misread := broken_premise(self.plan, self._scan) or self_check_failure(
                self.plan, self._plain, samples, calls_python=not self._is_pure
            ):
                return self._rebuild_without_plan(misread)
            self._checked = self._self_check
        if decision.mode == "incremental":
            try:
                return self._apply_changes()
            except Unprovable as obstacle:
                reason = f"The change could not be applied: {obstacle}."
                decision = self._announced(replace(decision, mode="rebuild", reason=reason))
        if self.plan and (premise := broken_premise(self.plan, self._scan)):
            return self._rebuild_without_plan(premise)
        return self._rebuild(decision)

    def plain_rows(self) -> pl.LazyFrame:
        """The function over its whole inputs, by Polars alone, with the rules' flags."""
        return self._plain([scan(each.snapshot) for each in self.inputs])

    def settled_rows(self) -> tuple[pl.LazyFrame, Mapping[Keyed, pl.DataFrame]]:
        """As `plain_rows`, with ties and floats settled as a refresh does, and operator state."""
        plan = self.plan
        if plan is None or not (plan.stateful or plan.breaks_ties or plan.settles_floats):
            return self.plain_rows(), {}
        return evaluate(plan, self._scan)

    def distributed(self, jobs: Jobs) -> AbstractContextManager[Distribution]:
        """As `settled_rows`, on Spark."""
        assert self.plan is not None
        inputs = [each.snapshot for each in self.inputs]
        return on_spark.distributed(jobs, self.plan, inputs, is_pure=self._is_pure)

    def _scan(self, number: int, names: Sequence[str]) -> pl.LazyFrame:
        return scan(self.inputs[number].snapshot, names)

    def _plain(self, inputs: Sequence[pl.LazyFrame]) -> pl.LazyFrame:
        with self._calendar.applying():
            return self._definition.query.dated(self.rules.flagged(call(self._function, inputs)))

    def _rebuild_without_plan(self, misread: str) -> Done:
        step = self._anew(checked=structs.replace(self._self_check, misread=misread))
        cause = f"{self.decision.reason} " if self.decision.mode == "rebuild" else ""
        reason = f"{cause}It cannot be kept up incrementally: {misread}."
        done = step._rebuild(step._announced(Decision("rebuild", reason)))
        self.operators, self.warnings, self.checks = step.operators, step.warnings, step.checks
        return done

    def _announced(self, decision: Decision) -> Decision:
        """Every decision passes here before it is carried out."""
        if self._is_strict and decision.mode == "rebuild":
            raise refused_rebuild(self._target.dataset, decision.reason)
        return announced(decision) if self._cluster else decision

    def _read(self, calendar: Calendar) -> Query:
        schemas = [each.snapshot.metadata.schema for each in self.inputs]
        uri = self._target.log.store.uri
        with calendar.applying():
            query = read_query(self._function, schemas, self.rules.flagged, self._readings.get(uri))
        if not query.calls_python:
            self._readings.put(uri, query, len(query.data))
        return query

    def _move_cursors(self) -> Done:
        """Commit only the cursors, which would otherwise hold back the inputs' vacuums."""
        cursors = tuple(each.cursor for each in self.inputs)
        with self._target.extending({}) as transaction:
            transaction.state = StateDraft(structs.replace(self._stored, inputs=cursors))
            return committed(transaction, self.decision)

    def _apply_changes(self) -> Done:
        plan, target = self.plan, self._target
        assert plan is not None
        screen = Screen(target, self._stored)
        stored = self._operators
        arrangements = self._arrangements(stored, self._arranged)
        states = {node: KeyedRows(target.log, list(node.keys), it) for node, it in stored.items()}
        increment = Increment(plan, self.inputs, states, arrangements, screen, self._days.turns)
        # Only then is a removed row sure to come out as it is stored.
        is_repeatable = self._is_pure and not target.dataset.version
        with target.extending({}, target.dataset.keys) as transaction:
            operators = stored | increment.stage(transaction, target.dataset.keys, is_repeatable)
            reason = " ".join([self.decision.reason, *increment.notes()])
            decision = replace(self.decision, reason=reason)
            return self._commit(transaction, decision, operators, screen, arrangements.parts)

    @property
    def _operators(self) -> dict[Keyed, Parts]:
        names = self.plan.stateful if self.plan else {}
        return {node: self._stored.operators.get(name, ()) for node, name in names.items()}

    @property
    def _arranged(self) -> Mapping[str, Parts]:
        fits = self._stored.arranged_for == self._definition.arranged_for
        return self._stored.arrangements if fits else {}

    def _arrangements(
        self, operators: Mapping[Keyed, Parts], parts: Mapping[str, Parts]
    ) -> StoredArrangements:
        assert self.plan is not None
        # A UDF may not give a row again that it gave once, and so could not take it back.
        may_build = self._is_pure and self.follows_changes
        return StoredArrangements(
            self._target.log, self.plan, self.inputs, parts, operators, may_build=may_build
        )

    def _rebuild(self, decision: Decision) -> Done:
        target, keys = self._target, self._target.dataset.keys
        if self._cluster:
            return self._rebuild_on_spark(self._cluster, decision)
        rows, states = self.settled_rows()
        screen = Screen(target, None)
        with self._replacing(rows) as transaction:
            screen.insert(transaction, rows)
            supersede(transaction, keys)
            operators = {
                node: KeyedRows(target.log, list(node.keys)).replacing(transaction, state).parts
                for node, state in states.items()
                if not self._definition.unseen
            }
            arranged: Mapping[str, Parts] = {}
            # A view that is rebuilt for the size of its changes may never use arrangements.
            if self.plan and not decision.estimates:
                arranged = self._arrangements(operators, {}).build(transaction, self._scan, states)
            return self._commit(transaction, decision, operators, screen, arranged)

    def _rebuild_on_spark(self, cluster: Cluster, decision: Decision) -> Done:
        assert self.plan is not None
        target, screen = self._target, Screen(self._target, None)
        with self._replacing(pl.LazyFrame(schema=self.plan.root.schema)) as transaction:
            jobs = Jobs(cluster, transaction)
            with self.distributed(jobs) as distribution:
                on_spark.stage_view(jobs, target, screen, distribution.rows)
            self.warnings += [
                f"{target.name}: its {label} has no key to spread it by, so one task of Spark "
                "took all of that input."
                for label in distribution.gathering
            ]
            return self._commit(transaction, decision, distribution.states, screen, {})

    def _replacing(self, flagged: pl.LazyFrame) -> Transaction:
        target, schema = self._target, self.rules.kept(flagged).collect_schema()
        if missing := [key for key in target.dataset.keys if key not in schema]:
            raise DataError(
                f'{target.name}: the key column "{missing[0]}" is not among the function\'s '
                f"columns: {schema.names()}."
            )
        return target.replacing(schema, target.dataset.keys)

    def _commit(
        self,
        transaction: Transaction,
        decision: Decision,
        operators: Mapping[Keyed, Parts],
        screen: Screen,
        arrangements: Mapping[str, Parts],
    ) -> Done:
        definition = self._definition
        names = self.plan.stateful if self.plan and not definition.unseen else {}
        state = structs.replace(
            definition.digests,
            inputs=tuple(each.cursor for each in self.inputs),
            operators={name: operators[node] for node, name in names.items()},
            arrangements=dict(arrangements),
            arranged_for=definition.arranged_for if arrangements else None,
            days=self._days.used(definition.zones),
            self_check=self._checked,
            checks=screen.checks,
            quarantine=screen.stage(transaction),
        )
        is_news = self._cause or state != structs.replace(
            self._stored, checked_at=0, table_rules={}
        )
        if not definition.unseen:
            transaction.state = StateDraft(state)
        elif is_news or transaction.changes_data or definition.is_due:
            transaction.state = StateDraft(structs.replace(state, checked_at=clock.now_ms()))
        self.checks = screen.checks
        self.warnings += screen.warnings()
        return committed(transaction, decision)

    def _idle_changes(self) -> list[Movement]:
        """Unread changes that leave the view as it is: they cancel out, or are not used."""
        movements = (each.movement(()) for each in self.inputs)
        return [movement for movement in movements if movement.changed_rows]

    def _movement(self, number: int) -> Movement:
        source = self.inputs[number]
        if source.has_same_files:
            return Movement(source.snapshot.name, source.consumed, source.snapshot.version)
        movement = source.movement(self._definition.columns[number])
        if movement.changed_rows and (restore := source.restore):
            return replace(movement, lost=f"{movement.name} was restored, in {restore}.")
        return movement
