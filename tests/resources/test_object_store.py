import socket
import subprocess
import sys
import time
import urllib.request
from datetime import timedelta

import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.delta import clock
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


@pytest.fixture
def options(endpoint):
    return {
        "aws_endpoint_url": endpoint,
        "aws_access_key_id": "made-up-id",
        "aws_secret_access_key": "made-up-secret",
        "aws_region": "us-east-1",
        "aws_allow_http": "true",
    }


def test_sensors_and_runs_reach_a_bucket_through_the_storage_options(
    endpoint, options, monkeypatch
):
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


def test_a_bucket_is_maintained_like_a_folder(endpoint, options):
    lake = lh.Lakehouse("s3://acme/tables", "s3://acme/landing", options)
    raw = lh.bronze("raw", lh.Files("*.csv"))
    shops = lh.silver(raw, name="shops", write=lh.Upsert("shop"), partition_by="city")(
        lambda rows: rows.select("shop", "city", "_delivery")
    )
    count = lh.gold(shops, name="count")(lambda rows: rows.select(pl.col("_delivery").sum()))
    for number in range(12):
        body = f"shop,city\na,x/y=%20é\n{number},New York\n".encode()
        put(f"{endpoint}/acme/landing/{number:02}.csv", body)
        lake.refresh(count if number < 11 else shops)
    before = rows(lake, shops)

    for days in (32, 40):
        with clock.using(lambda days=days: time.time() + days * 86400):
            report = lake.maintain(shops)["silver.shops"]

    assert (report.held_by, report.files_after, rows(lake, shops)) == (("gold.count",), 2, before)
    assert lake.table(shops).history()["version"].min() == 10
    assert lake.refresh(count, strategy="incremental")["gold.count"].mode == "incremental"
    lake.table(shops).vacuum(timedelta(0), force=True)
    listed = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"{endpoint}/acme?list-type=2&prefix=tables/silver/shops/"
    )
    with listed:
        assert listed.read().count(b".snappy.parquet</Key>") == 2
    assert rows(lake, shops) == before
