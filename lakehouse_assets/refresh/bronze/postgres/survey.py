"""Comparing a cursor with the server: what is missing, and whether changes were lost."""

from collections.abc import Iterable
from dataclasses import dataclass

from lakehouse_assets.errors import StorageError
from lakehouse_assets.ingest.postgres.catalog import SourceTable, find_table
from lakehouse_assets.ingest.postgres.server import Server, ask_server
from lakehouse_assets.ingest.postgres.session import Session
from lakehouse_assets.ingest.postgres.slot import Slot
from lakehouse_assets.state.postgres import PostgresCursor


@dataclass(frozen=True)
class Standpoint:
    """Where a slot stands that has lost nothing, or else the `gap`."""

    gap: str | None = None
    confirmed: int = 0
    start: int = 0
    """The cursor, or the end of the quiet stretch after it."""
    resent: int = 0
    """The messages that come again, since the slot is behind the cursor."""


def look_up(session: Session, name: str, cursor: PostgresCursor) -> tuple[Server, SourceTable]:
    """The end of the log is asked first, so that the table is as it was then or later."""
    server, table = ask_server(session), find_table(session, name)
    if table is None:
        raise StorageError(
            f"{session.url.address} has no table {name!r}. Give its name as PostgreSQL stores it, "
            f'with its schema: "public.orders". {cursor.slot_advice if cursor.slot else ""}'.strip()
        )
    return server, table


def require(session: Session, table: SourceTable, faults: Iterable[str]) -> None:
    if listed := "".join(f"\n  {it}" for it in faults):
        raise StorageError(f"{table.name} at {session.url.address} cannot be followed.{listed}")


def standpoint(
    slot: Slot, cursor: PostgresCursor, server: Server, table: SourceTable
) -> Standpoint:
    """Call it with the slot's lock."""
    state, publication = slot.state(), slot.publication(table)
    if server.system != cursor.system:
        return Standpoint(f"the server was system {cursor.system}, and is now {server.system}")
    if server.flushed < cursor.lsn:
        return Standpoint("the server's log has gone back, as after a restore from a backup")
    if state is None or state.confirmed is None:
        return Standpoint(f"the replication slot {slot.name} is gone")
    if state.fault:
        return Standpoint(f"the replication slot {slot.name} is invalid ({state.fault})")
    if table.shape.oid != cursor.shape.oid:
        return Standpoint(f"{table.name} is not the table that was loaded, or was created again")
    if publication is None or publication.stamp != cursor.publication:
        return Standpoint(f"the publication {slot.name} was altered or dropped")
    if not publication.is_ours:
        raise StorageError(
            f"{server.role} does not own the publication {slot.name}, and a new owner would count "
            f"as a gap. Run: GRANT {publication.owner} TO {server.role};"
        )
    start = publication.quiet_until(cursor.lsn)
    if state.confirmed > start:
        return Standpoint(f"the replication slot {slot.name} was advanced, or created again")
    if state.confirmed == start:
        return Standpoint(None, start, start)
    # After a kill or a restart. But a server that was restored with its slots looks the same.
    last, resent = slot.commits(start, None)
    if last != (cursor.last if cursor.last[0] >= state.confirmed else None):
        return Standpoint("the server's log has other changes than were loaded, as after a restore")
    return Standpoint(None, state.confirmed, start, resent)
