import socket

import dagster as dg
import pytest

import lakehouse_assets as lh
from tests.assets.deployment import deploy
from tests.kafka.broker import PASSWORD
from tests.tables import files_under

pytestmark = pytest.mark.server


def test_missing_topic_is_an_error_and_is_not_created(lake, broker):
    raw = lh.bronze("raw", lh.Kafka("misspelt", bootstrap_servers=[broker.address]))
    with pytest.raises(lh.RefreshError, match=r'bronze\.raw: the topic "misspelt" .* not exist'):
        lake.refresh(raw)
    broker.topic()  # The controller works in order.
    assert "misspelt" not in broker.admin.list_topics(timeout=60).topics


@pytest.mark.parametrize(("listens", "said"), [(False, "Connection refused"), (True, "in time")])
def test_broker_that_is_down_or_mute_is_an_error(lake, listens, said):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        address = f"127.0.0.1:{port.getsockname()[1]}"
        config = {"socket.timeout.ms": 1000 if listens else 300_000}
        source = lh.Kafka("orders", bootstrap_servers=address, config=config)
        with pytest.raises(lh.RefreshError, match=f"{address} cannot be read: .*{said}"):
            lake.refresh(lh.bronze("raw", source))


def test_unknown_setting_is_named(lake, topic):
    with pytest.raises(lh.RefreshError, match=r"refuses .*sasl\.pasword") as caught:
        lake.refresh(topic.bronze(config={"sasl.pasword": PASSWORD}))
    assert PASSWORD not in str(caught.value)


def test_password_works_and_is_shown_and_stored_nowhere(topic, tmp_path, monkeypatch, capfd):
    topic.send(1)
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    seen = []
    for password, works in ((f"{PASSWORD}-wrong", False), (dg.EnvVar("KAFKA_PASSWORD"), True)):
        config = {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "lake",
            "sasl.password": password,
        }
        source = lh.Kafka(
            topic.name, bootstrap_servers=topic.broker.listeners["sasl"], config=config
        )
        deployment = deploy(tmp_path, lh.bronze("raw", source))
        result = deployment.run()
        assert result.success == works
        seen += [source, deployment.instance.all_logs(result.run_id), capfd.readouterr()]
    seen += [path.read_bytes() for path in files_under(tmp_path)]
    assert "Authentication failed" in repr(seen)
    assert PASSWORD not in repr(seen)
