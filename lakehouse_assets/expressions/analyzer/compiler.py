"""The base class for compiling Spark SQL expressions into DuckDB's SQL.

Names and types are resolved by Spark's rules. DuckDB gets SQL with generated column names and
explicit casts, so that its own rules never apply.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal

from sqlglot import exp

from lakehouse_assets.expressions.engine import Engine
from lakehouse_assets.expressions.errors import SqlError, start_of, unsupported
from lakehouse_assets.expressions.functions.scalar import boolean
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.casts import cast
from lakehouse_assets.expressions.typing.scope import Field, Scope
from lakehouse_assets.expressions.typing.types import Type
from lakehouse_assets.expressions.typing.values import Value, typed

SubqueryKind = Literal["scalar", "exists", "in"]


class ExpressionCompiler(ABC):
    """What compiling any node can call on. Subclasses add subqueries and parameters."""

    def __init__(self, engine: Engine, now_ms: Callable[[], int]) -> None:
        self.engine, self._now_ms = engine, now_ms

    @cached_property
    def now(self) -> Value:
        return typed(f"make_timestamp({self._now_ms() * 1000})", types.TIMESTAMP)

    @cached_property
    def today(self) -> Value:
        return cast(self.now, types.DATE)

    def aggregated(self, call: Value, scope: Scope) -> Value:
        """What stands for a call of an aggregate or a window function in its expression."""
        return call

    @abstractmethod
    def value(self, node: exp.Expr, scope: Scope) -> Value:
        """Compile one expression. `operations.ScalarCompiler` implements this."""

    def condition(self, node: exp.Expr, scope: Scope) -> Value:
        value = self.value(node, scope)
        try:
            return boolean(value)
        except SqlError as error:
            raise SqlError(str(error), start_of(node)) from None

    def subquery(
        self, kind: SubqueryKind, node: exp.Expr, scope: Scope, operands: Sequence[Value] = ()
    ) -> Value:
        """A query that stands for a value. `operands` are what comes before IN."""
        raise unsupported("A subquery here", node)

    def current(self, what: str) -> Value:
        """The name of the session's "catalog" or "schema"."""
        raise unsupported(f"The current {what} here", advice="Only a statement has one.")

    def parameter(self, name: str) -> Value:
        raise unsupported("A parameter here")

    def new_field(self, name: str, dtype: Type, origin: tuple[Any, str] | None = None) -> Field:
        return Field(name, Value(self.engine.new_name(name), types.sql_type(dtype), origin=origin))
