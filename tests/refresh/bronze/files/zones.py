"""A landing zone on a disk or in a bucket, and what a pipeline has made of it."""

import os
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from tests.tables import by_delta_rs

TYPES = {"id": pl.Int64, "n": pl.Int64}
RAW = lh.bronze("raw", lh.Files("**/*", format="csv", schema=TYPES))


def silver(write, raw=RAW, name="t"):
    return lh.silver(raw, name=name, write=write)(lambda rows: rows.select("id", "n"))


APPENDED = silver(lh.Append())


def csv(*ids):
    return "id,n\n" + "".join(f"{it},{it * 100}\n" for it in ids)


class Disk:
    """Each write is an hour after the last, unless it says otherwise."""

    def __init__(self, folder):
        self.landing, self._now = Path(folder, "landing"), 1_700_000_000_123_456_789
        self.lake = lh.Lakehouse(Path(folder, "lake"), self.landing)

    def put(self, name, content, seconds_later=3600):
        (path := self.landing / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        self._now += seconds_later * 10**9
        os.utime(path, ns=(self._now, self._now))

    def copy(self, name, to):
        self.put(to, (self.landing / name).read_bytes())

    def move(self, name, to):
        (self.landing / to).parent.mkdir(parents=True, exist_ok=True)
        (self.landing / name).rename(self.landing / to)

    def delete(self, name):
        (self.landing / name).unlink()

    def rows(self, table, *columns):
        return sorted(by_delta_rs(self.lake.table(table)).select(columns).rows(), key=repr)

    def ids(self, table=APPENDED):
        """After a refresh."""
        self.lake.refresh(table)
        return sorted(it for (it,) in self.rows(table, "id"))


class InBucket(Disk):
    def __init__(self, folder, server):
        place = server.new_place()
        self._client, self.landing = server.client(place), f"{place}/in"
        self.lake = lh.Lakehouse(Path(folder, "lake"), self.landing, server.options)

    def put(self, name, content):
        self._client.put(f"in/{name}", content if isinstance(content, bytes) else content.encode())

    def copy(self, name, to):
        self.put(to, bytes(self._client.get(f"in/{name}").bytes()))

    def move(self, name, to):
        self.copy(name, to)
        self.delete(name)

    def delete(self, name):
        self._client.delete(f"in/{name}")
