"""The headline pipeline, written by hand on DuckDB, in a database file of its own format.

As the other peers, it is handed the change in memory and keeps no cursor. It deletes by row id and
inserts, which is faster than its MERGE or UPDATE. A primary key would slow it down.
"""

import duckdb
import polars as pl

from benchmarks import orders as data

_SALES = "SELECT o.*, c.name, c.region FROM {} o JOIN customers c USING (customer_id)"
_NEW_ORDERS = f"""
CREATE TEMP TABLE held AS
    SELECT order_id, t.rowid AS at_row, t.updated_at > s.updated_at AS is_newer
    FROM orders t JOIN batch s USING (order_id);
CREATE TEMP TABLE won AS FROM batch ANTI JOIN (FROM held WHERE is_newer) USING (order_id);
DELETE FROM orders WHERE rowid IN (SELECT at_row FROM held WHERE NOT is_newer);
INSERT INTO orders FROM won;
CREATE TEMP TABLE gone AS
    SELECT sales.rowid AS at_row, ordered_at, region, amount
    FROM sales SEMI JOIN won USING (order_id);
CREATE TEMP TABLE come AS {_SALES.format("won")};
"""
_MOVED_CUSTOMERS = """
CREATE TEMP TABLE gone AS
    SELECT sales.rowid AS at_row, * FROM sales SEMI JOIN batch USING (customer_id);
CREATE TEMP TABLE come AS
    SELECT gone.* EXCLUDE (at_row, name, region), batch.name, batch.region
    FROM gone JOIN batch USING (customer_id);
"""
_PASS_ON = """
DELETE FROM sales WHERE rowid IN (SELECT at_row FROM gone);
INSERT INTO sales FROM come;
MERGE INTO revenue t USING (
    SELECT ordered_at::DATE AS day, region, sum(amount * sign) AS revenue, sum(sign) AS orders
    FROM (
        SELECT ordered_at, region, amount, 1 AS sign FROM come
        UNION ALL SELECT ordered_at, region, amount, -1 FROM gone
    )
    GROUP BY ALL
) s ON t.day = s.day AND t.region = s.region
WHEN MATCHED AND t.orders + s.orders = 0 THEN DELETE
WHEN MATCHED THEN UPDATE SET revenue = t.revenue + s.revenue, orders = t.orders + s.orders
WHEN NOT MATCHED THEN INSERT;
"""


def build(folder, rows, uuids=False):
    folder.mkdir()
    with _connect(folder) as database:
        _load(database, "TABLE orders", data.first_orders(rows, uuids))
        _load(database, "TABLE customers", data.customers())
        database.execute(f"""
            CREATE TABLE sales AS {_SALES.format("orders")} ORDER BY ordered_at;
            CREATE TABLE revenue AS
                SELECT ordered_at::DATE AS day, region, sum(amount) AS revenue, count(*) AS orders
                FROM sales GROUP BY ALL;
            CHECKPOINT;
        """)


def refresh(folder, change, checkpoint=False):
    """A commit syncs the write-ahead log. Only a checkpoint moves its rows into the tables."""
    database, rows = _connect(folder), pl.read_parquet(change)
    _load(database, "TEMP TABLE batch", rows)
    if not (of_orders := "order_id" in rows.columns):
        database.execute("""
            UPDATE customers t SET name = s.name, region = s.region
            FROM batch s WHERE t.customer_id = s.customer_id;
            CHECKPOINT;
        """)
    script = f"BEGIN; {_NEW_ORDERS if of_orders else _MOVED_CUSTOMERS} {_PASS_ON} COMMIT;"

    def run():
        database.execute(script + " CHECKPOINT;" * checkpoint)

    return run


def checksums(folder):
    with _connect(folder) as database:
        key = "REPLACE (order_id::TEXT AS order_id)" * ("UUID" in database.table("sales").types)
        tables = (database.sql(it) for it in (f"SELECT * {key} FROM sales", "FROM revenue"))
        return tuple(data.checksum(table.pl()) for table in tables)


def _load(database, table, rows):
    """Its own type for a UUID is a number, which is faster than text."""
    key = "REPLACE (order_id::UUID AS order_id)" * (rows.schema.get("order_id") == pl.String)
    database.register("given", rows)
    database.execute(f"CREATE {table} AS SELECT * {key} FROM given")
    database.unregister("given")


def _connect(folder):
    offline = {"autoinstall_known_extensions": False}
    database = duckdb.connect(folder / "lake.duckdb", config=offline)
    database.execute("SET TimeZone = 'UTC'; PRAGMA disable_checkpoint_on_shutdown")
    return database
