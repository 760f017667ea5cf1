"""Analyzes one item of FROM: a table, a query of a WITH clause, a subquery or a function."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError, allow_only, start_of, unsupported
from lakehouse_assets.expressions.functions.scalar import is_random
from lakehouse_assets.expressions.parser.dialect import as_of_clause
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.scope import CommonTable, Relation, Scope, match_name
from lakehouse_assets.sql.analyzer.clauses.analyzer import Analyzer, Planned
from lakehouse_assets.sql.analyzer.clauses.generators import generator, is_generator
from lakehouse_assets.sql.analyzer.clauses.labels import distinct_labels
from lakehouse_assets.sql.analyzer.clauses.recursion import is_recursive, recursive_rows
from lakehouse_assets.sql.plan.nodes import Node, Range

_Rows = TypeVar("_Rows", Planned, Relation)


def source_of(analyzer: Analyzer, node: exp.Expr, scope: Scope, *handled: str) -> Planned:
    """`handled` names the node's arguments that the caller sees to."""
    if isinstance(node, exp.Anonymous):
        return _function_rows(analyzer, node, scope)
    if not isinstance(node, exp.Table):
        bare = type(node)()
        # Not through `set`, which would take the parts from their parent. A copy is slow.
        bare.args = {key: it for key, it in node.args.items() if key not in ("alias", *handled)}
        return aliased(analyzer.planned(bare, scope), node)
    if isinstance(node.this, exp.Anonymous):
        allow_only(node, "this", "alias", *handled)
        return aliased(_function_rows(analyzer, node.this, scope), node)
    allow_only(node, "this", "db", "catalog", "alias", "version", *handled)
    name, version = name_and_version(node)
    if len(name.parts) == 1 and (common := scope.tables.get(name.parts[0].lower())):
        return aliased(common_rows(analyzer, common, name, version), node)
    return aliased(analyzer.table(name, version, scope), node)


def table_name(table: exp.Table) -> Name:
    return name_and_version(table)[0]


def name_and_version(table: exp.Table) -> tuple[Name, exp.Expr | None]:
    """The version may also stand inside the quotes, as in delta.`path@v2`."""
    parts, version = [part.name for part in table.parts], table.args.get("version")
    path, _, suffix = parts[-1].rpartition("@")
    if path and not version and (clause := as_of_clause(suffix)):
        parts[-1], version = path, Words(f"t {clause}").relation().args["version"]
    return Name(tuple(parts), start_of(table)), version


def aliased(rows: Planned, node: exp.Expr) -> Planned:
    if not node.args.get("alias"):
        return rows
    return renamed(rows, node.alias_column_names, node).qualified((node.alias.lower(),))


def renamed(rows: _Rows, names: Sequence[str], at: exp.Expr | int | None) -> _Rows:
    if not names:
        return rows
    if len(names) != len(rows.fields):
        raise SqlError(f"{len(names)} name(s) for {len(rows.fields)} column(s).", at)
    pairs = zip(rows.fields, names, strict=True)
    return replace(rows, fields=[replace(field, name=name) for field, name in pairs])


def picked(rows: Planned, columns: Sequence[tuple[str, str]]) -> Planned:
    """A stored view's columns, by old and new name. `*` may bring more than at its creation."""
    given = dict(zip(distinct_labels([it.name for it in rows.fields]), rows.fields, strict=True))
    fields = [replace(given[match_name(old, [*given], "column")], name=new) for old, new in columns]
    return replace(rows, fields=fields)


def common_rows(
    analyzer: Analyzer, common: CommonTable, name: Name, version: exp.Expr | None
) -> Planned:
    """The rows of a view or a WITH query."""
    if version:
        raise SqlError(f'"{name}" is not a Delta table, so it has no versions.', name.at)
    if common in analyzer.last_levels:
        rows, analyzer.last_levels[common] = analyzer.last_levels[common], None
        if rows is None:
            raise unsupported("A recursive step that reads itself twice", name.at)
        return rows.qualified((name.parts[0].lower(),))
    if common in analyzer.expanding:
        raise SqlError(f'"{name}" reads itself. Only WITH RECURSIVE can.', name.at)
    if common in analyzer.expanded and is_random(common.query):
        raise SqlError(f'"{name}" draws random values, so it can be read only once.', name.at)
    analyzer.expanding.append(common)
    rows = (
        recursive_rows(analyzer, common) if is_recursive(common) else analyzer.common_table(common)
    )
    analyzer.expanded.append(analyzer.expanding.pop())
    return renamed(rows, common.columns, name.at).qualified(tuple(map(str.lower, name.parts)))


def generated(
    analyzer: Analyzer, call: exp.Expr, scope: Scope, plan: Node, *, is_outer: bool = False
) -> Planned:
    """The plan's rows, exploded by a call. The fields are the call's alone."""
    with analyzer.block() as block:
        block.source = plan.schema
        found = generator(analyzer, call, scope)
    arrays = [block.of_each_row(each, "FROM", call) for each in found.arrays.values()]
    found = replace(found, is_outer=is_outer or found.is_outer)
    return Planned(found.over(block.computed(plan, arrays)), found.fields)


def _function_rows(analyzer: Analyzer, call: exp.Expr, scope: Scope) -> Planned:
    if is_generator(call):
        return generated(analyzer, call, scope, analyzer.one_row())
    if call.name.lower() != "range":
        return analyzer.table_function(call)
    bounds = [analyzer.constant(each) for each in call.expressions]
    if not 1 <= len(bounds) <= 3 or any(type(it) is not int for it in bounds) or bounds[2:] == [0]:
        raise SqlError("range() takes whole numbers: [start,] end [, step].", call)
    field = analyzer.new_field("id", types.BIGINT)
    return Planned(Range(field.value.sql, range(*bounds)), [field])
