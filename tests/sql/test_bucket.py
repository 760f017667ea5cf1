import pytest

import lakehouse_assets as lh
from tests.resources.test_object_store import endpoint, options  # noqa: F401

pytestmark = pytest.mark.server


def test_statements_work_in_a_bucket(options):  # noqa: F811
    lake = lh.Lakehouse("s3://acme/tables", storage_options=options)
    found = lake.sql("""
        CREATE SCHEMA Empty;
        CREATE TABLE sales.t AS SELECT id FROM range(3);
        CREATE TABLE sales.t2 AS SELECT 9 AS id;
        MERGE INTO SALES.T USING sales.t2 s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *;
        DELETE FROM delta.`s3://acme/tables/sales/t` WHERE id % 2 = 0;
        SELECT id FROM sales.t ORDER BY id
    """)
    assert found.rows() == [(1,), (9,)]
    lake.sql("DROP TABLE sales.t")
    assert lake.sql("SHOW TABLES").rows() == [("sales", "t2", False)]
    assert lake.sql("SHOW SCHEMAS")["namespace"].to_list() == ["default", "empty", "sales"]
    beside = "delta.`s3://acme/tables2`"
    with pytest.raises(lh.LakehouseError, match="not under the root"):
        lake.sql(f"CREATE TABLE {beside} (a INT); DROP TABLE {beside}")
