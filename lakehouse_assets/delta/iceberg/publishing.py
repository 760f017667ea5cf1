"""Publishing a snapshot as Iceberg metadata, safely beside other publishers and vacuums."""

import json
from contextlib import suppress

from lakehouse_assets.delta.iceberg.compatibility import UnfitError, check_table
from lakehouse_assets.delta.iceberg.folder import (
    CONTENT_KEY,
    FOLDER,
    HINT,
    Folder,
    avro_names,
    content_digest,
    document_name,
)
from lakehouse_assets.delta.iceberg.table_metadata import stage_document
from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.model.properties import ICEBERG


def publish(snapshot: Snapshot) -> None:
    """Make Iceberg readers get this version or a later one, or no table if Iceberg is off."""
    while (outrun_by := _publish(snapshot)) is not None:
        snapshot = outrun_by


def _publish(snapshot: Snapshot) -> Snapshot | None:
    """Try once. Returns a snapshot if that one must be published instead."""
    log, folder = snapshot.log, Folder.of(snapshot.log)
    is_on, earlier = snapshot.metadata.is_on(ICEBERG), _newest_document(folder, snapshot)
    if folder.everything() and not (is_on and earlier and folder.newest <= snapshot.version):
        # Either the folder is wrong or the snapshot is old. Only the log can tell.
        if later := _later(snapshot):
            return later
        if Folder.of(log).everything() != folder.everything():
            return snapshot
        if not is_on or folder.versions:
            folder.delete(folder.everything())
            log.store.prune(FOLDER)
            folder, earlier = Folder(log, frozenset()), None
    if not is_on:
        return None
    if folder.newest < snapshot.version:
        _put(snapshot, earlier)
        folder = Folder.of(log)
        if folder.newest > snapshot.version:
            # It came too late for a vacuum to know of it, and nobody needs it.
            folder.delete([document_name(snapshot.version)])
    elif folder.hint() == b"%d" % folder.newest:
        return None
    _point_at_newest(folder)
    # Without the version before, Iceberg may have been switched off meanwhile.
    return None if snapshot.version - 1 in Folder.of(log).versions else _later(snapshot)


def _newest_document(folder: Folder, snapshot: Snapshot) -> Json | None:
    """The newest metadata, if it is this table's, is complete, and agrees with the Delta log."""
    with suppress(FileNotFoundError):
        document = folder.document(folder.newest, snapshot) if folder.versions else None
        if document and folder.names.issuperset(avro_names(document)):
            stated = document["properties"].get(CONTENT_KEY)
            if folder.newest != snapshot.version or stated == content_digest(snapshot):
                return document
    return None


def _later(snapshot: Snapshot) -> Snapshot | None:
    latest = load_snapshot(snapshot.log)
    is_alike = content_digest(latest) == content_digest(snapshot)
    return None if is_alike and latest.version == snapshot.version else latest


def _put(snapshot: Snapshot, earlier: Json | None) -> None:
    check_table(snapshot.metadata)
    if any(file.vector for file in snapshot.files):
        raise UnfitError(f"{snapshot.name}: some of its files still have deletion vectors.")
    content = json.dumps(stage_document(snapshot, earlier)).encode()
    with suppress(FileExistsError):  # Another publisher's says the same.
        snapshot.log.store.create(f"{FOLDER}/{document_name(snapshot.version)}", content)


def _point_at_newest(folder: Folder) -> None:
    def is_outdated(content: bytes) -> bool:
        hint = int(content) if content.isdigit() else -1
        # A later one is another publisher's, unless there is no such version.
        return hint < folder.newest or folder.newest < hint > Folder.of(folder.log).newest

    if folder.versions:
        folder.log.store.replace_if(f"{FOLDER}/{HINT}", b"%d" % folder.newest, is_outdated)
