"""CREATE and DROP for schemas and temporary views, and DROP TABLE."""

import polars as pl
from sqlglot import exp

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.operations import dropping
from lakehouse_assets.expressions.errors import SqlError, start_of, unsupported
from lakehouse_assets.expressions.parser.tokens import Words
from lakehouse_assets.expressions.typing.scope import CommonTable, Scope, match_name
from lakehouse_assets.model.names import is_table_name
from lakehouse_assets.sql.analyzer.clauses.sources import renamed
from lakehouse_assets.sql.analyzer.context import Context
from lakehouse_assets.sql.analyzer.queries import StatementCompiler
from lakehouse_assets.sql.analyzer.tables import exists


def create_schema(words: Words, context: Context) -> pl.DataFrame:
    may_exist, name = words.accept("IF NOT EXISTS"), words.name()
    words.refuse("LOCATION", "COMMENT", "WITH", advice="A schema is only a folder under the root.")
    words.end()
    tables = context.tables
    if (schema := tables.schema_named(name)) not in tables.schemas():
        with explained(schema):
            tables.catalog.create_schema(schema)
    elif not may_exist:
        raise SqlError(f'The schema "{schema}" exists already. Use IF NOT EXISTS.', name.at)
    return pl.DataFrame()


def drop_schema(words: Words, context: Context) -> pl.DataFrame:
    may_lack, name = words.accept("IF EXISTS"), words.name()
    cascades = not words.accept("RESTRICT") and words.accept("CASCADE")
    is_forced = cascades and words.accept("FORCE")
    words.end()
    tables, catalog = context.tables, context.tables.catalog
    if may_lack and tables.schema_named(name) not in tables.schemas():
        return pl.DataFrame()
    schema = tables.existing_schema(name)
    with explained(schema):
        logs = catalog.tables(schema)
        if logs and not cascades:
            raise SqlError(
                f'The schema "{schema}" has {len(logs)} table(s). Drop them, or add CASCADE.',
                name.at,
            )
        for log in logs:
            dropping.check_droppable(catalog, log)
        if logs and not is_forced:
            dropping.check_unneeded(catalog, logs, f"DROP SCHEMA {schema} CASCADE")
        for log in logs:
            dropping.drop_table(catalog, log)
        if not catalog.drop_schema(schema):
            context.notes.append(f"{schema}: its folder stays, since it holds more than tables.")
    return pl.DataFrame()


def drop_table(words: Words, context: Context) -> pl.DataFrame:
    may_lack, name = words.accept("IF EXISTS"), words.name()
    words.accept("PURGE")
    is_forced = words.accept("FORCE")
    words.accept("PURGE")
    words.end()
    tables = context.tables
    # As in Spark, a temporary view hides the table of its name.
    if context.views.pop(str(name).lower(), None) is None and (
        not may_lack or exists(tables.located(name))
    ):
        log = tables.existing(name)
        if not is_forced:
            with explained(log.name):
                dropping.check_droppable(tables.catalog, log)
                written = log.name if is_table_name(log.name) else f"delta.`{log.name}`"
                dropping.check_unneeded(tables.catalog, [log], f"DROP TABLE {written}")
        dropping.drop_table(tables.catalog, log)
    return pl.DataFrame()


def create_view(words: Words, context: Context, *, replaces: bool = False) -> pl.DataFrame:
    at, name = words.at, words.identifier().lower()
    columns = words.enclosed(words.identifier) if words.sees("(") else []
    words.expect("AS")
    query = words.query()
    words.end()
    if name in context.views and not replaces:
        raise SqlError(f'The view "{name}" exists already. Use OR REPLACE.', at)
    if (parameter := query.find(exp.Placeholder)) is not None:
        raise unsupported("A parameter in a view", start_of(parameter) or at)
    scope = Scope(schema=context.tables.schema)
    renamed(StatementCompiler(context).query(query, scope), columns, at)
    context.views[name] = CommonTable(query, columns, scope)
    return pl.DataFrame()


def drop_view(words: Words, context: Context) -> pl.DataFrame:
    may_lack = words.accept("IF EXISTS")
    at, name = words.at, words.identifier().lower()
    words.end()
    context.views.pop(name if may_lack else match_name(name, list(context.views), "view", at), None)
    return pl.DataFrame()
