"""Polling MySQL, through PyMySQL."""

import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

import polars as pl
import pymysql
from pymysql.constants import CR, ER
from pymysql.converters import encoders
from pymysql.cursors import SSCursor

from lakehouse_assets.errors import DeclarationError, StorageError, UnreachableError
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

# Signed, and unsigned.
_INTEGERS: Mapping[str, tuple[pl.DataType, pl.DataType]] = {
    "tinyint": (pl.Int8(), pl.Int16()),
    "smallint": (pl.Int16(), pl.Int32()),
    "year": (pl.Int16(), pl.Int16()),
    "mediumint": (pl.Int32(), pl.Int32()),
    "int": (pl.Int32(), pl.Int64()),
    "bigint": (pl.Int64(), pl.Decimal(20, 0)),
}
_TEXTS = ("char", "text", "json", "enum", "set", "time", "uuid", "inet4", "inet6")
_FILES = ("ssl_ca", "ssl_cert", "ssl_key", "ssl_key_password", "unix_socket", "user", "password")
_FLAGS = ("ssl_verify_cert", "ssl_verify_identity", "ssl_disabled")
_LOST = (CR.CR_CONN_HOST_ERROR, CR.CR_SERVER_GONE_ERROR, CR.CR_SERVER_LOST, ER.LOCK_WAIT_TIMEOUT)
_TABLES = """
SELECT table_schema, table_name, engine, table_schema = DATABASE(), CURRENT_USER()
FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name = %(name)s
    OR table_schema = %(schema)s AND table_name = %(rest)s
"""
_COLUMNS = """
SELECT column_name, data_type, column_type, numeric_precision, numeric_scale, is_nullable,
    column_key, column_default, extra
FROM information_schema.columns WHERE table_schema = %s AND table_name = %s
ORDER BY ordinal_position
"""
_AT_WORK = """
SELECT id, user FROM information_schema.processlist
WHERE command NOT IN ('Sleep', 'Daemon') AND command NOT LIKE 'Binlog Dump%'
"""


class _Streaming(SSCursor):  # type: ignore[misc]
    def __del__(self) -> None:
        """PyMySQL would read the rest of a result that was given up."""


class _MySql(Session):
    def __init__(self, connection: Any, name: str, address: str) -> None:
        self._connection = connection
        # With no mode, zero dates are values like any other.
        self._ask(
            "SET time_zone = '+00:00', sql_mode = '', sql_select_limit = 18446744073709551615, "
            f"net_write_timeout = 3600, lock_wait_timeout = {silence.PATIENCE_SECONDS}"
        )
        self._ask("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        schema, _, rest = name.partition(".")
        found = self._ask(_TABLES, {"name": name, "schema": schema, "rest": rest})
        schema, own, self._engine, is_default, user = only_match(found, name, address)
        self._names, self.table = (schema, own), f"{self.quote(schema)}.{self.quote(own)}"
        self.name = own if is_default == "1" else f"{schema}.{own}"
        self.user = "@".join(map(self.quote, user.rsplit("@", 1)))

    def mark(self, column: str) -> Mark | str:
        found = [it for it in self._ask(_COLUMNS, self._names) if it[0].lower() == column.lower()]
        _, kind, *_, default, extra = found[0] if found else [""] * 4
        if self._engine != "InnoDB":
            return "it is not a table of InnoDB"
        if "auto_increment" in extra:
            highest = f"coalesce(max({self.quote(column)}), 0) + 0"
            [(value,)] = self._ask(f"SELECT {highest} FROM {self.table}")
        elif str(default).lower().startswith(("current_timestamp", "now(")):
            # A minute for a clock that is set back. A local time may be 12 hours behind UTC.
            minutes = 1 if kind == "timestamp" else 721
            [(value,)] = self._ask(f"SELECT NOW() - INTERVAL {minutes} MINUTE")
        else:
            return "the cursor's default is neither AUTO_INCREMENT nor CURRENT_TIMESTAMP"
        # Statements first, since one draws its value before InnoDB knows its transaction.
        at_work, own = dict(map(tuple, self._ask(_AT_WORK))), str(self._connection.thread_id())
        self._ask("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        try:
            listed = self._ask("SELECT trx_mysql_thread_id FROM information_schema.innodb_trx")
        except pymysql.OperationalError as error:
            if error.args[0] != ER.SPECIFIC_ACCESS_DENIED_ERROR:
                raise
            return f"a right is missing: GRANT PROCESS ON *.* TO {self.user}"
        finally:
            self._ask("ROLLBACK")
        busy = {it for (it,) in listed}
        if "system user" in at_work.values() or self._ask("SELECT @@read_only")[0][0] != "0":
            return "the server is a replica, which does not show its writers"
        # The list is a cached one, and only our own transaction shows that it is fresh.
        if own not in busy or "0" in busy:
            return "InnoDB's list of transactions was stale, or had a prepared one"
        return Mark(value=value, busy=tuple(sorted({*busy, *at_work} - {own})))

    def begin(self) -> None:
        self._ask("START TRANSACTION")
        self._ask(f"SELECT 1 FROM {self.table} LIMIT 1")  # It takes the lock, then the snapshot.
        self.columns = [self._column(*it[:7]) for it in self._ask(_COLUMNS, self._names)]

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def digest(self, columns: Sequence[Column]) -> str:
        # A long value is hashed first: past max_allowed_packet, CONCAT_WS would give null.
        parts = (
            f"IFNULL(SHA2(CONVERT({it.text} USING utf8mb4), 256), '')"
            if it.dtype in (pl.String, pl.Binary)
            else f"IFNULL({it.text}, '')"
            for it in columns
        )
        joined = f"CONCAT_WS(',', {', '.join(parts)})"
        return f"CAST(CONV(LEFT(SHA2({joined}, 256), 15), 16, 10) AS SIGNED)"

    def literal(self, column: Column, bound: str) -> str:
        # Text would be compared with a number as a float.
        is_exact = column.shape.startswith(("integer", "decimal"))
        return format(Decimal(bound), "f") if is_exact else str(self._connection.escape(bound))

    def _cursor(self) -> Any:
        return self._connection.cursor(_Streaming)

    def _ask(self, query: str, values: Any = None) -> Rows:
        with self._connection.cursor() as cursor:
            cursor.execute(query, values)
            rows = cursor.fetchall()
        return [[it.decode() if isinstance(it, bytes) else it for it in row] for row in rows]

    def _column(
        self, name: str, kind: str, full: str, digits: str, scale: str, nullable: str, key: str
    ) -> Column:
        sql, shape, is_ordered = self.quote(name), full, True
        dtype: pl.DataType
        if kind in _INTEGERS or kind == "bit":
            integers = _INTEGERS.get(kind) or (_INTEGERS["bigint"][digits == "64"],) * 2
            dtype, text, shape = integers["unsigned" in full], f"{sql} + 0", "integer"
        elif kind == "decimal":
            dtype, text = decimal_or_text(int(digits), int(scale)), f"{sql} + 0"
            shape = f"decimal{scale}"
        elif kind in ("float", "double"):  # A FLOAT's own text has only six digits.
            dtype, text = pl.Float32() if kind == "float" else pl.Float64(), f"{sql} + 0e0"
            is_ordered = False
        elif kind == "date":
            dtype, text = pl.Date(), sql
        elif kind in ("datetime", "timestamp"):
            dtype, shape = pl.Datetime("us", "UTC" if kind == "timestamp" else None), kind
            text = f"DATE_FORMAT({sql}, '%Y-%m-%d %H:%i:%s.%f')"
        elif kind.endswith(_TEXTS):
            is_ordered = kind.endswith(("char", "text"))
            dtype, text, shape = pl.String(), sql, "text" if is_ordered or kind == "enum" else full
        else:
            dtype, text, is_ordered = pl.Binary(), f"HEX({sql})", False
        return Column(name, dtype, text, shape, key == "PRI", nullable == "YES", is_ordered)


@contextmanager
def opened(url: DatabaseUrl, table: str) -> Iterator[Session]:
    settings, session = _settings(url), None
    try:
        with ExitStack() as stack:
            line = stack.enter_context(_socket(settings))
            stack.enter_context(silence.cut_on_silence(line.fileno(), lambda: _is_silent(settings)))
            connection = pymysql.connect(**settings, defer_connect=True)
            connection.connect(line)
            stack.callback(_close, connection)
            yield (session := _MySql(connection, table, url.address))
        return
    except (pymysql.Error, OSError) as error:
        if isinstance(error, OSError) and session:  # The driver wraps its own: this is a disk's.
            raise
        code, said = (None, *error.args)[-2:]
        cause = mask_url_secrets(str(said), url).rstrip(".")
    is_lost = code in _LOST or not (isinstance(code, int) and code >= 1000)
    advice = "Check that the server is up, and that the URL is right."
    if session and code in (ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR):
        advice = f"Run: GRANT SELECT ON {session.table} TO {session.user};"
    elif session and not is_lost:
        cause, advice = foreign(cause), "Check that a SELECT from the table works."
    # Outside the handler, since Dagster shows even an exception that `from None` hides.
    raise (UnreachableError if is_lost else StorageError)(
        f'the table "{table}" of {url.address} cannot be read: {cause}. {advice}'
    )


def _settings(url: DatabaseUrl) -> dict[str, Any]:
    # Not urlsplit, which ends a password at # or ?.
    rest = url.reveal().partition("://")[2]
    login, _, place = rest.partition("/")[0].rpartition("@")
    database, _, query = rest[len(login) + bool(login) :].partition("?")
    place = place.partition("?")[0]
    host, _, port = place.rpartition(":") if ":" in place.rpartition("]")[2] else (place, "", "")
    user, _, password = login.partition(":")
    settings: dict[str, Any] = {
        "host": host.strip("[]") or "localhost",
        "port": int(port or 3306),
        "user": unquote(user) or None,
        "password": unquote(password),
        "database": unquote(database.partition("/")[2]) or None,
    }
    for name, _, value in (it.partition("=") for it in query.split("&") if it):
        if name not in (*_FILES, *_FLAGS, "charset"):
            known = ", ".join((*_FILES, *_FLAGS))
            raise DeclarationError(f'The URL has the option "{name}". It may have {known}.')
        settings[name] = value.lower() in ("1", "true") if name in _FLAGS else unquote(value)
    # With no decoders, each value comes as the server's text.
    fixed = {"charset": "utf8mb4", "conv": encoders, "autocommit": True}
    return settings | fixed | {"password": settings["password"].encode()}


def _socket(settings: Mapping[str, Any]) -> socket.socket:
    """Our own, so that it can be shut while the driver waits."""
    if path := settings.get("unix_socket"):
        line = socket.socket(socket.AF_UNIX)
        line.connect(path)
        return line
    line = socket.create_connection((settings["host"], settings["port"]), silence.PATIENCE_SECONDS)
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    line.settimeout(None)
    return line


def _close(connection: Any) -> None:
    if result := connection._result:  # Or its finaliser reads on, from a closed socket.
        result.unbuffered_active = False
    with suppress(pymysql.Error):
        connection.close()


def _is_silent(settings: Mapping[str, Any]) -> bool:
    limit = silence.PATIENCE_SECONDS
    try:
        pymysql.connect(**settings, connect_timeout=limit, read_timeout=limit).close()
    except pymysql.Error as error:  # A refusal, as of one connection too many, is an answer.
        return "timed out" in str(error)
    return False
