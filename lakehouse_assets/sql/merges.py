"""Carrying out a MERGE. The source is held in memory, and the target is met a part at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import polars as pl
import polars.selectors as cs

from lakehouse_assets.algebra.multisets import having_keys
from lakehouse_assets.delta.actions import DataFile
from lakehouse_assets.delta.metadata import Metadata
from lakehouse_assets.delta.retrying import write
from lakehouse_assets.delta.scanning import find_keys
from lakehouse_assets.delta.skipping import files_with_values
from lakehouse_assets.delta.snapshot import Snapshot
from lakehouse_assets.delta.transaction import Transaction
from lakehouse_assets.delta.wanted import wanted_values
from lakehouse_assets.errors import DataError
from lakehouse_assets.sql import targets
from lakehouse_assets.sql.context import Context, about, record
from lakehouse_assets.sql.merge_clauses import read_merge
from lakehouse_assets.sql.merge_plan import MergePlan, Step
from lakehouse_assets.sql.pruning import exactly
from lakehouse_assets.sql.scope import Relation
from lakehouse_assets.sql.targets import number_field
from lakehouse_assets.sql.words import Words

_LEAST_ROWS_AT_ONCE = 100_000


def merge(words: Words, context: Context) -> pl.DataFrame:
    statement = read_merge(words)
    log = context.tables.existing(statement.table)
    tried: list[_Merging] = []

    def define(snapshot: Snapshot) -> Metadata:
        tried.append(_Merging(MergePlan(context, statement, snapshot)))
        return tried[-1].plan.metadata

    with about(log):
        version = write(
            log,
            "MERGE",
            {"predicate": statement.on_text},
            lambda transaction, _: tried[-1].carry_out(transaction),
            define=define,
            reads=lambda changes: tried[-1].depends_on(changes),
        )
    counts = tried[-1].counts
    return record(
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
        # Under the engine's names, since the expressions that follow use those.
        fields = [replace(field, name=field.value.sql) for field in plan.source.fields]
        rows = self._compiler.rows(Relation(plan.source.sql, fields))
        rows = rows.with_columns(cs.duration().to_physical())
        self._source, self._keys = rows, self._wanted_keys(rows)
        engine = self._compiler.engine
        self._source_name, self._source_index = engine.new_name(), engine.new_name()
        engine.register(self._source_name, rows.with_row_index(self._source_index).lazy())

    def carry_out(self, transaction: Transaction) -> None:
        target, source = self._target, self._source
        transaction.concerns = list if target.is_read_whole else self._concerned
        # Even with no stored row, so that a wrong statement always fails.
        nothing = pl.DataFrame(schema=target.snapshot.metadata.schema)
        matched = [self._meet(transaction, rows) for rows in self._stored()]
        matched = matched or [self._meet(transaction, nothing)]
        is_new = ~pl.int_range(source.height, eager=True).is_in(pl.concat(matched).implode())
        for step, rows in self._choices(self.plan.of("NOT MATCHED"), new := source.filter(is_new)):
            transaction.insert(pl.DataFrame(target.computed(new[rows], step.values)))
            self.counts["INSERT"] += len(rows)

    def depends_on(self, changes: pl.LazyFrame) -> pl.LazyFrame:
        if self._target.is_read_whole or not self._target.has_columns_of(changes):
            return changes
        changes = changes.filter(self._target.scan.where)
        return changes if self._keys is None else having_keys(changes, self._keys)

    def _wanted_keys(self, source: pl.DataFrame) -> pl.DataFrame | None:
        """The keys that can match, in the target's types. None if ON has no keys."""
        if not self.plan.keys:
            return None
        schema = self._target.snapshot.metadata.schema
        values = {key.column: key.value for key in self.plan.keys}
        given = pl.DataFrame(self._target.computed(source, values))
        keys = pl.DataFrame([exactly(each, schema[each.name]) for each in given.get_columns()])
        needed = [pl.col(key.column).is_not_null() for key in self.plan.keys if not key.nulls_match]
        return keys.filter(needed) if needed else keys

    def _concerned(self, files: Sequence[DataFile]) -> Sequence[DataFile]:
        files = self._target.scan.chosen(files)
        if self._keys is None:
            return files
        return files_with_values(self._target.snapshot.metadata, files, wanted_values(self._keys))

    def _stored(self) -> Iterator[pl.DataFrame]:
        target, snapshot = self._target, self._target.snapshot
        if self._source.is_empty() and not self.plan.of("NOT MATCHED BY SOURCE"):
            return iter(())
        parts = target.candidates()
        if self._keys is not None:
            parts = find_keys(snapshot, self._keys, among=target.scan.chosen(snapshot.files))
        return _gathered(parts, max(self._source.height, _LEAST_ROWS_AT_ONCE))

    def _meet(self, transaction: Transaction, stored: pl.DataFrame) -> pl.Series:
        """Apply the clauses about stored rows. Gives the source rows that matched one."""
        target, steps = self._target, self.plan.of("MATCHED")
        rows = target.in_engine(stored)
        sql = (
            f"SELECT {target.index}, {self._source_index}, {_first_of(steps)} "
            f"FROM {target.shown(rows)} JOIN {self._source_name} ON {self.plan.on.sql}"
        )
        pairs = self._compiler.rows(Relation(sql, [*map(number_field, ("row", "source", "step"))]))
        acting = self._one_for_each_row(pairs.drop_nulls("step").sort("row"), stored, steps)
        for (number,), chosen in acting.partition_by("step", as_dict=True).items():
            both = rows[chosen["row"]].hstack(self._source[chosen["source"]])
            self._apply(transaction, steps[number], stored[chosen["row"]], both)
        if others := self.plan.of("NOT MATCHED BY SOURCE"):
            is_alone = ~pl.int_range(rows.height, eager=True).is_in(pairs["row"].implode())
            stored, rows = stored.filter(is_alone), rows.filter(is_alone)
            for step, chosen_rows in self._choices(others, rows):
                self._apply(transaction, step, stored[chosen_rows], rows[chosen_rows])
        return pairs["source"]

    def _one_for_each_row(
        self, acting: pl.DataFrame, stored: pl.DataFrame, steps: Sequence[Step]
    ) -> pl.DataFrame:
        if acting["row"].n_unique() == acting.height:
            return acting
        if [(step.condition, step.action) for step in steps] == [("true", "DELETE")]:
            return acting.unique("row", maintain_order=True)  # Delta's one exception.
        row = stored.row(acting.filter(pl.col("row").is_duplicated())["row"][0], named=True)
        names = [f.name for f in self._target.fields if f.value.sql in self.plan.on.sql]
        shown = ", ".join(f"{name}={row[name]!r}" for name in names or [next(iter(row))])
        raise DataError(
            f"several source rows would change the row with {shown}. Nothing was written. Keep one "
            "source row for each, as with row_number() OVER (PARTITION BY ... ORDER BY ...) = 1."
        )

    def _choices(self, steps: Sequence[Step], rows: pl.DataFrame) -> list[tuple[Step, pl.Series]]:
        """Each step, with the numbers of the rows for which it is the first that applies."""
        if [step.condition for step in steps] in ([], ["true"]):
            return [(step, pl.int_range(rows.height, eager=True)) for step in steps]
        sql = f"SELECT {self._target.index}, {_first_of(steps)} FROM {self._target.shown(rows)}"
        found = self._compiler.rows(Relation(sql, [*map(number_field, ("row", "step"))]))
        return [(step, found.filter(step=n)["row"].sort()) for n, step in enumerate(steps)]

    def _apply(
        self, transaction: Transaction, step: Step, stored: pl.DataFrame, seen: pl.DataFrame
    ) -> None:
        if stored.is_empty():
            return
        if step.action == "DELETE":
            transaction.delete(stored)
            self.counts["DELETE"] += stored.height
        else:
            values = self._target.computed(seen, step.values)
            self.counts["UPDATE"] += targets.update(transaction, stored, values)


def _first_of(steps: Sequence[Step]) -> str:
    branches = " ".join(f"WHEN {step.condition} THEN {n}" for n, step in enumerate(steps))
    return f"CASE {branches} END" if steps else "CAST(NULL AS INTEGER)"


def _gathered(parts: Iterable[pl.DataFrame], least: int) -> Iterator[pl.DataFrame]:
    """Each part costs a pass over the source, so small ones are put together."""
    waiting: list[pl.DataFrame] = []
    for part in parts:
        waiting.append(part)
        if sum(each.height for each in waiting) >= least:
            yield pl.concat(waiting)
            waiting = []
    if waiting:
        yield pl.concat(waiting)
