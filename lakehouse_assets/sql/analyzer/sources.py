"""Compiles one item of FROM: a table at some version, a view, a subquery or a function."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from sqlglot import exp

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.history import past_snapshot
from lakehouse_assets.expressions.errors import SqlError, allow_only, start_of
from lakehouse_assets.expressions.functions.scalar import is_random
from lakehouse_assets.expressions.parser.dialect import as_of_clause
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.scope import CommonTable, Relation, Scope
from lakehouse_assets.sql.analyzer.compiler import Compiler
from lakehouse_assets.sql.analyzer.table_functions import table_function


def source_of(compiler: "Compiler", node: exp.Expr, scope: Scope) -> Relation:
    if isinstance(node, exp.Anonymous):
        return table_function(compiler, node, scope)
    if not isinstance(node, exp.Table):
        bare = type(node)(**{key: part for key, part in node.copy().args.items() if key != "alias"})
        return aliased(compiler.query(bare, scope), node)
    if isinstance(node.this, exp.Anonymous):
        allow_only(node, "this", "alias")
        return aliased(table_function(compiler, node.this, scope), node)
    allow_only(node, "this", "db", "catalog", "alias", "version")
    name = Name(tuple(part.name for part in node.parts), start_of(node))
    version, last = node.args.get("version"), name.parts[-1].lower()
    common = scope.tables.get(last) or compiler.context.views.get(last)
    if common and len(name.parts) == 1:
        if version:
            raise SqlError(f'"{name}" is not a Delta table, so it has no versions.', node)
        return aliased(_qualified(_common_rows(compiler, common, name), (last,)), node)
    if scope.schema and len(name.parts) == 1:
        name = Name((scope.schema, *name.parts), name.at)
    return aliased(_table_rows(compiler, name, version), node)


def aliased(relation: Relation, node: exp.Expr) -> Relation:
    if not node.args.get("alias"):
        return relation
    relation = renamed(relation, node.alias_column_names, node)
    return _qualified(relation, (node.alias.lower(),))


def renamed(relation: Relation, names: Sequence[str], at: exp.Expr | int | None) -> Relation:
    if not names:
        return relation
    if len(names) != len(relation.fields):
        raise SqlError(f"{len(names)} name(s) for {len(relation.fields)} column(s).", at)
    pairs = zip(relation.fields, names, strict=True)
    return Relation(relation.sql, [replace(field, name=name) for field, name in pairs])


def point_in_time(
    compiler: "Compiler", kind: str, node: exp.Expr
) -> tuple[int | None, datetime | None]:
    """The version or the timestamp that follows AS OF."""
    if kind == "VERSION":
        version = compiler.constant(node)
        version = int(version) if isinstance(version, str) and version.isdigit() else version
        if type(version) is not int:
            raise SqlError("A version is a whole number. For a time, write TIMESTAMP AS OF.", node)
        return version, None
    dtype = compiler.value(node, Scope()).dtype
    is_time = dtype == types.STRING or types.is_moment(dtype)
    moment = compiler.constant(node, types.TIMESTAMP) if is_time else None
    if not isinstance(moment, datetime):
        raise SqlError("Expected a timestamp. For a number, write VERSION AS OF.", node)
    return None, moment


def _qualified(relation: Relation, table: tuple[str, ...]) -> Relation:
    return Relation(relation.sql, [replace(field, table=table) for field in relation.fields])


def _common_rows(compiler: "Compiler", common: CommonTable, name: Name) -> Relation:
    """Compile a view or WITH query again for each use, so that each use can skip its own files."""
    if common in compiler.expanding:
        raise SqlError(f'"{name}" reads itself. Recursive queries are not supported.', name.at)
    if common in compiler.expanded and is_random(common.query):
        raise SqlError(f'"{name}" draws random values, so it can be read only once.', name.at)
    compiler.expanding.append(common)
    try:
        relation = compiler.query(common.query, common.scope)
    except SqlError as error:
        if common in compiler.context.views.values():
            error.at = name.at  # The view's own text was another statement.
        raise
    compiler.expanded.append(compiler.expanding.pop())
    return renamed(relation, common.columns, name.at)


def _table_rows(compiler: "Compiler", name: Name, version: exp.Expr | None) -> Relation:
    tables = compiler.context.tables
    path, _, suffix = name.parts[-1].rpartition("@")
    if path and not version and (clause := as_of_clause(suffix)):
        name, version = Name((*name.parts[:-1], path), name.at), _version_clause(clause)
    log = tables.existing(name)
    with explained(log.name):
        if version is None:
            snapshot = compiler.latest(log)
        else:
            allow_only(version, "this", "expression", "kind")
            if version.text("kind") != "AS OF" or version.expression is None:
                raise SqlError("Syntax error: expected AS OF, and a version or time.", name.at)
            when = point_in_time(compiler, version.name, version.expression)
            snapshot = past_snapshot(log, *when)
    qualifier = name.parts if tables.is_path(name) else log.name.split(".")
    return _qualified(compiler.scan(snapshot), tuple(part.lower() for part in qualifier))


def _version_clause(clause: str) -> exp.Expr:
    found: exp.Expr = Words(f"t {clause}").relation().args["version"]
    return found
