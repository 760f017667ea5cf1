"""DESCRIBE and SHOW."""

import re
from collections.abc import Callable, Sequence

import polars as pl

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol.schema import BOUNDED_TEXT
from lakehouse_assets.expressions.errors import SqlError, suggest
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.expressions.typing.types import spark_name
from lakehouse_assets.model import properties
from lakehouse_assets.sql.analyzer.clauses.sources import renamed
from lakehouse_assets.sql.analyzer.context import Context
from lakehouse_assets.sql.analyzer.queries import StatementCompiler
from lakehouse_assets.sql.analyzer.summaries import commits, detail
from lakehouse_assets.sql.statements.definitions import read_key

_Row = tuple[str | None, ...]
_DESCRIPTION = ("col_name", "data_type", "comment")


def describe(words: Words, context: Context) -> pl.DataFrame:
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
    if view := context.views.get(str(name).lower()):
        relation = renamed(
            StatementCompiler(context).query(view.query, view.scope), view.columns, name.at
        )
        return _texts(
            _DESCRIPTION, [(f.name, spark_name(f.value.dtype), None) for f in relation.fields]
        )
    snapshot = _snapshot(context, name)
    described = _columns(snapshot, snapshot.metadata.schema.names())
    for heading, names in (
        ("Partition", snapshot.metadata.partition_by),
        ("Clustering", snapshot.cluster_by),
    ):
        if names:
            described += [(f"# {heading} Information", "", ""), ("# col_name", *_DESCRIPTION[1:])]
            described += _columns(snapshot, names)
    if kind in ("EXTENDED", "FORMATTED"):
        described += _extended(snapshot)
    return _texts(_DESCRIPTION, described)


def show_columns(words: Words, context: Context) -> pl.DataFrame:
    words.expect("IN", "FROM")
    name = words.name()
    words.end()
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
    tables = context.tables
    name = words.name() if words.accept("IN") or words.accept("FROM") else None
    wanted = _pattern(words)
    current = None if tables.schema == "default" else tables.schema
    chosen = tables.existing_schema(name) if name else current
    found = [(*each.split("."), False) for each in tables.names()]
    found = [each for each in found if chosen in (None, each[0])]
    found += [("", view, True) for view in sorted(context.views)]
    schema = {"namespace": pl.String, "tableName": pl.String, "isTemporary": pl.Boolean}
    return pl.DataFrame([each for each in found if wanted(str(each[1]))], schema, orient="row")


def show_schemas(words: Words, context: Context) -> pl.DataFrame:
    wanted = _pattern(words)
    return _texts(["namespace"], [(each,) for each in context.tables.schemas() if wanted(each)])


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
    listed = ",".join(f"{key}={value}" for key, value in sorted(metadata.properties.items()))
    facts = {
        "": "",
        "# Detailed Table Information": "",
        "Name": snapshot.name,
        "Comment": metadata.action.get("description"),
        "Location": snapshot.log.store.uri,
        "Provider": "delta",
        "Table Properties": f"[{listed}]",
    }
    return [(name, value, "") for name, value in facts.items() if value is not None]


def _texts(columns: Sequence[str], rows: Sequence[_Row]) -> pl.DataFrame:
    return pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")
