"""Short secrets are masked too, and none goes to a cluster in plain text unasked."""

from collections import deque
from types import SimpleNamespace

import cloudpickle
import pytest

import lakehouse_assets as lh
from lakehouse_assets.explorer.text import without
from lakehouse_assets.spark import context, tasks
from lakehouse_assets.spark.cluster import Cluster
from lakehouse_assets.spark.stages import Stage
from lakehouse_assets.storage import redaction
from lakehouse_assets.storage.store import open_store

KEYS = {"aws_access_key_id": "minio", "aws_secret_access_key": "hush"}


@pytest.fixture(autouse=True)
def _no_other_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", deque())
    redaction.note_secrets(KEYS.items())


def test_a_short_secret_is_masked_but_not_where_it_is_an_ordinary_word():
    said = "minio refused <Key>hush</Key> and key=hush, and hushed it up in hush.orders"
    expected = "minio refused <Key>***</Key> and key=***, and hushed it up in hush.orders"
    assert redaction.masked(said) == expected
    assert without(redaction.storage_secrets(KEYS), {"message": said}) == {"message": expected}
    assert without(["hush5"], "it said hush5, not hush55") == "it said ***, not hush55"


@pytest.mark.parametrize(
    ("master", "settings", "keys", "is_sent"),
    [
        ("yarn", {}, KEYS, False),
        ("yarn", {"spark.network.crypto.enabled": "true"}, KEYS, False),
        (
            "yarn",
            {"spark.network.crypto.enabled": "true", "spark.authenticate": "true"},
            KEYS,
            True,
        ),
        ("yarn", {"spark.network.crypto.enabled": "false"}, KEYS, True),
        ("yarn", {}, {}, True),
        ("local[2]", {}, KEYS, True),
    ],
)
def test_keys_reach_a_cluster_only_encrypted_or_by_choice(
    monkeypatch, master, settings, keys, is_sent
):
    spark = SimpleNamespace(master=master, getConf=lambda: SimpleNamespace(getAll=settings.items))
    sent = []
    monkeypatch.setattr(context, "connect", lambda *_: spark)
    monkeypatch.setattr(tasks, "run", lambda _, stage: sent.append(stage))
    store = open_store("s3://acme/t", keys | {"aws_endpoint_url": "http://127.0.0.1:1"})
    stage = Stage(1, b"", [Stage(1, cloudpickle.dumps(store), [])])
    if is_sent:
        Cluster().run(stage)
    else:
        with pytest.raises(lh.LakehouseError, match="unencrypted"):
            Cluster().run(stage)
    assert sent == [stage] * is_sent
