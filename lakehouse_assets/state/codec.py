"""Reading and writing state files, and migrating those of earlier formats."""

import json
from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from lakehouse_assets.errors import UnsupportedTableError
from lakehouse_assets.model.report import Check
from lakehouse_assets.state.bronze import BronzeState, StoredCursor
from lakehouse_assets.state.kinds import AnyState
from lakehouse_assets.state.records import Json, Record
from lakehouse_assets.state.tables import damaged

FORMAT = 2


class StateFile(Record, frozen=True, kw_only=True):
    version: int
    """The commit that named it."""
    previous: int | None = None
    """The id of the state before it."""
    files: str
    """The digest of the table's files at that version."""
    witnesses: tuple[str, ...] = ()
    """Hashes of a few data files that first appeared in that commit."""
    edited: str | None = None
    """The commit, if any, by which another writer had changed the rows before this state."""
    undone: int | None = None
    """The id of the state that a restore undid, until a refresh has made up for it."""
    former_inputs: tuple[str, ...] = ()
    """The tables that earlier states read. What came of them outlasts those states, in dead rows,
    change files and statistics, so an erasure must know them."""
    content: AnyState


def encode(state: StateFile) -> bytes:
    return json.dumps({"format": FORMAT, **msgspec.to_builtins(state)}).encode()


def decode(data: bytes, table: str, path: str) -> StateFile:
    """Raises `UnsupportedTableError` for a newer format, and `StorageError` for any damage."""
    try:
        stored = json.loads(data)
        if (found := stored.pop("format")) > FORMAT:
            raise UnsupportedTableError(
                f"{table}: its state has format {found}, and this release reads formats up to "
                f"{FORMAT}. Upgrade lakehouse-assets."
            )
        state = msgspec.convert(migrate(found, stored), StateFile)
        for check in stored["content"].get("checks", {}).values():
            Check(**check)  # msgspec passes over the unknown keys of a dataclass.
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise damaged(table, path, cause) from None
    if isinstance(state.content, BronzeState):
        cursor = StoredCursor(state.content.cursor)
        cursor.table, cursor.path = table, path
        return replace(state, content=replace(state.content, cursor=cursor))
    return state


def migrate(found: int, stored: Json) -> Json:
    """Bring a state file from the format `found` to `FORMAT`, one step at a time."""
    for number in range(found, FORMAT):
        if number not in _MIGRATIONS:
            raise ValueError(f"there is no format {found}")
        stored = _MIGRATIONS[number](stored)
    return stored


def _from_format_1(stored: Json) -> Json:
    content = dict(stored["content"])
    match content.get("kind"):
        case None:
            content |= {"kind": "none"}
        case "bronze":
            content = _bronze_from_format_1(content)
        case "accumulating":
            content = _renamed(
                content | {"kind": "streaming"},
                marks="tombstones",
                latest="latest_fingerprint",
                reading="plan_check",
                order="row_order",
            )
        case "view":
            content = _renamed(content, state="operators", state_for="operators_for")
    return stored | {"content": content}


def _bronze_from_format_1(content: Json) -> Json:
    """Format 1 had the cursor among the shared keys, and told Kafka only by its `topic`."""
    cursor = _renamed(
        content,
        delivery="last_delivery",
        latest="last_load",
        last="last_messages",
        set_aside="undone",
    )
    names = ("kind", "last_delivery", "last_load", "layouts", "events")
    shared = {name: cursor.pop(name) for name in names if name in cursor}
    shared["last_load"] = shared.get("last_load") or {}
    # Nothing reads `parsed` and `full_load` any more.
    shared.setdefault("layouts", {"kinds": ["unknown"]}).pop("parsed", None)
    shared.get("events", {}).pop("full_load", None)
    if "topic" in cursor:
        source, is_behind = "kafka", cursor["loaded"] != shared["last_delivery"]
    else:
        undone = {name: _undone(name, *it) for name, it in cursor.get("undone", {}).items()}
        source, is_behind, cursor = "files", bool(undone), cursor | {"undone": undone}
    return shared | {"source": source, "cursor": cursor, "has_undone_loads": is_behind}


def _undone(
    name: str, digest: str, number: int, entry: Json | None = None, pieces: object = ()
) -> Json:
    first = {"name": name, "stamp": "", "digest": digest, "delivery": number, "first": number}
    return {"entry": entry or first, "pieces": pieces or []}


def _renamed(content: Json, **names: str) -> Json:
    return {names.get(key, key): it for key, it in content.items()}


_MIGRATIONS: Mapping[int, Callable[[Json], Json]] = {1: _from_format_1}
"""From each earlier format to the next."""
