from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import files_under, rows_of


@pytest.fixture
def shop(lake):
    lake.create("sales.orders", pl.DataFrame({"id": [1, 2], "status": ["placed", "paid"]}))
    lake.sql("USE sales")
    return lake


@pytest.fixture(scope="module")
def unchanging(tmp_path_factory):
    lake = lh.Lakehouse(root := tmp_path_factory.mktemp("lake"))
    lake.sql("CREATE TABLE t (id INT, s STRING); INSERT INTO t VALUES (1, 'a')")
    return lake, root


def failure(lake, text):
    with pytest.raises(lh.LakehouseError) as caught:
        lake.sql(text)
    return str(caught.value)


@pytest.mark.parametrize(
    "marked",
    [
        "^SELEC 1",
        "SELECT id, ^FROM t",
        "SELECT ^FROM t",
        "SELECT * FROM t WHERE^",
        "SELECT * FROM t WHERE id = 1 AND^",
        "SELECT * FROM t a JOIN t b ON^",
        "SELECT (1 + 2^",
        "SELECT\n  id,\n  ^'never closed\nFROM t",
        "SELECT 1 ^/* never closed",
        "SELECT * FROM t^@x",
        "SELECT 1;\n  SELECT 2 a ^4",
        "DELETE FROM t WHRE ^id = 1",
        "DELETE FROM t WHERE^",
        "DELETE ^t",
        "UPDATE t SET s ^'x'",
        "UPDATE t SET s = 'x' ^WHRE id = 1",
        "CREATE TABLE u (id ^INTEGR)",
        "CREATE TABLE u (id INT,^)",
        "CREATE TABLE u^",
        "MERGE INTO t USING t s ON true WHEN MATCHED THEN ^INSERT *",
        "MERGE INTO t USING t s ON true^",
        "RESTORE TABLE t TO ^1",
        "VACUUM t RETAIN 7 ^DAYS",
        "ALTER TABLE t ^ADD x INT",
    ],
)
def test_syntax_error_points_at_its_place(unchanging, marked):
    before = marked[: marked.index("^")].split("\n")
    line, column = len(before), len(before[-1]) + 1
    text = marked.replace("^", "")
    shown = text.split("\n")[line - 1]
    message = failure(unchanging[0], text)
    assert "Syntax error" in message
    assert f"line {line}, column {column}:\n  {shown}\n  {' ' * (column - 1)}^" in message


@pytest.mark.parametrize(
    ("text", "suggested"),
    [
        ("SELECT * FROM ordrs", "sales.orders"),
        ("SELECT * FROM default.orders", "sales.orders"),
        ("OPTIMIZE sale.orders", "sales.orders"),
        ("SELECT * FROM table_changes('order', 0)", "sales.orders"),
        ("USE sale", "sales"),
        ("SELECT staus FROM orders", "status"),
        ("SELECT x.status FROM orders o", "o.status"),
        ("DELETE FROM orders WHERE staus = 'x'", "status"),
        ("UPDATE orders SET staus = 'x'", "status"),
        ("INSERT INTO orders (id, staus) VALUES (1, 'x')", "status"),
        ("MERGE INTO orders o USING orders s ON o.id = s.idd WHEN MATCHED THEN DELETE", "s.id"),
        ("OPTIMIZE orders ZORDER BY (staus)", "status"),
        ("ALTER TABLE orders ADD CONSTRAINT c CHECK (staus > '')", "status"),
        ("ALTER TABLE orders DROP COLUMN staus", "status"),
    ],
)
def test_unknown_name_suggests_the_nearest(shop, text, suggested):
    assert f'Did you mean "{suggested}"?' in failure(shop, text)


@pytest.mark.parametrize(
    "text",
    [
        "SELECT * FROM t TABLESAMPLE (1 ROWS)",
        "SELECT * FROM t PIVOT (sum(id) FOR s IN (SELECT s FROM t))",
        "SELECT * INTO u FROM t",
        "SELECT * FROM t FOR UPDATE",
        "SELECT * FROM t LIMIT 1 PERCENT",
        "SELECT * FROM t FETCH FIRST 1 ROWS ONLY",
        "SELECT * FROM t a ASOF JOIN t b ON a.id > b.id",
        "SELECT * FROM t WITH (NOLOCK)",
        "SELECT DISTINCT ON (id) s FROM t",
        "SELECT * REPLACE (1 AS id) FROM t",
        "SELECT collect_list(id ORDER BY s) FROM t",
        "SELECT sum(id) OVER (ORDER BY id ROWS 1 PRECEDING EXCLUDE CURRENT ROW) FROM t",
        "SELECT s COLLATE UTF8_LCASE FROM t",
        "SELECT id FROM t UNION BY NAME SELECT id FROM t",
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT max(n) FROM r) SELECT * FROM r",
        "CREATE TABLE u (id INT) USING PARQUET",
        "CREATE TABLE u (id INT) LOCATION 'elsewhere'",
        "CREATE TABLE u (id INT) OPTIONS (a 'b')",
        "CREATE TABLE u (id INT DEFAULT 1)",
        "CREATE TABLE u (id INT PRIMARY KEY)",
        "CREATE TABLE u (id BIGINT GENERATED ALWAYS AS IDENTITY)",
        "CREATE TABLE u (id STRUCT<a: INT NOT NULL>)",
        "CREATE TABLE u (id CHAR(3))",
        "CREATE TABLE u (id INT) TBLPROPERTIES ('delta.enableRowTracking' = 'true')",
        "CREATE MATERIALIZED VIEW u SCHEDULE EVERY 1 HOUR AS SELECT 1",
        "CREATE SCHEMA u LOCATION 'elsewhere'",
        "INSERT INTO t VALUES (2, 'b') ON CONFLICT DO NOTHING",
        "INSERT INTO t VALUES (2, 'b') RETURNING id",
        "UPDATE t SET s = 'b' FROM t u",
        "UPDATE t SET s = DEFAULT",
        "DELETE FROM t WHERE id = 1 LIMIT 0",
        "TRUNCATE TABLE t PARTITION (id = 2)",
        "DROP TABLE t CASCADE",
        "ALTER TABLE t RENAME TO u",
        "ALTER TABLE t ALTER COLUMN id TYPE BIGINT",
        "ALTER TABLE t ADD CONSTRAINT k PRIMARY KEY (id)",
        "ALTER TABLE t ADD CONSTRAINT k CHECK (id > 0) NOT ENFORCED",
        "ALTER TABLE t CLUSTER BY AUTO",
        "REORG TABLE t APPLY (UPGRADE UNIFORM (ICEBERG_COMPAT_VERSION = 2))",
        "VACUUM t LITE",
        "SET spark.sql.sources.partitionOverwriteMode = dynamic",
        "BEGIN",
    ],
)
def test_unsupported_clause_is_refused_and_nothing_is_done(unchanging, text):
    lake, root = unchanging
    before = files_under(root)
    assert "not supported" in failure(lake, text)
    assert files_under(root) == before


@pytest.mark.parametrize(
    "text",
    [
        "SELECT * FROM read_csv('{file}')",
        "SELECT * FROM '{file}'",
        "SELECT * FROM `{file}`",
        "SELECT * FROM csv.`{file}`",
        "SELECT read_text('{file}')",
        "SELECT * FROM duckdb_settings()",
        "COPY t TO '{file}'",
        "ATTACH '{file}'",
        "SET enable_external_access = true",
    ],
)
def test_engine_reaches_no_file_by_itself(unchanging, tmp_path, text):
    (file := tmp_path / "private.csv").write_text("a\nkept\n")
    assert "kept" not in failure(unchanging[0], text.format(file=file))
    assert file.read_text() == "a\nkept\n"


def test_odd_names_and_text_stay_what_they_are(lake):
    name, text = "a\" --'; b", "') OR true; --"
    lake.sql(f"CREATE TABLE t (`{name}` STRUCT<`{name}`: STRING>, `lh1_` INT, `x.y` INT)")
    lake.sql("INSERT INTO t VALUES (struct(:text), 1, 2)", {"text": text})
    lake.sql(f'UPDATE t SET `x.y` = 3 WHERE `{name}`.`{name}` = "{text}"')
    assert lake.sql("SELECT * FROM t").to_dicts() == [{name: {name: text}, "lh1_": 1, "x.y": 3}]


def test_ambiguous_and_ungrouped_columns_are_errors(shop):
    assert "could be a.id or b.id" in failure(shop, "SELECT id FROM orders a, orders b")
    assert '"status" must appear in the GROUP BY' in failure(
        shop, "SELECT status, max(id) FROM orders"
    )


def test_script_stops_at_its_first_error_and_says_what_ran(shop):
    script = "DELETE FROM orders WHERE id = 1;\nSELECT ';';\nUPDATE orders SET;\nDROP TABLE orders"
    message = failure(shop, script)
    assert "statement 3 of 4, on line 3. Statements 1 to 2 ran; none after it did." in message
    assert rows_of(shop, "sales.orders") == [(2, "paid")]
    assert "no statement" in failure(shop, " ; -- nothing")


@pytest.mark.parametrize(
    "name", ["`..`.outside", "`../outside`", "sales.`../../outside`", "`{root}/outside`", "a.b.c"]
)
def test_table_name_cannot_reach_outside_the_root(shop, tmp_path, name):
    shop.create(tmp_path / "outside", pl.DataFrame({"id": [1]}))
    before, name = files_under(tmp_path), name.format(root=tmp_path)
    for statement in ("SELECT * FROM {}", "DROP TABLE {}", "CREATE OR REPLACE TABLE {} (a INT)"):
        assert "is not a table's name" in failure(shop, statement.format(name))
    assert "not a schema's name" in failure(shop, f"CREATE SCHEMA {name}")
    assert files_under(tmp_path) == before


def test_drop_removes_only_a_delta_table_under_the_root(shop, tmp_path):
    root, rows = tmp_path / "lake", pl.DataFrame({"id": [1]})
    for place in (tmp_path / "outside", tmp_path / "lake2", root / "sales", root):
        shop.create(place, rows)
    (root / "sales/link").symlink_to(tmp_path / "outside")
    (root / "sales/notes").mkdir()
    (root / "sales/notes/a.txt").write_text("kept")
    before = files_under(tmp_path)
    for name, cause in {
        "link": "not under the root",
        f"delta.`{tmp_path}/outside`": "not under the root",
        f"delta.`{tmp_path}/lake2`": "not under the root",
        f"delta.`{root}/../outside`": "not under the root",
        f"delta.`{root}`": "not under the root",
        f"delta.`{root}/sales`": "holds another Delta table",
        "notes": "There is no table",
    }.items():
        assert cause in failure(shop, f"DROP TABLE {name}")
    assert "not under the root" in failure(shop, "DROP SCHEMA sales CASCADE")
    shop.sql("DROP TABLE IF EXISTS notes")
    assert files_under(tmp_path) == before

    (root / "sales/orders/link").symlink_to(tmp_path / "outside")
    shop.sql("DROP TABLE orders")
    assert not Path(root, "sales/orders").exists()
    assert rows_of(shop, tmp_path / "outside") == [(1,)]


@pytest.mark.parametrize(
    "text",
    [
        "SET fs.s3a.secret.key = hunter2",
        "SELECT 1; SET fs.s3a.secret.key = hunter2",
        "SELECT * FROM delta.`s3://key:hunter2@127.0.0.1/t`",
        "SELECT * FROM delta.`s3://127.0.0.1/t?sig=hunter2`",
        "SELECT * FROM parquet.`s3://key:hunter2@127.0.0.1/t`",
        "CREATE TABLE t (a INT) OPTIONS ('password' = 'hunter2')",
    ],
)
def test_message_shows_no_secret(lake, text):
    assert "hunter2" not in failure(lake, text)


def test_statement_about_a_view_leaves_the_table_that_it_hides_alone(lake):
    lake.sql("CREATE TABLE hidden AS VALUES (1), (2)")
    with pytest.raises(lh.LakehouseError, match="query of the WITH clause"):
        lake.sql("WITH hidden AS (SELECT 1) DELETE FROM hidden")
    lake.sql("CREATE TEMP VIEW hidden AS SELECT * FROM default.hidden WHERE col1 = 1")
    for statement in (
        "DELETE FROM Hidden",
        "TRUNCATE TABLE hidden",
        "UPDATE hidden SET col1 = 3",
        "INSERT OVERWRITE hidden VALUES (3)",
        "MERGE INTO hidden USING (SELECT 1) ON true WHEN MATCHED THEN DELETE",
        "ALTER TABLE hidden ADD COLUMN n INT",
        "RESTORE hidden VERSION AS OF 0",
    ):
        with pytest.raises(lh.LakehouseError, match=r"temporary view.*default\.[Hh]idden"):
            lake.sql(statement)
    assert lake.table("hidden").version == 0
