"""Where a view's definition is kept: a plain view's in a file, a materialized view's in its log."""

import msgspec

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.errors import DeclarationError, StorageError
from lakehouse_assets.model.properties import MATERIALIZED_VIEW
from lakehouse_assets.state.views import ViewDefinition

VIEW_FILE = "_view.json"
"""It lies in the folder that a table of the view's name would have."""


def is_plain_view(log: Log) -> bool:
    return VIEW_FILE in log.store.names("")


def plain_view(log: Log) -> ViewDefinition:
    return _decoded(log.name, log.store.read(VIEW_FILE))


def materialized_view(snapshot: Snapshot) -> ViewDefinition | None:
    stored = snapshot.metadata.properties.get(MATERIALIZED_VIEW)
    return None if stored is None else _decoded(snapshot.name, stored)


def check_no_plain_view(log: Log) -> None:
    """Refuse to create a table that would hide a view."""
    if is_plain_view(log):
        raise DeclarationError(
            f"{log.name}: a view has that name. Use another, or DROP VIEW {log.name}."
        )


def check_not_materialized(snapshot: Snapshot, what: str) -> None:
    if MATERIALIZED_VIEW in snapshot.metadata.properties:
        raise DeclarationError(
            f"{snapshot.name}: it is a materialized view, so {what} is up to its query. Change "
            "the tables that it reads and REFRESH it, or use CREATE OR REPLACE MATERIALIZED VIEW."
        )


def _decoded(name: str, stored: str | bytes) -> ViewDefinition:
    try:
        return msgspec.json.decode(stored, type=ViewDefinition)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise StorageError(
            f"{name}: the view's definition is damaged, or from a later release ({error}). "
            "Replace the view, or drop it."
        ) from None
