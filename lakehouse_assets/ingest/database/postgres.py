"""Polling PostgreSQL, through psycopg2."""

import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import polars as pl
import psycopg2
from psycopg2 import errors
from psycopg2.extensions import connection as Connection  # noqa: N812
from psycopg2.extensions import make_dsn, parse_dsn

from lakehouse_assets.errors import StorageError, UnreachableError
from lakehouse_assets.ingest.database import silence
from lakehouse_assets.ingest.database.session import (
    Column,
    Rows,
    Session,
    decimal_or_text,
    only_match,
)
from lakehouse_assets.model.quoting import foreign
from lakehouse_assets.model.sources.database_url import DatabaseUrl
from lakehouse_assets.state.polling import Mark
from lakehouse_assets.storage.redaction import mask_url_secrets

_TYPES: Mapping[str, pl.DataType] = {
    "bool": pl.Boolean(),
    "int2": pl.Int16(),
    "int4": pl.Int32(),
    "int8": pl.Int64(),
    "float4": pl.Float32(),
    "float8": pl.Float64(),
    "date": pl.Date(),
    "timestamp": pl.Datetime("us"),
    "timestamptz": pl.Datetime("us", "UTC"),
    "bytea": pl.Binary(),
}
_SAME_TEXT = {"int2": "int8", "int4": "int8", "varchar": "text"}
_ORDERED = {*_TYPES, "numeric", "text", "varchar", "bpchar", "uuid"} - {"bool", "bytea"}
_CLOCK = re.compile(
    r"(now|(clock|statement|transaction)_timestamp)\(\)|(CURRENT_|LOCAL)TIMESTAMP(\(\d\))?"
)
# Values are compared as text, so their spelling must not follow the server's or the user's taste.
_SETTINGS = """
SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = 'iso_8601';
SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex'; SET LOCAL lc_monetary = 'C';
SET LOCAL cursor_tuple_fraction = 1; SET LOCAL jit = off;
"""
_TABLES = """
SELECT c.oid, nspname, relname, relkind, quote_ident(current_user)
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND (
    %(name)s IN (relname::text, quote_ident(relname)) AND pg_table_is_visible(c.oid)
    OR %(name)s IN (nspname || '.' || relname, quote_ident(nspname) || '.' || quote_ident(relname)))
"""
_COLUMNS = """
SELECT attname, coalesce(item.typname, base.typname), item.oid IS NOT NULL,
    greatest(atttypmod, own.typtypmod), NOT attnotnull,
    attnum IN (SELECT unnest(indkey) FROM pg_index WHERE indrelid = attrelid AND indisprimary)
FROM pg_attribute JOIN pg_type own ON own.oid = atttypid
JOIN pg_type base ON base.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
LEFT JOIN pg_type item ON item.oid = base.typelem AND base.typcategory = 'A'
WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_DEFAULT = """
SELECT atttypid::regtype::text, pg_get_expr(adbin, adrelid), attidentity <> '',
    pg_get_serial_sequence(attrelid::regclass::text, attname),
    pg_is_in_recovery() OR EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = attrelid)
FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE attrelid = %s AND attname = %s
"""
_SEQUENCE = """
SELECT seqcache = 1 AND seqincrement = 1 AND NOT seqcycle,
    has_sequence_privilege(seqrelid, 'SELECT')
FROM pg_sequence WHERE seqrelid = %s::regclass
"""
# Not the snapshot's xmin: a transaction draws now() and nextval() before it has an id. Each holds
# a lock on its virtual id from its start, and every user may see those.
_BUSY = """
SELECT virtualxid FROM pg_locks WHERE locktype = 'virtualxid' AND granted AND mode = 'ExclusiveLock'
AND pid <> pg_backend_pid()
AND pid NOT IN (SELECT pid FROM pg_stat_activity WHERE datname <> current_database())
"""


class _Postgres(Session):
    def __init__(self, connection: Connection, name: str, address: str) -> None:
        self._connection = connection
        found = only_match(self._ask(_TABLES, {"name": name}), name, address)
        self._oid, schema, own, self._kind, self.user = found
        self.name, self.table = f"{schema}.{own}", f"{self.quote(schema)}.{self.quote(own)}"
        self.schema = self.quote(schema)

    def mark(self, column: str) -> Mark | str:
        found = self._ask(_DEFAULT, (self._oid, column))
        kind, default, is_identity, sequence, is_copy = found[0] if found else [None] * 5
        if is_copy:
            return "the table is a replica, which does not show its writers"
        if sequence and (is_identity or str(default).startswith("nextval(")):
            [(is_in_order, may_read)] = self._ask(_SEQUENCE, (sequence,))
            if not is_in_order:
                return f"the sequence {sequence} does not have INCREMENT 1, CACHE 1 and NO CYCLE"
            if not may_read:
                return f"a right is missing: GRANT SELECT ON SEQUENCE {sequence} TO {self.user}"
            [(value,)] = self._ask(f"SELECT last_value::text FROM {sequence}")
        elif str(kind).startswith("timestamp") and _CLOCK.fullmatch(default or ""):
            # A minute for a clock that is set back. A local time may be 12 hours behind UTC.
            behind = "1 minute" if kind == "timestamp with time zone" else "12 hours 1 minute"
            now = "(now() - %s::interval) AT TIME ZONE 'UTC'"
            [(value,)] = self._ask(f"SELECT to_char({now}, 'YYYY-MM-DD HH24:MI:SS')", (behind,))
        else:
            return "the cursor's default is neither a sequence nor now()"
        busy = tuple(it for (it,) in self._ask(_BUSY))
        if self._ask("SELECT FROM pg_prepared_xacts WHERE database = current_database()"):
            return "a prepared transaction is open"
        return Mark(value=value, busy=busy)

    def begin(self) -> None:
        self._connection.rollback()
        self._connection.set_session("REPEATABLE READ", readonly=True)
        cursor = self._connection.cursor()
        cursor.execute(f"{_SETTINGS} SET LOCAL lock_timeout = '{silence.PATIENCE_SECONDS}s'")
        if self._kind in "rpv":
            # Before the snapshot: to an older one, a table that was rewritten since looks empty.
            cursor.execute(f"LOCK TABLE {self.table} IN ACCESS SHARE MODE")
        self.columns = [self._column(*it) for it in self._ask(_COLUMNS, (self.table,))]

    def digest(self, columns: Sequence[Column]) -> str:
        names = ", ".join(self.quote(it.name) for it in columns)
        return f'hashtextextended(ROW({names})::text COLLATE "C", 0)'

    def literal(self, column: Column, bound: str) -> str:
        return self._connection.cursor().mogrify("%s", (bound,)).decode()

    def _cursor(self) -> Any:
        return self._connection.cursor(f"lakehouse_{uuid.uuid4().hex}")

    def _ask(self, query: str, values: Any = None) -> Rows:
        cursor = self._connection.cursor()
        cursor.execute(query, values)
        return cursor.fetchall()

    def _column(
        self, name: str, kind: str, is_array: bool, modifier: int, is_nullable: bool, is_key: bool
    ) -> Column:
        dtype, sql, shape = _TYPES.get(kind, pl.String()), self.quote(name), kind
        if kind == "numeric" and modifier >= 0:
            dtype = decimal_or_text((modifier - 4) >> 16, (modifier - 4) & 0xFFFF)
            shape += str((modifier - 4) & 0xFFFF)
        elif kind == "bpchar":
            shape += str(modifier)
        text, shape = f"{sql}::text", _SAME_TEXT.get(shape, shape) + "[]" * is_array
        if is_array:
            items = pl.String() if kind == "bytea" else dtype
            dtype, text = pl.List(items), f"to_json({sql})::text"
        elif kind == "bytea":
            text = f"encode({sql}, 'hex')"
        elif kind == "money":
            text = f"{sql}::numeric::text"
        is_ordered = kind in _ORDERED and not is_array
        return Column(name, dtype, text, shape, is_key, is_nullable, is_ordered)


@contextmanager
def opened(url: DatabaseUrl, table: str) -> Iterator[Session]:
    session = None
    try:
        with (
            closing(_connect(url)) as connection,
            silence.cut_on_silence(connection.fileno(), lambda: _is_silent(url)),
        ):
            yield (session := _Postgres(connection, table, url.address))
        return
    except psycopg2.Error as error:
        cause = mask_url_secrets(str(error), url).strip().partition("\n")[0].rstrip(".")
        kind, advice = StorageError, "Check that the server is up, and that the URL is right."
        if session and isinstance(error, errors.InsufficientPrivilege):
            advice = (
                f"Run: GRANT USAGE ON SCHEMA {session.schema} TO {session.user}; "
                f"GRANT SELECT ON {session.table} TO {session.user};"
            )
        elif isinstance(error, errors.LockNotAvailable):
            kind, advice = UnreachableError, "It is tried again once that lock is free."
        elif isinstance(error, psycopg2.OperationalError | psycopg2.InterfaceError):
            kind = StorageError if "FATAL" in cause else UnreachableError
        elif session:
            cause, advice = foreign(cause), "Check that a SELECT from the table works."
    # Outside the handler, since Dagster shows even an exception that `from None` hides.
    raise kind(f'the table "{table}" of {url.address} cannot be read: {cause}. {advice}')


def _connect(url: DatabaseUrl) -> Connection:
    defaults: dict[str, Any] = {
        "connect_timeout": silence.PATIENCE_SECONDS,
        "keepalives_idle": 60,
        "keepalives_interval": 10,
        "application_name": "lakehouse-assets",
    }
    given = parse_dsn(re.sub(r"^\w+(\+\w+)?://", "postgresql://", url.reveal()))
    return psycopg2.connect(make_dsn(**defaults | given | {"client_encoding": "UTF8"}))


def _is_silent(url: DatabaseUrl) -> bool:
    try:
        _connect(url).close()
    except psycopg2.Error as error:  # A refusal, as of one connection too many, is an answer.
        return "timeout expired" in str(error)
    return False
