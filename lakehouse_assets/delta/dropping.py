"""Removing a table: its rows, its history and its helper state."""

import shutil
from contextlib import suppress

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.consumers import CONSUMERS
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log import FOLDER, Log
from lakehouse_assets.delta.snapshot import existing, load_snapshot
from lakehouse_assets.delta.state import objects_in, standing
from lakehouse_assets.errors import DeclarationError, LakehouseError
from lakehouse_assets.model.locations import absolute, is_url


def check_droppable(catalog: Catalog, log: Log) -> None:
    # A store's address has its symbolic links resolved.
    root, uri = (each.replace("\\", "/") for each in (absolute(catalog.root), log.store.uri))
    if not uri.startswith(root.rstrip("/") + "/") or ".." in uri.split("/"):
        raise DeclarationError(
            f"{log.name}: it lies at {uri}, which is not under the root, so it is not dropped. "
            "Remove that folder yourself if you mean to."
        )
    existing(log)
    for file in log.store.walk():
        inner, found, _ = file.path.partition(f"/{FOLDER}/")
        if found:
            raise DeclarationError(
                f"{log.name}: its folder holds another Delta table, in {inner}. "
                "Move or drop that one first."
            )


def drop_table(catalog: Catalog, log: Log) -> None:
    with explained(log.name):
        check_droppable(catalog, log)
        # A damaged table can still be dropped.
        with suppress(LakehouseError):
            _release_inputs(catalog, log)
        # The log goes last and oldest first: if this is cut short, no earlier version comes back,
        # and dropping the table again finishes the job.
        paths = [file.path for file in log.store.walk()]
        for path in sorted(paths, key=lambda it: (it.startswith(f"{FOLDER}/0"), it)):
            log.store.delete(path)
        if not is_url(log.store.uri):
            shutil.rmtree(log.store.uri)


def _release_inputs(catalog: Catalog, log: Log) -> None:
    """Otherwise their vacuums would keep history for a consumer that is gone."""
    snapshot = load_snapshot(log)
    for cursor in objects_in(standing(snapshot).content):
        if {"name", "id", "version"} <= cursor.keys():
            store = catalog.named(cursor["name"]).store
            for name in store.names(CONSUMERS):
                if name.startswith(f"{snapshot.metadata.id}@"):
                    store.delete(f"{CONSUMERS}/{name}")
