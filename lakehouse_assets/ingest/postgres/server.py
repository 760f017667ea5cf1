"""The server's identity, and the settings and rights that logical decoding needs."""

from collections.abc import Iterator
from dataclasses import dataclass

from lakehouse_assets.errors import DeclarationError, StorageError
from lakehouse_assets.ingest.postgres.session import Session

_OLDEST = 150000
_ASKED = """
SELECT quote_ident(current_user), current_database(),
    (SELECT system_identifier FROM pg_control_system())
        || ', timeline ' || ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int,
    (pg_current_wal_flush_lsn() - '0/0')::int8,
    current_setting('wal_level'),
    current_setting('max_wal_senders')::int,
    current_setting('max_replication_slots')::int,
    EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolreplication)
        OR rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE'))
"""


@dataclass(frozen=True)
class Server:
    role: str
    """Quoted for SQL."""
    database: str
    system: str
    flushed: int
    """The end of the log that can be decoded."""
    wal_level: str
    senders: int
    slots: int
    may_replicate: bool

    def unfit(self) -> Iterator[str]:
        """What is missing, each with the statement that mends it."""
        if self.wal_level != "logical":
            yield f"wal_level is {self.wal_level}: {altering('wal_level', 'logical')}"
        if not self.senders:
            yield f"max_wal_senders is 0: {altering('max_wal_senders', 10)}"
        if not self.may_replicate:
            yield f"{self.role} may not use slots: ALTER ROLE {self.role} REPLICATION;"


def altering(setting: str, value: object) -> str:
    return f"ALTER SYSTEM SET {setting} = {value}; and restart the server."


def ask_server(session: Session) -> Server:
    if session.version < _OLDEST:
        raise DeclarationError(
            f"{session.url.address} runs PostgreSQL {session.version // 10000}, and lh.Postgres "
            "needs 15 or later. Upgrade it, or use lh.Database."
        )
    if session.value("SELECT pg_is_in_recovery()"):
        raise StorageError(f"{session.url.address} is a standby. Give the primary's URL.")
    return Server(*session.rows(_ASKED)[0])
