"""Reading every table of a root at versions that stood together, while refreshes go on."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import chain

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot
from lakehouse_assets.delta.state.consumers import is_ours
from lakehouse_assets.delta.state.files import MissingStateError, standing
from lakehouse_assets.errors import ConflictError, DeclarationError, UnsupportedTableError
from lakehouse_assets.model.dataset import QUARANTINE
from lakehouse_assets.model.properties import ERASING
from lakehouse_assets.state.inputs import Cursor
from lakehouse_assets.storage.backoff import attempts
from lakehouse_assets.storage.store import fetch_each, open_store

_ATTEMPTS = 30

Pinned = Mapping[str, Snapshot | None]
"""By name. A folder with no table that we can read has None."""


def pin_tables(catalog: Catalog) -> Pinned:
    """No table in the result has read a later version of another than the one in the result."""
    pinned = _read(catalog)
    for _ in attempts(_ATTEMPTS):
        later = _read(catalog)
        moved = {it for it in {*pinned, *later} if _place(pinned.get(it)) != _place(later.get(it))}
        if _stood_together(pinned, moved):
            for name, snapshot in pinned.items():
                _check(catalog, name, snapshot)
            return pinned
        pinned = later
    raise ConflictError(
        f"{catalog.root}: its tables kept changing while they were read, so no branch was made. "
        "Try again."
    )


def cursors_of(snapshot: Snapshot | None) -> tuple[Cursor, ...]:
    with suppress(MissingStateError):  # It is as damaged in the branch, and can be reset there.
        state = standing(snapshot).content
        return (*state.cursors, *state.referenced)
    return ()


def _read(catalog: Catalog) -> Pinned:
    def names(schema: str) -> list[str]:
        return [f"{schema}.{name}" for name in catalog.folders(schema)]

    def opened(name: str) -> tuple[str, Snapshot | None]:
        with suppress(UnsupportedTableError):
            return name, find_snapshot(catalog.named(name))
        return name, None

    store = open_store(catalog.root, catalog.options)
    found = chain.from_iterable(fetch_each(store, names, catalog.folders()))
    return dict(fetch_each(store, opened, found))


def _place(snapshot: Snapshot | None) -> tuple[str, int] | None:
    return (snapshot.metadata.id, snapshot.version) if snapshot else None


def _stood_together(pinned: Pinned, moved: set[str]) -> bool:
    """Tables that have not `moved` did. One that has may be too old for those that read it."""
    # A quarantine must have its table's last batch or the one before.
    if any(it.endswith(QUARANTINE) or it + QUARANTINE in pinned for it in moved):
        return False
    for cursor in chain.from_iterable(map(cursors_of, pinned.values() if moved else ())):
        # An external table may lie under the root by another name.
        name = (
            ".".join(cursor.uri.replace("\\", "/").split("/")[-2:]) if cursor.uri else cursor.name
        )
        place = _place(pinned.get(name))
        if name in moved and (not place or place[0] != cursor.id or place[1] < cursor.version):
            return False
    return True


def _check(catalog: Catalog, name: str, snapshot: Snapshot | None) -> None:
    if snapshot and ERASING in snapshot.metadata.properties:
        raise ConflictError(
            f"{name}: an erasure of it is unfinished, so no branch was made. Wait for it or, if "
            "it is no longer running, run it again with the same condition."
        )
    place = catalog.location(name).replace("\\", "/")
    if snapshot and snapshot.log.store.uri.replace("\\", "/") != place and is_ours(snapshot):
        raise DeclarationError(
            f"{name}: its folder is a link to {snapshot.log.store.uri}, whose vacuum would not "
            "know of a branch, so none was made. Move the table under the root."
        )
