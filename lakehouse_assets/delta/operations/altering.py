"""ALTER TABLE: changing properties, columns and constraints without rewriting data files."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.delta.features.constraints import check_rows, conditions
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.protocol.metadata import MAX_COLUMN_ID, Metadata
from lakehouse_assets.delta.protocol.schema import nested_fields, new_fields
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.transaction.retrying import write
from lakehouse_assets.delta.transaction.transaction import Transaction, batches
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.properties import COLUMN_MAPPING, COMMIT_TIMESTAMPS

_ENABLEMENT = (
    "delta.inCommitTimestampEnablementVersion",
    "delta.inCommitTimestampEnablementTimestamp",
)
PERMANENT = (COLUMN_MAPPING, MAX_COLUMN_ID, *_ENABLEMENT)

Path = Sequence[str]
"""A column and the struct fields within it, spelled as the table spells them."""


@dataclass(frozen=True)
class Altered:
    version: int
    protocol_before: Json
    protocol: Json


def alter(
    log: Log, operation: str, parameters: Mapping[str, str], change: Callable[[Snapshot], Metadata]
) -> Altered:
    """Commit the metadata that `change` returns. Stored rows must satisfy any new constraint."""
    protocols: list[Json] = []

    def work(transaction: Transaction, snapshot: Snapshot) -> None:
        before, after = snapshot.metadata, transaction.metadata
        protocols[:] = snapshot.protocol, transaction.protocol
        if _rules(after) - _rules(before):
            check_rows(after, pl.DataFrame(schema=after.schema))
            for rows in batches(scan(snapshot)):
                check_rows(after, transaction.fit(rows))

    return Altered(write(log, operation, parameters, work, define=change), *protocols)


def with_settings(
    metadata: Metadata, values: Mapping[str, str], removed: Collection[str] = ()
) -> Metadata:
    for key in removed:
        if key in PERMANENT and (metadata.mapping != "none" or key in _ENABLEMENT):
            raise DeclarationError(
                f"{metadata.table}: {key} cannot be unset, since the table is read by it."
            )
    changed = metadata.with_properties(values).without_properties(removed)
    return changed if changed.is_on(COMMIT_TIMESTAMPS) else changed.without_properties(_ENABLEMENT)


def replaced(current: Metadata, wanted: Metadata) -> Metadata:
    """The metadata for CREATE OR REPLACE: `wanted`, with the current table's id."""
    kept = {key: value for key, value in current.properties.items() if key in PERMANENT}
    stated = {key: value for key, value in wanted.properties.items() if key != MAX_COLUMN_ID}
    metadata = with_settings(current, kept | stated, set(current.properties) - {*kept, *stated})
    fields = []
    for name, column in wanted.columns.items():
        field = _unmapped(column.field)
        # A column that stays keeps its name in the files, so that the change feed can span this.
        old = metadata.columns.get(name)
        if old and metadata.mapping != "none" and _unmapped(old.field)["type"] == field["type"]:
            meta = {k: v for k, v in old.field["metadata"].items() if _is_mapping(k)}
            field |= {"type": old.field["type"], "metadata": field["metadata"] | meta}
        fields.append(field)
    metadata = metadata.with_fields(fields).partitioned_by(wanted.partition_by)
    return metadata.with_description(wanted.action.get("description"))


def with_column(metadata: Metadata, parent: Path, field: Json, place: int | None) -> Metadata:
    """Add a column or struct field, at index `place` among its siblings or else last."""
    if not field["nullable"]:
        raise DeclarationError(
            f'{metadata.table}: the new column "{field["name"]}" cannot be NOT NULL, since stored '
            "rows have no value for it. Add it, fill it, then SET NOT NULL."
        )
    fields = copy.deepcopy(metadata.struct["fields"])
    neighbours = fields_within(metadata.table, fields, parent)
    _check_unused(metadata, neighbours, field["name"])
    neighbours.insert(len(neighbours) if place is None else place, field)
    return metadata.with_fields(fields)


def with_changed_column(metadata: Metadata, path: Path, change: Callable[[Json], None]) -> Metadata:
    fields = copy.deepcopy(metadata.struct["fields"])
    change(_field(fields_within(metadata.table, fields, path[:-1]), path[-1]))
    return metadata if fields == metadata.struct["fields"] else metadata.with_fields(fields)


def with_renamed_column(metadata: Metadata, path: Path, name: str) -> Metadata:
    _check_unconstrained(metadata, path, "renamed")
    new_fields(metadata.table, {name: pl.String})
    neighbours = fields_within(metadata.table, metadata.struct["fields"], path[:-1])
    _check_unused(metadata, [field for field in neighbours if field["name"] != path[-1]], name)
    _check_mapped(metadata, path, "renamed")
    renamed = with_changed_column(metadata, path, lambda field: field.update(name=name))
    partition_by = [name if [each] == list(path) else each for each in metadata.partition_by]
    return renamed.partitioned_by(partition_by)


def without_column(metadata: Metadata, path: Path) -> Metadata:
    _check_unconstrained(metadata, path, "dropped")
    if path[0] in metadata.partition_by:
        raise DeclarationError(
            f'{metadata.table}: it is partitioned by "{path[0]}", which therefore cannot be '
            "dropped. Write it again with CREATE OR REPLACE TABLE."
        )
    fields = copy.deepcopy(metadata.struct["fields"])
    neighbours = fields_within(metadata.table, fields, path[:-1])
    neighbours.remove(_field(neighbours, path[-1]))
    if not neighbours or len(fields) == len(metadata.partition_by):
        raise DeclarationError(
            f'{metadata.table}: "{".".join(path)}" is the last stored column or field there, and '
            "Delta needs one. Add another first."
        )
    _check_mapped(metadata, path, "dropped")
    return metadata.with_fields(fields)


def fields_within(table: str, fields: list[Json], path: Path) -> list[Json]:
    for name in path:
        kind = _field(fields, name)["type"]
        if not isinstance(kind, dict) or kind["type"] != "struct":
            raise DeclarationError(f'{table}: "{name}" is not a struct, so it has no fields.')
        fields = kind["fields"]
    return fields


def _field(fields: Sequence[Json], name: str) -> Json:
    return next(field for field in fields if field["name"] == name)


def _rules(metadata: Metadata) -> set[str]:
    columns = metadata.columns.values()
    required = {each.physical_name for each in columns if not each.field.get("nullable", True)}
    return {f"CHECK {rule}" for rule in conditions(metadata).values()} | required


def _check_unused(metadata: Metadata, neighbours: Sequence[Json], name: str) -> None:
    if any(field["name"].lower() == name.lower() for field in neighbours):
        raise DeclarationError(f'{metadata.table}: there is a column "{name}" already.')


def _check_unconstrained(metadata: Metadata, path: Path, done: str) -> None:
    from lakehouse_assets.expressions.analyzer.stored_conditions import columns_named

    column = ".".join(path)
    for name, condition in conditions(metadata).items():
        if {part.lower() for part in path} <= columns_named(condition):
            raise DeclarationError(
                f'{metadata.table}: "{column}" cannot be {done}, because the constraint "{name}" '
                f"({condition}) uses it. DROP CONSTRAINT first."
            )


def _check_mapped(metadata: Metadata, path: Path, done: str) -> None:
    """Require column mapping. Call it last, so that nobody turns that on for a failing change."""
    column = ".".join(path)
    if metadata.mapping == "none":
        raise DeclarationError(
            f'{metadata.table}: "{column}" cannot be {done} without column mapping. Turn that on '
            f"with SET TBLPROPERTIES ('{COLUMN_MAPPING}' = 'name'). It is one-way, and older "
            "readers cannot open the table afterwards."
        )


def _is_mapping(key: str) -> bool:
    return key.startswith("delta.columnMapping.")


def _unmapped(field: Json) -> Json:
    field = copy.deepcopy(field)
    for each in [field, *nested_fields(field["type"])]:
        each["metadata"] = {k: v for k, v in each["metadata"].items() if not _is_mapping(k)}
    return field
