"""A view's step: skip it, apply its inputs' changes, or rebuild it."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import polars as pl

from lakehouse_assets.algebra.code_digest import digest_of
from lakehouse_assets.algebra.evaluation import evaluate
from lakehouse_assets.algebra.nodes import Keyed
from lakehouse_assets.algebra.query import Query, call, digests_for, read_query
from lakehouse_assets.algebra.rules import Rules
from lakehouse_assets.algebra.unprovable import Unprovable
from lakehouse_assets.algebra.view_plan import ViewPlan
from lakehouse_assets.delta.actions import Json
from lakehouse_assets.delta.keyed import KeyedRows
from lakehouse_assets.delta.replacing import supersede
from lakehouse_assets.delta.scanning import scan
from lakehouse_assets.delta.snapshot import Snapshot
from lakehouse_assets.delta.state import MissingStateError, Standing, StateDraft
from lakehouse_assets.delta.transaction import Transaction
from lakehouse_assets.errors import DataError
from lakehouse_assets.model.dataset import Strategy
from lakehouse_assets.model.report import Check
from lakehouse_assets.refresh import on_spark
from lakehouse_assets.refresh.cursors import Input
from lakehouse_assets.refresh.decisions import Decision, Movement, decide_view
from lakehouse_assets.refresh.estimates import estimate
from lakehouse_assets.refresh.increment import Increment
from lakehouse_assets.refresh.quarantine import Quarantine
from lakehouse_assets.refresh.screen import Screen, standing_checks
from lakehouse_assets.refresh.step import Done, committed
from lakehouse_assets.refresh.target import Target
from lakehouse_assets.spark.cluster import Cluster
from lakehouse_assets.spark.jobs import Jobs
from lakehouse_assets.spark.operators import Distribution


class ViewStep:
    def __init__(
        self,
        target: Target,
        inputs: Sequence[Snapshot],
        strategy: Strategy,
        *,
        reset: bool,
        cluster: Cluster | None = None,
    ) -> None:
        dataset = target.dataset
        assert dataset.function is not None
        self._target, self._function = target, dataset.function
        try:
            self._standing = target.standing
        except MissingStateError:
            self._standing = Standing({})
        stored = self._stored = self._standing.content
        cursors = stored.get("inputs", []) if stored.get("kind") == "view" else []
        cursors = cursors if len(cursors) == len(inputs) else [None] * len(inputs)
        self.inputs: Sequence[Input] = [Input(*pair) for pair in zip(inputs, cursors, strict=True)]
        self.rules = Rules(target.name, dataset.expect)
        query = self._read()
        self._cluster = (cluster or Cluster()) if dataset.engine == "spark" else None
        if self._cluster:
            on_spark.check_distributable(dataset, query.obstacle)
        self._is_pure = not query.calls_python
        # Only then is a removed row sure to come out as it is stored.
        self._is_repeatable = not query.calls_python and not dataset.version
        self.plan = plan = (
            None if query.root is None else ViewPlan(query.root, is_stored=not dataset.expect)
        )
        self._columns = (
            plan.source_columns
            if plan
            else {number: each.metadata.schema.names() for number, each in enumerate(inputs)}
        )
        self._definition = self._describe(dataset.version or query.fingerprint, query.fingerprint)
        movements = [self._movement(number) for number in self._columns]
        invalid = "It was reset." if reset else self._invalid()
        changed = {n: each.changed_rows for n, each in zip(self._columns, movements, strict=True)}
        estimates = {}
        if plan and target.snapshot and not invalid and any(changed.values()):
            sizes = {number: self.inputs[number].rows for number in changed}
            estimates = estimate(plan, sizes, changed, target.snapshot.rows or 0)
        self.decision = decide_view(
            strategy=strategy,
            invalid=invalid,
            obstacle=query.obstacle or self._state_obstacle(),
            inputs=movements,
            estimates=estimates,
        )
        self.decision = self._announced(self.decision)
        self._passed = self._idle_changes() if self.decision.mode == "skip" else []
        if self._passed:
            changes = ", ".join(map(str, self._passed))
            self.decision = Decision("incremental", f"{changes} leave what it reads as it was.")
        self.operators = tuple(plan.treatments()) if plan else (f"opaque: {query.obstacle}",)
        self.warnings: list[str] = []
        if query.reads_files:
            self.warnings.append(
                f"{target.name}: its function reads a file itself, and a change to that file "
                "alone refreshes nothing. Make it an input, with lh.bronze or lh.external."
            )
        self.checks: Mapping[str, Check] = standing_checks(self.rules, stored)
        self.follows_changes = plan is not None and strategy != "rebuild"
        self.work: object = self._definition, [each.cursor["files"] for each in self.inputs]
        is_new_code = stored.get("fingerprint") != self._definition["fingerprint"]
        if is_new_code and not dataset.version and query.fingerprint != self._read().fingerprint:
            self.warnings.append(
                f"{target.name}: its function differs at every call, as with datetime.now(), so "
                "every refresh rebuilds it. Sensors refresh it only when an input changes."
            )
            moved = not stored or any(each.changed_rows or each.lost for each in movements)
            self.work = [each.cursor["files"] for each in self.inputs] if moved else None

    def carry_out(self) -> Done:
        decision = self.decision
        if self._passed:
            return self._move_cursors()
        if decision.mode == "incremental":
            try:
                return self._apply_changes()
            except Unprovable as obstacle:
                reason = f"The change could not be applied: {obstacle}."
                decision = self._announced(replace(decision, mode="rebuild", reason=reason))
        return self._rebuild(decision)

    def plain_rows(self) -> pl.LazyFrame:
        """The function over its whole inputs, by Polars alone, with the rules' flags."""
        inputs = [scan(each.snapshot) for each in self.inputs]
        return self.rules.flagged(call(self._function, inputs))

    def settled_rows(self) -> tuple[pl.LazyFrame, Mapping[Keyed, pl.DataFrame]]:
        """The same, with ties broken as every refresh breaks them, and with helper state."""
        if self.plan is None or not (self.plan.stateful or self.plan.breaks_ties):
            return self.plain_rows(), {}
        return evaluate(self.plan, lambda number, names: scan(self.inputs[number].snapshot, names))

    def distributed(self, jobs: Jobs) -> AbstractContextManager[Distribution]:
        """The same on Spark."""
        assert self.plan is not None
        inputs = [each.snapshot for each in self.inputs]
        return on_spark.distributed(jobs, self.plan, inputs, is_pure=self._is_pure)

    def _announced(self, decision: Decision) -> Decision:
        return on_spark.announced(decision) if self._cluster else decision

    def _read(self) -> Query:
        schemas = [each.snapshot.metadata.schema for each in self.inputs]
        return read_query(self._function, schemas, self.rules.flagged)

    def _move_cursors(self) -> Done:
        """Left behind, they would hold back the inputs' vacuums."""
        cursors = [each.cursor for each in self.inputs]
        with self._target.extending({}) as transaction:
            transaction.state = StateDraft({**self._stored, "inputs": cursors})
            return committed(transaction, self.decision)

    def _apply_changes(self) -> Done:
        plan, target = self.plan, self._target
        assert plan is not None
        helpers = {
            node: KeyedRows(target.log, list(node.keys), self._stored["state"][name])
            for node, name in plan.stateful.items()
        }
        screen = Screen(target, self._stored)
        increment = Increment(plan, self.inputs, helpers, screen)
        with target.extending({}, target.dataset.keys) as transaction:
            helpers |= increment.stage(transaction, target.dataset.keys, self._is_repeatable)
            reason = " ".join([self.decision.reason, *increment.notes()])
            return self._commit(transaction, replace(self.decision, reason=reason), helpers, screen)

    def _rebuild(self, decision: Decision) -> Done:
        target, keys = self._target, self._target.dataset.keys
        if self._cluster:
            return self._rebuild_on_spark(self._cluster, decision)
        rows, states = self.settled_rows()
        screen = Screen(target, {})
        with self._replacing(rows) as transaction:
            screen.insert(transaction, rows)
            supersede(transaction, keys)
            helpers = {
                node: KeyedRows(target.log, list(node.keys)).replacing(transaction, state)
                for node, state in states.items()
            }
            return self._commit(transaction, decision, helpers, screen)

    def _rebuild_on_spark(self, cluster: Cluster, decision: Decision) -> Done:
        assert self.plan is not None
        target, screen = self._target, Screen(self._target, {})
        with self._replacing(pl.LazyFrame(schema=self.plan.root.schema)) as transaction:
            jobs = Jobs(cluster, transaction)
            with self.distributed(jobs) as distribution:
                on_spark.stage_view(jobs, target, screen, distribution.rows)
            self.warnings += [
                f"{target.name}: its {label} has no key to spread it by, so one task of Spark "
                "took all of that input."
                for label in distribution.gathering
            ]
            helpers = {
                node: KeyedRows(target.log, list(node.keys), parts)
                for node, parts in distribution.states.items()
            }
            return self._commit(transaction, decision, helpers, screen)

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
        helpers: Mapping[Keyed, KeyedRows],
        screen: Screen,
    ) -> Done:
        names = self.plan.stateful if self.plan else {}
        transaction.state = StateDraft(
            {
                "kind": "view",
                **self._definition,
                "inputs": [each.cursor for each in self.inputs],
                "state": {name: list(helpers[node].parts) for node, name in names.items()},
                **screen.stage(transaction),
            }
        )
        self.checks = screen.checks
        self.warnings += screen.warnings()
        return committed(transaction, decision)

    def _describe(self, fingerprint: str, plan_digest: str) -> Json:
        def column(number: int, name: str) -> list[str]:
            found = self.inputs[number].snapshot.metadata.columns[name]
            return [name, found.physical_name, str(found.dtype)]

        layout = self.plan.state_layout if self.plan else None
        rules = [(rule.name, rule.action, rule.expr) for rule in self.rules.all]
        return {
            "rules": digests_for(self._function).of_value(rules) if rules else None,
            "fingerprint": fingerprint,
            "reads": digest_of(
                [[column(n, c) for c in names] for n, names in self._columns.items()]
            ),
            "gives": digest_of(list(self.plan.root.schema.items())) if self.plan else None,
            "keys": list(self._target.dataset.keys),
            # Helper state fits one plan only, even where `version` vouches for the rows.
            "state_for": digest_of([plan_digest, layout]) if layout else None,
        }

    def _invalid(self) -> str | None:
        target, stored = self._target, self._stored
        if target.snapshot is None:
            return "This is its first build."
        if stored.get("kind") != "view":
            return "No helper state says that a refresh of this view wrote the table."
        if self._standing.edited:
            return f"Another writer changed the view, in {self._standing.edited}."
        if "quarantine" in stored and (quarantine := Quarantine.of(target)).is_spoilt:
            return f"Another writer changed or removed {quarantine.table.name}."
        causes = {
            "rules": "Its expectations changed.",
            "fingerprint": "Its version changed."
            if target.dataset.version
            else "Its function changed.",
            "reads": "The input columns that it uses changed.",
            "gives": "Its columns changed.",
            "keys": "Its keys changed.",
        }
        changed = (
            cause for part, cause in causes.items() if stored[part] != self._definition[part]
        )
        return next(changed, "Its partitioning changed." if target.has_other_partitioning else None)

    def _state_obstacle(self) -> str | None:
        if self._stored.get("state_for") == self._definition["state_for"]:
            return None
        return "its helper state was made for another plan; this rebuild renews it"

    def _idle_changes(self) -> list[Movement]:
        """Of a view that is current: they cancel out, or are in an input that it does not use."""
        movements = (each.movement(()) for each in self.inputs)
        return [movement for movement in movements if movement.changed_rows]

    def _movement(self, number: int) -> Movement:
        source = self.inputs[number]
        if source.has_same_files:
            return Movement(source.snapshot.name, source.consumed, source.snapshot.version)
        movement = source.movement(self._columns[number])
        if movement.changed_rows and (restore := source.restore):
            return replace(movement, lost=f"{movement.name} was restored, in {restore}.")
        return movement
