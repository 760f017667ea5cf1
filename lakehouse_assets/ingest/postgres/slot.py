"""A replication slot and the publication of the same name. Reading never moves the slot."""

import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import xxhash

from lakehouse_assets.errors import ConflictError, StorageError
from lakehouse_assets.ingest.postgres.catalog import PUBLISHES_GENERATED, SourceTable, describe
from lakehouse_assets.ingest.postgres.server import Server, altering
from lakehouse_assets.ingest.postgres.session import Session, connect, identifier
from lakehouse_assets.state.postgres import drop_statements

_SECONDS_FOR_OTHERS = 3.0
_QUIET = re.compile(r"No change from ([0-9]+) to ([0-9]+)\.")
_SLOT = """
SELECT (confirmed_flush_lsn - '0/0')::int8, active_pid, CASE
    WHEN database IS DISTINCT FROM current_database() THEN 'it is of another database'
    ELSE coalesce(to_jsonb(s) ->> 'invalidation_reason',
        CASE wal_status WHEN 'lost' THEN 'wal_removed' END) END
FROM pg_replication_slots s WHERE slot_name = %s
"""
_PUBLICATION = """
SELECT concat_ws(':', p.oid, p.xmin,
        ARRAY(SELECT oid FROM pg_publication_rel WHERE prpubid = p.oid ORDER BY 1)),
    pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot
        AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's'
        AND ARRAY(SELECT prrelid FROM pg_publication_rel
            WHERE prpubid = p.oid AND prqual IS NULL AND prattrs IS NULL) = ARRAY[%s::oid],
    pg_has_role(pubowner, 'USAGE'), pubowner::regrole::text,
    coalesce(obj_description(p.oid, 'pg_publication'), '')
FROM pg_publication p WHERE pubname = %s
"""
_MAY_PUBLISH = """
SELECT has_database_privilege(current_database(), 'CREATE') AND pg_has_role(relowner, 'USAGE')
FROM pg_class WHERE oid = %s
"""


@dataclass(frozen=True)
class SlotState:
    confirmed: int | None
    reader: int | None
    fault: str | None


@dataclass(frozen=True)
class Publication:
    stamp: str
    is_right: bool
    """It has every change of the table, and no other table."""
    is_ours: bool
    owner: str
    comment: str

    def quiet_until(self, lsn: int) -> int:
        """How far the log is known to hold no change after `lsn`."""
        noted = _QUIET.search(self.comment)
        return int(noted[2]) if noted and int(noted[1]) == lsn else lsn


class Slot:
    """`name` has only lower-case letters, digits and underscores."""

    def __init__(self, session: Session, name: str) -> None:
        assert re.fullmatch("[a-z0-9_]+", name)
        self._session, self.name = session, name

    def lock(self, *, waits: bool) -> bool:
        """Keep our other processes off the slot until the session ends. False if one has it."""
        key = xxhash.xxh64_intdigest(self.name.encode()) >> 1
        if waits:
            return bool(self._session.rows("SELECT pg_advisory_lock(%s)", key))
        return any(self._session.value("SELECT pg_try_advisory_lock(%s)", key) for _ in _a_while())

    def state(self) -> SlotState | None:
        """Call it with the lock. A killed process may hold the slot for a moment longer."""
        for _ in _a_while():
            if not (found := self._session.rows(_SLOT, self.name)):
                return None
            if (state := SlotState(*found[0])).reader is None:
                return state
        raise StorageError(
            f"another client reads the replication slot {self.name}, and what it confirms is lost "
            f"to this table. Stop it, or run: SELECT pg_terminate_backend({state.reader});"
        )

    def publication(self, table: SourceTable) -> Publication | None:
        found = self._session.rows(_PUBLICATION, table.shape.oid, self.name)
        return Publication(*found[0]) if found else None

    def commits(self, until: int, most: int | None) -> tuple[tuple[int, int] | None, int]:
        """The LSN and time of the last commit before `until`, and the number of messages.

        Decoding ends with the transaction that brings that number to `most`.
        """
        [(last, count)] = self._session.rows(
            f"""SELECT max(mark) FILTER (WHERE mark < '42{until:016x}' AND mark ^@ '42'), count(*)
            FROM (SELECT encode(substr(data, 1, 17), 'hex') COLLATE "C" AS mark
                FROM {self._peek(until, most)}) AS marks"""
        )
        return ((int(last[2:18], 16), int(last[18:], 16)) if last else None), count

    def transactions(self) -> str:
        """A query for the numbers of the transactions that have changed the table since."""
        return f"SELECT DISTINCT xid::text FROM {self._peek(None, None)}"

    def messages(self, until: int, most: int) -> Iterator[bytes]:
        """Whole transactions in the order of their commits, in COPY's binary format."""
        query = f"SELECT data FROM {self._peek(until, most)}"
        return self._session.copy(f"COPY ({query}) TO STDOUT (FORMAT binary)")

    def advance(self, lsn: int) -> None:
        self._session.rows("SELECT pg_replication_slot_advance(%s, %s)", self.name, _spelt(lsn))

    def pass_quiet(self, table: str, cursor: int, lsn: int) -> None:
        """Advance beyond the cursor. The comment tells that from another client's doing."""
        comment = f"For {table} of a lakehouse. No change from {cursor} to {lsn}."
        self._session.rows(f"COMMENT ON PUBLICATION {self.name} IS %s", comment)
        self.advance(lsn)
        self.advance(lsn)  # Only now is WAL released up to the last point that can restart it.

    def unfit(self, server: Server, table: SourceTable, *, is_new: bool) -> Iterator[str]:
        """What keeps a snapshot from being taken. A new slot is a copy of the snapshot's own."""
        others = (
            "SELECT slot_name FROM pg_replication_slots WHERE slot_name <> %s AND NOT temporary"
        )
        taken = [name for (name,) in self._session.rows(others, self.name)]
        if len(taken) + 2 > server.slots:
            ours = [it for it in taken if it.startswith("lakehouse_")]
            unused = (
                f" Or drop one that is unused, as in: {drop_statements(ours[0])}" if ours else ""
            )
            yield (
                f"A snapshot takes two replication slots, and {len(taken)} of {server.slots} are "
                f"in use: {altering('max_replication_slots', len(taken) + 10)}{unused}"
            )
        found = self.publication(table)
        if not is_new or (found and found.is_right and found.is_ours):
            return
        if (found and not found.is_ours) or not self._session.value(_MAY_PUBLISH, table.shape.oid):
            yield (
                f"{server.role} may not publish it. As a superuser, run: {self._creating(table)} "
                f"ALTER PUBLICATION {self.name} OWNER TO {server.role};"
            )

    def namesakes(self) -> list[str]:
        """The slots whose names differ only in their random ending."""
        query = "SELECT slot_name FROM pg_replication_slots WHERE slot_name ^@ %s"
        found = self._session.rows(query, self.name.rpartition("_")[0] + "_")
        return sorted(name for (name,) in found if name != self.name)

    def start_over(self, table: SourceTable) -> None:
        """Drop the slot, and publish the table. A slot cannot read from before its publication."""
        if self.state():
            self._session.rows("SELECT pg_drop_replication_slot(%s)", self.name)
        if not ((found := self.publication(table)) and found.is_right):
            self._session.rows(self._creating(table))

    def keep(self, snapshot: "TableSnapshot") -> None:
        """Create the slot, at the snapshot's point."""
        copying = "SELECT pg_copy_logical_replication_slot(%s, %s, false)"
        self._session.rows(copying, snapshot.slot, self.name)

    def _creating(self, table: SourceTable) -> str:
        options = "publish_via_partition_root = true"
        if self._session.version >= PUBLISHES_GENERATED:
            options += ", publish_generated_columns = stored"
        return (
            f"DROP PUBLICATION IF EXISTS {self.name}; "
            f"CREATE PUBLICATION {self.name} FOR TABLE {table.name} WITH ({options});"
        )

    def _peek(self, until: int | None, most: int | None) -> str:
        end = "NULL" if until is None else f"'{_spelt(until)}'"
        return (
            f"pg_logical_slot_peek_binary_changes('{self.name}', {end}, "
            f"{most or 'NULL'}, 'proto_version', '1', 'publication_names', '{self.name}')"
        )


@dataclass(frozen=True)
class TableSnapshot:
    """A transaction that sees exactly the commits before `lsn`, where the temporary `slot` is."""

    session: Session
    table: SourceTable
    slot: str
    lsn: int


@contextmanager
def snapshot_of(
    session: Session, table: SourceTable, *, with_slot: bool
) -> Iterator[TableSnapshot]:
    """The server drops the slot when the block or the process ends."""
    with connect(session.url, replication=with_slot) as own:
        own.rows("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        name, lsn = "", 0
        if with_slot:
            name = f"lakehouse_snapshot_{secrets.token_hex(8)}"
            creating = f"CREATE_REPLICATION_SLOT {identifier(name)} TEMPORARY LOGICAL pgoutput"
            high, low = own.rows(f"{creating} (SNAPSHOT 'use')")[0][1].split("/")
            lsn = int(high, 16) << 32 | int(low, 16)
        # A truncate or a rewrite since the snapshot began would make the table look empty.
        own.rows(f"LOCK TABLE {table.name} IN ACCESS SHARE MODE")
        if not describe(own, table.shape.oid) == describe(session, table.shape.oid) == table:
            raise ConflictError(f"{table.name} was altered as its snapshot began.")
        yield TableSnapshot(own, table, name, lsn)


def _spelt(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def _a_while() -> Iterator[None]:
    deadline = time.monotonic() + _SECONDS_FOR_OTHERS
    while time.monotonic() < deadline:
        yield
        time.sleep(0.05)
