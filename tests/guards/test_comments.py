import json

import polars as pl
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from tests.guards.pipeline import table


@pytest.mark.parametrize("write", [None, "append"])
@pytest.mark.parametrize("mapping", ["none", "name"])
def test_comments_outlast_a_rebuild_that_changes_the_columns(lake, write, mapping):
    lake.create("s.a", pl.DataFrame({"id": [1], "s": [{"p": 1}]}))
    options = {"properties": {"delta.columnMapping.mode": mapping}}
    lake.refresh(table("t", lh.external("s.a"), write, lambda rows: rows, **options))
    lake.sql(
        "COMMENT ON TABLE silver.t IS 'all'; ALTER TABLE silver.t ALTER COLUMN id COMMENT 'key';"
        "ALTER TABLE silver.t ALTER COLUMN s.p COMMENT 'inner'"
    )

    def reshaped(rows):
        inner = pl.col("s").struct.with_fields(q=2)
        return rows.select(pl.lit(0).alias("new"), inner, pl.col("id").cast(pl.String))

    changed = table("t", lh.external("s.a"), write, reshaped, **options)
    lake.refresh(changed, reset=[changed] if write else [])

    stored = DeltaTable(lake.table(changed).uri)
    new, s, key = json.loads(stored.schema().to_json())["fields"]
    comments = [field["metadata"].get("comment") for field in (new, key, *s["type"]["fields"])]
    assert (comments, stored.metadata().description) == ([None, "key", "inner", None], "all")
