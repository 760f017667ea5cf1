"""A real server on loopback, and a small pipeline to trace keys through."""

import json
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import polars as pl

import lakehouse_assets as lh
from lakehouse_assets.explorer.serve.server import Server


class Client:
    def __init__(self, server):
        self.url, self.port = server.url, server.server_address[1]

    def request(self, path, method="GET", body=None, **headers):
        """The status, the headers and the text."""
        connection = HTTPConnection("127.0.0.1", self.port)
        try:
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request(method, path, body, named)
            answer = connection.getresponse()
            return answer.status, answer.headers, answer.read().decode()
        finally:
            connection.close()

    def get(self, part, table="", **parameters):
        status, _, text = self.request(f"/api/{part}?{urlencode({'table': table, **parameters})}")
        assert status == 200, text
        return json.loads(text)

    def pages(self, part, table, **parameters):
        found = [self.get(part, table, **parameters)]
        assert "fault" not in found[0], found[0]
        offsets = range(found[0]["pageSize"], found[0]["total"], found[0]["pageSize"])
        return found + [self.get(part, table, **parameters, offset=it) for it in offsets]

    def history(self, table, **key):
        """Its first page, with the events of all pages, oldest first."""
        pages = self.pages("history", table, key=key_of(key))
        return pages[0] | {"events": [it for page in pages for it in page["events"]][::-1]}

    def effects(self, table, version, **key):
        return self.get("effects", table, version=version, key=key_of(key))["each"][0]


def key_of(values):
    return json.dumps([[name, str(value)] for name, value in values.items()])


@contextmanager
def serving(routes):
    with Server(routes) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield Client(server)
        finally:
            server.shutdown()
            thread.join()


def changes_of(history):
    return [
        (event["version"], pair["before"], pair["after"])
        for event in history["events"]
        for pair in event["pairs"]
    ]


raw = lh.bronze("raw", lh.Files("orders/*.csv", schema={"id": pl.Int64, "amount": pl.Int64}))


@lh.silver(raw, write=lh.Upsert("id", delete_when=pl.col("amount") < 0))
def orders(raw):
    return raw.select("id", "region", "amount")


@lh.gold(orders)
def revenue(orders):
    return orders.group_by("region").agg(pl.col("amount").sum())


@lh.gold(revenue)
def total(revenue):
    return revenue.select(everything=pl.col("amount").sum())


def land(lake, name, *lines):
    folder = Path(lake._runner.landing) / "orders"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("\n".join(["id,region,amount", *lines, ""]))


def shop(lake):
    """Order 1 is placed, raised alone, moved beside another's change, and deleted."""
    for name, *lines in (
        ("a.csv", "1,north,10", "2,north,20", "3,south,5", "4,east,1", "5,east,2"),
        ("b.csv", "1,north,11", "4,east,3"),
        ("c.csv", "3,south,6", "1,south,11"),
        ("d.csv", "1,south,-1"),
    ):
        land(lake, name, *lines)
        lake.refresh(total, strategy="incremental")
