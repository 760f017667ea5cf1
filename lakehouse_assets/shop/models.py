"""The shop's tables that are written in SQL: `sql/gold/best_sellers.sql` is gold.best_sellers."""

from pathlib import Path

import lakehouse_assets as lh
from lakehouse_assets.shop.silver import sales

models = lh.sql_models(Path(__file__).parent / "sql", sales)
