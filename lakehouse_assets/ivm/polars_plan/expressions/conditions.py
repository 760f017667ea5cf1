"""Parses a Polars filter into tests on single columns, for file skipping."""

from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.ivm.polars_plan.expressions.columns import columns_read, resolved
from lakehouse_assets.ivm.polars_plan.expressions.dependence import Dependence
from lakehouse_assets.ivm.polars_plan.format.codec import Raw, decode_expression, encode_expression
from lakehouse_assets.ivm.polars_plan.format.unreadable import reading


@dataclass(frozen=True, eq=False)
class Comparison:
    column: str
    operator: str
    value: pl.Expr


@dataclass(frozen=True, eq=False)
class OneOf:
    column: str
    values: pl.Series


@dataclass(frozen=True)
class IsNull:
    column: str
    negated: bool


@dataclass(frozen=True)
class AllOf:
    parts: tuple["Condition", ...]


@dataclass(frozen=True)
class AnyOf:
    parts: tuple["Condition", ...]


Test = Comparison | OneOf | IsNull


@dataclass(frozen=True, eq=False)
class Condition:
    expression: pl.Expr
    columns: frozenset[str] = frozenset()
    """The columns that it reads. Empty unless it is known to be row-wise."""
    test: Test | AllOf | AnyOf | None = None
    """A test that every row passes for which the expression is true."""


_OPERATORS = {"Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">=", "Eq": "=="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}


def read_condition(where: pl.Expr, schema: pl.Schema) -> Condition:
    with suppress(Unprovable), reading("a condition"):
        raw = resolved(decode_expression(where), schema)
        if Dependence.is_row_wise(raw, schema):
            return _condition(raw, schema)
    return Condition(where)


def _condition(raw: Raw, schema: pl.Schema) -> Condition:
    return Condition(
        encode_expression(raw), frozenset(columns_read(raw, schema)), _test(raw, schema)
    )


def _test(raw: Raw, schema: pl.Schema) -> Test | AllOf | AnyOf | None:
    def is_constant(part: Raw) -> bool:
        return not columns_read(part, schema)

    match raw:
        case {"BinaryExpr": {"left": left, "op": "And" | "LogicalAnd", "right": right}}:
            return AllOf((_condition(left, schema), _condition(right, schema)))
        case {"BinaryExpr": {"left": left, "op": "Or" | "LogicalOr", "right": right}}:
            return AnyOf((_condition(left, schema), _condition(right, schema)))
        case {"BinaryExpr": {"left": {"Column": name}, "op": op, "right": value}} if (
            op in _OPERATORS and is_constant(value)
        ):
            return Comparison(name, _OPERATORS[op], encode_expression(value))
        case {"BinaryExpr": {"left": value, "op": op, "right": {"Column": name}}} if (
            op in _OPERATORS and is_constant(value)
        ):
            return Comparison(name, _MIRRORED[_OPERATORS[op]], encode_expression(value))
        case {"Function": {"input": [{"Column": name}, *rest], "function": {"Boolean": test}}} if (
            all(map(is_constant, rest))
        ):
            return _function_test(name, test, rest, schema)
    return None


def _function_test(name: str, test: Raw, rest: list[Raw], schema: pl.Schema) -> Test | AllOf | None:
    match test:
        case "IsNull" | "IsNotNull":
            return IsNull(name, negated=test == "IsNotNull")
        case {"IsBetween": _}:
            sides = (
                {"BinaryExpr": {"left": {"Column": name}, "op": op, "right": bound}}
                for op, bound in zip(("GtEq", "LtEq"), rest, strict=True)
            )
            return AllOf(tuple(_condition(side, schema) for side in sides))
        case {"IsIn": _}:
            values, dtype = pl.select(encode_expression(rest[0])).to_series(), schema[name]
            values = values.explode() if values.dtype.is_nested() else values
            if values.dtype == dtype or (values.dtype.is_integer() and dtype.is_integer()):
                return OneOf(name, values.cast(dtype, strict=False))
    return None
