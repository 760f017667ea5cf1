"""Where each of a key's changes came from, and what it went on to move."""

from collections.abc import Sequence
from functools import partial

from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.explorer.table.erased import check_not_erased
from lakehouse_assets.explorer.table.faults import or_fault
from lakehouse_assets.explorer.table.pinned import PinnedLog
from lakehouse_assets.explorer.trace.keys import Key, typed_key
from lakehouse_assets.explorer.trace.moves import Downstream
from lakehouse_assets.explorer.trace.origins import origins


def effects(log: PinnedLog, key: Key, versions: Sequence[int]) -> Json:
    """`key` has the names that its columns had at those versions."""
    check_not_erased(log, min(versions) - 1)
    downstream = Downstream()
    reads = (partial(_of_version, log, key, version, downstream) for version in versions)
    return {"each": [or_fault(log.name, read) for read in reads]}


def _of_version(log: PinnedLog, key: Key, version: int, downstream: Downstream) -> Json:
    then = load_snapshot(log, version)
    keys = typed_key(log.name, then.metadata.schema, key)
    return {
        "origin": or_fault(log.name, partial(origins, then, keys)),
        "moved": or_fault(log.name, lambda: {"tables": downstream.moves(then, keys)}),
    }
