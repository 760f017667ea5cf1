"""An expression in DuckDB's dialect with its names resolved, and the `Value` that it becomes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from zlib import crc32

import polars as pl
from duckdb.sqltypes import DuckDBPyType

from lakehouse_assets.expressions.duckdb_dialect.binding import column_type, is_exact, type_of
from lakehouse_assets.expressions.errors import SqlError, unsupported
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.casts import is_lossless
from lakehouse_assets.expressions.typing.types import Type
from lakehouse_assets.expressions.typing.values import (
    NULL,
    Value,
    bind_once,
    error_sql,
    operation,
    typed,
)

_DAY = 86_400_000_000
_INTERVAL = f"(to_days(CAST({{0}} // {_DAY} AS INTEGER)) + to_microseconds({{0}} % {_DAY}))"
_NO_INTERVAL = error_sql(
    "A column holds an interval only as days and less than a day. This is ", "v"
)
_OF_ONE_TYPE = ("=", "<>", "<", "<=", ">", ">=", "<=>", "in", "coalesce", "greatest", "least")


@dataclass(frozen=True)
class Term:
    sql: str
    probe: str
    """The same SQL over a column of each type in `kinds`, which DuckDB binds to find its type."""
    kinds: frozenset[str] = frozenset()
    op: str = ""
    """The operation as the lowering knows it, if that means the same in both dialects."""
    args: tuple["Term", ...] = ()
    value: Value | None = None
    """What it stands for, if that has been compiled: a column, an aggregate or a subquery."""
    literal: Any = None

    @property
    def bound(self) -> DuckDBPyType:
        # Beside a bare column, an aggregate that a macro hides is an error.
        return self._bound(", one")

    @property
    def bound_as_call(self) -> DuckDBPyType:
        return self._bound("")

    def _bound(self, beside: str) -> DuckDBPyType:
        columns = "".join(f", CAST(NULL AS {it}) AS {_column(it)}" for it in sorted(self.kinds))
        return type_of(f"SELECT {self.probe}{beside} FROM (SELECT 1 AS one{columns})")


def word(sql: str, literal: Any = None) -> Term:
    """SQL that reads no column. DuckDB fits a literal's type to its place, so it stays bare."""
    return Term(sql, sql, literal=literal)


def term(template: str, *args: Term, op: str = "") -> Term:
    sql = template.format(*(each.sql for each in args))
    probe = template.format(*(each.probe for each in args))
    return Term(sql, probe, frozenset().union(*(each.kinds for each in args)), op, args)


def joined(parts: Sequence[Term], between: str = ", ") -> Term:
    return term(between.join(["{}"] * len(parts)), *parts)


def standing_for(value: Value) -> Term:
    if value.dtype == types.NULL:
        return replace(word("NULL"), value=value)
    kind = types.engine_name(value.dtype)
    found = Term(value.sql, _column(kind), frozenset([kind]))
    if value.dtype == types.HUGEINT:
        found = term("CAST({} AS HUGEINT)", found)  # Polars holds it as a decimal.
    return replace(term(_INTERVAL, found) if value.dtype == pl.Duration else found, value=value)


def as_value(given: Term) -> Value:
    """The term in a type that a column can have."""
    return given.value or exact(given) or in_column(given.sql, given.bound)


def in_column(sql: str, bound: DuckDBPyType) -> Value:
    if bound.id == "interval":
        micros = "epoch_us(v)"
        is_kept = (
            f"CAST(v AS VARCHAR) IS NOT DISTINCT FROM CAST({_INTERVAL.format(micros)} AS VARCHAR)"
        )
        return typed(bind_once(sql, f"if({is_kept}, {micros}, {_NO_INTERVAL})"), types.SECONDS)
    if (dtype := column_type(bound)) is None:
        raise unsupported(f"A column of the type {bound}", advice="Cast it.")
    # The SQL of a key of GROUP BY must be found as it is in the expressions that use it.
    is_same = str(bound) == str(DuckDBPyType(types.engine_name(dtype)))
    return Value(sql, dtype) if is_same else typed(sql, dtype)


def united_type(dtypes: Sequence[Type]) -> Type:
    """The type of a column of a set operation whose sides have these types."""
    known = [each for each in dict.fromkeys(dtypes) if each != types.NULL]
    if len(known) < 2:
        return known[0] if known else types.NULL
    if pl.Duration in known:
        raise SqlError("An interval and another type have no common type. Cast one.")
    nulls = (f"SELECT CAST(NULL AS {types.engine_name(each)})" for each in known)
    return in_column("NULL", type_of(" UNION ALL ".join(nulls))).dtype


def converted(value: Value, dtype: Type) -> Value:
    """DuckDB's cast of a value."""
    if value.dtype == dtype:
        return value
    found = typed(standing_for(value).sql, dtype)
    return found.described("cast", value) if _is_shared(value.dtype, dtype) else found


def _is_shared(source: Type, target: Type) -> bool:
    """Whether the cast is the same in both dialects."""
    if source.is_numeric() and not source.is_float() and target.is_numeric():
        return bool(source.is_integer() or not target.is_integer())
    return is_lossless(source, target) or (types.is_moment(source) and types.is_moment(target))


def _column(kind: str) -> str:
    return f"of_{crc32(kind.encode())}"


def exact(given: Term) -> Value | None:
    """The term's value and what it is made of, if its type is plain and stays what it is."""
    if given.value:
        return None if given.value.dtype == pl.Duration else given.value
    if given.sql == "NULL":
        return NULL
    if given.op in ("and", "or", "not"):  # Binding a long chain again for each link is slow.
        tests = [converted(as_value(each), types.BOOLEAN) for each in given.args]
        return replace(operation(given.op, tests), sql=given.sql)
    if given.op == "between":
        subject, low, high = given.args
        sides = (
            term(f"({{}} {op} {{}})", subject, it, op=op) for op, it in ((">=", low), ("<=", high))
        )
        return exact(replace(given, op="and", args=tuple(sides)))
    if not is_exact(bound := given.bound):
        return None
    dtype = column_type(bound)
    if given.literal is not None:
        return replace(typed(given.sql, dtype), literal=given.literal)
    found = Value(given.sql, dtype)
    args = [value for each in given.args if (value := exact(each))] if given.op else []
    if not args or len(args) < len(given.args):
        return found
    if given.op == "cast":
        return found.described("cast", *args) if _is_shared(args[0].dtype, dtype) else found
    if given.op == "case":
        last = len(args) - 1
        args = [
            converted(it, dtype if n % 2 or n == last else types.BOOLEAN)
            for n, it in enumerate(args)
        ]
    if given.op in _OF_ONE_TYPE:
        args = _of_one_type(given.args, args)
    return found.described(given.op, *args) if args else found


def _of_one_type(given: Sequence[Term], values: Sequence[Value]) -> list[Value]:
    """The values as DuckDB casts them to compare them. Empty, where its rule may be another."""
    pairs = zip(given, values, strict=True)
    own = {it.dtype for term, it in pairs if not isinstance(term.literal, str)} - {types.NULL}
    own = own or {types.STRING}
    if len(own) == 1:
        (dtype,) = own
    elif all(each.is_numeric() for each in own) or all(map(types.is_moment, own)):
        dtype = column_type(term("coalesce({})", joined(given)).bound)
    else:
        return []
    pairs = zip(given, values, strict=True)
    columns = [it.dtype for term, it in pairs if term.literal is None and it.dtype != dtype]
    has_text = any(isinstance(term.literal, str) for term in given)
    if dtype.is_nested() or (dtype.is_numeric() and has_text):
        return []
    is_widest = dtype.is_decimal() and dtype.precision == 38
    if is_widest and not all(is_lossless(each, dtype) for each in columns):
        return []
    return [converted(each, dtype) for each in values]
