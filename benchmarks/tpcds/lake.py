"""TPC-DS's tables from tpcgen-cli, as Delta tables in the schema tpcds."""

import subprocess
from pathlib import Path

import polars as pl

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
