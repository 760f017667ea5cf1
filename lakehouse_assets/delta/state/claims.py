"""Claim files that keep a restore and a vacuum of one table from running into each other.

A restore brings dead files back, which a vacuum may be about to delete. Each first leaves a claim
and then looks for the other's, so at least one of them sees the other.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.protocol import retention
from lakehouse_assets.delta.state.consumers import Hold
from lakehouse_assets.errors import ConflictError
from lakehouse_assets.state.records import STATE_FOLDER
from lakehouse_assets.storage import clock

CLAIMS = f"{STATE_FOLDER}/claims"


@contextmanager
def restoring(log: Log, version: int, verb: str = "restored") -> Iterator[None]:
    """A clone takes this claim too, since it also revives a version's files."""
    with _claimed(log, "restore", version):
        # A branch claims only in its own folder, where its originals' vacuums look too.
        for holder in (log, *log.lenders(version)):
            for path, oldest in _claims(holder, "vacuum"):
                if version < oldest:
                    claim = path if holder is log else holder.store.url(path)
                    raise ConflictError(
                        f"{log.name}: a vacuum is removing the versions before {oldest}, so "
                        f"version {version} was not {verb}. If that vacuum was killed, delete "
                        f"{claim}."
                    )
        yield


@contextmanager
def vacuuming(log: Log, oldest_kept: int) -> Iterator[None]:
    with _claimed(log, "vacuum", oldest_kept):
        yield


def restore_holds(log: Log) -> list[Hold]:
    """A hold for each running restore. Read them before the log: a claim ends after its commit."""
    return [
        Hold("a restore", version, f"A restore to version {version} is under way ({path}).")
        for path, version in _claims(log, "restore")
    ]


@contextmanager
def _claimed(log: Log, kind: str, version: int) -> Iterator[None]:
    path = f"{CLAIMS}/{kind}-{version}-{clock.now_ms()}-{uuid.uuid4().hex}"
    log.store.write(path, b"")
    try:
        yield
    finally:
        with suppress(OSError):
            log.store.delete(path)
            log.store.prune(CLAIMS)


def _claims(log: Log, kind: str) -> Iterator[tuple[str, int]]:
    """The path and version of each claim of a kind. Those of a killed process expire."""
    since = clock.now_ms() - retention.in_ms(retention.GRACE)
    for name in log.store.names(CLAIMS):
        match name.split("-"):
            case [found, version, at, _] if found == kind and (version + at).isdigit():
                if int(at) > since:
                    yield f"{CLAIMS}/{name}", int(version)
