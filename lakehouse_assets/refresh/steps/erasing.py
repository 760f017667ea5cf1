"""How a refresh waits for an unfinished erasure, and ignores the rows that one redacted."""

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.schema import COMMIT_VERSION
from lakehouse_assets.delta.scan.changes import IS_ADDED, Changes
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.ivm.algebra.multisets import consolidate, take_matching
from lakehouse_assets.model.properties import ERASING

ERASE = "ERASE"
REDACTED = ("_event", "_rescued", "_headers")
"""The columns in which an erasure edits the rows that stay."""

_PLACE = "__lh_place_in_feed"


class UnfinishedErasureError(LakehouseError):
    """Some tables have lost the rows and others not, so new changes could not be told apart."""


def unfinished_erasure(snapshot: Snapshot | None) -> str | None:
    return snapshot.metadata.properties.get(ERASING) if snapshot else None


def check_not_erasing(snapshot: Snapshot | None) -> None:
    if snapshot and (erasure := unfinished_erasure(snapshot)):
        raise UnfinishedErasureError(
            f"{snapshot.name}: it waits for an unfinished erasure ({erasure}). If that is no "
            "longer running, run it again with the same condition (lakehouse erase)."
        )


def without_redactions(changes: Changes, *, is_erasing: bool) -> pl.LazyFrame:
    """The change feed, less the rows that an erasure only redacted: those have not come again.

    A view shows a redaction in an ordinary refresh, so while erasing every commit is searched.
    """
    schema = changes.snapshot.metadata.schema
    others = [name for name in schema if name not in REDACTED]
    versions = [it.version for it in changes.data_commits if is_erasing or it.operation == ERASE]
    if len(others) == len(schema) or not versions or changes.only_adds:
        return changes.scan()
    feed = changes.scan().collect().with_row_index(_PLACE)
    is_searched = pl.col(COMMIT_VERSION).is_in(versions)
    sides = [feed.filter(is_searched & side) for side in (IS_ADDED, ~IS_ADDED)]
    rest = consolidate(*(side.select(*others, COMMIT_VERSION) for side in sides))
    kept = map(take_matching, sides, (rest.added, rest.removed))
    return pl.concat([feed.remove(is_searched), *kept]).sort(_PLACE).drop(_PLACE).lazy()
