"""Compiles a MERGE against one snapshot of its target. Nothing is read or written here."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl
from sqlglot import exp

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.functions.scalar import is_random
from lakehouse_assets.expressions.parser.tokens import Name
from lakehouse_assets.expressions.typing.arithmetic import comparable
from lakehouse_assets.expressions.typing.scope import Scope
from lakehouse_assets.expressions.typing.values import Value
from lakehouse_assets.sql.analyzer.clauses.sources import source_of
from lakehouse_assets.sql.analyzer.context import Context
from lakehouse_assets.sql.analyzer.pruning import conjuncts, keeps_order, prune
from lakehouse_assets.sql.dml.evolution import evolved, may_evolve
from lakehouse_assets.sql.dml.merge_clauses import Clause, Merge, When
from lakehouse_assets.sql.dml.targets import Target


@dataclass(frozen=True)
class Step:
    when: When
    condition: str
    action: str
    values: Mapping[str, Value]


@dataclass(frozen=True)
class Key:
    """An equality in ON between a target column and an expression over the source."""

    column: str
    value: Value
    nulls_match: bool


class MergePlan:
    def __init__(self, context: Context, merge: Merge, snapshot: Snapshot) -> None:
        self.target = target = Target(context, snapshot, merge.alias)
        compiler = self._compiler = target.compiler
        self.source = source_of(compiler, merge.source, context.scope).relation
        both = context.scope.within([*target.fields, *self.source.fields])
        self._scopes: dict[When, Scope] = {
            "MATCHED": both,
            "NOT MATCHED": context.scope.within(self.source.fields),
            "NOT MATCHED BY SOURCE": target.scope,
        }
        self.on = compiler.condition(merge.on, both)
        self._evolves = may_evolve(context, merge.evolves)
        given = [self._given(clause) for clause in merge.clauses]
        self.metadata = snapshot.metadata
        for column, value in (pair for pairs in given for pair in pairs) if self._evolves else ():
            *outer, last = target.column_path(column)
            added = {last: value.dtype}
            for name in reversed(outer):
                added = {name: pl.Struct(added)}
            self.metadata = evolved(self.metadata, added)
        self.steps = [self._step(*pair) for pair in zip(merge.clauses, given, strict=True)]
        self.keys: list[Key] = []
        # WHEN NOT MATCHED BY SOURCE concerns just the rows that ON does not find.
        if not self.of("NOT MATCHED BY SOURCE"):
            # Those of the source's rows that fail ON are inserted, so its files cannot be skipped.
            theirs = [replace(f, value=replace(f.value, origin=None)) for f in self.source.fields]
            prune(compiler, merge.on, Scope([*target.fields, *theirs]))
            self.keys = list({key.column: key for key in self._keys(merge.on)}.values())
        self.is_on_keys = len(self.keys) == len(list(conjuncts(merge.on)))
        """ON consists only of the equalities in `keys`."""

    def of(self, when: When) -> list[Step]:
        return [step for step in self.steps if step.when == when]

    def _given(self, clause: Clause) -> Sequence[tuple[Name, Value]]:
        scope = self._scopes[clause.when]
        if clause.assignments is not None:
            return [(a.column, self._compiler.value(a.value, scope)) for a in clause.assignments]
        source = Scope(self.source.fields)
        names = [field.name for field in (source.fields if self._evolves else self.target.fields)]
        for name in names:
            if source.find([name], clause.at) is None:
                raise SqlError(
                    f'{clause.action} * needs the column "{name}" in the source. Add it there, or '
                    "list the columns.",
                    clause.at,
                )
        return [(Name((name,), clause.at), source.resolve([name])) for name in names]

    def _step(self, clause: Clause, given: Sequence[tuple[Name, Value]]) -> Step:
        condition = "true"
        if clause.condition is not None:
            condition = self._compiler.condition(clause.condition, self._scopes[clause.when]).sql
        values = self.target.assigned(self.metadata, given, to_new_row=clause.action == "INSERT")
        return Step(clause.when, condition, clause.action, values)

    def _keys(self, on: exp.Expr) -> Iterator[Key]:
        both = self._scopes["MATCHED"]
        columns = {field.value.sql: field.name for field in self.target.fields}
        for part in conjuncts(on):
            if (
                not isinstance(part, exp.EQ | exp.NullSafeEQ)
                or part.find(exp.Query)
                or is_random(part)
            ):
                continue
            sides = [self._compiler.value(side, both) for side in (part.this, part.expression)]
            for ours, theirs in (sides, sides[::-1]):
                if ours.sql not in columns or any(name in theirs.sql for name in columns):
                    continue
                _, wanted = comparable([ours, theirs])
                if keeps_order(ours.dtype, wanted.dtype) and not ours.dtype.is_float():
                    yield Key(columns[ours.sql], wanted, isinstance(part, exp.NullSafeEQ))
