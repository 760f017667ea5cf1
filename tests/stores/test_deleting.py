"""Vacuum, log clean-up and DROP delete in batches, and lose no check by it."""

from datetime import timedelta

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.delta.vacuum.log_truncation import truncate_log
from lakehouse_assets.storage.store import open_store

pytestmark = pytest.mark.server

ROWS = pl.select(part=pl.int_range(3), n=0)


def overwritten(server, proxy, commits):
    lake = lh.Lakehouse(server.new_place(), None, proxy.front.options)
    table = lake.create("s.t", ROWS, "part")
    for number in range(1, commits):
        table.overwrite(ROWS.with_columns(n=number))
    proxy.requests.clear()
    return lake, table


def test_requests_follow_neither_the_files_nor_the_commits(server, proxy):
    lake, table = overwritten(server, proxy, 23)
    assert len(table.vacuum(timedelta(0), force=True)) == 66
    assert proxy.counts().total() <= 16
    assert len([it for it in server.keys(table.uri) if it.startswith("part=")]) == 3
    assert table.scan().collect()["n"].to_list() == [22] * 3

    proxy.requests.clear()
    lake.sql("DROP TABLE s.t")
    assert proxy.counts()["DELETE"] <= 3
    assert server.keys(table.uri) == []


def test_a_batch_finds_keys_with_odd_characters(server):
    store = open_store(place := server.new_place(), server.options)
    names = ["p=a%2Fb/1", "p=%2520/1", "p=é ü/1", "p=<&>'/1", "p=a+b#[1]/1"]
    for name in names:
        store.write(name, b"x")
    store.delete_all([file.path for file in store.walk()])
    assert server.keys(place) == []


def test_a_missing_file_spares_no_other(server):
    store = open_store(place := server.new_place(), server.options)
    for name in "ac":
        store.write(name, b"x")
    store.delete_all(["a", "b", "c"])
    assert server.keys(place) == []


def test_a_version_that_a_batch_freed_before_its_predecessor_is_not_taken_for_committed(
    s3, s3_proxy
):
    _, table = overwritten(s3, s3_proxy, 1)
    other, client = lh.Lakehouse(table.uri, None, s3.options).table(table.uri), s3.client(table.uri)
    first = f"_delta_log/{0:020}.json"

    def overtake(request):
        if request.is_commit and other.version == 0:
            content = bytes(client.get(first).bytes())
            other.append(ROWS)
            truncate_log(other._log)
            client.put(first, content)  # The batch has yet to reach it.
        return request.forward()

    s3_proxy.handle = overtake
    with pytest.raises(lh.LakehouseError, match="the log was cleaned up past version 1"):
        table.append(ROWS)
    assert other.scan().collect().height == 6
