import os

import pytest

from tests.stores import servers
from tests.stores.proxy import proxy_before


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch, tmp_path):
    for name in [it for it in os.environ if it.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def in_ranges(monkeypatch):
    """Polars itself fetches all but the tiniest files, as it does large ones."""
    monkeypatch.setattr("lakehouse_assets.storage.object_store._SMALL_FILE_BYTES", 400)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with servers.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as running:
        yield running


@pytest.fixture(scope="session")
def azure(tmp_path_factory):
    with servers.azurite(tmp_path_factory.mktemp("azurite")) as running:
        yield running


@pytest.fixture(params=["s3", "azure"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def proxy(server):
    with proxy_before(server) as running:
        yield running


@pytest.fixture
def s3_proxy(s3):
    with proxy_before(s3) as running:
        yield running
