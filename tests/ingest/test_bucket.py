import socket
import subprocess
import sys
import time
import urllib.request

import pytest
from obstore.store import S3Store

from lakehouse_assets.errors import StorageError
from lakehouse_assets.ingest.files import read_file
from lakehouse_assets.ingest.landing import find_files, is_unchanged
from lakehouse_assets.model.sources import Files

pytestmark = pytest.mark.server


@pytest.fixture(scope="module")
def options():
    pytest.importorskip("moto")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    endpoint = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while True:
                try:
                    direct.open(urllib.request.Request(f"{endpoint}/drop", method="PUT")).close()
                    break
                except OSError:
                    assert server.poll() is None
                    time.sleep(0.1)
            yield {
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_ACCESS_KEY_ID": "dummy",
                "AWS_SECRET_ACCESS_KEY": "dummy",
                "AWS_REGION": "us-east-1",
                "AWS_ALLOW_HTTP": "true",
            }
        finally:
            server.terminate()


def test_objects_are_found_read_and_watched(options):
    config = {key.lower(): value for key, value in options.items() if key != "AWS_ALLOW_HTTP"}
    store = S3Store("drop", config=config, client_options={"allow_http": True})
    for key in ("in/o/a b%.csv", "in/o/.a.csv", "in/o/deep/b.csv", "in/other/c.csv"):
        store.put(key, b"a;b\n1;2\n")
    source = Files("o/*.csv")
    [file] = find_files(source, "s3://drop/in", options)
    assert file.name == "o/a b%.csv"
    assert next(read_file(source, file, {})).rows() == [("1", "2", 1, None)]
    assert is_unchanged(file)
    store.put("in/o/a b%.csv", b"a;b\n1;3\n")
    assert not is_unchanged(file)
    for pattern in ("s3://drop/**/b.csv", "s3://drop/in/o/deep/b.csv", "s3://drop/in/o/deep"):
        [file] = find_files(Files(pattern), "unused", options)
        assert file.name == "s3://drop/in/o/deep/b.csv"


def test_missing_bucket_is_an_error_not_an_empty_folder(options):
    with pytest.raises(StorageError, match="s3://absent/in cannot be read"):
        find_files(Files("*.csv"), "s3://absent/in", options)
