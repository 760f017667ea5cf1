"""Dispatches a statement by its first keywords."""

from collections.abc import Callable
from functools import partial

import polars as pl

from lakehouse_assets.expressions.errors import SqlError, suggest
from lakehouse_assets.expressions.parser.tokens import Words
from lakehouse_assets.sql.analyzer.clauses.queries import with_common_tables
from lakehouse_assets.sql.analyzer.context import Context
from lakehouse_assets.sql.analyzer.queries import StatementCompiler
from lakehouse_assets.sql.dml import updates
from lakehouse_assets.sql.dml.inserts import insert
from lakehouse_assets.sql.dml.merges import merge
from lakehouse_assets.sql.statements import (
    alters,
    creates,
    describes,
    listings,
    maintenance,
    materialized_views,
    schemas,
    settings,
    views,
)

_Statement = Callable[[Words, Context], pl.DataFrame]


def _synonyms(start: str, spellings: str, statement: _Statement) -> dict[str, _Statement]:
    return {f"{start} {each}": statement for each in spellings.split("|")}


def _creating(kind: str, statement: Callable[..., pl.DataFrame]) -> dict[str, _Statement]:
    replacing = partial(statement, replaces=True)
    return {f"CREATE {kind}": statement, f"CREATE OR REPLACE {kind}": replacing}


STATEMENTS: dict[str, _Statement] = {
    "INSERT": insert,
    "UPDATE": updates.update,
    "DELETE": updates.delete,
    "TRUNCATE TABLE": updates.truncate,
    "MERGE": merge,
    "CREATE TABLE": creates.create_table,
    "CREATE OR REPLACE TABLE": partial(creates.create_table, verb="CREATE OR REPLACE"),
    "REPLACE TABLE": partial(creates.create_table, verb="REPLACE"),
    "CONVERT TO DELTA": creates.convert,
    "ALTER TABLE": alters.alter_table,
    "COMMENT ON TABLE": alters.comment_on_table,
    "DROP TABLE": schemas.drop_table,
    **_synonyms("CREATE", "SCHEMA|DATABASE", schemas.create_schema),
    **_synonyms("DROP", "SCHEMA|DATABASE", schemas.drop_schema),
    **_creating("TEMPORARY VIEW", views.create_temporary_view),
    **_creating("TEMP VIEW", views.create_temporary_view),
    **_creating("VIEW", views.create_view),
    "DROP VIEW": views.drop_view,
    **_creating("MATERIALIZED VIEW", materialized_views.create),
    "REFRESH MATERIALIZED VIEW": materialized_views.refresh,
    "DROP MATERIALIZED VIEW": materialized_views.drop,
    "DESCRIBE": describes.describe,
    "DESC": describes.describe,
    "SHOW TABLES": describes.show_tables,
    **_synonyms("SHOW", "SCHEMAS|DATABASES", describes.show_schemas),
    "SHOW VIEWS": describes.show_views,
    "SHOW MATERIALIZED VIEWS": partial(describes.show_views, only_materialized=True),
    "SHOW CREATE TABLE": listings.show_create_table,
    "SHOW PARTITIONS": listings.show_partitions,
    "REFRESH TABLE": listings.refresh_table,
    "SHOW COLUMNS": describes.show_columns,
    "SHOW TBLPROPERTIES": describes.show_properties,
    "RESTORE": maintenance.restore,
    "OPTIMIZE": maintenance.optimize,
    "REORG": maintenance.reorg,
    "VACUUM": maintenance.vacuum,
    **dict.fromkeys(("USE CATALOG", "SET CATALOG"), settings.use_catalog),
    "CREATE CATALOG IF NOT EXISTS": settings.name_catalog,
    "SHOW CATALOGS": describes.show_catalogs,
    "SET": settings.set_,
    "RESET": settings.reset,
    "USE": settings.use,
}


def run_statement(text: str, context: Context) -> pl.DataFrame:
    words = Words(text)
    context.scope = with_common_tables(words.common_tables(), context.scope)
    if words.sees_query() or words.sees("TABLE"):
        query = words.query()
        words.end()
        compiler = StatementCompiler(context)
        return compiler.rows(compiler.query(query, context.scope))
    for start, statement in STATEMENTS.items():
        if words.accept(start):
            return statement(words, context)
    words.refuse("BEGIN", "START", "COMMIT", "ROLLBACK", advice="Each statement is one commit.")
    first = words.token().upper()
    known = ["SELECT", *STATEMENTS]
    alike = [each for each in known if each.split()[0] == first]
    advice = f"There are {', '.join(alike)}." if alike else suggest(first, known, "statements")
    raise SqlError(
        f"Syntax error, or a statement that is not supported. {advice}", words.at if alike else 0
    )
