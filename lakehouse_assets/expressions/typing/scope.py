"""Name resolution: the columns and tables that an expression can refer to, ignoring case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl
from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError, suggest
from lakehouse_assets.expressions.typing.casts import field_of
from lakehouse_assets.expressions.typing.types import spark_name
from lakehouse_assets.expressions.typing.values import Value, text_sql, typed


@dataclass(frozen=True)
class Field:
    name: str
    value: Value
    table: tuple[str, ...] = ()
    """Its qualifier, in lower case: an alias, or a schema and a table."""
    is_merged: bool = False
    """A join's USING merged it with another column, so only a qualified name reaches it."""

    def is_in(self, qualifier: Sequence[str]) -> bool:
        if not qualifier:
            return not self.is_merged
        return self.table[-len(qualifier) :] == tuple(part.lower() for part in qualifier)


@dataclass(frozen=True)
class Relation:
    sql: str
    """A query whose columns are the fields."""
    fields: Sequence[Field]


@dataclass(frozen=True, eq=False)
class CommonTable:
    """A query of a WITH clause, or a temporary view."""

    query: exp.Expr
    columns: Sequence[str]
    scope: "Scope"


@dataclass(frozen=True)
class Scope:
    fields: Sequence[Field] = ()
    outer: "Scope | None" = None
    """The enclosing scope, for names that are not found here."""
    tables: Mapping[str, CommonTable] = field(default_factory=dict)
    windows: Mapping[str, exp.Expr] = field(default_factory=dict)
    rows: "Scope | None" = None
    """The scope of an aggregate's arguments, if it differs from this one."""
    schema: str | None = None
    """In a view, the schema that was current when the view was created."""

    def within(self, fields: Sequence[Field]) -> "Scope":
        """A nested scope, whose fields hide this one's."""
        return replace(self, fields=fields, outer=self)

    def find(self, parts: Sequence[str], at: exp.Expr | int | None = None) -> Value | None:
        """Look up a dotted name as Spark does: longest qualifier first, then struct fields."""
        for length in range(min(len(parts), 4) - 1, -1, -1):
            name, qualifier = parts[length].lower(), parts[:length]
            found = [f for f in self.fields if f.name.lower() == name and f.is_in(qualifier)]
            if len({each.value.sql for each in found}) > 1:
                choices = " or ".join(".".join([*each.table[-1:], each.name]) for each in found)
                raise SqlError(f'"{".".join(parts)}" is ambiguous: it could be {choices}.', at)
            if found:
                value = found[0].value
                # An outer query's table may have the name of a column here.
                is_hiding = parts[length + 1 :] and not value.dtype.is_nested()
                if is_hiding and self.outer and (outer := self.outer.find(parts, at)):
                    return outer
                for part in parts[length + 1 :]:
                    value = member(value, part, at)
                return value
        return self.outer.find(parts, at) if self.outer else None

    def resolve(self, parts: Sequence[str], at: exp.Expr | int | None = None) -> Value:
        if (value := self.find(parts, at)) is not None:
            return value
        fields = self.visible()
        names = [".".join([*f.table[-1:], f.name]) if parts[1:] else f.name for f in fields]
        tables = dict.fromkeys(".".join(each.table) for each in fields if each.table)
        place, name = f" in {' or '.join(tables)}" if tables else "", ".".join(parts)
        raise SqlError(f'There is no column "{name}"{place}. {suggest(name, names, "columns")}', at)

    def visible(self) -> list[Field]:
        return [*self.fields, *(self.outer.visible() if self.outer else ())]


def member(value: Value, name: str, at: exp.Expr | int | None = None) -> Value:
    dtype = value.dtype
    if isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct):
        each = member(Value("e", dtype.inner), name, at)
        return Value(f"list_transform({value.sql}, lambda e: {each.sql})", pl.List(each.dtype))
    if isinstance(dtype, pl.Map) and dtype.key == pl.String:
        return typed(f"map_extract_value({value.sql}, {text_sql(name)})", dtype.value)
    if not isinstance(dtype, pl.Struct):
        raise SqlError(f'{spark_name(dtype)} is not a struct, so it has no field "{name}".', at)
    if len(alike := [it.name for it in dtype.fields if it.name.lower() == name.lower()]) > 1:
        raise SqlError(f'The field "{name}" is ambiguous: it could be {" or ".join(alike)}.', at)
    return field_of(value, match_name(name, list(dtype.to_schema()), "field", at))


def match_name(name: str, known: Sequence[str], kind: str, at: exp.Expr | int | None = None) -> str:
    """Find `name` among `known`, ignoring case, or raise with a suggestion."""
    for each in known:
        if each.lower() == name.lower():
            return each
    raise SqlError(f'There is no {kind} "{name}". {suggest(name, known, kind + "s")}', at)
