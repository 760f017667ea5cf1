"""Executes a MERGE. The source is held in memory, and the target is read in batches."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.transaction.retrying import write
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import DataError
from lakehouse_assets.expressions.parser.tokens import Words
from lakehouse_assets.expressions.typing.scope import Relation
from lakehouse_assets.sql.analyzer.context import Context, naming_table, one_row
from lakehouse_assets.sql.dml import targets
from lakehouse_assets.sql.dml.merge_clauses import read_merge
from lakehouse_assets.sql.dml.merge_matching import ROW, SOURCE_ROW, Matcher
from lakehouse_assets.sql.dml.merge_plan import MergePlan, Step
from lakehouse_assets.sql.dml.targets import number_field


def merge(words: Words, context: Context) -> pl.DataFrame:
    statement = read_merge(words)
    log = context.edited_table(statement.table)
    tried: list[_Merging] = []

    def define(snapshot: Snapshot) -> Metadata:
        tried.append(_Merging(MergePlan(context, statement, snapshot)))
        return tried[-1].plan.metadata

    with naming_table(log):
        version = write(
            log,
            "MERGE",
            {"predicate": statement.on_text},
            lambda transaction, _: tried[-1].execute(transaction),
            define=define,
            reads=lambda changes: tried[-1].depends_on(changes),
        )
    counts = tried[-1].counts
    return one_row(
        num_affected_rows=counts.total(),
        num_updated_rows=counts["UPDATE"],
        num_deleted_rows=counts["DELETE"],
        num_inserted_rows=counts["INSERT"],
        version=version,
    )


class _Merging:
    def __init__(self, plan: MergePlan) -> None:
        self.plan, self.counts = plan, Counter[str]()
        self._target, self._compiler = plan.target, plan.target.compiler
        self._source = self._compiler.engine_rows(plan.source)
        self._matcher = Matcher(plan, self._source)

    def execute(self, transaction: Transaction) -> None:
        target = self._target
        transaction.read_predicate = list if target.is_read_whole else self._matcher.concerned
        matched = [self._apply_to_batch(transaction, rows) for rows in self._matcher.candidates()]
        new = self._source.filter(_unmatched(self._source, matched))
        for step, chosen in self._choices(self.plan.of("NOT MATCHED"), new):
            transaction.insert(pl.DataFrame(target.computed(new[chosen], step.values)))
            self.counts["INSERT"] += len(chosen)

    def depends_on(self, changes: pl.LazyFrame) -> pl.LazyFrame:
        if self._target.is_read_whole or not self._target.has_columns_of(changes):
            return changes
        return self._matcher.narrowed(changes)

    def _apply_to_batch(self, transaction: Transaction, stored: pl.DataFrame) -> pl.Series:
        """Apply the clauses to one batch of target rows. Returns the source rows that matched."""
        rows, steps = self._target.engine_columns(stored), self.plan.of("MATCHED")
        pairs = self._matcher.pairs(stored)
        if [(step.condition, step.action) for step in steps] == [("true", "DELETE")]:
            # Delta's one exception: here several source rows may meet one stored row.
            self._apply(transaction, steps[0], stored[pairs[ROW].unique().sort()], rows)
        elif steps:
            both = rows[pairs[ROW]].hstack(self._source[pairs[SOURCE_ROW]])
            choices = self._choices(steps, both)
            self._check_once(stored, [pairs[ROW].gather(chosen) for _, chosen in choices])
            for step, chosen in choices:
                self._apply(transaction, step, stored[pairs[ROW].gather(chosen)], both[chosen])
        if others := self.plan.of("NOT MATCHED BY SOURCE"):
            is_alone = _unmatched(rows, [pairs[ROW]])
            stored, rows = stored.filter(is_alone), rows.filter(is_alone)
            for step, chosen in self._choices(others, rows):
                self._apply(transaction, step, stored[chosen], rows[chosen])
        return pairs[SOURCE_ROW]

    def _check_once(self, stored: pl.DataFrame, changed: Sequence[pl.Series]) -> None:
        if not changed or (numbers := pl.concat(changed)).n_unique() == len(numbers):
            return
        row = stored.row(numbers.filter(numbers.is_duplicated())[0], named=True)
        names = [f.name for f in self._target.fields if f.value.sql in self.plan.on.sql]
        shown = ", ".join(f"{name}={row[name]!r}" for name in names or [next(iter(row))])
        raise DataError(
            f"several source rows would change the row with {shown}. Nothing was written. Keep one "
            "source row for each, as with row_number() OVER (PARTITION BY ... ORDER BY ...) = 1."
        )

    def _choices(self, steps: Sequence[Step], rows: pl.DataFrame) -> list[tuple[Step, pl.Series]]:
        """Pair each clause with the numbers of the rows for which it is the first to apply."""
        if not steps or rows.is_empty():
            return []
        if steps[0].condition == "true":
            return [(steps[0], pl.int_range(rows.height, eager=True))]
        branches = " ".join(f"WHEN {step.condition} THEN {n}" for n, step in enumerate(steps))
        sql = f"SELECT {self._target.index}, CASE {branches} END FROM {self._target.register(rows)}"
        found = self._compiler.rows(Relation(sql, [number_field(ROW), number_field("step")]))
        chosen = (found.filter(step=number)[ROW].sort() for number in range(len(steps)))
        return [(step, each) for step, each in zip(steps, chosen, strict=True) if len(each)]

    def _apply(
        self, transaction: Transaction, step: Step, stored: pl.DataFrame, seen: pl.DataFrame
    ) -> None:
        if step.action == "DELETE":
            transaction.delete(stored)
            self.counts["DELETE"] += stored.height
        else:
            values = self._target.computed(seen, step.values)
            self.counts["UPDATE"] += targets.update(transaction, stored, values)


def _unmatched(rows: pl.DataFrame, numbers: Sequence[pl.Series]) -> pl.Series:
    taken = pl.concat([pl.Series(dtype=pl.Int64), *numbers])
    return ~pl.int_range(rows.height, eager=True).is_in(taken.implode())
