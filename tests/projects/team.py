"""A team's Dagster project: their assets around two sets of our definitions and a component."""

FILES = {
    "pyproject.toml": """
[project]
name = "cafe"
version = "1"

[tool.dg]
directory_type = "project"

[tool.dg.project]
root_module = "cafe"
code_location_name = "definitions"
""",
    "cafe/__init__.py": "",
    "cafe/tables.py": '''
import polars as pl

import lakehouse_assets as lh

raw_sales = lh.bronze(
    "raw_sales", lh.Files("sales/*.csv"), deps=["download"], group_name="sales", kinds={"csv"}
)


@lh.silver(raw_sales, write=lh.Upsert("id"), group_name="sales")
def sales(raw):
    return raw.select("id", "city", pl.col("cents").cast(pl.Int64))


@lh.gold(
    sales,
    group_name="sales",
    descriptions={"cents": "Takings, before tax."},
    metadata={"audience": "the board"},
)
def revenue(sales):
    """What each city took."""
    return sales.group_by("city").agg(pl.col("cents").sum())


@lh.gold(sales, group_name="sales")
def visits(sales):
    return sales.select(visits=pl.len())
''',
    "cafe/definitions.py": """
from pathlib import Path

import dagster as dg

import lakehouse_assets as lh
from cafe import tables

defs = dg.Definitions.merge(
    lh.build_definitions(tables.revenue, name="finance", sensors=False),
    lh.build_definitions(tables.visits, name="marketing", sensors=False, schedules=False),
    dg.load_from_defs_folder(path_within_project=Path(__file__).parent),
    dg.Definitions(executor=dg.in_process_executor),
)
""",
    "cafe/defs/__init__.py": "",
    "cafe/defs/theirs.py": """
from pathlib import Path

import dagster as dg
import polars as pl

import lakehouse_assets as lh


@dg.asset(group_name="sales")
def download() -> None:
    folder = Path(lh.Storage().landing, "sales")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "1.csv").write_text("id,city,cents\\n1,Oslo,300\\n2,Rome,150\\n3,Oslo,200\\n")


@dg.asset(
    ins={"best": dg.AssetIn(["gold", "best_city"])}, deps=[["gold", "visits"]], group_name="sales"
)
def newsletter(best: pl.DataFrame) -> None:
    Path("newsletter.txt").write_text(best["city"].item())
""",
    "cafe/defs/rankings/defs.yaml": """
type: lakehouse_assets.LakehouseComponent

attributes:
  name: rankings
  datasets: [.pipeline]
  sensors: false
""",
    "cafe/defs/rankings/pipeline.py": """
import lakehouse_assets as lh
from cafe.tables import revenue


@lh.gold(revenue, group_name="sales")
def best_city(revenue):
    return revenue.top_k(1, by="cents")
""",
}

LINEAGE = {
    ("download", "bronze/raw_sales"),
    ("landing/bronze/raw_sales", "bronze/raw_sales"),
    ("bronze/raw_sales", "silver/sales"),
    ("silver/sales", "gold/revenue"),
    ("silver/sales", "gold/visits"),
    ("gold/revenue", "gold/best_city"),
    ("gold/best_city", "newsletter"),
    ("gold/visits", "newsletter"),
}


def write_project(folder):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.lstrip())
