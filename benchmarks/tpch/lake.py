"""TPC-H's tables as Delta tables, its queries as views, and changes to them."""

import inspect
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import duckdb
import polars as pl
import polars.selectors as cs
from polars.testing import assert_frame_equal

import lakehouse_assets as lh
from benchmarks.tpch import queries
from lakehouse_assets.sql.lowering.query import tables_read

TABLES = ("lineitem", "orders", "customer", "part", "partsupp", "supplier", "nation", "region")
SOURCES = {name: lh.external(f"tpch.{name}") for name in TABLES}
VIEWS = [
    lh.gold(*(SOURCES[name] for name in inspect.signature(query).parameters))(query)
    for query in queries.ALL
]
TEXTS = Path(__file__).with_name("queries.sql").read_text().split(";\n")[:-1]


def _sql_view(number, text):
    tables = [str(name) for name in tables_read(text)]

    def rows(*frames):
        return lh.query(text, **dict(zip(tables, frames, strict=True)))

    return lh.gold(*(SOURCES[name] for name in tables), name=f"sql_q{number}")(rows)


SQL_VIEWS = [_sql_view(number, text) for number, text in enumerate(TEXTS, 1)]


def create(lake, scale):
    generator = shutil.which("tpchgen-cli", path=sysconfig.get_path("scripts"))
    properties = {"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": "true"}
    with tempfile.TemporaryDirectory() as folder:
        command = [generator, "parquet", "--scale-factor", str(scale), "--output-dir", folder]
        subprocess.run(command, check=True, capture_output=True)
        for name, source in SOURCES.items():
            lake.create(
                source.name, pl.scan_parquet(f"{folder}/{name}.parquet"), properties=properties
            )


def check_sql(lake):
    """Compare each view in SQL with DuckDB's answer."""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        for name, source in SOURCES.items():
            database.register(name, lake.table(source).scan().collect().to_arrow())
        for view, text in zip(SQL_VIEWS, TEXTS, strict=True):
            # Spark's quotients of decimals have six digits, and DuckDB's are floats.
            stored, expected = (
                rows.cast({cs.numeric(): pl.Float64})
                for rows in (lake.table(view).scan().collect(), database.sql(text).pl())
            )
            assert_frame_equal(stored, expected, check_row_order=False, rel_tol=1e-9, abs_tol=1e-6)


def change_orders(lake, share, seed=0):
    """Of the newest tenth of the orders, insert, update and delete `share` of all orders each."""
    orders = lake.table(SOURCES["orders"])
    keys = orders.scan().select("o_orderkey").collect().to_series().sort()
    count = max(int(len(keys) * share), 1)
    chosen = keys.tail(len(keys) // 10).sample(3 * count, seed=seed, shuffle=True)
    copied, updated, deleted = (chosen.slice(n * count, count).implode() for n in range(3))
    edits = {
        "orders": ("o_orderkey", {"o_orderdate": pl.col("o_orderdate").dt.offset_by("-100d")}),
        "lineitem": ("l_orderkey", {"l_quantity": pl.col("l_quantity") + 30, "l_returnflag": "R"}),
    }
    for name, (key, values) in edits.items():
        table, column = lake.table(SOURCES[name]), pl.col(key)
        table.append(table.scan().filter(column.is_in(copied)).with_columns(column + keys.max()))
        table.update(column.is_in(updated), set=values)
        table.delete(column.is_in(deleted))


def change_dimensions(lake, seed=0):
    edits = {
        "customer": ("c_custkey", {"c_mktsegment": "BUILDING", "c_nationkey": 7}),
        "supplier": ("s_suppkey", {"s_nationkey": (7, 20, 3)[seed % 3]}),
        "part": ("p_partkey", {"p_brand": "Brand#23", "p_container": "MED BOX", "p_size": 15}),
        "partsupp": ("ps_partkey", {"ps_supplycost": pl.col("ps_supplycost") + 1}),
    }
    for name, (key, values) in edits.items():
        table, lot = lake.table(SOURCES[name]), pl.col(key).hash(seed) % 25
        gone = table.scan().filter(lot == 0).collect()
        table.delete(lot == 0)
        table.update(lot == 1, set=values)
        table.append(gone.head(gone.height // 2))
