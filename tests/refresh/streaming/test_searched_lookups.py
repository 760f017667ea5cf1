"""A streaming table reads only the rows of a large lookup that its new rows can match."""

import random

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.refresh.streaming.inputs import lookups
from tests.tables import bag

PROPERTIES = {"delta.enableDeletionVectors": "true", "delta.enableChangeDataFeed": "true"}
ITEMS = pl.DataFrame(
    {
        "item": [*(f"item {n // 2}" for n in range(199)), None],
        "kind": [n % 10 for n in range(200)],
        "price": range(200),
        "unused": "text",
    }
)
KINDS = pl.DataFrame({"kind": range(8), "label": list("abcdefgh")})
PRICE = pl.col("price")

SEARCHED = {
    "left": lambda new, items, _: new.join(items, "item", "left"),
    "nulls equal": lambda new, items, _: new.join(items, "item", nulls_equal=True),
    "anti": lambda new, items, _: new.join(items.filter(PRICE > 50), "item", "anti"),
    "right": lambda new, items, _: items.join(new, "item", "right").select("id", "price"),
    "renamed": lambda new, items, _: new.join(
        items.select(name="item", cost=PRICE * 2),
        left_on=pl.col("item").str.strip_chars(),
        right_on="name",
    ),
    "grouped": lambda new, items, _: new.join(items.group_by("item").agg(PRICE.sum()), "item"),
    "latest": lambda new, items, _: new.join(
        items.sort("price").unique("item", keep="last"), "item"
    ),
    "chained": lambda new, items, kinds: new.join(items, "item").join(kinds, "kind", "left"),
    "joined first": lambda new, items, kinds: new.join(items.join(kinds, "kind"), "item"),
    "as of": lambda new, items, _: new.sort("id").join_asof(
        items.sort("price"), left_on="id", right_on="price", by="item", check_sortedness=False
    ),
    "a cast that a later filter spares": lambda new, items, _: (
        new.filter(pl.col("id") < 0)
        .with_columns(pl.col("item").cast(pl.Int64).alias("number"))
        .join(items, "item")
    ),
}
WHOLE = {
    "window": lambda new, items, _: new.join(items.with_columns(PRICE.sum().over("kind")), "item"),
    "share": lambda new, items, _: new.join(items.filter(PRICE.mean() < PRICE), "item"),
    "top": lambda new, items, _: new.join(items.top_k(100, by="price"), "item"),
    "numbered": lambda new, items, _: new.join(items.with_row_index().drop("index"), "item"),
    "computed key": lambda new, items, _: new.join(
        items.with_columns(item=pl.format("item {}", "price")), "item"
    ),
    "twice": lambda new, items, _: new.join(
        items.join(items.group_by("kind").agg(most=PRICE.max()), "kind"), "item"
    ),
    "collected": lambda new, items, _: new.filter(
        pl.col("item").is_in(items.collect()["item"].implode())
    ),
    "in a closure": lambda new, items, _: new.with_columns(
        count=pl.col("id").map_elements(lambda _: items.collect().height, return_dtype=pl.Int64)
    ).join(items, "item"),
}


@pytest.fixture
def searches(monkeypatch):
    """The table and the columns of each search."""
    seen, find_keys = [], lookups.find_keys

    def noting(snapshot, keys, columns):
        seen.append((snapshot.name, columns))
        return find_keys(snapshot, keys, columns)

    monkeypatch.setattr(lookups, "_BYTES_WORTH_SEARCHING", 0)
    monkeypatch.setattr(lookups, "find_keys", noting)
    return seen


def new_rows(start):
    draw = random.Random(start)
    names = [*(f"item {draw.randrange(110)}" for _ in range(5)), None]
    return pl.DataFrame({"id": range(start, start + 6), "item": names})


def declared(lake, function, items=ITEMS):
    lake.create("source.new", new_rows(0), properties=PROPERTIES)
    lake.create("source.items", items, properties=PROPERTIES)
    lake.create("source.kinds", KINDS)
    inputs = (lh.external(f"source.{name}") for name in ("new", "items", "kinds"))
    dataset = lh.silver(*inputs, name="joined", write=lh.Append())(function)
    lake.refresh(dataset)
    return dataset


def cases():
    quick = ("left", "grouped", "chained", "window")
    return [
        it if it in quick else pytest.param(it, marks=pytest.mark.slow) for it in SEARCHED | WHOLE
    ]


@pytest.mark.parametrize("name", cases())
def test_new_rows_meet_the_lookup_as_in_plain_polars(lake, searches, name):
    function = (SEARCHED | WHOLE)[name]
    dataset = declared(lake, function)
    lake.table("source.items").delete(PRICE % 7 == 0)
    lake.table("source.new").append(new_rows(100))
    lake.refresh(dataset)
    rounds = (new_rows(0), ITEMS), (new_rows(100), ITEMS.remove(PRICE % 7 == 0))
    expected = pl.concat(function(new.lazy(), items.lazy(), KINDS.lazy()) for new, items in rounds)
    assert bag(lake.table(dataset).scan().collect()) == bag(expected.collect())
    assert ("source.items" in dict(searches)) == (name in SEARCHED)


def test_only_the_columns_in_use_are_read(lake, searches):
    dataset = declared(lake, SEARCHED["renamed"])
    lake.table("source.new").append(new_rows(100))
    lake.refresh(dataset)
    assert dict(searches) == {"source.items": ["item", "price"]}


def test_validate_still_sees_a_repeat_that_no_new_row_matches(lake, searches):
    items = ITEMS.unique("item").drop_nulls()
    dataset = declared(lake, lambda new, items, _: new.join(items, "item", validate="m:1"), items)
    lake.table("source.items").append(ITEMS.head(2).with_columns(item=pl.lit("other")))
    lake.table("source.new").append(new_rows(100))
    with pytest.raises(lh.RefreshError, match="m:1"):
        lake.refresh(dataset)
