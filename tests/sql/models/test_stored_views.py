from datetime import date, timedelta

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.delta.transaction.transaction import Transaction
from tests.tables import bag, by_delta_rs, files_under, land, rows_of

TOTALS = "SELECT region, sum(amount) AS amount FROM large GROUP BY region"


@pytest.fixture
def again(lake, tmp_path):
    """Run SQL as another process would, on a table, a plain view and a materialized one."""
    lake.sql(f"""
        CREATE TABLE sales.orders AS
        SELECT * FROM VALUES (1, 'north', 5), (2, 'north', 7), (3, 'south', 1)
        AS t(id, region, amount);
        USE sales;
        CREATE VIEW large AS SELECT * FROM orders WHERE amount > 2;
        CREATE MATERIALIZED VIEW totals REFRESH POLICY INCREMENTAL AS {TOTALS}
    """)
    return lambda text: lh.Lakehouse(tmp_path / "lake").sql(text)


def test_a_refresh_follows_changes_through_views_of_both_kinds(lake, again):
    again("""
        CREATE MATERIALIZED VIEW gold.top (place, most COMMENT 'Net.') COMMENT 'The best.'
        PARTITIONED BY (place) REFRESH POLICY INCREMENTAL
        AS SELECT t.region, max(t.amount) FROM sales.totals t JOIN sales.large USING (region)
        GROUP BY ALL
    """)
    again("UPDATE sales.orders SET amount = 9 WHERE id = 3; DELETE FROM sales.orders WHERE id = 1")
    assert rows_of(lake, "gold.top") == [("north", 12)]
    done = again("REFRESH MATERIALIZED VIEW gold.top")
    assert done.select("mode", "rows_added", "rows_removed").row(0) == ("incremental", 2, 1)
    assert bag(by_delta_rs(lake.table("sales.totals"))) == bag([("north", 7), ("south", 9)])
    assert again("SELECT place, most FROM gold.top ORDER BY 1").rows() == [
        ("north", 7),
        ("south", 9),
    ]
    idle = again("REFRESH MATERIALIZED VIEW gold.top")
    assert idle.select("mode", "version").row(0) == ("skip", done["version"].item())
    assert again("REFRESH MATERIALIZED VIEW gold.top FULL")["mode"].item() == "rebuild"
    described = again("DESCRIBE EXTENDED gold.top").rows()
    assert ("most", "bigint", "Net.") in described
    assert {("Type", "MATERIALIZED_VIEW", ""), ("Comment", "The best.", "")} <= {*described}


@pytest.mark.slow
def test_a_new_definition_takes_effect_only_where_it_is_asked_for(lake, again):
    again("CREATE MATERIALIZED VIEW IF NOT EXISTS sales.totals AS SELECT 1 AS n")
    again("CREATE VIEW IF NOT EXISTS sales.large AS SELECT 1 AS n")
    same = again(f"USE sales; CREATE OR REPLACE MATERIALIZED VIEW totals AS /* All. */ {TOTALS}")
    assert (same["mode"].item(), rows_of(lake, "sales.totals")) == ("skip", [("north", 12)])
    again("CREATE OR REPLACE VIEW sales.large AS SELECT * FROM sales.orders WHERE amount < 6")
    again("REFRESH MATERIALIZED VIEW sales.totals")
    assert rows_of(lake, "sales.totals") == [("north", 5), ("south", 1)]
    again("CREATE OR REPLACE MATERIALIZED VIEW sales.totals AS SELECT max(id) m FROM sales.orders")
    with pytest.raises(lh.LakehouseError, match="zero"):
        again(
            "USE sales; CREATE OR REPLACE MATERIALIZED VIEW totals AS SELECT 1/(id-1) m FROM orders"
        )
    again("INSERT INTO sales.orders VALUES (4, 'east', 1); REFRESH MATERIALIZED VIEW sales.totals")
    assert rows_of(lake, "sales.totals") == [(4,)]


def test_a_plain_view_keeps_its_schema_and_its_columns(again):
    again("CREATE VIEW pairs (a, b) AS SELECT x.id, y.id FROM sales.large x, sales.large y")
    again("ALTER TABLE sales.orders ADD COLUMNS (note STRING FIRST)")
    hiding = "CREATE TEMP VIEW orders AS SELECT 0 AS id; CREATE TABLE orders (id INT);"
    rows = again(f"{hiding} WITH orders AS (SELECT 1) SELECT large.* FROM sales.large ORDER BY id")
    assert rows.rows() == [(1, "north", 5), (2, "north", 7)]
    assert again("SELECT count(*) FROM pairs WHERE a < b").item() == 1
    assert again("SHOW COLUMNS IN sales.large")["col_name"].to_list() == ["id", "region", "amount"]
    assert again("SHOW TABLES IN sales")["tableName"].to_list() == ["large", "orders", "totals"]
    assert again("SHOW VIEWS IN sales").rows() == [
        ("sales", "large", False, False),
        ("sales", "totals", False, True),
    ]
    described = again("DESCRIBE EXTENDED sales.large").rows()
    assert ("View Text", "SELECT * FROM orders WHERE amount > 2", "") in described


def test_what_would_spoil_a_view_is_refused_and_writes_nothing(lake, again, tmp_path):
    refusals = {
        "INSERT INTO totals VALUES ('east', 1)": "materialized view",
        "UPDATE totals SET amount = 0": "materialized view",
        "TRUNCATE TABLE totals": "materialized view",
        "MERGE INTO totals t USING orders o ON false WHEN MATCHED THEN DELETE": "materialized view",
        "RESTORE TABLE totals TO VERSION AS OF 0": "materialized view",
        "ALTER TABLE totals ADD COLUMN n INT": "materialized view",
        "ALTER TABLE totals UNSET TBLPROPERTIES ('lakehouse.materializedView')": "MATERIALIZED",
        "ALTER TABLE orders SET TBLPROPERTIES ('lakehouse.materializedView' = '')": "MATERIALIZED",
        "CREATE OR REPLACE TABLE totals (n INT)": "materialized view",
        "CREATE MATERIALIZED VIEW totals AS SELECT 1": "exists already",
        "CREATE OR REPLACE MATERIALIZED VIEW orders AS SELECT 1": "a table has that name",
        "CREATE OR REPLACE MATERIALIZED VIEW large AS SELECT 1 AS n": "a view has that name",
        "CREATE OR REPLACE MATERIALIZED VIEW totals AS SELECT * FROM totals": "circle",
        "CREATE OR REPLACE VIEW large AS SELECT * FROM totals": "circle",
        "CREATE OR REPLACE VIEW orders AS SELECT 1": "a table has that name",
        "CREATE VIEW large AS SELECT 1": "exists already",
        "CREATE TABLE large (n INT)": "a view has that name",
        "CREATE VIEW v AS SELECT id, ID FROM orders": "two columns",
        "CREATE VIEW v AS SELECT nope FROM orders": "(?s)nope.*column 36",
        "CREATE TEMP VIEW t AS SELECT 1 AS n; CREATE VIEW v AS SELECT * FROM t": "temporary",
        "CREATE MATERIALIZED VIEW v AS SELECT * FROM orders VERSION AS OF 0": "(?i)version",
        "DELETE FROM large": "is a view",
        "SELECT * FROM large VERSION AS OF 0": "is a view",
        "REFRESH MATERIALIZED VIEW orders": "not a materialized view",
        "DROP MATERIALIZED VIEW IF EXISTS orders": "not a materialized view",
        "DROP VIEW IF EXISTS totals": "DROP MATERIALIZED VIEW",
        "DROP TABLE IF EXISTS large": "is a view",
        "DROP TABLE orders": r"sales\.totals reads it",
        "DROP SCHEMA sales": "CASCADE",
    }
    before = files_under(tmp_path)
    for statement, message in refusals.items():
        with pytest.raises(lh.LakehouseError, match=message):
            again(f"USE sales; {statement}")
    for name, message in (("totals", "materialized view"), ("large", "a view has that name")):
        clash = lh.gold(lh.external("sales.orders"), name=f"sales.{name}")(lambda rows: rows)
        with pytest.raises(lh.RefreshError, match=message):
            lake.refresh(clash)
    assert files_under(tmp_path) == before


def test_dropping_leaves_nothing(again, tmp_path):
    again("CREATE MATERIALIZED VIEW sales.copy AS SELECT * FROM sales.totals")
    with pytest.raises(lh.LakehouseError, match=r"DROP MATERIALIZED VIEW sales\.totals FORCE"):
        again("DROP MATERIALIZED VIEW sales.totals")
    again("DROP MATERIALIZED VIEW sales.copy; DROP MATERIALIZED VIEW IF EXISTS sales.copy")
    again("DROP VIEW sales.large; DROP VIEW IF EXISTS sales.large")
    with pytest.raises(lh.LakehouseError, match=r'query of sales\.totals.*no table "sales\.large"'):
        again("REFRESH MATERIALIZED VIEW sales.totals")
    again("CREATE VIEW sales.v AS SELECT 1 AS n; DROP SCHEMA sales CASCADE")
    assert list((tmp_path / "lake").iterdir()) == []


def test_a_vacuum_keeps_what_a_view_over_a_plain_view_has_not_read(lake, again, caplog):
    again("UPDATE sales.orders SET amount = 3 WHERE id = 1")
    off = "SET spark.databricks.delta.retentionDurationCheck.enabled = false"
    assert again(f"{off}; VACUUM sales.orders RETAIN 0 HOURS").height == 0
    assert "sales.totals has not read version 1" in caplog.text
    assert again("REFRESH MATERIALIZED VIEW sales.totals")["mode"].item() == "incremental"
    assert again(f"{off}; VACUUM sales.orders RETAIN 0 HOURS").height == 1


def test_a_view_reads_a_table_by_its_path(lake, tmp_path):
    table = lake.create(tmp_path / "other" / "numbers", pl.DataFrame({"n": [1]}))
    lake.sql(f"CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM delta.`{table.uri}`")
    table.append(pl.DataFrame({"n": [2]}))
    assert lake.sql("REFRESH MATERIALIZED VIEW total; SELECT n FROM total").item() == 3


@pytest.mark.slow
def test_an_erasure_reaches_the_materialized_views_of_a_pipeline(tmp_path, orders):
    lake = lh.Lakehouse(tmp_path / "lake", tmp_path / "landing", project="shop")
    land(tmp_path, "orders/1.csv", "order_id,revision,region,amount\n1,1,hidden,5\n2,1,north,7\n")
    lake.refresh(orders)
    lake.sql("""
        CREATE VIEW places AS SELECT region AS place, amount FROM silver.orders;
        CREATE MATERIALIZED VIEW totals AS SELECT place, sum(amount) AS s FROM places GROUP BY 1;
        CREATE MATERIALIZED VIEW names AS SELECT place FROM totals
    """)
    done = lake.erase(orders, where=pl.col("order_id") == 1)
    assert {"default.totals", "default.names"} <= done.rows.keys()
    assert rows_of(lake, "default.names") == [("north",)]
    for path in files_under(tmp_path / "lake"):
        held = str(pl.read_parquet(path).rows()) if path.suffix == ".parquet" else path.read_bytes()
        assert "hidden" not in str(held), path
    assert lake.sql("REFRESH MATERIALIZED VIEW names")["mode"].item() == "skip"


@pytest.mark.slow
@pytest.mark.parametrize("is_vacuumed", [False, True])
def test_an_erasure_reaches_the_past_of_views_that_now_read_other_tables(
    tmp_path, orders, folder, is_vacuumed
):
    lake = lh.Lakehouse(tmp_path / "lake", tmp_path / "landing")
    land(tmp_path, "orders/1.csv", "order_id,revision,region,amount\n1,1,hidden,5\n2,1,north,7\n")
    for text in ("SELECT region FROM silver.orders", "SELECT 'south' AS region"):
        lake.refresh(orders, models := lh.sql_models(folder({"gold/places.sql": text}), orders))
        lake.sql(f"""
            CREATE OR REPLACE MATERIALIZED VIEW places AS {text};
            CREATE MATERIALIZED VIEW IF NOT EXISTS behind AS SELECT * FROM places
        """)
    if is_vacuumed:  # That takes the states which read it, and leaves the log's statistics.
        lake.sql("REFRESH MATERIALIZED VIEW behind")
        for name in ("gold.places", "default.places", "default.behind"):
            lake.table(name).vacuum(timedelta(0), force=True)
    lake.erase(orders, models, where=pl.col("order_id") == 1)
    for path in files_under(tmp_path / "lake"):
        held = str(pl.read_parquet(path).rows()) if path.suffix == ".parquet" else path.read_bytes()
        assert "hidden" not in str(held), path
    assert rows_of(lake, "default.behind") == rows_of(lake, "gold.places") == [("south",)]
    again = lake.erase(orders, models, where=pl.col("order_id") == 2, dry_run=True)
    assert again.rows.keys() == {"bronze.raw_orders", "silver.orders"}


def test_a_plain_view_means_the_same_under_a_materialized_one(again):
    query = "SELECT id, coalesce(nothing, id) AS n, DATE '2020-01-01' + step AS d FROM last LIMIT 1"
    stored = again(f"""
        USE sales;
        CREATE VIEW last AS
        SELECT id, NULL AS nothing, INTERVAL 1 DAY AS step FROM large ORDER BY amount DESC;
        CREATE MATERIALIZED VIEW top AS {query};
        SELECT * FROM top
    """)
    assert stored.rows() == again(f"USE sales; {query}").rows() == [(2, 2, date(2020, 1, 2))]
    with pytest.raises(lh.LakehouseError, match=r'sales\.last: .*no table "sales\.large"'):
        again("DROP VIEW sales.large; REFRESH MATERIALIZED VIEW sales.top")


def test_a_strict_view_can_be_replaced_and_says_how_to_rebuild_it(again):
    create = "CREATE OR REPLACE MATERIALIZED VIEW v REFRESH POLICY INCREMENTAL STRICT AS TABLE"
    again(f"CREATE TABLE few AS SELECT * FROM sales.orders WHERE id = 3; {create} sales.orders")
    assert again(f"{create} few; SELECT id FROM v").item() == 3
    again("DELETE FROM few; DROP TABLE few FORCE; CREATE TABLE few AS TABLE sales.orders")
    with pytest.raises(lh.LakehouseError, match=r"run REFRESH MATERIALIZED VIEW default\.v FULL"):
        again("REFRESH MATERIALIZED VIEW v")


def test_a_refresh_has_one_time_and_no_constant_day(lake, again, caplog):
    again("CREATE MATERIALIZED VIEW v AS SELECT id, current_timestamp() AS t FROM sales.orders")
    assert "reads the clock" in caplog.text
    assert "misread" not in caplog.text
    with pytest.raises(lh.LakehouseError, match="current_date cannot stand where a constant"):
        again("CREATE MATERIALIZED VIEW w AS SELECT * FROM range(day(current_date))")


@pytest.mark.parametrize(
    ("rival", "rows"),
    [
        ("CREATE OR REPLACE MATERIALIZED VIEW sales.totals AS SELECT 1 AS n", [(1,)]),
        ("DROP MATERIALIZED VIEW sales.totals; CREATE TABLE sales.totals AS SELECT 2 AS n", [(2,)]),
        ("DROP MATERIALIZED VIEW sales.totals", None),
    ],
)
def test_a_refresh_yields_to_a_rival_statement(lake, again, monkeypatch, rival, rows):
    def overtaken(transaction, *arguments):
        monkeypatch.undo()
        again(rival)
        return transaction.commit(*arguments)

    again("DELETE FROM sales.orders WHERE id = 1")
    monkeypatch.setattr(Transaction, "commit", overtaken)
    with pytest.raises(lh.LakehouseError, match="someone else has just"):
        again("REFRESH MATERIALIZED VIEW sales.totals")
    if rows:
        assert rows_of(lake, "sales.totals") == rows
    else:
        assert "totals" not in again("SHOW TABLES IN sales")["tableName"]


def test_a_replacement_has_only_its_own_properties(lake):
    def own(clause):
        lake.sql(f"CREATE OR REPLACE MATERIALIZED VIEW v {clause} AS SELECT 1 AS n")
        return set(lake.sql("SHOW TBLPROPERTIES v")["key"])

    plain, given = own(""), ("team", "delta.checkpointInterval", "delta.logRetentionDuration")
    values = zip(given, ("a", "5", "interval 9 days"), strict=True)
    assert own(f"TBLPROPERTIES ({', '.join(f'{k!r} = {v!r}' for k, v in values)})") > {*given}
    assert own("TBLPROPERTIES ('team' = 'b')") == plain | {"team"}


def test_a_plain_view_may_read_an_earlier_version_and_a_materialized_one_may_not(lake):
    table = lake.create("t", pl.DataFrame({"n": [1]}))
    table.append(pl.DataFrame({"n": [2]}))
    for source in ("t@v0", f"delta.`{table.uri}@v0`", f"delta.`{table.uri}`@v0"):
        query = f"AS SELECT n FROM {source}"
        assert lake.sql(f"CREATE OR REPLACE VIEW v {query}; TABLE v").rows() == [(1,)]
        with pytest.raises(lh.LakehouseError, match="takes no version"):
            lake.sql(f"CREATE MATERIALIZED VIEW m {query}")


def test_a_materialized_view_renames_columns_that_read_as_patterns(lake):
    lake.sql("CREATE MATERIALIZED VIEW v (a, b) AS SELECT 1 AS `*`, 2 AS `^.*$`")
    assert lake.sql("SELECT b, a FROM v").rows() == [(2, 1)]
