"""CREATE and DROP for schemas, and DROP TABLE."""

from contextlib import suppress

import polars as pl

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.operations import dropping
from lakehouse_assets.delta.state.files import newest_state
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.parser.tokens import Words
from lakehouse_assets.model.names import is_table_name
from lakehouse_assets.refresh.bronze.postgres.ownership import is_copy
from lakehouse_assets.sql.analyzer.context import Context
from lakehouse_assets.sql.analyzer.tables import is_taken
from lakehouse_assets.state.postgres import PostgresCursor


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
        views = [it for it in tables.views() if it.startswith(f"{schema}.")]
        if (logs or views) and not cascades:
            held = f"{len(logs)} table(s)" + f" and {len(views)} view(s)" * bool(views)
            raise SqlError(f'The schema "{schema}" has {held}. Drop them, or add CASCADE.', name.at)
        for log in logs:
            dropping.check_droppable(catalog, log)
        if logs and not is_forced:
            dropping.check_unneeded(catalog, logs, f"DROP SCHEMA {schema} CASCADE")
        for log in logs:
            _drop(context, log)
        for view in views:
            dropping.drop_plain_view(catalog, catalog.named(view))
        if not catalog.drop_schema(schema):
            context.notes.append(f"{schema}: its folder stays, since it holds more than tables.")
    return pl.DataFrame()


def drop_table(words: Words, context: Context) -> pl.DataFrame:
    may_lack, name = words.accept("IF EXISTS"), words.name()
    words.accept("PURGE")
    is_forced = words.accept("FORCE")
    words.accept("PURGE")
    words.end()
    # As in Spark, a temporary view hides the table of its name.
    if context.views.pop(str(name).lower(), None) is None and (
        not may_lack or is_taken(context.tables.located(name))
    ):
        drop_stored(context, context.tables.existing(name), "TABLE", force=is_forced)
    return pl.DataFrame()


def drop_stored(context: Context, log: Log, kind: str, *, force: bool) -> None:
    catalog = context.tables.catalog
    if not force:
        with explained(log.name):
            dropping.check_droppable(catalog, log)
            written = log.name if is_table_name(log.name) else f"delta.`{log.name}`"
            dropping.check_unneeded(catalog, [log], f"DROP {kind} {written}")
    _drop(context, log)


def _drop(context: Context, log: Log) -> None:
    """Also say what the table leaves on a server. A branch's or a copy's slot is the original's."""
    cursor = PostgresCursor()
    with suppress(LakehouseError, OSError, KeyError):  # A damaged table can still be dropped.
        cursor = newest_state(load_snapshot(log)).content.cursor_as(PostgresCursor)
    is_own = cursor.slot and not context.tables.catalog.is_branch
    with suppress(LakehouseError, OSError):
        is_own = is_own and not is_copy(log, cursor)
    dropping.drop_table(context.tables.catalog, log)
    if is_own:
        context.notes.append(f"{log.name} is dropped. {cursor.slot_advice}")
