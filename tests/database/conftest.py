import sqlite3
from contextlib import closing

import pytest

from tests.database.mysql import PREFIX, running_mysql
from tests.postgres.fixtures import postgres, postgres_server  # noqa: F401


class Sqlite:
    def __init__(self, path):
        self.path, self.url = path, f"sqlite:///{path}"

    def connect(self):
        return sqlite3.connect(self.path)

    def execute(self, statements):
        with closing(self.connect()) as connection:
            if statements.startswith("SELECT"):
                return connection.execute(statements).fetchall()
            return connection.executescript(statements)


@pytest.fixture
def sqlite(tmp_path_factory):
    return Sqlite(tmp_path_factory.mktemp("sqlite") / "my shop #1.db")


@pytest.fixture(scope="session")
def mysql_server(tmp_path_factory):
    if not (PREFIX / "bin" / "mysqld").exists():
        pytest.skip("It needs the MySQL that `make parts` fetches")
    with running_mysql(tmp_path_factory.mktemp("mysql")) as server:
        yield server


@pytest.fixture
def mysql(mysql_server):
    """An empty database."""
    return mysql_server.another()


_SERVERS = [pytest.param(it, marks=pytest.mark.server) for it in ("postgres", "mysql")]


@pytest.fixture(params=["sqlite", *_SERVERS])
def database(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=_SERVERS)
def served(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def small_ranges(monkeypatch):
    for module in ("ranges", "comparison", "step"):
        monkeypatch.setattr(f"lakehouse_assets.refresh.bronze.database.{module}.RANGE_ROWS", 3)
