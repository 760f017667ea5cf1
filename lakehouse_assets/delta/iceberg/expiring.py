"""Expiring Iceberg metadata in a vacuum, before any data file that it names is deleted."""

from collections.abc import Sequence
from contextlib import suppress

from lakehouse_assets.delta.iceberg.compatibility import UnfitError
from lakehouse_assets.delta.iceberg.folder import FOLDER, HINT, Folder, avro_names, document_name
from lakehouse_assets.delta.iceberg.publishing import publish
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.model.properties import ICEBERG
from lakehouse_assets.storage.store_protocol import StoredFile


def is_expirable(file: StoredFile) -> bool:
    """Whether it is an Iceberg file. A killed publisher's temporary file is left to the vacuum."""
    return file.path.startswith(f"{FOLDER}/") and not file.path.endswith(".tmp")


def expired(snapshot: Snapshot, oldest_kept: int, stored: Sequence[StoredFile]) -> list[StoredFile]:
    """What `expire` would delete of these files."""
    files = {file.path.removeprefix(f"{FOLDER}/"): file for file in filter(is_expirable, stored)}
    folder = Folder(snapshot.log, frozenset(files))
    names = _dead(folder, snapshot, oldest_kept)
    return [
        files[name] for name in (names if snapshot.metadata.is_on(ICEBERG) else folder.everything())
    ]


def expire(snapshot: Snapshot, oldest_kept: int, stored: Sequence[StoredFile]) -> None:
    """Delete the Iceberg metadata of the versions before `oldest_kept`."""
    if not (snapshot.metadata.is_on(ICEBERG) or any(map(is_expirable, stored))):
        return
    # Published first and listed second: a publisher that is missed here sees that it is too late.
    with suppress(UnfitError):
        publish(snapshot)
    folder = Folder.of(snapshot.log)
    folder.delete(_dead(folder, snapshot, oldest_kept))


def _dead(folder: Folder, snapshot: Snapshot, oldest_kept: int) -> list[str]:
    if not folder.versions:
        return []
    # A consumer can hold a version that has left the log, but that keeps none of its files.
    oldest_kept = max(oldest_kept, min(snapshot.log.listing().oldest_commit - 1, snapshot.version))
    documents = [document_name(it) for it in folder.versions if it < oldest_kept]
    needed: set[str] = set()
    for version in (it for it in folder.versions if it >= oldest_kept):
        try:
            document = folder.document(version, snapshot)
        except FileNotFoundError:
            return documents  # One that the listing lacks has taken its manifests over.
        if document is None:
            documents.append(document_name(version))
        else:
            needed.update(avro_names(document))
    hint = {HINT} & folder.names if not needed else ()
    # Those of later versions are a running publisher's.
    manifests = (name for name in folder.avro_until(folder.newest) if name not in needed)
    return [*hint, *documents, *manifests]
