"""LAKEHOUSE_TEST_ROUNDS=4 takes every shape through a view, and more rounds through more data."""

import os
import random

import duckdb
import polars as pl
import pytest

import lakehouse_assets as lh
from tests.sql.lowering.shapes import ALL, SCHEMAS, rows
from tests.tables import bag

pytestmark = pytest.mark.slow

ROUNDS = int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "1"))
SOURCES = [lh.external(f"default.{name}") for name in SCHEMAS]


def peer_with(tables):
    peer = duckdb.connect(config={"threads": 1})
    for name, frame in tables.items():
        peer.from_arrow(frame.to_arrow()).create(name)
    return peer


@pytest.mark.parametrize("seed", range(ROUNDS + 1))
def test_query_and_lake_sql_give_the_rows_that_duckdb_gives(lake, seed):
    draw = random.Random(seed)
    # Every other round has a table with no rows. Only `a` is never empty, for its ROLLUPs.
    sizes = {"a": 12, "b": 0 if seed % 4 == 1 else 12, "c": 0 if seed % 4 == 3 else 8}
    tables = {name: rows(draw, name, size) for name, size in sizes.items()}
    for name, frame in tables.items():
        lake.create(name, frame)
    with peer_with(tables) as peer:
        for text in ALL:
            found, stated = lh.query(text, **tables).collect(), lake.sql(text)
            assert bag(found) == bag(stated) == bag(peer.sql(text).fetchall()), text
            assert found.schema == stated.schema, text


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_view_follows_inserts_updates_and_deletes_incrementally(lake, seed):
    def view(place, text):
        return lh.gold(*SOURCES, name=f"v{place}")(lambda a, b, c: lh.query(text, a=a, b=b, c=c))

    draw, texts = random.Random(seed), ALL[seed % 4 :: 4]
    views = [view(place, text) for place, text in enumerate(texts)]
    tables = {name: lake.create(name, rows(draw, name, 12)) for name in SCHEMAS}
    lake.refresh(views)
    for changed in (["b"], ["a", "c"], ["a", "b", "c"]):
        for name in changed:
            key = pl.col("k")
            tables[name].delete(key.eq_missing(draw.choice([None, 0, 1, 2])))
            tables[name].update(pl.col("id") % 4 == draw.randrange(4), set={"k": 4 - key})
            tables[name].append(rows(draw, name, 4))
        reports = lake.refresh(views, strategy="incremental")
        with peer_with({name: table.scan().collect() for name, table in tables.items()}) as peer:
            for each, text in zip(views, texts, strict=True):
                assert reports[each.name].mode != "rebuild", (text, reports[each.name].reason)
                assert bag(lake.table(each).scan()) == bag(peer.sql(text).fetchall()), text
