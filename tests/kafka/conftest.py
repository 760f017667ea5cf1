import shutil

import pytest

from tests.kafka.broker import JARS, running_broker


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    if not (shutil.which("java") and any(JARS.glob("kafka_*.jar"))):
        pytest.skip("The broker needs Java, and the jars that `make parts` fetches")
    with running_broker(tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture
def topic(broker):
    return broker.topic()


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("lakehouse_assets.ingest.kafka.batches._MESSAGES_A_BATCH", 4)
