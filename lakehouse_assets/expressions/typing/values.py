"""A compiled expression, which is DuckDB's SQL and Spark's type, and how literals become one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import polars as pl

from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.types import Type

_NAME = r"lh\d+_"
# Text and quoted names are matched first, so that what they hold is never taken for a column.
_COLUMN = re.compile(rf"""'[^']*'|"[^"]*"|\b({_NAME})(?!\w)""")
_INFIX = {"and": "AND", "or": "OR", "<=>": "IS NOT DISTINCT FROM"}


@dataclass(frozen=True)
class Value:
    sql: str
    dtype: Type
    literal: Any = None
    """The Python value, if the expression is a literal or a parameter."""
    origin: tuple[Any, str] | None = field(default=None, compare=False)
    """The scan and column that the value comes from, if a filter on it may skip files."""
    op: str = field(default="", compare=False)
    """The outermost operator or function of `sql`, if known. `sql` alone has the meaning."""
    args: tuple["Value", ...] = field(default=(), compare=False, repr=False)
    over: "Over | None" = field(default=None, compare=False, repr=False)
    """The modifiers, if this is a call of an aggregate or a window function."""

    def described(self, op: str, *args: "Value") -> "Value":
        return replace(self, op=op, args=args)


@dataclass(frozen=True)
class Window:
    partition: tuple[Value, ...] = ()
    order: str = ""
    frame: str = ""

    @property
    def sql(self) -> str:
        keys = ", ".join(key.sql for key in self.partition)
        parts = (keys and f"PARTITION BY {keys}", self.order and f"ORDER BY {self.order}")
        return " ".join(part for part in (*parts, self.frame) if part)


@dataclass(frozen=True)
class Over:
    """The modifiers of an aggregate call: DISTINCT, IGNORE NULLS, FILTER and OVER."""

    is_distinct: bool = False
    skips_nulls: bool = False
    filters: tuple[Value, ...] = ()
    window: Window | None = None
    order: str = ""
    """The keys of WITHIN GROUP."""

    def call(self, name: str, *values: Value, inside: str = "") -> str:
        arguments = ", ".join(value.sql for value in values)
        sql = f"{name}({'DISTINCT ' if self.is_distinct else ''}{arguments}{inside})"
        if self.filters:
            sql += f" FILTER (WHERE {' AND '.join(each.sql for each in self.filters)})"
        return sql if self.window is None else f"{sql} OVER ({self.window.sql})"

    def without_nulls(self, value: Value) -> "Over":
        known = operation("not", [operation("is null", [value])])
        return replace(self, filters=(*self.filters, known))


NULL = Value("NULL", types.NULL)


def operation(op: str, args: Sequence[Value]) -> Value:
    """A condition: "and", "or", "not", "is null", "in", or a comparison of values of one type."""
    if op in ("and", "or"):
        args = [part for each in args for part in (each.args if each.op == op else [each])]
        if len(args) == 1:
            return args[0]
    first, *rest = (each.sql for each in args)
    if op == "in":
        sql = f"{first} IN ({', '.join(rest)})"
    elif op in ("not", "is null"):
        sql = f"NOT {first}" if op == "not" else f"{first} IS NULL"
    else:
        sql = f" {_INFIX.get(op, op)} ".join([first, *rest])
    return Value(f"({sql})", types.BOOLEAN, op=op, args=tuple(args))


def conjuncts(value: Value) -> list[Value]:
    return list(value.args) if value.op == "and" else [value]


def is_column(value: Value) -> bool:
    return re.fullmatch(_NAME, value.sql) is not None


def columns_of(value: Value) -> list[str]:
    """The generated names that a value reads, in the order of their first use."""
    return [name for name in dict.fromkeys(_COLUMN.findall(value.sql)) if name]


def substituted(value: Value, columns: Mapping[str, Value]) -> Value:
    """Put values in the place of these columns, or of the expressions that have this SQL."""
    longer = sorted((sql for sql in columns if not re.fullmatch(_NAME, sql)), key=len, reverse=True)
    pattern = "".join(rf"(?<!\w){re.escape(sql)}|" for sql in longer) + _COLUMN.pattern

    def written(sql: str) -> str:
        return re.sub(pattern, lambda it: columns[it[0]].sql if it[0] in columns else it[0], sql)

    def each(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(substituted(part, columns) for part in values)

    if value.sql in columns:
        return columns[value.sql]
    if (sql := written(value.sql)) == value.sql:
        return value
    over = value.over and replace(value.over, filters=each(value.over.filters))
    if over and (window := over.window):
        over = replace(
            over, window=Window(each(window.partition), written(window.order), window.frame)
        )
    found = replace(value, sql=sql, args=each(value.args), over=over)
    if longer and not over and any(n not in sql for it in found.args for n in columns_of(it)):
        return replace(found, op="", args=())  # What was replaced is none of the arguments.
    return found


def typed(sql: str, dtype: Type) -> Value:
    """Cast SQL to Spark's result type, which often differs from DuckDB's."""
    if dtype == types.NULL:
        return NULL
    return Value(f"CAST({sql} AS {types.engine_name(dtype)})", dtype)


def text_sql(text: str) -> str:
    inside = text.replace("'", "''").replace("\0", "' || chr(0) || '")
    return f"CAST('{inside}' AS VARCHAR)"


def text(value: str) -> Value:
    return Value(text_sql(value), types.STRING, value)


def number(written: str) -> Value:
    if not re.fullmatch(r"-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", written):
        raise SqlError(f"{written} is not a number.")
    value: Any = Decimal(written)
    if "e" in written.lower():
        value, dtype = float(written), types.DOUBLE
    elif "." in written:
        dtype = decimal_type(value)
    else:
        value, dtype = int(written), integer_type(int(written))
    return Value(f"CAST('{written}' AS {types.engine_name(dtype)})", dtype, value)


def integer_type(value: int) -> Type:
    if -(2**31) <= value < 2**31:
        return types.INT
    return types.BIGINT if -(2**63) <= value < 2**63 else decimal_type(Decimal(value))


def decimal_type(value: Decimal) -> Type:
    _, digits, exponent = value.as_tuple()
    if isinstance(exponent, str) or max(len(digits) + max(exponent, 0), -exponent) > 38:
        raise SqlError("A decimal is a number of at most 38 digits.")
    return pl.Decimal(max(len(digits) + max(exponent, 0), -exponent), max(-exponent, 0))


def error_sql(message: str, *details: str) -> str:
    """SQL that raises `message` when evaluated, followed by the SQL expressions in `details`."""
    return f"error(concat({', '.join([text_sql(message), *details])}))"


def bind_once(sql: str, body: str) -> str:
    """SQL for `body` with `v` bound to `sql`. Repeating `sql` would bloat it, and redraw rand()."""
    return f"list_transform([{sql}], lambda v: {body})[1]"
