"""Parses MERGE."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sqlglot import exp

from lakehouse_assets.expressions.analyzer.calls import refuse_aggregates
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.sql.dml.targets import Assignment, read_assignments

When = Literal["MATCHED", "NOT MATCHED", "NOT MATCHED BY SOURCE"]
_ORDER: list[When] = ["MATCHED", "NOT MATCHED", "NOT MATCHED BY SOURCE"]


@dataclass(frozen=True)
class Clause:
    when: When
    condition: exp.Expr | None
    action: str
    """UPDATE, DELETE or INSERT."""
    assignments: Sequence[Assignment] | None
    """None for UPDATE SET * and INSERT *."""
    at: int


@dataclass(frozen=True)
class Merge:
    table: Name
    alias: str | None
    source: exp.Expr
    on: exp.Expr
    on_text: str
    clauses: Sequence[Clause]
    evolves: bool


def read_merge(words: Words) -> Merge:
    evolves = words.accept("WITH SCHEMA EVOLUTION")
    words.expect("INTO")
    table, alias = words.name(), words.alias("USING")
    words.expect("USING")
    source = words.relation()
    words.expect("ON")
    start, on = words.at, words.value()
    on_text, clauses = words.since(start), [_clause(words)]
    while words.sees("WHEN"):
        clause, last = _clause(words), clauses[-1]
        if _ORDER.index(clause.when) < _ORDER.index(last.when):
            raise SqlError(f"WHEN {clause.when} must come before WHEN {last.when}.", clause.at)
        if clause.when == last.when and last.condition is None:
            raise SqlError(
                f"This can never apply: the WHEN {last.when} before it has no condition.", clause.at
            )
        clauses.append(clause)
    words.end()
    return Merge(table, alias, source, on, on_text, clauses, evolves)


def _clause(words: Words) -> Clause:
    at = words.at
    words.expect("WHEN")
    when: When = "MATCHED" if words.expect("MATCHED", "NOT MATCHED") == "MATCHED" else "NOT MATCHED"
    if (
        when == "NOT MATCHED"
        and words.accept("BY")
        and words.expect("SOURCE", "TARGET") == "SOURCE"
    ):
        when = "NOT MATCHED BY SOURCE"
    condition = refuse_aggregates(words.value()) if words.accept("AND") else None
    words.expect("THEN")
    action = words.expect("INSERT") if when == "NOT MATCHED" else words.expect("UPDATE", "DELETE")
    if action == "DELETE":
        return Clause(when, condition, action, [], at)
    if action == "UPDATE":
        words.expect("SET")
    if when != "NOT MATCHED BY SOURCE" and words.accept("*"):
        return Clause(when, condition, action, None, at)
    assignments = read_assignments(words) if action == "UPDATE" else _inserted(words)
    return Clause(when, condition, action, assignments, at)


def _inserted(words: Words) -> list[Assignment]:
    columns = words.enclosed(words.name)
    words.expect("VALUES")
    at, values = words.at, words.enclosed(lambda: refuse_aggregates(words.value()))
    if len(columns) != len(values):
        raise SqlError(f"INSERT has {len(columns)} column(s) and {len(values)} value(s).", at)
    return [Assignment(*pair) for pair in zip(columns, values, strict=True)]
