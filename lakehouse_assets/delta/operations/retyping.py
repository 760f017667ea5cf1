"""Changing column types by rewriting the data files. Type widening would lock delta-rs out."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from lakehouse_assets.delta.features.constraints import check_rows
from lakehouse_assets.delta.operations.overwriting import declare_change
from lakehouse_assets.delta.protocol.actions import Commit, Json
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import (
    INNER_TYPES,
    TIME_ZONE,
    TYPE_CHANGES,
    new_fields,
    widens,
)
from lakehouse_assets.delta.protocol.widening import exactly, retyped
from lakehouse_assets.delta.scan.scanning import PLACE, located
from lakehouse_assets.delta.transaction.file_layout import key_order
from lakehouse_assets.delta.transaction.transaction import Transaction, batches
from lakehouse_assets.delta.transaction.writing import FileWriter
from lakehouse_assets.ivm.algebra.multisets import Change

CHANGE_COLUMN = "CHANGE COLUMN"
_RETYPED = "retyped"


def with_types(metadata: Metadata, types: Mapping[str, Any]) -> Metadata:
    """The metadata with these column types. Comments and physical names stay."""
    fields = _changed(metadata.struct["fields"], new_fields(metadata.table, types))
    return metadata.with_fields(fields).partitioned_by(metadata.partition_by)


def described(before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    return ", ".join(f'"{it}" from {before[it]} to {after[it]}' for it in retyped(before, after))


def is_retyping(commit: Commit) -> bool:
    """Whether it removed files only to write their rows again, in other types."""
    return _RETYPED in (commit.info.get("operationParameters") or {})


def changed_values(commit: Commit) -> str | None:
    """A description of the columns that a commit retyped, if it changed their values too."""
    is_change = is_retyping(commit) and any(it.changes_data for it in commit.files("remove"))
    return str(commit.info["operationParameters"][_RETYPED]) if is_change else None


def is_readable_as(before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    """Whether files that were written in the one schema can be read in the other."""
    return all(widens(dtype, after.get(name, dtype)) for name, dtype in before.items())


def widened(table: str, rows: pl.DataFrame, schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """`rows`, with the columns that `schema` has cast exactly to its types."""
    names = [name for name, dtype in rows.schema.items() if schema.get(name, dtype) != dtype]
    return rows.with_columns(exactly(table, rows[name], schema[name]) for name in names)


def rewrite(
    transaction: Transaction,
    convert: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
    *,
    telltale: str | None = None,
) -> dict[str, str]:
    """Stage the stored rows in the transaction's types, and return the commit's parameters.

    Without `convert`, each value stays exactly what it is. With it, a row whose types only widen
    has changed if its `telltale` column has.
    """
    snapshot, metadata = transaction.snapshot, transaction.metadata
    assert snapshot is not None
    before, after = snapshot.metadata.schema, metadata.schema
    # Only then can the earlier files, and so the change feed, be read across this commit.
    is_readable = is_readable_as(before, after)
    order = key_order(snapshot.metadata, snapshot.files).columns
    writer = FileWriter(metadata, transaction.put, order_by=order, indexed=snapshot.cluster_by)
    is_same = is_readable
    for some in located(snapshot, snapshot.files):
        for old in batches(some.drop(PLACE)):
            new = transaction.fit(widened(metadata.table, convert(old) if convert else old, after))
            check_rows(metadata, new)
            writer.write(new)
            if is_readable and telltale:
                differs = old[telltale].ne_missing(new[telltale])
                was = transaction.fit(widened(metadata.table, old.filter(differs), after))
                if was.height:
                    change = Change(added=new.filter(differs), removed=was)
                    declare_change(transaction, change, ["_delivery", "_row"])
                    is_same = False
    if is_same:
        transaction.files.move(snapshot.files, writer.close())
    else:
        transaction.swap_files(snapshot.files, writer.close())
    return {_RETYPED: described(before, after) or "the fields of a struct"}


def _changed(old: list[Json], new: list[Json]) -> list[Json]:
    """The `old` fields with the types of the `new`, followed by the fields that only `new` has."""
    fields, wanted = copy.deepcopy(old), {it["name"]: it for it in new}
    for field in fields:
        if (other := wanted.pop(field["name"], None)) is not None:
            meta = field.get("metadata") or {}
            kept = {k: v for k, v in meta.items() if k not in (TIME_ZONE, TYPE_CHANGES)}
            field["metadata"] = kept | other["metadata"]
            field["type"] = _changed_type(field["type"], other["type"])
    return fields + list(wanted.values())


def _changed_type(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict) and old["type"] == new["type"]):
        return new
    if new["type"] == "struct":
        return {**new, "fields": _changed(old["fields"], new["fields"])}
    parts = [part for part in INNER_TYPES if part in new]
    return new | {part: _changed_type(old[part], new[part]) for part in parts}
