import json
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import lakehouse_assets as lh
from lakehouse_assets.explorer.play.playground import playground
from tests.explorer.served import serving


class Player:
    def __init__(self, client, temporary):
        self.client, self.url = client, client.url
        self.root = next(Path(temporary).glob("lakehouse-play-*")) / "lake"

    def post(self, action, body, **headers):
        usual = {"Origin": self.url.rstrip("/"), "Content_Type": "application/json"}
        sent = {name: value for name, value in (usual | headers).items() if value is not None}
        status, _, text = self.client.request(
            f"/api/play/{action}", "POST", json.dumps(body), **sent
        )
        return status, json.loads(text)

    def run(self, *scripts):
        return self.post("run", {"scripts": scripts})[1]

    def press(self, label):
        examples = self.client.get("play/examples")["examples"]
        return self.run(*next(it["scripts"] for it in examples if it["label"] == label))

    @property
    def table(self):
        """As a reader outside the playground finds it."""
        return lh.Lakehouse(self.root).table("orders")


@contextmanager
def playing(temporary, bounds=None):
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tempfile, "tempdir", str(temporary))
            routes = stack.enter_context(playground(bounds))
        yield Player(stack.enter_context(serving(routes)), temporary)


@pytest.fixture(scope="module")
def shared_player(tmp_path_factory):
    with playing(tmp_path_factory.mktemp("temporary")) as player:
        yield player


@pytest.fixture
def player(shared_player):
    assert shared_player.post("afresh", {})[1]["commits"] == [["default.orders", 0]]
    return shared_player
