"""Compiles one SELECT."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl
from sqlglot import exp

from lakehouse_assets.expressions.analyzer.calls import is_aggregated
from lakehouse_assets.expressions.analyzer.windows import sort_key
from lakehouse_assets.expressions.errors import SqlError, allow_only, suggest, unsupported
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.scope import Field, Relation, Scope, member
from lakehouse_assets.expressions.typing.values import Value
from lakehouse_assets.sql.analyzer.compiler import Compiler
from lakehouse_assets.sql.analyzer.joins import from_clause
from lakehouse_assets.sql.analyzer.labels import label
from lakehouse_assets.sql.analyzer.pruning import prune
from lakehouse_assets.sql.analyzer.table_functions import exploded, is_explode

ORDER_AND_LIMIT = ("order", "limit", "offset")
_CLAUSES = ("with_", "expressions", "distinct", "from_", "joins", "laterals", "where", "windows")
_OF_MANY_ROWS = ("group", "having", "qualify", "limit", "offset")


@dataclass(frozen=True)
class _Column:
    field: Field
    is_aggregated: bool = False


def select(compiler: "Compiler", node: exp.Expr, outer: Scope) -> Relation:
    allow_only(node, *_CLAUSES, *_OF_MANY_ROWS, "order")
    source = from_clause(compiler, node, outer)
    windows = {window.name: window for window in node.args.get("windows") or ()}
    scope = replace(outer.within(source.fields), windows=windows, rows=None)
    sql = f" FROM {source.sql}" if source.sql else ""
    if where := node.args.get("where"):
        sql += f" WHERE {compiler.condition(where.this, scope).sql}"
        prune(compiler, where.this, scope)
    columns = _columns(compiler, node, scope)
    chosen = [column.field for column in columns]
    # Outside an aggregate's arguments, the later clauses see the result's names too.
    result_first = replace(scope.within(chosen), rows=_with_aliases(scope, chosen))
    keys: list[Value] = []
    if group := node.args.get("group"):
        sql += _group_by(compiler, group, columns, _with_aliases(scope, chosen), keys)
    # Of no rows, the engine still makes a ROLLUP's total, or a group whose key is a constant.
    tests = ["count(*) > 0"] if keys else []
    if having := node.args.get("having"):
        grouped = [field for field in source.fields if field.value in keys]
        tests.append(compiler.condition(having.this, result_first.within(grouped)).sql)
    if tests:
        sql += f" HAVING {' AND '.join(tests)}"
    if qualify := node.args.get("qualify"):
        sql += f" QUALIFY {compiler.condition(qualify.this, _with_aliases(scope, chosen)).sql}"
    # A filter further out may skip files only if each row here stands for itself.
    is_plain = not any(node.args.get(key) for key in _OF_MANY_ROWS)
    is_plain = is_plain and not any(column.is_aggregated for column in columns)
    fields = [
        compiler.new_field(each.name, each.value.dtype, each.value.origin if is_plain else None)
        for each in chosen
    ]
    names = {old.value.sql: new.value.sql for old, new in zip(chosen, fields, strict=True)}
    if distinct := node.args.get("distinct"):
        allow_only(distinct)
    sql += order_and_limit(compiler, node, chosen, result_first, names)
    listed = (
        f"{old.value.sql} AS {new.value.sql}" for old, new in zip(chosen, fields, strict=True)
    )
    return Relation(f"SELECT {'DISTINCT ' if distinct else ''}{', '.join(listed)}{sql}", fields)


def order_and_limit(
    compiler: "Compiler",
    node: exp.Expr,
    result: Sequence[Field],
    scope: Scope,
    names: dict[str, str] | None = None,
) -> str:
    """Compile ORDER BY, LIMIT and OFFSET. `names` maps expressions to the result's columns."""
    sql, keys = "", []
    if order := node.args.get("order"):
        allow_only(order, "expressions")
        for key in order.expressions:
            if _is_all(key.this):
                values = [field.value for field in result]
            else:
                values = [_by_ordinal(key.this, result) or compiler.value(key.this, scope)]
            if node.args.get("distinct") and names and values[0].sql not in names:
                raise unsupported("With DISTINCT, ordering by what is not in the result", key)
            values = [Value((names or {}).get(each.sql, each.sql), each.dtype) for each in values]
            keys += [sort_key(each, key) for each in values]
        sql = f" ORDER BY {', '.join(keys)}"
    for word in ("limit", "offset"):
        if (clause := node.args.get(word)) is None:
            continue
        allow_only(clause, "expression")
        if not _is_all(clause.expression):
            count = compiler.constant(clause.expression)
            if type(count) is not int or count < 0:
                raise SqlError(f"{word.upper()} takes a whole number, from 0 up.", clause)
            sql += f" {word.upper()} {count}"
    return sql


def _is_all(node: exp.Expr) -> bool:
    return isinstance(node, exp.Var) and node.name.upper() == "ALL"


def _with_aliases(scope: Scope, aliases: Sequence[Field]) -> Scope:
    """A scope that looks in the source's columns, then in `aliases`, then in outer queries."""
    return replace(scope, outer=(scope.outer or Scope()).within(aliases))


def _by_ordinal(node: exp.Expr, result: Sequence[Field]) -> Value | None:
    if not (isinstance(node, exp.Literal) and node.is_int):
        return None
    if not 1 <= int(node.name) <= len(result):
        raise SqlError(f"The result has no column {node.name}: it has {len(result)}.", node)
    return result[int(node.name) - 1].value


def _columns(compiler: "Compiler", node: exp.Expr, scope: Scope) -> list[_Column]:
    columns: list[_Column] = []
    aliases: list[Field] = []
    if sum(is_explode(each.unalias()) for each in node.expressions) > 1:
        raise unsupported("A second explode() in one SELECT", node, "Use LATERAL VIEW.")
    for each in node.expressions:
        inner, visible = each.unalias(), _with_aliases(scope, list(aliases))
        if isinstance(each, exp.Star) or (isinstance(each, exp.Column) and each.is_star):
            columns += [_Column(Field(field.name, field.value)) for field in _star(each, scope)]
        elif is_explode(inner):
            found = exploded(compiler, inner, visible)
            if isinstance(each, exp.Alias) and len(found) > 1:
                raise SqlError("This explode() gives two columns, so it takes no alias.", each)
            columns += [_Column(Field(each.alias or field.name, field.value)) for field in found]
        else:
            field = Field(label(each), compiler.value(inner, visible))
            columns.append(_Column(field, is_aggregated(inner)))
            aliases += [field] if isinstance(each, exp.Alias) else []
    return columns


def _star(node: exp.Expr, scope: Scope) -> Iterator[Field]:
    star, qualifier = node, []
    if isinstance(node, exp.Column):
        star, qualifier = node.this, [part.name for part in node.parts[:-1]]
    allow_only(star, "except_")
    fields = [field for field in scope.fields if field.is_in(qualifier)]
    if not fields and qualifier and (value := scope.find(qualifier, node)):
        names = value.dtype.to_schema() if isinstance(value.dtype, pl.Struct) else ()
        fields = [Field(name, member(value, name)) for name in names]
    if not fields:
        tables = {field.table[-1] for field in scope.fields if field.table}
        advice = suggest(".".join(qualifier), sorted(tables), "tables")
        raise SqlError(f"This * stands for no columns. {advice}", node)
    columns = star.args.get("except_") or ()
    if other := next((each for each in columns if not isinstance(each, exp.Column)), None):
        raise SqlError("Syntax error: EXCEPT takes the names of columns.", other)
    left_out = [Scope(fields).resolve([part.name for part in each.parts], each) for each in columns]
    if any(value not in [field.value for field in fields] for value in left_out):
        raise unsupported("EXCEPT of a struct's field", node)
    return (field for field in fields if field.value not in left_out)


def _group_by(
    compiler: "Compiler", group: exp.Expr, columns: list[_Column], scope: Scope, keys: list[Value]
) -> str:
    """Compile GROUP BY, and append each key to `keys`."""
    allow_only(group, "expressions", "all", "cube", "rollup", "grouping_sets")

    def listed(nodes: Sequence[exp.Expr]) -> str:
        return ", ".join(map(item, nodes))

    def item(node: exp.Expr) -> str:
        if isinstance(node, exp.Rollup | exp.Cube):
            return f"{node.key.upper()} ({listed(node.expressions)})"
        if isinstance(node, exp.GroupingSets):
            return f"GROUPING SETS ({listed(node.expressions)})"
        if isinstance(node, exp.Tuple):
            return f"({listed(node.expressions)})"
        place = _by_ordinal(node, [column.field for column in columns])
        keys.append(place or compiler.value(node, scope))
        return keys[-1].sql if keys[-1].dtype != types.NULL else "CAST(NULL AS INTEGER)"

    if group.args.get("all"):
        keys += [column.field.value for column in columns if not column.is_aggregated]
        return " GROUP BY ALL"
    if sets := group.args.get("grouping_sets"):
        if group.expressions:
            raise unsupported("GROUP BY with both columns and GROUPING SETS after them", group)
        return f" GROUP BY {listed(sets)}"
    if not group.expressions:
        raise SqlError("Syntax error: GROUP BY needs a column or an expression.", group.parent)
    for word in ("rollup", "cube"):
        if group.args.get(word):
            allow_only(group.args[word][0])
            return f" GROUP BY {word.upper()} ({listed(group.expressions)})"
    return f" GROUP BY {listed(group.expressions)}"
