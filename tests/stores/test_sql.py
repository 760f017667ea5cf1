import pytest

import lakehouse_assets as lh

pytestmark = pytest.mark.server


def test_statements_work_in_a_bucket(server):
    root = server.new_place()
    lake = lh.Lakehouse(root, storage_options=server.options)
    found = lake.sql(f"""
        CREATE SCHEMA Empty;
        CREATE TABLE sales.t AS SELECT id FROM range(3);
        CREATE TABLE sales.t2 AS SELECT 9 AS id;
        MERGE INTO SALES.T USING sales.t2 s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *;
        DELETE FROM delta.`{root}/sales/t` WHERE id % 2 = 0;
        SELECT id FROM sales.t ORDER BY id
    """)
    assert found.rows() == [(1,), (9,)]
    lake.sql("DROP TABLE sales.t")
    assert lake.sql("SHOW TABLES").rows() == [("sales", "t2", False)]
    assert lake.sql("SHOW SCHEMAS")["namespace"].to_list() == ["default", "empty", "sales"]
    beside = f"delta.`{root}2`"
    with pytest.raises(lh.LakehouseError, match="not under the root"):
        lake.sql(f"CREATE TABLE {beside} (a INT); DROP TABLE {beside}")


def test_views_last_in_a_bucket(server):
    root = server.new_place()

    def sql(text):
        return lh.Lakehouse(root, storage_options=server.options).sql(f"USE sales; {text}")

    lh.Lakehouse(root, storage_options=server.options).sql("CREATE SCHEMA sales")
    sql("CREATE TABLE t AS SELECT id FROM range(3); CREATE VIEW v AS SELECT 0 AS id")
    sql("CREATE OR REPLACE VIEW v AS SELECT id FROM t WHERE id > 1")
    sql("CREATE MATERIALIZED VIEW m AS SELECT sum(id) FROM v; INSERT INTO t VALUES (5)")
    assert sql("REFRESH MATERIALIZED VIEW m; SELECT * FROM m").item() == 7
    assert sql("DROP VIEW v; SHOW VIEWS")["viewName"].to_list() == ["m"]
