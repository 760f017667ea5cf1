from datetime import timedelta

import polars as pl
import pytest
from pyiceberg.table import StaticTable

import lakehouse_assets as lh
from tests.iceberg.reading import ON
from tests.tables import bag

pytestmark = pytest.mark.server


def test_pyiceberg_reads_a_table_in_a_bucket(s3):
    theirs = {
        "s3.endpoint": s3.endpoint,
        "s3.access-key-id": s3.options["aws_access_key_id"],
        "s3.secret-access-key": s3.options["aws_secret_access_key"],
        "s3.region": "us-east-1",
    }
    lake = lh.Lakehouse(s3.new_place(), storage_options=s3.options)
    rows = pl.DataFrame({"id": [1, 2, 3], "part": ["a b/c%", None, "d"]})
    table = lake.create("t", rows, partition_by=["part"], properties=ON)
    table.append(rows)
    table.delete(pl.col("id") == 3)
    table.optimize()
    assert any("v0.metadata.json" in path for path in table.vacuum(timedelta(0), force=True))
    iceberg = StaticTable.from_metadata(f"{table.uri}/_iceberg", theirs)
    assert bag(pl.DataFrame(iceberg.scan().to_arrow())) == bag(rows.head(2).rows() * 2)
