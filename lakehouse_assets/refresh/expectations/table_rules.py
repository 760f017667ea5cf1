"""A step with rules across rows, which judge the table as its commit would leave it.

They see no batch and remove no row. So they hold for every write mode and engine, and adding one
rebuilds nothing.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from msgspec import structs

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.state.consumers import is_beside, record_position
from lakehouse_assets.delta.state.files import carried_over
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.expectations import TableRule
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.report import Check, ExpectationError
from lakehouse_assets.refresh.expectations.key_counts import KeyCounts
from lakehouse_assets.refresh.expectations.rule_rows import CHECK, outcome_of
from lakehouse_assets.refresh.steps.consuming import note_locations
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Decision
from lakehouse_assets.refresh.steps.step import Done, Step
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.tables import DerivedState, RuleState


class CheckedStep:
    """Wraps the step that `make` gives. `parents` has the referenced tables by name.

    In an erasure no rule is checked, since it must not stop half way. The counts, which hold
    rows' values, are dropped, and the next refresh makes them anew.
    """

    def __init__(
        self,
        target: Target,
        make: Callable[[Target], Step],
        parents: Mapping[str, Snapshot],
        *,
        reset: bool,
        is_erasing: bool,
    ) -> None:
        self._rules = () if is_erasing else target.dataset.table_rules
        self._stored = {} if reset else target.standing_or_blank.content.table_rules
        self._found: Mapping[str, RuleState] | None = None
        self._target, self._parents = replace(target, before_commit=self._check), parents
        self._step = step = make(self._target)
        self._news = self._pending(target.snapshot) if target.snapshot else []
        self.decision = step.decision
        if self._news and step.decision.mode == "skip":
            self.decision = Decision("incremental", " ".join(self._news))
        self.inputs: Sequence[Input] = step.inputs
        self.operators, self.warnings = step.operators, list(step.warnings)
        self.follows_changes = step.follows_changes

    @property
    def checks(self) -> Mapping[str, Check]:
        states = self._stored if self._found is None else self._found
        own = {it.name: states[it.name].check for it in self._rules if it.name in states}
        return {**self._step.checks, **own}

    @property
    def work(self) -> object:
        if self._step.work is None and not self._news:
            return None
        rules = [(it.name, it.action, it.keys.logic) for it in self._rules]
        return self._step.work, self._news, rules, [it.version for it in self._parents.values()]

    def prepare(self) -> None:
        self._step.prepare()

    def skipped(self) -> None:
        self._step.skipped()

    def carry_out(self) -> Done:
        step = self._step
        if step.decision.mode == "skip":
            step.skipped()
            done = Done(self.decision, self._target.snapshot)
        else:
            done = step.carry_out()
        if done.snapshot and self._news and self._found is None:
            with replace(self._target, snapshot=done.snapshot).extending({}) as transaction:
                transaction.state = carried_over(done.snapshot)
                reason = {"reason": " ".join(self._news)}
                done = replace(done, snapshot=transaction.commit(CHECK, reason))
        self.operators, self.warnings = step.operators, [*step.warnings, *self._warnings()]
        if done.snapshot and self._found:
            self._record_positions(done.snapshot)
        return done

    def _pending(self, table: Snapshot) -> list[str]:
        causes = {it.name: self._counts(it, table).news for it in self._rules}
        return [
            *(f'The rule "{name}" is checked, since {it}.' for name, it in causes.items() if it),
            *(f'The counts of "{name}" are dropped.' for name in self._stored.keys() - causes),
        ]

    def _counts(self, rule: TableRule[Dataset], table: Snapshot) -> KeyCounts:
        stored, parent = self._stored.get(rule.name), None
        if rule.parent and (pinned := self._parents.get(rule.parent.name)):
            parent = Input(pinned, stored.parent if stored else None)
            note_locations(self._target, [parent], [pinned])
        return KeyCounts(self._target.dataset, rule, table, parent, stored)

    def _check(self, transaction: Transaction) -> None:
        draft = transaction.state
        if draft is None or not isinstance(draft.content, DerivedState):
            return
        transaction.staging.make_durable()  # Its files are read back.
        table = outcome_of(transaction)
        found = {it.name: self._counts(it, table).staged(transaction) for it in self._rules}
        self._found = found
        broken = (it for it in self._rules if it.action == "fail" and found[it.name].check.failed)
        if causes := [_failure(it, found[it.name].check) for it in broken]:
            is_view = self._target.dataset.kind == "view"
            mend = "Mend its inputs" if is_view else "Mend the rows, or have the function do so"
            raise ExpectationError(
                f"{table.name}: {'; '.join(causes)}. Nothing was committed. {mend}, or let the "
                'rule only warn: action="warn", or severity: warn in dbt.',
                self.checks,
            )
        content = structs.replace(draft.content, table_rules=found)
        transaction.state = replace(draft, content=content)

    def _warnings(self) -> list[str]:
        def is_news(name: str, now: Check) -> bool:
            old = self._stored.get(name)
            return not old or (old.check.failed, old.check.sample) != (now.failed, now.sample)

        return [
            f"{self._target.name}: {it.check.failed:,} of {it.check.checked:,} row(s) break the "
            f'rule "{name}", and are kept.'
            for name, it in (self._found or {}).items()
            if it.check.failed and is_news(name, it.check)
        ]

    def _record_positions(self, built: Snapshot) -> None:
        """For the parents' vacuums. Without its history, a rule is only checked in full."""
        read = {it.snapshot.name for it in self.inputs}
        for parent in self._target.dataset.referenced:
            pinned = self._parents[parent.name]
            is_outside = self._target.is_on_branch and not is_beside(pinned.log, built.log)
            if parent.name not in read and not is_outside:
                with suppress(OSError, LakehouseError):
                    is_external = parent.kind == "external"
                    record_position(pinned, built, pinned.version, is_external=is_external)


def _failure(rule: TableRule[Dataset], check: Check) -> str:
    keys = (", ".join(f"{name}={quoted(it)}" for name, it in row.items()) for row in check.sample)
    return (
        f'{check.failed:,} row(s) break the rule "{rule.name}" ({rule.meaning}), such as those '
        f"with {' or '.join(keys)}"
    )
