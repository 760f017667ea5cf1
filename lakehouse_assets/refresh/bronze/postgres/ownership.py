"""Which slot is a table's own. No two tables share one, or each would take the other's changes."""

import re
import secrets
from contextlib import suppress

import xxhash

from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import find_snapshot
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.postgres import PostgresCursor
from lakehouse_assets.state.records import STATE_FOLDER
from lakehouse_assets.storage.store import open_store

_TOKEN = f"{STATE_FOLDER}/slot"


def new_slot_name(target: Target) -> str:
    """Every try at a first load gets the same, and so replaces what a killed one left.

    The ending is random, since two machines may each have a lakehouse at one path.
    """
    store = target.log.store
    with suppress(FileExistsError):
        store.create(_TOKEN, secrets.token_bytes(8))
    table = re.sub("[^a-z0-9]", "_", target.name.partition(".")[2].lower())[:30]
    place, token = (xxhash.xxh32_hexdigest(it) for it in (store.uri.encode(), store.read(_TOKEN)))
    return f"lakehouse_{table}_{place}_{token}"


def is_copy(log: Log, cursor: PostgresCursor) -> bool:
    """Whether the table that made the slot still lies elsewhere. If not, this is it, moved."""
    store = log.store
    if cursor.home in ("", store.uri):
        return False
    original = find_snapshot(Log(log.name, open_store(cursor.home, store.options)))
    return standing(original).content.cursor_as(PostgresCursor).slot == cursor.slot
