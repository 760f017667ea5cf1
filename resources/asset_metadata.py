"""A table's asset metadata: data and code versions, schema, column lineage and preview."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from typing import Any

import dagster as dg
import polars as pl

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.schema import Column
from lakehouse_assets.delta.scan.scanning import reader
from lakehouse_assets.delta.state.branches import name_of
from lakehouse_assets.delta.state.expiry_note import last_data_version
from lakehouse_assets.explorer.text import log_text
from lakehouse_assets.ivm.query import digests_for
from lakehouse_assets.model.cells import Sample, as_text
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.columns.lineage import Lineage
from lakehouse_assets.state.sinks import DELIVERED, PINNED
from lakehouse_assets.storage.redaction import mask_sql

DATA_VERSION_TAG = "dagster/data_version"
_PREVIEW_ROWS = 5


def best_effort() -> suppress:
    """Suppress errors in optional metadata, which must not fail a committed step or a tick."""
    return suppress(Exception, pl.exceptions.PanicException)


def data_version(snapshot: Snapshot) -> str:
    """The last version that changed rows, plus the table's id, since a new table restarts at 0."""
    if PINNED in snapshot.transactions:  # A sink has no rows, and changes with each batch.
        return f"{snapshot.transactions.get(DELIVERED, 0)}-{snapshot.metadata.id[:8]}"
    return f"{last_data_version(snapshot)}-{snapshot.metadata.id[:8]}"


def code_version(dataset: Dataset) -> str | None:
    """A hash of the dataset's code. Not of its plan, since loading definitions reads no table."""
    if dataset.function is None:
        return None
    rules = [(rule.name, rule.action, rule.expr) for rule in dataset.expect]
    if dataset.version and not rules and dataset.write is None:
        return dataset.version
    write = vars(dataset.write) if dataset.by_key else dataset.kind
    declared = [dataset.version or dataset.function, write, rules]
    return digests_for(dataset.function).of_value(declared)[:12]


def table_metadata(
    snapshot: Snapshot, lineage: Lineage | None = None, *, preview: bool
) -> dict[str, Any]:
    if PINNED in (counters := snapshot.transactions):
        return {"version": snapshot.version, "last_batch_id": counters.get(DELIVERED, 0)}
    traced = lineage or {}
    columns = [
        # Only Dagster+ draws column lineage, so it describes a column that has no comment.
        dg.TableColumn(name, _type(it.dtype), _comment(it) or _made_from(traced.get(name, ())))
        for name, it in snapshot.metadata.columns.items()
    ]
    sources = {
        name: [dg.TableColumnDep(dg.AssetKey(table.split(".")), own) for table, own in origins]
        for name, origins in traced.items()
    }
    metadata = {
        "version": snapshot.version,
        "dagster/table_name": snapshot.name,
        "dagster/uri": log_text(snapshot.log.store.uri),
        "dagster/column_schema": dg.TableSchema(columns),
        "dagster/column_lineage": dg.TableColumnLineage(sources) if sources else None,
        **(_preview(snapshot) if preview else {}),
    }
    with best_effort():
        metadata["branch"] = name_of(Catalog.around(snapshot.log))
    with best_effort():  # Files that have no statistics are opened for it.
        metadata["dagster/row_count"] = snapshot.rows
    return {key: value for key, value in metadata.items() if value is not None}


def as_table(rows: Sample) -> dg.TableMetadataValue:
    """Rows as table metadata, since Markdown would interpret their values."""
    names = dict.fromkeys(name for row in rows for name in row)
    records = [dg.TableRecord({name: row.get(name) for name in names}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(n) for n in names]))


def code_span(text: str) -> str:
    """Markdown that shows the text as it is."""
    fence = _fence(text)
    return f"{fence} {' '.join(text.splitlines())} {fence}"


def sql_block(text: str) -> str:
    fence = _fence(text).ljust(3, "`")
    return f"{fence}sql\n{mask_sql(text).strip()}\n{fence}"


def _fence(text: str) -> str:
    return "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)


def _preview(snapshot: Snapshot) -> dict[str, dg.TableMetadataValue | str]:
    """The first rows of a few files, from the oldest to the newest, and a note that says so."""
    files = [it for it in snapshot.files if it.stored_rows != it.dead_rows]
    if len(files) > _PREVIEW_ROWS:
        files = [files[at * (len(files) - 1) // (_PREVIEW_ROWS - 1)] for at in range(_PREVIEW_ROWS)]
    with best_effort():
        heads = pl.collect_all(reader(snapshot).scan([it]).head(_PREVIEW_ROWS) for it in files)
        in_turn = chain.from_iterable(zip_longest(*map(as_text, heads)))
        if not (rows := tuple(filter(None, in_turn))[:_PREVIEW_ROWS]):
            return {}
        spread = f"{len(files)} of its {len(snapshot.files):,} file(s), oldest to newest"
        shows = "Every row." if len(rows) == snapshot.rows else f"The first rows of {spread}."
        return {"preview": as_table(rows), "preview_shows": shows}
    return {"preview": "A file could not be read."}


def _comment(column: Column) -> str | None:
    return (column.field.get("metadata") or {}).get("comment")


def _made_from(origins: Sequence[tuple[str, str]]) -> str | None:
    names = ", ".join(code_span(f"{table}.{column}") for table, column in origins)
    return f"From {names}" if names else None


def _type(dtype: pl.DataType) -> str:
    if isinstance(dtype, pl.Decimal):
        return f"Decimal({dtype.precision}, {dtype.scale})"
    if isinstance(dtype, pl.Datetime):
        return f"Datetime({dtype.time_zone})" if dtype.time_zone else "Datetime"
    return str(dtype)
