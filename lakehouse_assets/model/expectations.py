"""Rules that a function's rows must meet."""

import re
import sys
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, Literal, TypeVar, get_args

import polars as pl

from lakehouse_assets.errors import DeclarationError

Action = Literal["warn", "drop", "quarantine", "fail"]
Variation = Literal["daily", "always"]
Parent = TypeVar("Parent")

SIGN = "__lh_row_sign"
"""1 for a row that a table has or gains, and -1 for one that it loses."""


@dataclass(frozen=True, eq=False)
class Expectation:
    """A row breaks the rule unless `expr` is true for it."""

    name: str
    expr: pl.Expr
    action: Action
    written_at: tuple[str, int | None, int | None] | None = field(default=None, repr=False)
    """The file of the call that made it, and the line and column where that ends."""

    def __post_init__(self) -> None:
        _check_name(self.action, self.name)
        if not isinstance(self.expr, pl.Expr):
            raise DeclarationError(
                f'lh.{self.action}("{self.name}"): the rule is {self.expr!r}. Pass a Polars '
                'expression that is true for good rows, such as pl.col("amount") > 0.'
            )


@dataclass(frozen=True)
class Keys:
    """What a rule across rows counts the rows by. As in Delta, names ignore case."""

    names: tuple[str, ...]

    @property
    def aliases(self) -> list[str]:
        return [f"key_{number}" for number in range(len(self.names))]

    @property
    def logic(self) -> object:
        """Plain values that change when the same rows would give other keys."""
        return list(self.names)

    def varies(self, schema: pl.Schema) -> Variation | None:
        """Whether a row's key depends on more than the row."""
        return None

    def columns(self, known: Iterable[str]) -> list[str]:
        """Those of a table's columns that it reads. Raises `KeyError` for one that is missing."""
        folded = {it.lower(): it for it in known}
        return [folded[it.lower() if it.lower() in folded else it] for it in self.names]

    def of(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """The `aliases` and `SIGN` of the rows that count, from their `columns` and `SIGN`."""
        return rows.select(*(pl.nth(n).alias(it) for n, it in enumerate(self.aliases)), SIGN)


@dataclass(frozen=True, eq=False)
class TableRule(Generic[Parent]):
    """A rule across the rows of a table. With `forbidden`, every row that has a key breaks it."""

    name: str
    kind: Literal["unique", "references", "forbidden"]
    keys: Keys
    action: Action
    meaning: str
    """What is true of a good table, in words."""
    parent: Parent | None = None
    other_column: str = ""
    matches_text: bool = False
    """As in dbt's SQL, text can be compared with whole numbers: "7" is 7."""

    def __post_init__(self) -> None:
        _check_name(self.kind, self.name)
        if self.action not in get_args(Action):
            raise DeclarationError(
                f'lh.{self.kind}: action is {self.action!r}. Use "fail" or "warn".'
            )


def unique(*columns: str, action: Action = "fail", name: str | None = None) -> TableRule[Any]:
    """No two rows have the same values in these columns. A row with a null there passes."""
    is_text = all(isinstance(it, str) and it for it in columns)
    if not (columns and is_text and len({it.lower() for it in columns}) == len(columns)):
        raise DeclarationError(
            f'lh.unique takes the names of columns, each once, as in lh.unique("order_id", '
            f'"line"), but got {list(columns)}.'
        )
    meaning = f"no two rows have the same {' and '.join(columns)}"
    return TableRule(
        name or rule_name("unique", *columns), "unique", Keys(columns), action, meaning
    )


def rule_name(*words: str) -> str:
    """The words as a rule's name. One that loses something gets a digest, to stay distinct."""
    whole = "_".join(words)
    plain = re.sub(r"[^A-Za-z0-9_]+", "_", whole)[:128]
    return plain if plain == whole else f"{plain[:119]}_{zlib.crc32(whole.encode()):08x}"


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


def _check_name(function: str, name: object) -> None:
    """Dagster's rule for the name of a check."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_]{1,128}", name):
        raise DeclarationError(
            f"lh.{function}: {name!r} cannot name a rule. Use letters, digits and "
            'underscores, as in "amount_is_positive".'
        )


def checked_rules(table: str, given: object, *, is_view: bool) -> dict[str, Any]:
    """A dataset's `expect` and `table_rules`."""
    rules: dict[str, Expectation | TableRule[Any]] = {}
    for rule in given if isinstance(given, Iterable) else () if given is None else (given,):
        if not isinstance(rule, Expectation | TableRule):
            raise DeclarationError(
                f"{table}: expect takes lh.warn, lh.drop, lh.quarantine, lh.fail, lh.unique and "
                'lh.references, as in expect=[lh.drop("has_id", pl.col("id").is_not_null())].'
            )
        if rule.name in rules:
            raise DeclarationError(f'{table}: two rules are named "{rule.name}". Rename one.')
        if isinstance(rule, TableRule) and rule.action in ("drop", "quarantine"):
            rules[rule.name] = _removing(table, rule, is_view=is_view)
        else:
            rules[rule.name] = rule
    return {
        "expect": tuple(it for it in rules.values() if isinstance(it, Expectation)),
        "table_rules": tuple(it for it in rules.values() if isinstance(it, TableRule)),
    }


def _removing(table: str, rule: TableRule[Any], *, is_view: bool) -> Expectation:
    """Only a view can take back a row that it has kept, or bring back one that it left out."""
    if rule.kind == "unique" and is_view:
        columns = [pl.col(it) for it in rule.keys.names]
        has_null = pl.any_horizontal(it.is_null() for it in columns)
        return Expectation(rule.name, (pl.len().over(columns) == 1) | has_null, rule.action)
    if rule.kind == "unique":
        cause = "which rows stay would depend on how they fell into batches"
        instead = "put it on a view of this table, or keep one row a key with write=lh.Upsert"
    else:
        cause = "a row that it left out would not come back when its parent arrives"
        instead = 'in a view, take the parent as an input and join it with how="semi"'
    raise DeclarationError(
        f'{table}: lh.{rule.kind} cannot have action="{rule.action}" here, since {cause}. Use '
        f'"fail" or "warn". To leave such rows out, {instead}.'
    )
