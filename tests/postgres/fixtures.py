"""Fixtures for any folder's conftest.py to import. Their tests are marked `server`."""

import pytest

from tests.postgres.server import BIN, running_server


@pytest.fixture(scope="session")
def postgres_server():
    if not (BIN / "postgres").exists():
        pytest.skip("It needs the PostgreSQL that `make parts` fetches")
    with running_server() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """An empty database."""
    with postgres_server.database() as database:
        yield database
