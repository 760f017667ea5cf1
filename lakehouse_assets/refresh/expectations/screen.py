"""Applying expectations: counting the rows that break each rule, and routing them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from lakehouse_assets.delta.transaction.transaction import Transaction, batches
from lakehouse_assets.ivm.expectations import Rules, flag
from lakehouse_assets.model.cells import as_text
from lakehouse_assets.model.quoting import quoted
from lakehouse_assets.model.report import Check, ExpectationError
from lakehouse_assets.model.sources.schema import RESERVED_START
from lakehouse_assets.refresh.expectations.outbox import Outbox
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.records import Part
from lakehouse_assets.state.tables import QuarantineBatch, TableState

_SAMPLE_ROWS = 5
_COMPARED_WITH_SAMPLE = 1000

Screened = tuple[dict[str, Check], list[Part]]
"""A Spark task's counts by rule, and the parts with the rows that it quarantined."""


def standing_checks(rules: Rules, stored: TableState | None) -> dict[str, Check]:
    """Each rule's result as of the last refresh. A rule that has met no row yet has none."""
    known = stored.checks if stored else {}
    return {
        rule.name: found
        for rule in rules.all
        if (found := known.get(rule.name)) and found.action == rule.action
    }


class Screen:
    """Applies a table's expectations to one refresh's rows, which have a flag for each rule.

    `stored` is None if the table starts over. A view's counts cover all its rows, and a streaming
    table's only the latest new ones.
    """

    def __init__(self, target: Target, stored: TableState | None) -> None:
        self._rules = Rules(target.name, target.dataset.expect)
        self._outbox = Outbox(target, replaces=not (stored and stored.quarantine))
        self._quarantine = target.dataset.quarantine
        self._before = standing_checks(self._rules, stored)
        self._new = {r.name: Check(action=r.action, checked=0, failed=0) for r in self._rules.all}
        self._is_view = target.dataset.kind == "view"

    @property
    def checks(self) -> dict[str, Check]:
        def check(new: Check, old: Check | None) -> Check:
            if old is None or not self._is_view:
                return old if old and not new.checked else new
            return _together(new, old)

        return {name: check(new, self._before.get(name)) for name, new in self._new.items()}

    @property
    def has_counted(self) -> bool:
        return any(it.checked for it in self._new.values())

    def admit(self, flagged: pl.DataFrame, counted: pl.DataFrame | None = None) -> pl.DataFrame:
        """Check the rows, or only those `counted`, and return the ones that go into the table."""
        self._count(flagged if counted is None else counted)
        self._enforce()
        return self._rules.kept(flagged)

    def insert(self, transaction: Transaction, flagged: pl.LazyFrame) -> None:
        """Check the rows as `admit` does and insert them, a batch at a time."""
        nothing = pl.DataFrame(schema=flagged.collect_schema())
        transaction.insert(self.admit(nothing))
        for batch in batches(flagged):
            self._count(batch)
            if not self._fatal():
                transaction.insert(self._rules.kept(batch))
        self._enforce()

    def retract(self, flagged: pl.DataFrame) -> pl.DataFrame:
        """Uncount rows that a view's function no longer gives. Returns those in its table."""
        for rule in self._rules.all:
            old, gone = self._before[rule.name], flagged.filter(flag(rule))
            is_few = gone.height <= _COMPARED_WITH_SAMPLE
            texts = list(as_text(_visible(gone))) if old.sample and is_few else old.sample
            self._before[rule.name] = replace(
                old,
                checked=old.checked - flagged.height,
                failed=old.failed - gone.height,
                sample=tuple(row for row in old.sample if row not in texts),
            )
        if self._quarantine:
            self._outbox.remove(self._rules.set_aside(flagged))
        return self._rules.kept(flagged)

    def hand_over(self, transaction: Transaction) -> Screened:
        return self._new, self._outbox.hand_over(transaction)

    def take_over(self, shares: Iterable[Screened]) -> None:
        for checks, parts in shares:
            self._outbox.take_over(parts)
            self._new = {name: _together(it, checks[name]) for name, it in self._new.items()}
        self._enforce()

    def stage(self, transaction: Transaction) -> QuarantineBatch | None:
        return self._outbox.stage(transaction)

    def warnings(self) -> Iterator[str]:
        fates = {"warn": "kept", "drop": "dropped", "quarantine": f"put in {self._quarantine}"}
        for name, new in self._new.items():
            if new.failed:
                yield (
                    f"{self._rules.table}: {new.failed:,} of {new.checked:,} new row(s) break the "
                    f'rule "{name}", and are {fates[new.action]}.'
                )

    def _count(self, flagged: pl.DataFrame) -> None:
        for rule in self._rules.all:
            so_far, broken = self._new[rule.name], flagged.filter(flag(rule))
            more = tuple(as_text(_visible(broken.head(_SAMPLE_ROWS - len(so_far.sample)))))
            found = replace(so_far, checked=flagged.height, failed=broken.height, sample=more)
            self._new[rule.name] = _together(so_far, found)
        if self._outbox.is_in_use:
            self._outbox.add(_visible(self._rules.set_aside(flagged)))

    def _fatal(self) -> dict[str, Check]:
        return {name: it for name, it in self._new.items() if it.action == "fail" and it.failed}

    def _enforce(self) -> None:
        causes = [
            f'{it.failed:,} row(s) break the rule "{name}", such as {quoted(it.sample[0])}'
            for name, it in self._fatal().items()
        ]
        if causes:
            mend = "Mend its inputs" if self._is_view else "Have the function mend those rows"
            raise ExpectationError(
                f"{self._rules.table}: {'; '.join(causes)}. Nothing was committed. {mend}, or "
                "make the rule an lh.quarantine.",
                self.checks,
            )


def _together(one: Check, other: Check) -> Check:
    return replace(
        one,
        checked=one.checked + other.checked,
        failed=one.failed + other.failed,
        sample=(*one.sample, *other.sample)[:_SAMPLE_ROWS],
    )


def _visible(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.drop(pl.selectors.starts_with(RESERVED_START))
