"""SET, RESET and USE. They last as long as the session."""

import polars as pl

from lakehouse_assets.expressions.errors import SqlError, suggest, unsupported
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.model import properties
from lakehouse_assets.sql.analyzer.context import AUTO_MERGE, NEW_TABLES, Context, one_row

RETENTION_CHECK = "spark.databricks.delta.retentionDurationCheck.enabled"
_ZONE = "spark.sql.session.timeZone"
DEFAULTS = {
    RETENTION_CHECK: "true",
    AUTO_MERGE: "false",
    # These can be stated, and not changed.
    _ZONE: "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.caseSensitive": "false",
}


def set_(words: Words, context: Context) -> pl.DataFrame:
    if words.is_at_end():
        return pl.DataFrame({"key": context.settings.keys(), "value": context.settings.values()})
    is_zone = words.accept("TIME ZONE")
    key = _ZONE if is_zone else _key(words)
    if key.startswith(NEW_TABLES):
        return _set_for_new_tables(words, context, key)
    if is_zone or words.accept("="):
        at, value = words.at, words.text() if words.sees_text() else words.token()
        allowed = ("true", "false") if key in (RETENTION_CHECK, AUTO_MERGE) else (DEFAULTS[key],)
        chosen = next((each for each in allowed if each.lower() == value.lower()), None)
        if chosen is None:
            raise SqlError(f"{key} can only be {' or '.join(allowed)}.", at)
        words.end()
        context.settings[key] = chosen
    words.end()
    return one_row(key=key, value=context.settings[key])


def reset(words: Words, context: Context) -> pl.DataFrame:
    keys = list(context.settings) if words.is_at_end() else [_key(words)]
    words.end()
    for key in keys:
        context.settings.pop(key, None)
    context.settings.update({key: DEFAULTS[key] for key in keys if key in DEFAULTS})
    return pl.DataFrame()


def use(words: Words, context: Context) -> pl.DataFrame:
    _ = words.accept("SCHEMA") or words.accept("DATABASE")
    name = words.name()
    words.end()
    context.tables.schema = context.tables.existing_schema(name)
    return pl.DataFrame()


def use_catalog(words: Words, context: Context) -> pl.DataFrame:
    if words.is_at_end():  # USE of a schema that is called catalog.
        context.tables.schema = context.tables.existing_schema(Name(("catalog",)))
    else:
        name_catalog(words, context)
        context.tables.schema = "default"
    return pl.DataFrame()


def name_catalog(words: Words, context: Context) -> pl.DataFrame:
    at = words.at
    name = Name((words.text(),), at) if words.sees_text() else words.name()
    words.end()
    context.tables.name_catalog(name)
    return pl.DataFrame()


def _set_for_new_tables(words: Words, context: Context, key: str) -> pl.DataFrame:
    if words.accept("="):
        value = words.text() if words.sees_text() else words.token()
        words.end()
        properties.check_properties("New tables", {key.replace(NEW_TABLES, "delta."): value})
        context.settings[key] = value
    words.end()
    return one_row(key=key, value=context.settings.get(key))


def _key(words: Words) -> str:
    name = words.name()
    if str(name).lower().startswith(NEW_TABLES):
        return properties.spelled(f"delta.{str(name)[len(NEW_TABLES) :]}").replace(
            "delta.", NEW_TABLES, 1
        )
    for key in DEFAULTS:
        if key.lower() == str(name).lower():
            return key
    raise unsupported(f"The setting {name}", name.at, suggest(str(name), DEFAULTS, "settings"))
