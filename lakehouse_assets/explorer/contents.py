"""Collects the page's data, for one table or for the whole lakehouse."""

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.errors import LakehouseError, StorageError, TableNotFoundError
from lakehouse_assets.explorer.document import encoded
from lakehouse_assets.explorer.finding import all_tables, one_table
from lakehouse_assets.explorer.limits import MOST_TABLES, PAGE_BYTES, Limits, share
from lakehouse_assets.explorer.table.summary import describe_table
from lakehouse_assets.explorer.text import log_text, without
from lakehouse_assets.model.locations import absolute
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.redaction import storage_secrets


def contents(catalog: Catalog, table: str | None = None) -> Json:
    secrets = storage_secrets(catalog.options)
    try:
        found = _lakehouse_page(catalog) if table is None else _table_page(catalog, table)
    except LakehouseError as error:
        raise type(error)(without(secrets, log_text(str(error), 2_000))) from None
    return dict(without(secrets, found) if secrets else found) | {"written": clock.now_ms()}


def _table_page(catalog: Catalog, name: str) -> Json:
    with explained(name):
        log = one_table(catalog, name)
    table = describe_table(log, Limits())
    if "fault" in table:
        raise StorageError(table["fault"])
    return {"tables": [table]}


def _lakehouse_page(catalog: Catalog) -> Json:
    if not (logs := all_tables(catalog)):
        raise TableNotFoundError(
            f"There are no tables under {catalog.root}. Pass another --root, name a table by its "
            "path, or see the explorer on a scratch table with --tour."
        )
    shown, tables, room = logs[:MOST_TABLES], [], PAGE_BYTES
    for index, log in enumerate(shown):
        tables.append(
            describe_table(log, Limits.among(len(shown)), share(room, len(shown) - index))
        )
        room -= len(encoded(tables[-1]))
    root = log_text(absolute(catalog.root))
    return {"root": root, "tables": tables, "tablesLeftOut": len(logs) - len(shown)}
