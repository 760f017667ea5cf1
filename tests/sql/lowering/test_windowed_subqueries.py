"""An average over the query's own table is computed only for the keys that a join leaves."""

import random
from decimal import Decimal

import duckdb
import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import bag

JOIN = "FROM sales s, parts p WHERE s.part = p.part AND p.brand = 1"
OWN = "FROM sales WHERE part = p.part"
AS_WINDOWS = [
    f"SELECT s.* {JOIN} AND s.price < (SELECT 0.9 * avg(price) {OWN})",
    f"SELECT s.units {JOIN} AND s.units > 1 AND s.units >= (SELECT avg(units) {OWN})",
    f"SELECT p.size, (SELECT max(units) - min(price) {OWN}) AS spread {JOIN} AND p.size < s.units",
    (
        "SELECT s.*, q.size FROM parts q, parts p JOIN sales s ON p.part = s.part "
        f"WHERE p.brand = 1 AND q.size = s.units AND s.price = (SELECT max(price) {OWN})"
    ),
]
# A part that is there twice would count twice, or the window would be over other rows.
AS_JOINS = [
    f"SELECT s.* {JOIN} AND s.units * 4 < (SELECT sum(units) {OWN})",
    f"SELECT s.* {JOIN} AND s.units < (SELECT avg(DISTINCT units) {OWN})",
    f"SELECT s.* {JOIN} AND s.units < (SELECT avg(units) {OWN} AND price > 2)",
    f"SELECT s.* {JOIN} AND s.units < (SELECT avg(units) FROM sales WHERE units = p.part)",
    f"SELECT s.* {JOIN} AND s.units < (SELECT max(size) FROM parts WHERE part = p.part)",
    (
        "SELECT s.* FROM parts p LEFT JOIN sales s ON s.part = p.part AND s.units > 1 "
        f"WHERE p.brand = 1 AND p.size < (SELECT max(units) {OWN})"
    ),
]


def random_tables(draw, count):
    def some(most):
        return [draw.choice([None, *range(most)]) for _ in range(count)]

    prices = [None if it is None else Decimal(it) / 4 for it in some(20)]
    sales = pl.DataFrame({"part": some(6), "units": some(5)}).cast(pl.Int32)
    return {
        "sales": sales.with_columns(price=pl.Series(prices, dtype=pl.Decimal(9, 2))),
        "parts": pl.DataFrame({"part": some(6), "brand": some(3), "size": some(5)}).cast(pl.Int32),
    }


def expected(text, tables):
    with duckdb.connect(config={"threads": 1}) as peer:
        for name, rows in tables.items():
            peer.from_arrow(rows.to_arrow()).create(name)
        return bag(peer.sql(text).fetchall())


@pytest.mark.parametrize("text", AS_WINDOWS + AS_JOINS)
def test_rows_are_duckdbs_also_where_the_other_table_repeats_a_key(text):
    tables = random_tables(random.Random(2), 40)
    rows = lh.query(text, **tables).collect()
    assert rows.height
    assert bag(rows) == expected(text, tables)


def test_view_keeps_a_window_and_follows_both_tables(lake):
    draw, text = random.Random(1), AS_WINDOWS[0]
    tables = {name: lake.create(name, rows) for name, rows in random_tables(draw, 30).items()}

    @lh.gold(*(lh.external(f"default.{name}") for name in tables))
    def cheap(sales, parts):
        return lh.query(text, sales=sales, parts=parts)

    lake.refresh(cheap)
    for name, rows in random_tables(draw, 5).items():
        tables[name].delete(pl.col("part") == draw.randrange(6))
        tables[name].append(rows)
        report = lake.refresh(cheap, strategy="incremental")[cheap.name]
        assert report.mode == "incremental"
        assert any(it.startswith("window") for it in report.operators)
        now = {name: table.scan().collect() for name, table in tables.items()}
        assert bag(lake.table(cheap).scan().collect()) == expected(text, now)
