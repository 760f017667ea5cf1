"""Which versions may still hold erased values. They stay on disk while a consumer needs them."""

from contextlib import suppress

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.errors import HistoryError, StorageError
from lakehouse_assets.model.properties import ERASING
from lakehouse_assets.refresh.steps.erasing import ERASE, unfinished_erasure
from lakehouse_assets.storage.store import fetch_each

_PURGE = "REORG"
# Searching a commit's text is far quicker than parsing it.
_SIGNS = (b'"metaData"', f'"{ERASE}"'.encode(), f'"{_PURGE}"'.encode())


def last_erasure(log: Log, start: int) -> int | None:
    """The version that ended the last erasure, if that is `start` or later.

    Its rows are clean. Its commit and all earlier versions are not.
    """
    listing = log.listing()
    # The purge that follows an erasure quotes the statistics of the files that it removes.
    first = min(max(start - 2, listing.oldest_snapshot), listing.latest)
    versions = [it for it in range(first, listing.latest + 1) if it in listing.commits]

    def has_sign(version: int) -> bool:
        text = log.stored_commit(version)
        return any(sign in text for sign in _SIGNS)

    is_erasing, awaits_purge, last = False, False, None
    with suppress(StorageError):  # `start` may be the checkpoint that gets past a damaged commit.
        is_erasing = bool(unfinished_erasure(load_snapshot(log, first)))
    for version, is_signed in zip(versions, fetch_each(log.store, has_sign, versions), strict=True):
        if not is_signed:
            continue
        try:
            commit = log.commit(version)
        except StorageError:
            continue  # Whoever needs the commit meets the damage again.
        is_purge = commit.operation == _PURGE and (awaits_purge or last == version - 1)
        if is_erasing or is_purge or commit.operation == ERASE:
            last = version
            # A quarantine is never marked, and statistics still cover rows that a vector hides.
            is_unmarked = commit.operation == ERASE and not is_erasing
            awaits_purge = is_unmarked and any(
                it.vector for it in load_snapshot(log, version).files
            )
        for action in commit.of_kind("metaData"):
            is_erasing = ERASING in Metadata(log.name, action).properties
    if is_erasing or awaits_purge:
        raise HistoryError(
            f"{log.name}: an erasure of it is unfinished, so nothing of it is shown. If that is no "
            "longer running, run it again with the same condition (lakehouse erase)."
        )
    return last if last is not None and last >= start else None


def check_not_erased(log: Log, version: int) -> None:
    """Raise unless this version's rows, and the commits after it, are free of erased values."""
    if (erased := last_erasure(log, version + 1)) is not None:
        raise HistoryError(
            f"{log.name}: rows were erased from it, so nothing before version {erased} is shown."
        )
