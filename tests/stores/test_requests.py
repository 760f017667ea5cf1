"""Requests cost time and money, so their number must follow the change and not the history."""

import threading

import polars as pl
import pytest

import lakehouse_assets as lh

pytestmark = pytest.mark.server

raw = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "n": pl.Int64}))
items = lh.silver(raw, name="items", write=lh.Upsert("id"))(lambda rows: rows.select("id", "n"))
total = lh.gold(items, name="total")(lambda rows: rows.select(pl.col("n").sum()))


def test_a_skip_and_a_small_refresh_take_few_requests_however_long_the_log(s3, s3_proxy):
    place = s3.new_place()
    lake = lh.Lakehouse(f"{place}/lake", f"{place}/in", s3_proxy.front.options)

    def refresh():
        s3_proxy.requests.clear()
        lake.refresh(total, strategy="incremental")
        return s3_proxy.counts()

    for number in range(13):
        s3.client(place).put(f"in/{number:02}.csv", f"id,n\n{number // 2},{number}\n".encode())
        small = refresh()
    reread = [it for it in s3_proxy.requests if it.kind == "GET" and "_delta_log" in it.path]
    skip = refresh()

    assert not reread
    assert small.total() <= 52
    assert skip.total() <= 20
    assert skip.keys() == {"LIST", "GET"}
    assert all("start-after" in it.path for it in s3_proxy.requests if "_delta_log" in it.path)


def test_files_are_uploaded_and_their_footers_fetched_side_by_side(s3, s3_proxy):
    together = threading.Barrier(4, timeout=20)

    def handle(request):
        if request.path.endswith(".parquet") and not request.is_from_polars:
            together.wait()
        return request.forward()

    s3_proxy.handle, rows = handle, pl.DataFrame({"part": list("abcd"), "id": 1})
    lake = lh.Lakehouse(s3.new_place(), None, s3_proxy.front.options | {"max_retries": "0"})
    assert lake.create("t", rows, "part").scan().collect().sort("part").equals(rows)
    assert s3_proxy.counts()["HEAD"] == 0


def test_a_run_fetches_nothing_that_it_wrote_and_the_next_run_does(s3, s3_proxy):
    place = s3.new_place()
    lake = lh.Lakehouse(f"{place}/lake", f"{place}/in", s3_proxy.front.options)

    def refresh(number, *runs):
        s3.client(place).put(f"in/{number}.csv", f"id,n\n1,{number}\n{number + 2},1\n".encode())
        s3_proxy.requests.clear()
        for dataset in runs:
            lake.refresh(dataset, strategy="incremental")
        written = {it.path for it in s3_proxy.requests if it.kind == "PUT"}
        read = {it.path for it in s3_proxy.requests if it.kind in ("GET", "HEAD")}
        return [path for path in written & read if path.endswith((".parquet", ".bin"))]

    assert not refresh(0, total)
    assert not refresh(1, total)
    assert refresh(2, items, total)
    assert lake.table(total).scan().collect().item() == 5
