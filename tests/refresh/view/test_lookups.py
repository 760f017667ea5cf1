"""A refresh reads no key twice, and what it remembers or leaves out changes no row."""

import random

import polars as pl
import pytest
from polars import col
from polars.testing import assert_frame_equal

import lakehouse_assets as lh
from lakehouse_assets.ivm.algebra.multisets import consolidate, differs, having_keys, take_matching
from lakehouse_assets.ivm.change_rules.lookups import Lookups
from lakehouse_assets.refresh.view import increment
from tests import tiny_limits
from tests.tables import bag

SWITCHES = {"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": "true"}
LINES, ORDERS = lh.external("shop.lines"), lh.external("shop.orders")
QUERIES = {
    "self_join": """
        SELECT a.seller, count(*) AS n FROM lines a JOIN orders o ON a.id = o.id WHERE o.kind < 3
        AND EXISTS (SELECT 1 FROM lines b WHERE b.id = a.id AND b.seller <> a.seller) GROUP BY 1""",
    "having": """
        SELECT kind, seller, units FROM orders o JOIN lines USING (id)
        WHERE o.id IN (SELECT id FROM lines GROUP BY id HAVING sum(units) > 5)""",
    "counted": """
        SELECT * FROM orders o WHERE EXISTS (SELECT 1 FROM lines WHERE seller = kind AND units = 1)
        AND NOT EXISTS (SELECT 1 FROM lines WHERE units = kind AND seller = 2)""",
}


def random_rows(draw, count, **ranges):
    columns = {
        name: [draw.choice([None, *range(most)]) for _ in range(count)]
        for name, most in ranges.items()
    }
    return pl.DataFrame(columns, dict.fromkeys(ranges, pl.Int64))


def test_remembered_lookups_give_the_rows_of_fresh_ones_and_ask_for_no_key_again():
    draw = random.Random(0)
    for _ in range(20):
        rows, lookups, asked = random_rows(draw, 40, a=8, b=3), Lookups(), []

        def find(keys, rows=rows, asked=asked):
            asked.extend(keys["a"] if keys.columns == ["a"] else ())
            return having_keys(rows, keys)

        for _ in range(4):
            keys = random_rows(draw, 4, a=8, b=3)[draw.choice([["a"], ["b"], ["a", "b"]])].unique()
            assert bag(lookups.rows("t", keys, find)) == bag(having_keys(rows, keys))
        assert len(asked) == len(set(asked))


def test_rows_cancel_copy_for_copy_and_zeros_keep_their_signs():
    added = pl.DataFrame({"k": [1, 1, 1, 2, None, 3], "x": [1.0, 1, 1, 0, float("nan"), 0]})
    removed = pl.DataFrame({"k": [None, 1, 3, 3], "x": [float("nan"), 1, 0, 0]})
    change = consolidate(added, removed)
    assert sorted(change.added.rows()) == [(1, 1), (1, 1), (2, 0)]
    assert change.removed.rows() == [(3, 0)]
    change = consolidate(added, pl.DataFrame({"k": [2], "x": [-0.0]}))
    assert (change.added.height, str(change.removed["x"][0])) == (6, "-0.0")


NESTED = {
    pl.List(pl.Float32): lambda zero: [1.0, None, zero],
    pl.Array(pl.Float64, 2): lambda zero: [float("nan"), zero],
    pl.Struct({"s": pl.String, "^x$": pl.Float64}): lambda zero: {"s": "a", "^x$": zero},
    pl.List(pl.Struct({"x": pl.List(pl.Float64)})): lambda zero: [None, {"x": []}, {"x": [zero]}],
    pl.Map(pl.String, pl.Float64): lambda zero: {"a": 1.0, "b": zero},
}


def texts(rows):
    return sorted(map(repr, rows.lazy().collect().rows()))


@pytest.mark.parametrize("dtype", NESTED, ids=str)
def test_nested_zeros_keep_their_signs(dtype):
    def rows(*zeros):
        values = [None if it is None else NESTED[dtype](it) for it in zeros]
        return pl.Series("v", values, dtype).to_frame()

    change = consolidate(rows(-0.0, None, -0.0, -0.0), rows(0.0, -0.0, None))
    assert (texts(change.added), texts(change.removed)) == (
        texts(rows(-0.0, -0.0)),
        texts(rows(0.0)),
    )
    assert texts(take_matching(rows(0.0, None, -0.0), rows(-0.0))) == texts(rows(-0.0))
    assert differs(rows(0.0, -0.0, None), rows(-0.0, -0.0, None)).to_list() == [True, False, False]


def test_view_follows_the_sign_of_a_zero_in_a_list(lake):
    rows = pl.DataFrame({"id": [1, 1, 1, 2, 2], "x": [0.0, -0.0, -0.0, 0.0, 1.0], "n": range(5)})

    @lh.gold(LINES)
    def listed(lines):
        return lines.select("id", x=pl.concat_list("x")).with_columns(n=pl.len().over("id"))

    with tiny_limits.forced():
        table = lake.create(LINES.name, rows, properties=SWITCHES)
        lake.refresh(listed)
        for row in (3, 1, 0):
            table.update(col("n") == row, set={"x": col("x") * -1.0})
            assert lake.refresh(listed, strategy="incremental")[listed.name].mode == "incremental"
            assert texts(lake.table(listed).scan()) == texts(listed.function(table.scan()))


@pytest.mark.slow
def test_views_that_look_keys_up_several_times_follow_changes(lake, monkeypatch):
    def view(name):
        return lh.gold(LINES, ORDERS, name=name)(
            lambda lines, orders: lh.query(QUERIES[name], lines=lines, orders=orders)
        )

    def fresh(count):
        lines = random_rows(draw, 3 * count, id=20, seller=9, units=9)
        return {LINES.name: lines, ORDERS.name: random_rows(draw, count, id=20, kind=9)}

    draw, views = random.Random(0), {name: view(name) for name in QUERIES}
    with tiny_limits.forced():
        tables = {it: lake.create(it, rows, properties=SWITCHES) for it, rows in fresh(20).items()}
        lake.refresh(*views.values())
        for _ in range(2):
            for name, rows in fresh(3).items():
                tables[name].delete(col("id") % 7 == draw.randrange(7))
                tables[name].append(rows)
            reports = lake.refresh(*views.values(), strategy="incremental")
            for each in views.values():
                assert reports[each.name].mode == "incremental"
                expected = each.function(*(table.scan() for table in tables.values())).collect()
                stored = lake.table(each).scan().collect()
                assert_frame_equal(stored, expected, check_row_order=False)
        searches, search = [], increment.collect_keys
        monkeypatch.setattr(
            increment, "collect_keys", lambda *it: searches.append(it[0].name) or search(*it)
        )
        tables[LINES.name].append(fresh(3)[LINES.name])
        lake.refresh(views["self_join"], strategy="incremental")
        assert searches.count(LINES.name) == 1


def test_auto_rebuilds_where_every_group_meets_a_changed_average_again(lake):
    rows = pl.select(id=pl.int_range(60_000)).with_columns(seller=col("id") % 3, units=col("id"))
    table = lake.create(LINES.name, rows, properties=SWITCHES)

    @lh.gold(LINES)
    def top(lines):
        sums = lines.group_by("id", "seller").agg(col("units").sum())
        means = sums.group_by("seller").agg(mean=col("units").mean())
        return sums.join(means, "seller").filter(col("units") > col("mean") * 1.999)

    lake.refresh(top)
    table.append(rows.head(3))
    assert "estimated cheaper" in lake.plan(top)[top.name].reason
