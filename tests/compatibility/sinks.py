"""The pipeline of the stored lakehouse `format-2-sinks`.

It has a sink with a waiting batch, three feeds into one table, an extract, two polls, table rules,
a retracted file and a branch.
"""

import sqlite3
from contextlib import chdir, closing, suppress
from types import SimpleNamespace

import polars as pl

import lakehouse_assets as lh
from tests.tables import land

URL = "sqlite:///shop.db"
TYPES = {"id": pl.Int64, "seq": pl.Int64, "shop": pl.Int64}


def execute(folder, statements):
    with closing(sqlite3.connect(folder / "shop.db")) as database:
        database.executescript(statements)


def pipeline(pages, send):
    """The extract has so many pages of one order each. `send` is the sink's function."""

    def fetch(cursor):
        for page in range(cursor or 0, pages):
            yield [{"id": 200 + page, "seq": 1, "shop": 2}], page + 1

    web = lh.bronze("web", lh.Files("*.csv", schema=TYPES))
    api = lh.bronze("api", lh.Extract(fetch, schema=TYPES))
    till = lh.bronze("till", lh.Database(URL, "till", cursor="seq"))
    raw_shops = lh.bronze("raw_shops", lh.Database(URL, "shops"))

    @lh.silver(raw_shops, write=lh.Upsert("id", snapshot=True))
    def shops(rows):
        return rows.select("id")

    @lh.silver(
        web,
        lh.stream(api),
        lh.stream(till),
        write=lh.Upsert("id", sequence_by="seq"),
        expect=[lh.unique("seq", "shop", action="warn"), lh.references("shop", shops, "id")],
    )
    def orders(*feeds):
        return pl.concat(it.select(*TYPES) for it in feeds)

    sink = lh.sink(orders, name="out", batch_size=2)(send)
    return SimpleNamespace(feeds=[web, api, till], shops=shops, orders=orders, sink=sink)


def fill(folder):
    """Gives each call of the sink's function, of which the last failed."""
    calls = []

    def send(changes, batch_id):
        calls.append([batch_id, changes.select(*TYPES, "_change_type").rows()])
        if 201 in changes["id"]:
            raise ConnectionError

    execute(
        folder,
        """CREATE TABLE shops (id INTEGER); INSERT INTO shops VALUES (1), (2), (3);
        CREATE TABLE till (id INTEGER, seq INTEGER, shop INTEGER);
        INSERT INTO till VALUES (100, 1, 3), (101, 5, 3)""",
    )
    land(folder, "1.csv", "id,seq,shop\n1,1,1\n2,2,1\n")
    land(folder, "wrong.csv", "id,seq,shop\n1,9,2\n3,9,1\n")
    lake, first = lh.Lakehouse(folder / "lake", folder / "landing"), pipeline(1, send)
    with chdir(folder):
        lake.refresh(first.sink)
        lake.retract(first.orders, files=["wrong.csv"])
        land(folder, "2.csv", "id,seq,shop\n4,4,1\n")
        lake.branch("trial").refresh(first.orders)
        with suppress(lh.RefreshError):
            lake.refresh(pipeline(2, send).sink)
    return calls
