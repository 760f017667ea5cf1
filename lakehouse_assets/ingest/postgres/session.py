"""A connection to PostgreSQL that waits for a busy server, and gives up on a silent one."""

import io
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from queue import Empty, Full, Queue
from time import monotonic
from typing import Any

from lakehouse_assets.errors import DeclarationError, StorageError, UnreachableError
from lakehouse_assets.model.quoting import foreign
from lakehouse_assets.model.sources.database_url import DatabaseUrl
from lakehouse_assets.model.sources.source import GIVE_UP
from lakehouse_assets.storage.redaction import mask_url_secrets

_SECONDS_OF_SILENCE = 10
_BLOCK_BYTES = 4 << 20
_PIECE_BYTES = 64 << 10
"""A slow link shows that it is alive by delivering so much."""
_BLOCKS_AHEAD = 16
"""Enough to keep the server busy while a data file is written."""
_TICK = 0.05
# The first six decide how values are spelt, in COPY and in the log alike.
_SETTINGS = {
    "DateStyle": "ISO, YMD",
    "TimeZone": "GMT",
    "IntervalStyle": "iso_8601",
    "bytea_output": "hex",
    "extra_float_digits": "3",
    "quote_all_identifiers": "off",
    "row_security": "off",
    "jit": "off",
    "synchronous_commit": "local",
    "default_transaction_isolation": "read committed",
    "default_transaction_read_only": "off",
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "lock_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    # So that a killed process loses its lock and its slot at once. Windows has no such check.
    "client_connection_check_interval": "500",
}
_SET = """
SELECT set_config(name, value, false)
FROM unnest(%s, %s) AS wanted(name, value)
WHERE current_setting(name, true) IS NOT NULL
    AND (name !~ '^client' OR version() !~* 'windows|visual|mingw')
"""
_IS_AT_WORK = """
SELECT FROM pg_stat_activity
WHERE pid = %s AND state <> 'idle' AND wait_event_type IS DISTINCT FROM 'Client'
"""


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Session:
    """Each call runs in a thread, as the driver's own waits have no limit and ignore Ctrl-C."""

    def __init__(self, url: DatabaseUrl, connection: Any, *, is_patient: bool) -> None:
        self.url, self._connection, self._is_patient = url, connection, is_patient
        self.version: int = connection.server_version
        self._pid = connection.get_backend_pid()
        self._socket = socket.socket(fileno=socket.dup(connection.fileno()))
        self._worker = ThreadPoolExecutor(1, "lakehouse-postgres")
        self._call: Future[Any] | None = None
        self._is_closed, self._heard = False, 0.0

    def rows(self, statement: str, *values: object) -> list[Any]:
        def run() -> list[Any]:
            cursor = self._connection.cursor()
            cursor.execute(statement, values or None)
            return cursor.fetchall() if cursor.description is not None else []

        self._call = call = self._worker.submit(run)
        self._wait(lambda: bool(wait([call], _TICK).done))
        return list(call.result())

    def value(self, statement: str, *values: object) -> Any:
        return self.rows(statement, *values)[0][0]

    def accepts(self, statement: str, *values: object) -> bool:
        """False if the server refuses the statement's data, or the names in it."""
        try:
            self.rows(statement, *values)
        except self._connection.DatabaseError as error:
            if (error.pgcode or "")[:2] not in ("22", "23", "42"):
                raise
            return False
        return True

    def copy(self, statement: str) -> Iterator[bytes]:
        """The output of a COPY, in blocks that are received while the caller works on one."""
        blocks: Queue[bytes | None] = Queue(_BLOCKS_AHEAD)
        taken: list[bytes | None] = []
        pieces: list[bytes] = []

        def put(block: bytes | None) -> None:
            while not self._is_closed:
                with suppress(Full):
                    return blocks.put(block, timeout=_TICK)
            return None

        def receive(piece: bytes) -> None:
            self._heard = monotonic()
            pieces.append(piece)
            if sum(map(len, pieces)) >= _BLOCK_BYTES:
                put(b"".join(pieces))
                pieces.clear()

        def run() -> None:
            try:
                # The driver writes each row, and this buffer takes it without running Python.
                with io.BufferedWriter(_Sink(receive), min(_PIECE_BYTES, _BLOCK_BYTES)) as file:
                    self._connection.cursor().copy_expert(statement, file)
                put(b"".join(pieces))
            finally:
                put(None)

        def has_block() -> bool:
            with suppress(Empty):
                taken.append(blocks.get(timeout=_TICK))
            return bool(taken)

        call = self._call = self._worker.submit(run)
        while True:
            self._wait(has_block)
            if (block := taken.pop()) is None:
                call.result()
                return
            yield block

    def close(self) -> None:
        self._is_closed = True
        if self._call and not self._call.done():
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        self._worker.shutdown()
        self._connection.close()
        self._socket.close()

    def _wait(self, is_ready: Callable[[], bool]) -> None:
        since, doubts = monotonic(), 0
        while not is_ready():
            if (ended := GIVE_UP.get()) and ended.is_set():
                raise _SilenceError
            if self._heard > since:
                since, doubts = self._heard, 0
            if monotonic() - since > _SECONDS_OF_SILENCE / 2:
                # One doubt is no proof: the answer may be on its way.
                doubts = 0 if self._is_at_work() else doubts + 1
                if doubts > 1 or not self._is_patient:
                    raise _SilenceError
                since = monotonic()

    def _is_at_work(self) -> bool:
        if self._is_patient:
            with suppress(StorageError), connect(self.url, is_patient=False) as other:
                return bool(other.rows(_IS_AT_WORK, self._pid))
        return False


class _Sink(io.RawIOBase):
    def __init__(self, put: Callable[[bytes], None]) -> None:
        self._put = put

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self._put(bytes(data))
        return len(data)


@contextmanager
def connect(
    url: DatabaseUrl, *, replication: bool = False, is_patient: bool = True
) -> Iterator[Session]:
    """The driver's errors come out as ours, with no secret in them."""
    try:
        import psycopg2
        from psycopg2.extensions import parse_dsn
    except ImportError:
        raise DeclarationError(
            "lh.Postgres needs psycopg2. Run: pip install 'lakehouse-assets[postgres]'"
        ) from None
    try:
        given = parse_dsn(_for_libpq(url.reveal()))
    except (psycopg2.Error, UnicodeError):
        # Its message quotes the URL, or a piece of the password.
        raise DeclarationError(
            f"libpq refuses the URL of {url.address}. Begin it with postgresql://, check the "
            "names of its options, and write a % in the password as %25."
        ) from None
    settings = {"application_name": "lakehouse-assets", "connect_timeout": _SECONDS_OF_SILENCE}
    settings |= given | {"client_encoding": "UTF8"}
    settings["replication"] = "database" if replication else "false"
    session, failure = None, None
    try:
        connection = psycopg2.connect(**settings)  # type: ignore[call-overload]
        connection.autocommit = True
        session = Session(url, connection, is_patient=is_patient)
        session.rows(_SET, [*_SETTINGS], [*_SETTINGS.values()])
        yield session
    except (psycopg2.Error, _SilenceError) as error:
        failure = _explained(url, error)
    finally:
        if session:
            session.close()
    if failure:  # Out here, so that the driver's error is not its context.
        raise failure


class _SilenceError(Exception):
    def __str__(self) -> str:
        return "it does not answer"


def _for_libpq(url: str) -> str:
    """Without the driver's name that SQLAlchemy's URLs have."""
    scheme, slashes, rest = url.partition("://")
    return scheme.partition("+")[0] + slashes + rest if scheme.startswith("postgres") else url


def _explained(url: DatabaseUrl, error: Exception) -> StorageError:
    said = " ".join(mask_url_secrets(str(error), url).split()).rstrip(".")
    code = getattr(error, "pgcode", None)
    if code and not code.startswith(("08", "57P")):
        # Errors of data quote it.
        return StorageError(f"{url.address} says: {foreign(said) if code[:2] == '22' else said}.")
    is_refusal = "FATAL:" in said and "the database system" not in said and not code
    return (StorageError if is_refusal else UnreachableError)(
        f"{url.address} cannot be read: {said}. Check that the server is up, and that the URL, "
        "its password and the server's pg_hba.conf are right."
    )
