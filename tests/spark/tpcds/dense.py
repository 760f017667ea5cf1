"""A small TPC-DS database in which nearly every query finds rows, and changes to it.

At a small scale most queries select nothing. So each is given a few rows of every dimension, with
the values that it asks for, and a slice of the generated facts is pointed at those rows.
"""

import random
import re

import polars as pl
import sqlglot
from sqlglot import exp

import lakehouse_assets as lh
from benchmarks.tpcds.lake import FACTS

VARIANTS = 4
"""The rows that each query has in each dimension."""
ORDERS = 24
"""About the orders that each query has in each channel."""

# A dimension, and how the names of the columns that refer to it end.
_REFERENCES = {
    "call_center": "call_center_sk",
    "customer": "customer_sk",
    "customer_address": "addr_sk",
    "customer_demographics": "cdemo_sk",
    "household_demographics": "hdemo_sk",
    "item": "item_sk",
    "promotion": "promo_sk",
    "reason": "reason_sk",
    "ship_mode": "ship_mode_sk",
    "store": "store_sk",
    "warehouse": "warehouse_sk",
    "web_page": "web_page_sk",
    "web_site": "web_site_sk",
}
_CHANNELS = {"store": ("ss", "sr"), "catalog": ("cs", "cr"), "web": ("ws", "wr")}


def dense(generated, texts, seed=0):
    draw = random.Random(seed)
    tables = {name: rows.head(150_000).collect() for name, rows in generated.items()}
    tables["date_dim"] = tables["date_dim"].filter(pl.col("d_year").is_between(1997, 2004))
    tables["time_dim"] = tables["time_dim"].gather_every(200)
    trees = [sqlglot.parse_one(text, "spark") for text in texts]
    wishes = [_wish(tree, draw) for tree in trees for _ in range(VARIANTS)]
    for name in _REFERENCES:
        tables[name] = _dimension(tables[name], wishes, draw)
    # Some queries want shops and customers in one place, and customers born where they live.
    common = {"c_birth_country": "UNITED STATES"}
    common |= dict.fromkeys(
        ("s_zip", "ca_zip"), wishes[VARIANTS * texts.index(max(texts, key=_zips))]["ca_zip"]
    )
    for name in ("customer", "customer_address", "store"):
        tables[name] = _granted(tables[name], [draw.choice([common, {}]) for _ in wishes])
    lot = pl.int_range(pl.len()) // VARIANTS
    tables["customer"] = _pointed(tables["customer"], lot, skipped="c_customer_sk")
    days = [_wanted_keys(tree, tables["date_dim"], "d_", draw) for tree in trees]
    times = [_wanted_keys(tree, tables["time_dim"], "t_", draw) for tree in trees]
    for channel, prefixes in _CHANNELS.items():
        names = f"{channel}_sales", f"{channel}_returns"
        for name, rows in zip(names, _orders(tables, names, prefixes, len(trees)), strict=True):
            lot = pl.col(FACTS[name]).hash(1) % len(trees)
            rows = _dated(_pointed(rows, lot), lot, "date_sk", days, draw)
            rows = _dated(rows, lot, "time_sk", times, draw)
            own = (
                wishes[each * VARIANTS + draw.randrange(VARIANTS)]
                for each in rows.select(lot).to_series()
            )
            tables[name] = _granted(rows, [draw.choice([wish, {}]) for wish in own])
    stock = tables["inventory"].sample(150 * len(trees), seed=seed)
    stock = stock.with_columns((pl.col("inv_quantity_on_hand") // 100) ** 3)  # It varies widely.
    lot = pl.int_range(pl.len()) % len(trees)
    tables["inventory"] = _dated(_pointed(stock, lot), lot, "date_sk", days, draw)
    return tables


def change(lake, name, seed):
    """Insert, update and delete some rows. A dimension's keys stay unique."""
    table, is_fact = lake.table(f"tpcds.{name}"), name in FACTS
    rows = table.scan().collect()
    key, *others = rows.columns
    lot = pl.struct(rows.columns[:4] if is_fact else key).hash(seed) % (25 if is_fact else 60)
    donor = rows.sample(1, seed=seed)
    edited = random.Random(seed).sample(others, max(len(others) // 3, 1))
    gone = rows.filter(lot == 0)
    table.delete(lot == 0)
    table.update(lot == 1, set={it: pl.lit(donor[it]).first() for it in edited})
    table.append(rows.filter(lot == 2) if is_fact else gone.head(gone.height // 2))


def _wish(tree, draw):
    """Values of columns that pass the query's conditions, by one branch of each OR."""
    wish = {}

    def grant(node):
        node = node.unnest()
        if isinstance(node, exp.And | exp.Or):
            parts = list(node.flatten())
            for part in parts if isinstance(node, exp.And) else [draw.choice(parts)]:
                grant(part)
        elif isinstance(
            node, exp.EQ | exp.In | exp.Between | exp.Like | exp.GT | exp.GTE | exp.LTE
        ):
            columns = list(node.find_all(exp.Column))
            given = [it for it in node.iter_expressions() if it is not node.this]
            if literals := len(columns) == 1 and [it for it in given if _is_literal(it)]:
                value = draw.choice(literals)
                text = value.name.replace("%", "") if value.is_string else value.sql()
                text = f"1{text}" if isinstance(node, exp.GT) else text
                wish.setdefault(columns[0].name.lower(), []).append(text)

    for clause in tree.find_all(exp.Where):
        grant(clause.this)
    return {name: draw.choice(values) for name, values in wish.items()}


def _zips(text):
    return len(re.findall(r"'\d{5}'", text))


def _is_literal(node):
    return isinstance(node.this if isinstance(node, exp.Neg) else node, exp.Literal)


def _dimension(rows, wishes, draw):
    key, code = rows.columns[:2]
    rows = _granted(rows[[draw.randrange(rows.height) for _ in wishes]], wishes)
    rows = rows.with_columns(pl.int_range(1, pl.len() + 1, dtype=rows[key].dtype).alias(key))
    return rows.with_columns(pl.format("ID{}", key).alias(code)) if code.endswith("_id") else rows


def _granted(rows, wishes):
    """Each row with the values of its wish."""
    asked = (pl.Series(n, [wish.get(n) for wish in wishes], pl.String) for n in rows.columns)
    return rows.with_columns(
        values.cast(rows[values.name].dtype, strict=False).fill_null(rows[values.name])
        for values in asked
    )


def _pointed(rows, lot, skipped=None):
    """Make each reference point at a row of the lot's query. Nulls stay."""
    order = next((name for name in rows.columns if name.endswith("_number")), None)

    def pointed(name):
        # An order and its return must keep one item and one customer.
        is_shared = order and name.endswith(("item_sk", "customer_sk"))
        salt = pl.col(name) if is_shared else pl.int_range(pl.len()) + len(name) * pl.len()
        key = lot * VARIANTS + (salt.cast(pl.Int64).hash(2) % VARIANTS).cast(pl.Int32) + 1
        return pl.when(pl.col(name).is_not_null()).then(key).cast(rows[name].dtype).alias(name)

    references = (name for name in rows.columns if name.endswith(tuple(_REFERENCES.values())))
    return rows.with_columns(pointed(name) for name in references if name != skipped)


def _wanted_keys(tree, table, prefix, draw):
    """Keys of the days or times that each of the query's uses of that table asks for."""
    found = []
    for clause in tree.find_all(exp.Where):
        tests = {}
        for part in clause.this.flatten() if isinstance(clause.this, exp.And) else [clause.this]:
            columns = list(part.find_all(exp.Column))
            is_own = all(it.name.lower() in table.columns for it in columns)
            if is_own and len({it.table for it in columns}) == 1 and not part.find(exp.Select):
                bare = re.sub(rf"\w+\.(?={prefix})", "", part.sql("spark"))
                tests.setdefault(columns[0].table, []).append(f"({bare})")
        for parts in tests.values():
            text = f"SELECT {table.columns[0]} FROM t WHERE {' AND '.join(parts)}"
            keys = lh.query(text, t=table).collect().to_series().to_list()
            found += draw.choices(keys, k=12) if keys else []
    return found or draw.choices(table.to_series().to_list(), k=50)


def _dated(rows, lot, ending, keys, draw):
    lots = rows.select(lot).to_series()
    return rows.with_columns(
        pl.when(pl.col(name).is_not_null())
        .then(pl.Series([draw.choice(keys[each]) for each in lots], dtype=rows[name].dtype))
        .alias(name)
        for name in rows.columns
        if name.endswith(ending)
    )


def _orders(tables, names, prefixes, queries):
    """The first orders of a channel, with fewer of the lines that were not returned."""
    sales, returns = (tables[name] for name in names)
    sold, back = ([FACTS[n], f"{p}_item_sk"] for n, p in zip(names, prefixes, strict=True))
    last = sales[sold[0]].min() + ORDERS * queries
    sales, returns = sales.filter(pl.col(sold[0]) < last), returns.filter(pl.col(back[0]) < last)
    returned = sales.join(returns, left_on=sold, right_on=back, how="semi", maintain_order="left")
    kept = sales.join(returns, left_on=sold, right_on=back, how="anti", maintain_order="left")
    return pl.concat([returned, kept.gather_every(3)]).sort(sold), returns
