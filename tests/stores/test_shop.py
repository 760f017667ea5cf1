"""The shop on each store, behind a network that misbehaves."""

import random
import threading
import time
from collections import Counter
from contextlib import suppress
from datetime import timedelta

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.shop import gold, silver
from lakehouse_assets.shop.delivery import deliver
from tests.shop.answers import assert_gold_equals_duckdb, assert_silver_equals_duckdb
from tests.stores.proxy import refusal
from tests.tables import bag, rows_of

pytestmark = pytest.mark.server

FAULTS = ("dropped", "refused", "answer dropped", "falsely failed", "delayed", "late")


class Weather:
    """Spoils a seeded share of the requests, and a larger one of the commits."""

    def __init__(self, seed):
        self.random, self.lock = random.Random(seed), threading.Lock()
        self.met, self.late, self.is_calm = Counter(), [], False
        self.for_commits = self.random.sample(FAULTS * 3, 3 * len(FAULTS))

    def __call__(self, request):
        with self.lock:
            fault = self.random.choice(FAULTS) if self.random.random() < 0.02 else None
            if request.is_commit and self.for_commits and self.random.random() < 0.7:
                fault = self.for_commits.pop()
            fault = None if self.is_calm else fault
            self.met[fault, request.is_commit] += 1
            arriving = self.late.pop(0) if self.late and self.random.random() < 0.05 else None
            if fault == "late":
                self.late.append(request)
        if arriving:
            arriving.forward()
        if fault in ("dropped", "late"):
            return None
        if fault == "refused":
            return refusal(503)
        time.sleep(0.05 if fault == "delayed" else 0)
        answer = request.forward()
        return {"answer dropped": None, "falsely failed": refusal(500)}.get(fault, answer)


def until_it_works(work):
    for _ in range(30):
        with suppress(lh.LakehouseError):
            return work()
    return work()


def contents(lake):
    tables = [f"{schema}.{name}" for schema, name, _ in all_tables(lake)]
    stamps = ("_ingested_at", "_quarantined_at")
    return {name: bag(lake.table(name).scan().drop(stamps, strict=False)) for name in tables}


def all_tables(lake):
    return [
        row
        for it in ("bronze", "silver", "gold")
        for row in lake.sql(f"SHOW TABLES IN {it}").rows()
    ]


def test_the_shop_loses_and_doubles_nothing_on_a_bad_network(
    server, proxy, lake, tmp_path, request
):
    place, landing = server.new_place(), tmp_path / "landing"
    proxy.handle = weather = Weather(seed=1)
    remote = lh.Lakehouse(f"{place}/lake", f"{place}/in", proxy.front.options)
    for day in range(3):
        deliver(landing, scale=0.1)
        server.upload(landing, f"{place}/in")
        lake.refresh(silver, gold, strategy="incremental")
        until_it_works(lambda: remote.refresh(silver, gold, strategy="incremental"))
        if day == 1:
            request.getfixturevalue("in_ranges")
            until_it_works(lambda: remote.table("silver.orders").optimize())
            until_it_works(lambda: remote.maintain(silver, gold, retain=timedelta(0), force=True))
    weather.is_calm = True
    for late in weather.late:
        late.forward()

    assert {fault for fault, is_commit in weather.met if is_commit} >= set(FAULTS)
    assert {report.mode for report in remote.refresh(silver, gold).values()} == {"skip"}
    remote.verify(silver, gold)
    assert contents(remote) == contents(lake)
    assert_gold_equals_duckdb(remote, landing)
    assert_silver_equals_duckdb(remote, landing)


@pytest.mark.parametrize("fault", ["answered 500", "answer dropped", "contested"])
def test_commit_with_a_misleading_answer_is_made_once(proxy, fault):
    def handle(request):
        if not (request.is_commit and pending and pending.pop()):
            return request.forward()
        if fault == "contested":
            return refusal(409, "<Code>ConditionalRequestConflict</Code>")
        request.forward()
        return refusal(500) if fault == "answered 500" else None

    pending, rows = [True], pl.DataFrame({"id": [1]})
    table = lh.Lakehouse(proxy.front.new_place(), None, proxy.front.options).create("t", rows)
    proxy.handle = handle
    assert table.append(rows) == 1
    assert (table.version, table.scan().collect().height, pending) == (1, 2, [])


@pytest.mark.parametrize("lands", ["before the retry", "during the retry", "after the retry"])
def test_commit_that_lands_after_its_writer_gave_up_is_not_doubled(server, proxy, lands):
    def hold(request):
        return held.append(request) if request.is_commit else request.forward()

    def release(request):
        if lands == "during the retry" and request.is_commit:
            held[0].forward()
        return request.forward()

    place, held = server.new_place(), []
    raw = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64}))
    lake = lh.Lakehouse(f"{place}/lake", f"{place}/in", proxy.front.options | {"max_retries": "0"})
    server.client(place).put("in/1.csv", b"id\n1\n")
    lake.refresh(raw)
    server.client(place).put("in/2.csv", b"id\n2\n")
    proxy.handle = hold
    with pytest.raises(lh.LakehouseError, match="the log does not show it"):
        lake.refresh(raw)

    proxy.handle = release
    if lands == "before the retry":
        held[0].forward()
    lake.refresh(raw)
    held[0].forward()

    assert (lake.table(raw).version, [row[0] for row in rows_of(lake, raw)]) == (1, [1, 2])


def test_upload_that_fails_stops_the_commit_and_leaves_nothing(server, proxy):
    place, rows = server.new_place(), pl.DataFrame({"part": ["a", "b", "c"], "id": 1})
    table = lh.Lakehouse(place, None, proxy.front.options).create("t", rows, "part")
    before = server.keys(place)
    proxy.handle = lambda it: (
        refusal(400) if it.kind == "PUT" and "=b/" in it.path else it.forward()
    )
    with pytest.raises(lh.LakehouseError, match="400"):
        table.append(rows)
    assert server.keys(place) == before
