"""TPC-DS's tables from tpcgen-cli, as Delta tables in the schema tpcds."""

import subprocess
from pathlib import Path

import polars as pl
import polars.selectors as cs

from benchmarks.tpcds.queries import PARTS

FACTS = {
    "store_sales": "ss_ticket_number",
    "store_returns": "sr_ticket_number",
    "catalog_sales": "cs_order_number",
    "catalog_returns": "cr_order_number",
    "web_sales": "ws_order_number",
    "web_returns": "wr_order_number",
    "inventory": "inv_date_sk",
}
"""Each fact table, with the column in whose order its rows arrive."""

_PROPERTIES = {"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": "true"}


def generate(folder, scale):
    """Each table's rows, by its name. Files that `folder` has already are kept."""
    command = [PARTS / "bin" / "tpcgen-cli", "tpcds", "parquet", "--quiet", "--scale-factor"]
    subprocess.run([*command, str(scale), "--output-dir", folder], check=True)
    tables = {path.stem: pl.scan_parquet(path) for path in sorted(Path(folder).glob("*.parquet"))}
    del tables["dbgen_version"]
    # The queries have the name that the column has in Spark's kit.
    tables["customer"] = tables["customer"].rename({"c_last_review_date_sk": "c_last_review_date"})
    return tables


def create(lake, tables):
    for name, rows in tables.items():
        lake.create(f"tpcds.{name}", rows, properties=_PROPERTIES)


def change_facts(lake, share, seed=0):
    """Change `share` of each fact table's rows, all over it. Whole orders come, change and go."""
    for name, key in FACTS.items():
        table, is_stock = lake.table(f"tpcds.{name}"), name == "inventory"
        order = pl.col(key).cast(pl.Int64)
        lot = (order * 10**6 + pl.col("inv_item_sk") if is_stock else order).hash(seed)
        lot %= round(3 / share)
        amounts = table.scan().select(cs.decimal() | cs.contains("quantity")).collect_schema()
        later = pl.col(key) + (1 if is_stock else (seed + 1) * 10**7)
        table.append(table.scan().filter(lot == 0).with_columns(later))
        table.update(lot == 1, set={it: (pl.col(it) + 1).cast(to) for it, to in amounts.items()})
        table.delete(lot == 2)
