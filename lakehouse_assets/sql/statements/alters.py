"""ALTER TABLE and COMMENT ON TABLE."""

from collections.abc import Callable

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.operations import altering
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.delta.state.views import check_not_materialized
from lakehouse_assets.delta.table import Table
from lakehouse_assets.expressions.errors import SqlError, suggest
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.expressions.typing.scope import match_name
from lakehouse_assets.model import properties
from lakehouse_assets.sql.analyzer.context import Context, naming_table, one_row
from lakehouse_assets.sql.statements import column_changes, definitions
from lakehouse_assets.sql.statements.creates import match_columns
from lakehouse_assets.state.kinds import QuarantineState
from lakehouse_assets.state.streaming import StreamingState
from lakehouse_assets.storage.redaction import mask_sql

# These cannot be rebuilt, and their next refresh carries the state along.
_RESHAPED_IN_PLACE = (StreamingState, QuarantineState)

_Change = Callable[[Snapshot], Metadata]


def alter_table(words: Words, context: Context) -> pl.DataFrame:
    name, start = words.name(), words.at
    if words.accept("CLUSTER BY"):
        return _cluster_by(words, context, name)
    words.refuse("RENAME TO", "SET LOCATION", advice="A table's name is its folder: move that.")
    words.refuse("DROP FEATURE", advice="A protocol upgrade is one-way.")
    words.refuse("REPLACE COLUMNS", "ADD PARTITION", "DROP PARTITION", "OWNER TO", "SET OWNER")
    operation, read = _ACTIONS[words.expect(*_ACTIONS)]
    change = read(words, context)
    words.end()
    return _altered(context, name, operation, words.since(start), change)


def comment_on_table(words: Words, context: Context) -> pl.DataFrame:
    name = words.name()
    words.expect("IS")
    text = None if words.accept("NULL") else words.text()
    words.end()
    return _altered(
        context, name, "SET TBLPROPERTIES", "COMMENT", lambda it: it.metadata.with_description(text)
    )


def _altered(
    context: Context, name: Name, operation: str, clause: str, change: _Change
) -> pl.DataFrame:
    log = context.table(name)
    with naming_table(log):
        done = altering.alter(log, operation, {"clause": mask_sql(clause)}, change)
    note = definitions.note_upgrade(context, log.name, done.protocol_before, done.protocol)
    return _result(done.version, note)


def _result(version: int, note: str | None) -> pl.DataFrame:
    return one_row(version=version, note=note) if note else one_row(version=version)


def _cluster_by(words: Words, context: Context, name: Name) -> pl.DataFrame:
    words.refuse("AUTO", advice="Name the columns.")
    columns = [] if words.accept("NONE") else words.enclosed(words.name)
    words.end()
    log = context.table(name)
    with naming_table(log):
        before = load_snapshot(log)
        version = Table(log).cluster_by(match_columns(columns, before.metadata.schema.names()))
        after = load_snapshot(log, version)
    note = definitions.note_upgrade(context, log.name, before.protocol, after.protocol)
    return _result(version, note)


def _set_properties(words: Words, _: Context) -> _Change:
    given = definitions.read_properties(words)

    def change(snapshot: Snapshot) -> Metadata:
        stored = definitions.stored_properties(snapshot.name, given)
        metadata = altering.with_settings(snapshot.metadata, stored)
        definitions.check_protocol(given, metadata, snapshot.protocol)
        return _check_required(snapshot, metadata)

    return change


def _unset_properties(words: Words, _: Context) -> _Change:
    may_lack = words.accept("IF EXISTS")
    at, keys = words.at, words.enclosed(lambda: properties.spelled(definitions.read_key(words)))

    def change(snapshot: Snapshot) -> Metadata:
        known = snapshot.metadata.properties
        for key in () if may_lack else keys:
            if key not in known:
                raise SqlError(f"It has no property {key}. {suggest(key, known, 'properties')}", at)
        return _check_required(snapshot, altering.with_settings(snapshot.metadata, {}, keys))

    return change


def _check_required(snapshot: Snapshot, metadata: Metadata) -> Metadata:
    if properties.MATERIALIZED_VIEW not in metadata.properties:
        check_not_materialized(snapshot, properties.MATERIALIZED_VIEW)
    for needed in (properties.CHANGE_FEED, properties.COMMIT_TIMESTAMPS):
        if snapshot.metadata.is_on(needed) and not metadata.is_on(needed):
            definitions.check_not_a_dataset(snapshot, needed)
    return metadata


def _add_constraint(words: Words, context: Context) -> _Change:
    check = definitions.read_check(words)
    return lambda it: it.metadata.with_properties(check.property_for(context, it.metadata))


def _drop_constraint(words: Words, _: Context) -> _Change:
    may_lack, prefix = words.accept("IF EXISTS"), properties.CONSTRAINT_PREFIX
    at, name = words.at, words.identifier()

    def change(snapshot: Snapshot) -> Metadata:
        metadata = snapshot.metadata
        known = [key.removeprefix(prefix) for key in metadata.properties if key.startswith(prefix)]
        if may_lack and name.lower() not in map(str.lower, known):
            return metadata
        return metadata.without_properties([prefix + match_name(name, known, "constraint", at)])

    return change


def _of_columns(
    read: Callable[[Words], Callable[[Metadata], Metadata]], *, reshapes: bool = True
) -> Callable[[Words, Context], _Change]:
    def reader(words: Words, _: Context) -> _Change:
        apply = read(words)

        def change(snapshot: Snapshot) -> Metadata:
            if reshapes and not isinstance(standing(snapshot).content, _RESHAPED_IN_PLACE):
                definitions.check_not_a_dataset(snapshot, "which columns it has")
            return apply(snapshot.metadata)

        return change

    return reader


_ACTIONS: dict[str, tuple[str, Callable[[Words, Context], _Change]]] = {
    "SET TBLPROPERTIES": ("SET TBLPROPERTIES", _set_properties),
    "UNSET TBLPROPERTIES": ("UNSET TBLPROPERTIES", _unset_properties),
    "ADD CONSTRAINT": ("ADD CONSTRAINT", _add_constraint),
    "DROP CONSTRAINT": ("DROP CONSTRAINT", _drop_constraint),
    **dict.fromkeys(
        ("ADD COLUMNS", "ADD COLUMN"), ("ADD COLUMNS", _of_columns(column_changes.add))
    ),
    **dict.fromkeys(
        ("DROP COLUMNS", "DROP COLUMN"), ("DROP COLUMNS", _of_columns(column_changes.drop))
    ),
    "RENAME COLUMN": ("RENAME COLUMN", _of_columns(column_changes.rename)),
    **dict.fromkeys(
        ("ALTER COLUMN", "CHANGE COLUMN"),
        ("CHANGE COLUMN", _of_columns(column_changes.alter, reshapes=False)),
    ),
}
