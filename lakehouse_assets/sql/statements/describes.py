"""DESCRIBE and SHOW."""

import re
from collections.abc import Callable, Mapping, Sequence

import polars as pl

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol.schema import BOUNDED_TEXT
from lakehouse_assets.delta.state.views import is_plain_view, materialized_view, plain_view
from lakehouse_assets.expressions.errors import SqlError, suggest
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.expressions.typing.scope import Scope
from lakehouse_assets.expressions.typing.types import spark_name
from lakehouse_assets.model import properties
from lakehouse_assets.sql.analyzer.context import Context
from lakehouse_assets.sql.analyzer.queries import StatementCompiler
from lakehouse_assets.sql.analyzer.sources import stored_rows
from lakehouse_assets.sql.analyzer.summaries import commits, detail
from lakehouse_assets.sql.analyzer.tables import exists
from lakehouse_assets.sql.statements.definitions import read_key

_Row = tuple[str | None, ...]
_DESCRIPTION = ("col_name", "data_type", "comment")


def describe(words: Words, context: Context) -> pl.DataFrame:
    if words.sees("SELECT", "WITH", "QUERY SELECT", "QUERY WITH"):
        words.accept("QUERY")
        query = words.query()
        words.end()
        fields = StatementCompiler(context).query(query, context.scope).fields
        return _texts(_DESCRIPTION, [(it.name, spark_name(it.value.dtype), None) for it in fields])
    name = words.name()
    # A table can be called history or detail too.
    kind = str(name).upper() if not words.is_at_end() else ""
    if kind == "TABLE" and words.sees("EXTENDED", "FORMATTED"):
        kind = words.expect("EXTENDED", "FORMATTED")
    if kind in ("HISTORY", "DETAIL", "TABLE", "EXTENDED", "FORMATTED"):
        name = words.name_or_path()
    limit = words.value() if kind == "HISTORY" and words.accept("LIMIT") else None
    words.end()
    if kind == "HISTORY":
        rows = commits(context.table(name))
        count = rows.height if limit is None else StatementCompiler(context).constant(limit)
        if type(count) is not int or count < 0:
            raise SqlError("LIMIT takes a whole number, from 0 up.", limit)
        return rows.head(count)
    if kind == "DETAIL":
        return detail(context.table(name))
    is_extended = kind in ("EXTENDED", "FORMATTED")
    if (of_view := _view_rows(context, name, is_extended=is_extended)) is not None:
        return _texts(_DESCRIPTION, of_view)
    snapshot = _snapshot(context, name)
    described = _columns(snapshot, snapshot.metadata.schema.names())
    for heading, names in (
        ("Partition", snapshot.metadata.partition_by),
        ("Clustering", snapshot.cluster_by),
    ):
        if names:
            described += [(f"# {heading} Information", "", ""), ("# col_name", *_DESCRIPTION[1:])]
            described += _columns(snapshot, names)
    if is_extended:
        described += _extended(snapshot)
    return _texts(_DESCRIPTION, described)


def show_columns(words: Words, context: Context) -> pl.DataFrame:
    words.expect("IN", "FROM")
    name = words.name()
    words.end()
    if (of_view := _view_rows(context, name)) is not None:
        return _texts(["col_name"], [row[:1] for row in of_view])
    return _texts(["col_name"], [(each,) for each in _snapshot(context, name).metadata.schema])


def show_properties(words: Words, context: Context) -> pl.DataFrame:
    name, at = words.name(), words.at
    keys = words.enclosed(lambda: properties.spelled(read_key(words))) if words.sees("(") else []
    words.end()
    snapshot = _snapshot(context, name)
    versions = {
        f"delta.{key}": str(it) for key, it in snapshot.protocol.items() if "Version" in key
    }
    known = {**snapshot.metadata.properties, **versions}
    for key in keys:
        if key not in known:
            advice = suggest(key, known, "properties")
            raise SqlError(f"{snapshot.name} has no property {key}. {advice}", at)
    return _texts(["key", "value"], [(key, known[key]) for key in keys or sorted(known)])


def show_tables(words: Words, context: Context) -> pl.DataFrame:
    """SHOW TABLES. In the default schema, which has few tables, it lists those of all schemas."""
    found = _listed(words, context, [*context.tables.names(), *context.tables.views()])
    schema = {"namespace": pl.String, "tableName": pl.String, "isTemporary": pl.Boolean}
    return pl.DataFrame(found, schema, orient="row")


def show_views(words: Words, context: Context, *, only_materialized: bool = False) -> pl.DataFrame:
    tables = context.tables
    with explained(tables.catalog.root):
        stored = tables.catalog.snapshots()
        kept = {it.name for it in stored if properties.MATERIALIZED_VIEW in it.metadata.properties}
    listed = _listed(words, context, [*kept, *tables.views()])
    found = [(*each, f"{each[0]}.{each[1]}" in kept) for each in listed]
    texts, flags = ("namespace", "viewName"), ("isTemporary", "isMaterialized")
    schema = {**dict.fromkeys(texts, pl.String), **dict.fromkeys(flags, pl.Boolean)}
    rows = pl.DataFrame(found, schema, orient="row")
    return rows.filter("isMaterialized") if only_materialized else rows


def show_catalogs(words: Words, context: Context) -> pl.DataFrame:
    name = context.tables.catalog_name
    return _texts(["catalog"], [(name,)] if _pattern(words)(name) else [])


def show_schemas(words: Words, context: Context) -> pl.DataFrame:
    wanted = _pattern(words)
    return _texts(["namespace"], [(each,) for each in context.tables.schemas() if wanted(each)])


def _listed(words: Words, context: Context, names: Sequence[str]) -> list[tuple[str, str, bool]]:
    """Those of the names, and of the temporary views, that `[IN schema] [LIKE pattern]` picks."""
    tables = context.tables
    name = words.name() if words.accept("IN") or words.accept("FROM") else None
    wanted = _pattern(words)
    current = None if tables.schema == "default" else tables.schema
    chosen = tables.existing_schema(name) if name else current
    parts = sorted({each.partition(".") for each in names})
    found = [(schema, table, False) for schema, _, table in parts if chosen in (None, schema)]
    found += [("", view, True) for view in sorted(context.views)]
    return [each for each in found if wanted(each[1])]


def _view_rows(context: Context, name: Name, *, is_extended: bool = False) -> list[_Row] | None:
    """The description of a temporary or plain view. None for anything else."""
    comments: Mapping[str, str] = {}
    details: list[_Row] = []
    if str(name).lower() not in context.views:
        log = context.tables.located(name)
        with explained(log.name):
            if exists(log) or not is_plain_view(log):
                return None
            view = plain_view(log)
        facts = {"Name": log.name, "Type": "VIEW", "Comment": view.comment, "View Text": view.query}
        comments, details = view.comments, _details(facts) if is_extended else []
    fields = stored_rows(StatementCompiler(context), name, None, Scope()).fields
    return [*((f.name, spark_name(f.value.dtype), comments.get(f.name)) for f in fields), *details]


def _pattern(words: Words) -> Callable[[str], bool]:
    """Parse an optional LIKE pattern, in which * is any text and

    separates alternatives.
    """
    written = words.text() if words.accept("LIKE") or words.sees_text() else "*"
    words.end()
    choices = (re.escape(each.strip()).replace(r"\*", ".*") for each in written.split("|"))
    pattern = re.compile("|".join(choices), re.IGNORECASE)
    return lambda name: bool(pattern.fullmatch(name))


def _snapshot(context: Context, name: Name) -> Snapshot:
    log = context.table(name)
    with explained(log.name):
        return load_snapshot(log)


def _columns(snapshot: Snapshot, names: Sequence[str]) -> list[_Row]:
    def row(name: str) -> _Row:
        if (column := snapshot.metadata.columns.get(name)) is None:
            return name, None, None  # Another engine clusters by a struct's field.
        metadata = column.field.get("metadata") or {}
        return name, metadata.get(BOUNDED_TEXT) or spark_name(column.dtype), metadata.get("comment")

    return [row(name) for name in names]


def _extended(snapshot: Snapshot) -> list[_Row]:
    metadata = snapshot.metadata
    view, settings = materialized_view(snapshot), sorted(metadata.properties.items())
    listed = ",".join(f"{k}={v}" for k, v in settings if k != properties.MATERIALIZED_VIEW)
    facts = {
        "Name": snapshot.name,
        "Type": "MATERIALIZED_VIEW" if view else None,
        "View Text": view.query if view else None,
        "Comment": metadata.action.get("description"),
        "Location": snapshot.log.store.uri,
        "Provider": "delta",
        "Table Properties": f"[{listed}]",
    }
    return _details(facts)


def _details(facts: Mapping[str, str | None]) -> list[_Row]:
    headed = {"": "", "# Detailed Table Information": "", **facts}
    return [(name, value, "") for name, value in headed.items() if value is not None]


def _texts(columns: Sequence[str], rows: Sequence[_Row]) -> pl.DataFrame:
    return pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")
