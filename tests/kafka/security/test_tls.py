import traceback

import pytest

import lakehouse_assets as lh
from tests.kafka.broker import PASSWORD
from tests.tables import files_under

pytestmark = pytest.mark.server

SCRAM = {
    "security.protocol": "SASL_SSL",
    "ssl.ca.location": "authority.pem",
    "sasl.mechanism": "SCRAM-SHA-512",
    "sasl.username": "lake",
    "sasl.password": PASSWORD,
}
ANONYMOUS = {"security.protocol": "SSL", "ssl.ca.location": "authority.pem"}
MUTUAL = ANONYMOUS | {
    "ssl.certificate.location": "client.pem",
    "ssl.key.location": "client.key",
    "ssl.key.password": PASSWORD,
}


def secured(topic, listener, config):
    folder, address = topic.broker.folder, topic.broker.listeners[listener]
    config = {k: str(folder / v) if k.endswith("location") else v for k, v in config.items()}
    return lh.bronze("raw", lh.Kafka(topic.name, bootstrap_servers=address, config=config))


def test_one_table_is_loaded_over_mutual_tls_and_then_with_scram(lake, topic, tmp_path):
    for count, (listener, config) in enumerate([("tls", MUTUAL), ("both", SCRAM)], 1):
        topic.send(count)
        assert lake.refresh(secured(topic, listener, config))["bronze.raw"].rows == count
    assert not any(PASSWORD.encode() in it.read_bytes() for it in files_under(tmp_path))


def test_each_refusal_says_its_cause_and_no_secret(lake, topic, capfd):
    cases = {
        "certificate verify failed": ("both", SCRAM | {"ssl.ca.location": "stranger.pem"}),
        "invalid credentials": ("both", SCRAM | {"sasl.password": f"{PASSWORD}-wrong"}),
        "certificate required|bad certificate": ("tls", ANONYMOUS),
        r"ssl\.key\.location failed": ("tls", MUTUAL | {"ssl.key.password": f"{PASSWORD}-wrong"}),
    }
    # Together, since a client takes two seconds to give up.
    tables = [
        lh.bronze(f"raw{at}", secured(topic, *it).source) for at, it in enumerate(cases.values())
    ]
    with pytest.raises(lh.RefreshError) as caught:
        lake.refresh(*tables)
    for at, said in enumerate(cases):
        caught.match(f"raw{at}: .*({said})")
    assert PASSWORD not in repr([traceback.format_exception(caught.value), capfd.readouterr()])
