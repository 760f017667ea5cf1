import pytest

from tests.kafka.avro.registry import running_registry


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with running_registry() as registry:
        yield registry
