import socket
import subprocess
import sys
import time
import urllib.request

import dagster as dg
import pytest

import lakehouse_assets as lh
from tests.assets import two_branches
from tests.assets.deployment import Deployment, rows
from tests.assets.two_branches import SALES, SHOPS, TOTALS

pytestmark = pytest.mark.server


def put(url, body=b""):
    headers = {"Content-Type": "application/octet-stream"}
    request = urllib.request.Request(url, body, headers, method="PUT")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


@pytest.fixture
def endpoint():
    """An S3 server with the bucket `acme`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                try:
                    put(f"http://127.0.0.1:{port}/acme")
                    break
                except OSError:
                    time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def test_sensors_and_runs_reach_a_bucket_through_the_storage_options(endpoint, monkeypatch):
    options = {
        "aws_endpoint_url": endpoint,
        "aws_access_key_id": "made-up-id",
        "aws_secret_access_key": "made-up-secret",
        "aws_region": "us-east-1",
        "aws_allow_http": "true",
    }
    monkeypatch.setenv("OUR_REGION", options["aws_region"])
    storage = lh.Storage(
        root="s3://acme/tables",
        landing="s3://acme/landing",
        storage_options={**options, "aws_region": dg.EnvVar("OUR_REGION")},
    )
    deployment = Deployment(lh.build_definitions(two_branches, storage=storage))
    put(f"{endpoint}/acme/landing/shops/1.csv", b"shop,city\na,Oslo\n")
    put(f"{endpoint}/acme/landing/sales/1.csv", b"shop,amount\na,1\n")
    assert deployment.settle() == [SALES | SHOPS | TOTALS]

    put(f"{endpoint}/acme/landing/sales/2.csv", b"shop,amount\na,10\n")

    assert deployment.settle() == [SALES | TOTALS]
    lake = lh.Lakehouse("s3://acme/tables", storage_options=options)
    assert rows(lake, "gold.totals") == [("Oslo", 11)]
