import pytest

from tests.postgres.fixtures import postgres, postgres_server  # noqa: F401
from tests.postgres.pipeline import Followed


@pytest.fixture
def followed(lake, postgres):  # noqa: F811
    """A table of three rows, whose snapshot has been loaded."""
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE other (n text)")
    postgres.execute("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    followed = Followed(lake, postgres)
    followed.refresh()
    return followed
