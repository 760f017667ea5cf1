from tests.postgres.fixtures import postgres, postgres_server  # noqa: F401
