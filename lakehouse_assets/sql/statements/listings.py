"""SHOW CREATE TABLE and SHOW PARTITIONS, and REFRESH TABLE, which has nothing to do."""

from collections.abc import Iterable

import polars as pl
from sqlglot import exp

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol import partitions
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import BOUNDED_TEXT
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.parser.tokens import Words
from lakehouse_assets.expressions.typing.types import Type, spark_name
from lakehouse_assets.model import properties
from lakehouse_assets.sql.analyzer.context import Context, one_row


def show_create_table(words: Words, context: Context) -> pl.DataFrame:
    """A statement that makes an empty table like this one, with the properties that can be set."""
    at, snapshot = words.at, _last_table(words, context)
    metadata, prefix = snapshot.metadata, properties.CONSTRAINT_PREFIX
    if properties.MATERIALIZED_VIEW in metadata.properties:
        raise SqlError("That is a materialized view. DESCRIBE EXTENDED shows its query.", at)
    stated = sorted(metadata.properties.items())
    parts = [_column(metadata, name) for name in metadata.schema]
    parts += [
        f"CONSTRAINT {_name(key.removeprefix(prefix))} CHECK ({value})"
        for key, value in stated
        if key.startswith(prefix)
    ]
    settable = (
        f"{_text(key)} = {_text(value)}" for key, value in stated if properties.is_settable(key)
    )
    comment = metadata.action.get("description")
    name = f"delta.{_name(snapshot.name)}" if "/" in snapshot.name else snapshot.name
    lines = [
        _listed(f"CREATE TABLE {name}", parts),
        "USING DELTA",
        _listed("PARTITIONED BY", map(_name, metadata.partition_by)),
        _listed("CLUSTER BY", map(_name, snapshot.cluster_by)),
        comment and f"COMMENT {_text(comment)}",
        _listed("TBLPROPERTIES", settable),
    ]
    return one_row(createtab_stmt="\n".join(filter(None, lines)))


def show_partitions(words: Words, context: Context) -> pl.DataFrame:
    at, snapshot = words.at, _last_table(words, context)
    metadata = snapshot.metadata
    if not metadata.partition_by:
        raise SqlError(f"{snapshot.name} is not partitioned.", at)
    values = {
        column.name: partitions.from_text(
            [file.partition_values.get(column.physical_name) for file in snapshot.files],
            column.dtype,
        )
        for column in (metadata.columns[name] for name in metadata.partition_by)
    }
    return pl.DataFrame(values).unique().sort(list(values))


def refresh_table(words: Words, context: Context) -> pl.DataFrame:
    """Only checks the name, since each statement reads the latest version anyway."""
    _last_table(words, context)
    return pl.DataFrame()


def _last_table(words: Words, context: Context) -> Snapshot:
    name = words.name()
    words.end()
    log = context.table(name)
    with explained(log.name):
        return load_snapshot(log)


def _column(metadata: Metadata, name: str) -> str:
    column = metadata.columns[name]
    notes = column.field.get("metadata") or {}
    found = f"{_name(name)} {notes.get(BOUNDED_TEXT) or _type(column.dtype)}"
    found += "" if column.field.get("nullable", True) else " NOT NULL"
    return f"{found} COMMENT {_text(notes['comment'])}" if "comment" in notes else found


def _type(dtype: Type) -> str:
    if isinstance(dtype, pl.Struct):
        return f"struct<{', '.join(f'{_name(it.name)}: {_type(it.dtype)}' for it in dtype.fields)}>"
    if isinstance(dtype, pl.Map):
        return f"map<{_type(dtype.key)}, {_type(dtype.value)}>"
    return f"array<{_type(dtype.inner)}>" if isinstance(dtype, pl.List) else spark_name(dtype)


def _listed(clause: str, items: Iterable[str]) -> str:
    lines = ",\n  ".join(items)
    return lines and f"{clause} (\n  {lines})"


def _name(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _text(text: str) -> str:
    return exp.Literal.string(text).sql("databricks")
