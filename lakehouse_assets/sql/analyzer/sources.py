"""Resolves a name in FROM to a view, or to a Delta table at some version."""

from dataclasses import replace
from datetime import datetime

from sqlglot import exp

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.history import past_snapshot
from lakehouse_assets.delta.state.views import plain_view
from lakehouse_assets.expressions.errors import SqlError, allow_only
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.scope import CommonTable, Scope
from lakehouse_assets.sql.analyzer.clauses.analyzer import Planned
from lakehouse_assets.sql.analyzer.clauses.sources import common_rows, picked
from lakehouse_assets.sql.analyzer.compiler import Compiler
from lakehouse_assets.sql.analyzer.tables import PlainViewError


def stored_rows(compiler: Compiler, name: Name, version: exp.Expr | None, scope: Scope) -> Planned:
    if len(name.parts) == 1 and (view := compiler.context.views.get(name.parts[0].lower())):
        return _view_rows(compiler, view, name, version)
    if scope.schema and len(name.parts) == 1:
        name = Name((scope.schema, *name.parts), name.at)
    return _table_rows(compiler, name, version)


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


def _view_rows(
    compiler: Compiler, view: CommonTable, name: Name, version: exp.Expr | None
) -> Planned:
    try:
        return common_rows(compiler, view, name, version)
    except SqlError as error:
        error.at = name.at  # The view's own text was another statement.
        raise


def _lasting_rows(compiler: Compiler, name: Name) -> Planned:
    """The rows of a stored view, which sees neither the session's schema nor its views."""
    session, log = compiler.context, compiler.context.tables.located(name)
    with explained(log.name):
        view = plain_view(log)
    compiler.context = replace(
        session,
        tables=replace(session.tables, schema=view.schema, catalog_name=view.catalog),
        views={},
    )
    try:
        rows = picked(compiler.planned(Words(view.query).query(), Scope()), view.columns)
    except SqlError as error:
        raise SqlError(f"The query of {log.name}: {error}", name.at) from None
    finally:
        compiler.context = session
    return rows.qualified(tuple(log.name.lower().split(".")))


def _table_rows(compiler: "Compiler", name: Name, version: exp.Expr | None) -> Planned:
    tables = compiler.context.tables
    try:
        log = tables.existing(name)
    except PlainViewError:
        if version:
            raise
        return _lasting_rows(compiler, name)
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
    return compiler.scan(snapshot).qualified(tuple(part.lower() for part in qualifier))
