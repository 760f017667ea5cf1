"""A real PostgreSQL server on loopback, and a database on it."""

import os
import pwd
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg2

PREFIX = Path(__file__).parents[2] / "build" / "postgres"
BIN = PREFIX / "bin"
PASSWORD = "dummy-password"

_SETTINGS = """
listen_addresses = '127.0.0.1'
port = {port}
unix_socket_directories = ''
wal_level = logical
max_replication_slots = 40
fsync = off
"""


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "Gave up waiting."
        time.sleep(0.02)


@contextmanager
def running_server(**settings):
    """`settings` go into postgresql.conf. Without fsync it still survives its own crash."""
    # Not in pytest's folder, which only its owner can enter.
    with tempfile.TemporaryDirectory(prefix="lakehouse-postgres-") as folder:
        server = Server(Path(folder), settings)
        try:
            server.start()
            yield server
        finally:
            server.stop(crash=True)


def installed_again(prefix):
    """For a user who cannot enter the checkout. The programs hold their path, so no copy runs."""
    clone = ["--offline", "--clone", PREFIX.resolve(), "--prefix", prefix, "-c", "conda-forge"]
    subprocess.run(["micromamba", "create", "--quiet", "--yes", *clone], check=True)
    return prefix / "bin"


class Server:
    def __init__(self, folder, settings):
        self.folder, self.data, self.log = folder, folder / "data", folder / "server.log"
        self._bin, self._as, self.process = BIN.resolve(), {"cwd": folder}, None
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            self._as |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            if subprocess.call(["test", "-x", self._bin / "postgres"], **self._as):
                self._bin = installed_again(folder / "programs")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (secret := folder / "password").write_text(PASSWORD)
        secret.chmod(0o644)
        options = ["--no-sync", "--no-locale", "-E", "UTF8", "-A", "scram-sha-256"]
        command = [self._bin / "initdb", *options, "-U", "postgres", "--pwfile", secret, self.data]
        command += ["-c", "scram_iterations=1"]
        self.run(*command)
        with (self.data / "postgresql.conf").open("a") as file:
            file.write(_SETTINGS.format(port=self.port))
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
        self.admin = Database(self, "postgres")

    def run(self, *command):
        """As the server's user."""
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True, **self._as)

    def start(self):
        with self.log.open("a") as log:
            command = [self._bin / "postgres", "-D", self.data]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._as)
        deadline = time.monotonic() + 120
        while True:
            try:
                return self.admin.connect().close()
            except psycopg2.OperationalError:
                assert self.process.poll() is None, self.log.read_text()
                assert time.monotonic() < deadline, self.log.read_text()
                time.sleep(0.02)

    def stop(self, *, crash=False):
        """A crash writes no checkpoint, so slots go back to where they were last saved."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self.process.wait()

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    @contextmanager
    def database(self, options=""):
        database = Database(self, f"d{uuid.uuid4().hex[:8]}")
        self.admin.execute(f"CREATE DATABASE {database.name} {options}")
        try:
            yield database
        finally:
            others = "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname=%s"
            self.admin.execute(others, database.name)
            self.admin.execute(f"DROP DATABASE {database.name} WITH (FORCE)")  # And its slots.


class Database:
    def __init__(self, server, name):
        self.server, self.name = server, name
        self.url = self.url_of("postgres", PASSWORD)

    def url_of(self, user, password):
        return f"postgresql://{user}:{password}@127.0.0.1:{self.server.port}/{self.name}"

    def connect(self):
        """A connection that commits when it is told to."""
        return psycopg2.connect(self.url, client_encoding="UTF8")

    def execute(self, statements, *values):
        """Run the statements as one transaction, and give the last one's rows."""
        with closing(self.connect()) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(statements, values or None)
            return cursor.fetchall() if cursor.description is not None else None
