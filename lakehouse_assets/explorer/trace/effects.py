"""Where one version's change to a key came from, and what it went on to move."""

from contextlib import suppress
from functools import partial

from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.explorer.table.erased import check_not_erased
from lakehouse_assets.explorer.table.faults import or_fault
from lakehouse_assets.explorer.table.pinned import PinnedLog
from lakehouse_assets.explorer.trace.feed import Feed
from lakehouse_assets.explorer.trace.keys import Key, typed_key
from lakehouse_assets.explorer.trace.moves import moves
from lakehouse_assets.explorer.trace.origins import origins


def effects(log: PinnedLog, key: Key, version: int) -> Json:
    """`key` has the names that its columns had at that version."""
    check_not_erased(log, version - 1)
    then = load_snapshot(log, version)
    keys = typed_key(log.name, then.metadata.schema, key)
    added = None
    with suppress(HistoryError):
        added = Feed.of(then, version - 1).net(keys).added
    return {
        "origin": or_fault(log.name, partial(origins, then, keys, added)),
        "moved": or_fault(log.name, lambda: {"tables": list(moves(then, keys))}),
    }
