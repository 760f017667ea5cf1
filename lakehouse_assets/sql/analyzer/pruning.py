"""Derives Polars filters for file skipping from a WHERE clause."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
from sqlglot import exp

from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.functions.scalar import is_random
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.scope import Scope
from lakehouse_assets.sql.analyzer.clauses.analyzer import Analyzer
from lakehouse_assets.sql.analyzer.scans import Scan, balanced_tree

_Compare = Callable[[Any, Any], Any]
_OPERATORS: dict[type, tuple[_Compare, _Compare]] = {
    exp.EQ: (operator.eq, operator.eq),
    exp.NEQ: (operator.ne, operator.ne),
    exp.LT: (operator.lt, operator.gt),
    exp.LTE: (operator.le, operator.ge),
    exp.GT: (operator.gt, operator.lt),
    exp.GTE: (operator.ge, operator.le),
}


@dataclass(frozen=True)
class Filter:
    """A Polars filter on one scan, exactly equivalent to a part of the clause."""

    scan: Scan
    where: pl.Expr


def conjuncts(node: exp.Expr) -> Iterator[exp.Expr]:
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if isinstance(node, exp.Paren):
            waiting.append(node.this)
        elif isinstance(node, exp.And):
            waiting += [node.expression, node.this]
        else:
            yield node


def prune(compiler: Analyzer, condition: exp.Expr, scope: Scope) -> bool:
    """Push what can be translated of a condition down to its scans. True if that is all of it."""
    filters = _Filters(compiler, Scope(scope.fields))
    found = [filters.of(part) for part in conjuncts(condition)]
    for each in filter(None, found):
        each.scan.filters.append(each.where)
    return all(found)


def keeps_order(column: types.Type, compared_as: types.Type) -> bool:
    """Whether comparing in the wider type is the same as comparing in the column's own."""
    if column.is_decimal() and compared_as.is_decimal():
        return bool(compared_as.scale >= column.scale)
    if column.is_integer() or column.is_decimal():
        return bool(compared_as.is_integer() or compared_as.is_decimal())
    return bool(types.sql_type(column) == compared_as and not column.is_nested())


def cast_exactly(values: pl.Series, dtype: types.Type) -> pl.Series:
    """Cast values to a column's type, with null for those that it cannot hold exactly."""
    narrowed = values.cast(dtype, strict=False)
    same = narrowed.cast(values.dtype, strict=False) == values
    return pl.select(pl.when(same).then(narrowed)).to_series()


@dataclass(frozen=True)
class _Filters:
    compiler: Analyzer
    scope: Scope

    def of(self, node: exp.Expr) -> Filter | None:
        match node:
            case exp.Paren():
                return self.of(node.this)
            case exp.And() | exp.Or():
                join = operator.and_ if isinstance(node, exp.And) else operator.or_
                return _joined(join, [self.of(part) for part in node.flatten()])
            case exp.Is() if isinstance(node.expression, exp.Null) and not node.args.get("negate"):
                column = self._column(node.this)
                if column and not column[0].is_padded:
                    return Filter(column[0], pl.col(column[1]).is_null())
            case exp.Not(this=exp.Is(expression=exp.Null()) as test) if not test.args.get("negate"):
                if column := self._column(test.this):
                    return Filter(column[0], pl.col(column[1]).is_not_null())
            case exp.In() if node.expressions:
                return self._compared(node.this, node.expressions, None)
            case exp.Between():
                low = self._compared(node.this, [node.args["low"]], operator.ge)
                high = self._compared(node.this, [node.args["high"]], operator.le)
                return _joined(operator.and_, [low, high])
            case exp.Column():
                return self._compared(node, [exp.true()], operator.eq)
            case _ if type(node) in _OPERATORS:
                forward, mirrored = _OPERATORS[type(node)]
                found = self._compared(node.this, [node.expression], forward)
                return found or self._compared(node.expression, [node.this], mirrored)
        return None

    def _column(self, node: exp.Expr) -> tuple[Scan, str] | None:
        if not isinstance(node, exp.Column):
            return None
        try:
            value = self.scope.find([part.name for part in node.parts])
        except SqlError:
            return None  # It starts with an outer table's name, which a column here has too.
        return value.origin if value else None

    def _compared(
        self, node: exp.Expr, others: list[exp.Expr], compare: _Compare | None
    ) -> Filter | None:
        column = self._column(node)
        varies = any(each.find(exp.Column, exp.Query) or is_random(each) for each in others)
        if column is None or varies:
            return None
        (scan, name), compiler = column, self.compiler
        dtype = scan.snapshot.metadata.schema[name]
        listed = exp.In(this=node.copy(), expressions=[each.copy() for each in others])
        constants = compiler.value(listed, self.scope).args[1:]  # As the dialect casts them.
        if not constants or not keeps_order(dtype, constants[0].dtype):
            return None
        try:
            values = cast_exactly(compiler.constants(constants), dtype)
        except LakehouseError:
            return None  # The engine will report it, if a row is concerned.
        if values.has_nulls():
            return None
        if compare is None:
            return Filter(scan, pl.col(name).is_in(values.implode()))
        constant = pl.lit(values.to_physical().item()).cast(dtype) if dtype.is_temporal() else None
        value = pl.lit(values.item(), dtype) if constant is None else constant
        return Filter(scan, compare(pl.col(name), value))


def _joined(join: _Compare, parts: list[Filter | None]) -> Filter | None:
    found = [part for part in parts if part]
    if len(found) < len(parts) or any(part.scan is not found[0].scan for part in found):
        return None
    return Filter(found[0].scan, balanced_tree(join, [part.where for part in found]))
