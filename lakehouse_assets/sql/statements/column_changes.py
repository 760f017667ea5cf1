"""ALTER TABLE's column clauses. Each is parsed into a function that changes the metadata."""

from collections.abc import Callable, Sequence

from lakehouse_assets.delta.operations import altering
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.expressions.errors import SqlError, unsupported
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.expressions.typing.scope import match_name
from lakehouse_assets.sql.statements.definitions import ColumnDefinition, read_column

Change = Callable[[Metadata], Metadata]


def add(words: Words) -> Change:
    def one() -> tuple[ColumnDefinition, bool, Name | None]:
        column = read_column(words)
        return column, words.accept("FIRST"), words.name() if words.accept("AFTER") else None

    columns = words.listed(one)

    def change(metadata: Metadata) -> Metadata:
        for column, is_first, after in columns:
            parent = _path(metadata, column.name.parts[:-1], column.name.at)
            place = 0 if is_first else None
            if after is not None:
                names = _names(metadata, parent)
                place = names.index(match_name(str(after), names, "column", after.at)) + 1
            metadata = altering.with_column(metadata, parent, column.field(metadata.table), place)
        return metadata

    return change


def drop(words: Words) -> Change:
    may_lack, columns = words.accept("IF EXISTS"), words.listed(words.name)

    def change(metadata: Metadata) -> Metadata:
        for column in columns:
            try:
                path = _path(metadata, column.parts, column.at)
            except SqlError:
                if may_lack:
                    continue
                raise
            metadata = altering.without_column(metadata, path)
        return metadata

    return change


def rename(words: Words) -> Change:
    column = words.name()
    words.expect("TO")
    name = words.identifier()
    return lambda it: altering.with_renamed_column(it, _path(it, column.parts, column.at), name)


def alter(words: Words) -> Change:
    column = words.name()
    words.refuse("TYPE", advice="Write the table again with CREATE OR REPLACE TABLE.")
    words.refuse("FIRST", "AFTER", "SET DEFAULT", "DROP DEFAULT", "SYNC IDENTITY")
    action = words.expect("SET NOT NULL", "DROP NOT NULL", "COMMENT")
    comment = words.text() if action == "COMMENT" else None
    if action == "SET NOT NULL" and len(column.parts) > 1:
        raise unsupported("SET NOT NULL on a struct's field", column.at, "Add a CHECK constraint.")

    def apply(field: Json) -> None:
        if comment is None:
            field["nullable"] = action == "DROP NOT NULL"
        else:
            field["metadata"] = {**(field.get("metadata") or {}), "comment": comment}

    return lambda it: altering.with_changed_column(it, _path(it, column.parts, column.at), apply)


def _names(metadata: Metadata, parent: Sequence[str]) -> list[str]:
    fields = altering.fields_within(metadata.table, metadata.struct["fields"], parent)
    return [field["name"] for field in fields]


def _path(metadata: Metadata, parts: Sequence[str], at: int | None) -> list[str]:
    path: list[str] = []
    for part in parts:
        path.append(match_name(part, _names(metadata, path), "field" if path else "column", at))
    return path
