"""Rules that a function's rows must meet."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

import polars as pl

from lakehouse_assets.errors import DeclarationError

Action = Literal["warn", "drop", "quarantine", "fail"]


@dataclass(frozen=True, eq=False)
class Expectation:
    """A row breaks the rule unless `expr` is true for it."""

    name: str
    expr: pl.Expr
    action: Action
    written_at: tuple[str, int | None, int | None] | None = field(default=None, repr=False)
    """The file of the call that made it, and the line and column where that ends."""

    def __post_init__(self) -> None:
        # Dagster's rule for the name of a check.
        if not isinstance(self.name, str) or not re.fullmatch(r"[A-Za-z0-9_]{1,128}", self.name):
            raise DeclarationError(
                f"lh.{self.action}: {self.name!r} cannot name a rule. Use letters, digits and "
                'underscores, as in "amount_is_positive".'
            )
        if not isinstance(self.expr, pl.Expr):
            raise DeclarationError(
                f'lh.{self.action}("{self.name}"): the rule is {self.expr!r}. Pass a Polars '
                'expression that is true for good rows, such as pl.col("amount") > 0.'
            )


def warn(name: str, expr: pl.Expr) -> Expectation:
    """Keep the rows that break the rule, and count them."""
    return Expectation(name, expr, "warn", _call_site())


def drop(name: str, expr: pl.Expr) -> Expectation:
    """Leave out the rows that break the rule, and count them."""
    return Expectation(name, expr, "drop", _call_site())


def quarantine(name: str, expr: pl.Expr) -> Expectation:
    """Put the rows that break the rule into `<table>_quarantine` instead."""
    return Expectation(name, expr, "quarantine", _call_site())


def fail(name: str, expr: pl.Expr) -> Expectation:
    """Commit nothing if a row breaks the rule."""
    return Expectation(name, expr, "fail", _call_site())


def _call_site() -> tuple[str, int | None, int | None]:
    caller = sys._getframe(2)
    _, line, _, column = next(islice(caller.f_code.co_positions(), caller.f_lasti // 2, None))
    return caller.f_code.co_filename, line, column


def checked_expectations(table: str, given: object) -> tuple[Expectation, ...]:
    rules: dict[str, Expectation] = {}
    for rule in given if isinstance(given, Iterable) else () if given is None else (given,):
        if not isinstance(rule, Expectation):
            raise DeclarationError(
                f"{table}: expect takes lh.warn, lh.drop, lh.quarantine and lh.fail, as in "
                'expect=[lh.drop("has_id", pl.col("id").is_not_null())].'
            )
        if rule.name in rules:
            raise DeclarationError(f'{table}: two rules are named "{rule.name}". Rename one.')
        rules[rule.name] = rule
    return tuple(rules.values())
