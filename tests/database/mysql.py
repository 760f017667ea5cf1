"""A real MySQL server on loopback, and a database on it."""

import os
import socket
import subprocess
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import pymysql
from pymysql.constants import CLIENT

PREFIX = Path(__file__).parents[2] / "build" / "mysql"
PASSWORD = "dummy-password"
_SMALL = [
    "--innodb-buffer-pool-size=32M",
    "--innodb-redo-log-capacity=8M",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-flush-method=nosync",
    "--innodb-doublewrite=OFF",
    "--innodb-use-native-aio=OFF",
    "--performance-schema=OFF",
    "--skip-log-bin",
    "--mysqlx=OFF",
]


@contextmanager
def running_mysql(folder):
    """Its own zone is not UTC, which no result may show."""
    log, start = folder / "server.log", folder / "start.sql"
    command = [PREFIX.resolve() / "bin" / "mysqld", "--no-defaults", f"--datadir={folder}/data"]
    command += [*_SMALL, f"--log-error={log}", *["--user=root"] * (os.geteuid() == 0)]
    assert subprocess.call([*command, "--initialize-insecure"]) == 0, log.read_text()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start.write_text(f"ALTER USER root@localhost IDENTIFIED BY '{PASSWORD}';\n")
    command += ["--bind-address=127.0.0.1", f"--port={port}", "--socket=mysql.sock"]
    process = subprocess.Popen([*command, f"--init-file={start}", "--default-time-zone=+05:30"])
    try:
        server, deadline = Database(process, port, "mysql"), time.monotonic() + 120
        while not _answers(server):
            assert process.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield server
    finally:
        process.kill()
        process.wait()


def _answers(server):
    try:
        return bool(server.execute("SELECT 1"))
    except pymysql.OperationalError:
        return False


class Database:
    def __init__(self, process, port, name):
        self.process, self.port, self.name = process, port, name
        self.url = self.url_of("root", PASSWORD)

    def another(self):
        name = f"d{uuid.uuid4().hex[:8]}"
        self.execute(f"CREATE DATABASE {name}")
        return Database(self.process, self.port, name)

    def url_of(self, user, password):
        return f"mysql://{user}:{password}@127.0.0.1:{self.port}/{self.name}?ssl_disabled=true"

    def connect(self):
        """A connection that commits when it is told to, and quotes names as the others do."""
        return pymysql.connect(
            host="127.0.0.1",
            port=self.port,
            user="root",
            password=PASSWORD,
            database=self.name,
            ssl_disabled=True,
            sql_mode="ANSI_QUOTES,PIPES_AS_CONCAT,NO_BACKSLASH_ESCAPES",
            client_flag=CLIENT.MULTI_STATEMENTS,
        )

    def execute(self, statements):
        """Run and commit the statements, and give the last one's rows."""
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            cursor.execute(statements)
            rows = cursor.fetchall()
            while cursor.nextset():
                rows = cursor.fetchall()
            connection.commit()
            return list(rows)
