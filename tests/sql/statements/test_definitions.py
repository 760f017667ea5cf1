from datetime import date
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import lakehouse_assets as lh
from tests.tables import actions, bag, by_delta_rs, files_under, replayed, rows_of

MAPPING = "SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')"


def refused(lake, causes):
    for statement, cause in causes.items():
        with pytest.raises(lh.LakehouseError, match=cause):
            lake.sql(statement)


def test_table_is_made_as_declared(lake):
    lake.sql("""
        CREATE SCHEMA Sales;
        CREATE TABLE Sales.Orders (
            id BIGINT NOT NULL COMMENT 'the key', note VARCHAR(9), tags ARRAY<STRING>
        ) USING DELTA PARTITIONED BY (Day DATE) COMMENT "All orders"
        TBLPROPERTIES (owner = 'me', 'DELTA.APPENDONLY' = TRUE)
    """)
    theirs = DeltaTable(lake.table("sales.orders").uri)
    metadata = theirs.metadata()
    assert (metadata.partition_columns, metadata.description) == (["Day"], "All orders")
    assert [field.nullable for field in theirs.schema().fields] == [False, True, True, True]
    assert lake.sql("DESCRIBE TABLE sales.orders").rows()[:5] == [
        ("id", "bigint", "the key"),
        ("note", "varchar(9)", None),
        ("tags", "array<string>", None),
        ("Day", "date", None),
        ("# Partition Information", "", ""),
    ]
    assert ("Comment", "All orders", "") in lake.sql("DESC EXTENDED sales.orders").rows()
    shown = dict(lake.sql("SHOW TBLPROPERTIES sales.orders").rows())
    assert shown.items() > metadata.configuration.items() > {"delta.appendOnly": "true"}.items()
    assert lake.sql("SHOW TBLPROPERTIES sales.orders ('owner')").rows() == [("owner", "me")]
    detail = lake.sql("DESCRIBE DETAIL sales.orders").row(0, named=True)
    assert (detail["id"], detail["numFiles"]) == (metadata.id, 0)
    assert detail["tableFeatures"] == sorted(map(str, theirs.protocol().writer_features))


def test_wrong_table_is_not_made(lake, tmp_path):
    refused(
        lake,
        {
            "CREATE TABLE t (a INT, A INT)": "two columns",
            "CREATE TABLE t AS SELECT 1 AS a, 2 AS a": "two columns",
            "CREATE TABLE t AS SELECT NULL AS a": "CAST it",
            "CREATE TABLE t AS SELECT 1 / id AS a FROM range(2)": "Division by zero",
            "CREATE TABLE t (a INT) AS SELECT 1.5": 'column "a"',
            "CREATE TABLE t (_change_type STRING)": "reserved",
            "CREATE TABLE t (a INT, b INT) PARTITIONED BY (c)": 'no column "c"',
            "CREATE TABLE t (a INT, b INT) PARTITIONED BY (a) CLUSTER BY (b)": "excludes",
            "CREATE TABLE t (a INT) TBLPROPERTIES (delta.appendOnly = maybe)": '"true" or "false"',
            "CREATE TABLE t (a INT) TBLPROPERTIES (delta.minReaderVersion = 3)": "would be 1",
            "REPLACE TABLE t (a INT)": "no table",
        },
    )
    assert not files_under(tmp_path)


@pytest.mark.parametrize("mapping", ["none", "name"])
def test_replacing_a_table_keeps_its_history(lake, mapping):
    properties = "TBLPROPERTIES (delta.enableChangeDataFeed = true{})"
    first = properties.format(f", delta.columnMapping.mode = '{mapping}', old = 1")
    lake.sql(f"CREATE TABLE t CLUSTER BY (b) {first} AS SELECT 1 AS a, 2 AS b")
    refused(lake, {"CREATE TABLE t (a INT)": "exists already"})
    assert lake.sql("CREATE TABLE IF NOT EXISTS t AS SELECT 5 AS z")["version"].item() == 0
    lake.sql(f"CREATE OR REPLACE TABLE t {properties.format('')} AS SELECT a, 'x' AS c FROM t")
    table = lake.table("t")
    assert by_delta_rs(table).to_dicts() == [{"a": 1, "c": "x"}]
    assert by_delta_rs(table, 0).to_dicts() == [{"a": 1, "b": 2}]
    assert replayed(table.changes(0), ["a", "c"]) == bag([(1, "x")])
    assert table.changes(1).collect()["a"].to_list() == [1, 1]
    detail = lake.sql("DESCRIBE DETAIL t").row(0, named=True)
    assert detail["clusteringColumns"] == []
    assert "old" not in detail["properties"]
    assert lake.sql("DESCRIBE HISTORY t LIMIT 1").select("version", "operation").rows() == [
        (1, "CREATE OR REPLACE TABLE AS SELECT")
    ]


def test_schemas_tables_and_views_are_listed_and_dropped(lake):
    lake.create("Crm.People", {"id": pl.Int64})
    lake.sql("CREATE SCHEMA empty; CREATE TABLE a (id INT); CREATE TEMP VIEW v AS SELECT * FROM a")
    lake.sql("INSERT INTO a VALUES (1); USE crm; INSERT INTO people SELECT * FROM v; USE default")
    assert rows_of(lake, "Crm.People") == [(1,)]
    assert lake.sql("SHOW SCHEMAS")["namespace"].to_list() == ["Crm", "default", "empty"]
    assert lake.sql("SHOW TABLES")["tableName"].to_list() == ["People", "a", "v"]
    assert lake.sql("SHOW TABLES IN crm LIKE 'p*|x'").rows() == [("Crm", "People", False)]
    assert lake.sql("SHOW COLUMNS IN a").rows() == [("id",)]
    refused(lake, {"CREATE SCHEMA EMPTY": "exists", "DROP SCHEMA crm": "CASCADE"})
    lake.sql("DROP SCHEMA empty; DROP SCHEMA crm CASCADE; DROP VIEW v; DROP TABLE a")
    assert lake.sql("SHOW TABLES").is_empty()
    assert lake.sql("SHOW SCHEMAS").rows() == [("default",)]
    assert lake.sql("CREATE TABLE a (s STRING)")["version"].item() == 0


@pytest.mark.parametrize(
    ("setting", "feature"),
    [
        ("delta.enableChangeDataFeed = true", "changeDataFeed"),
        ("delta.enableDeletionVectors = true", "deletionVectors"),
        (
            (
                "delta.columnMapping.mode = 'name', delta.minReaderVersion = 2, "
                "delta.minWriterVersion = 5"
            ),
            "columnMapping",
        ),
    ],
)
def test_feature_upgrades_the_protocol_and_says_that_it_is_one_way(
    lake, tmp_path, setting, feature
):
    write_deltalake(tmp_path / "lake/default/t", pl.DataFrame({"id": [1, 2]}))
    said = lake.sql(f"ALTER TABLE t SET TBLPROPERTIES ({setting})")
    assert f"{feature}. This is one-way" in said["note"].item()
    assert feature in actions(lake.table("t"), "protocol")[0]["writerFeatures"]
    assert lake.sql(f"ALTER TABLE t SET TBLPROPERTIES ({setting})").to_dicts() == [{"version": 1}]
    lake.sql("UPDATE t SET id = 3 WHERE id = 1")
    assert bag(by_delta_rs(lake.table("t"))) == bag([(2,), (3,)])


def test_properties_columns_and_constraints_come_and_go(lake):
    lake.sql("""
        CREATE TABLE t TBLPROPERTIES (a = 1) AS SELECT 1 AS id, struct(1 AS x) AS s;
        ALTER TABLE t UNSET TBLPROPERTIES IF EXISTS (a, b);
        ALTER TABLE t ADD COLUMNS (first STRING FIRST, s.y DATE, n INT COMMENT 'n' AFTER id);
        ALTER TABLE t ADD CONSTRAINT Named CHECK (first IS NULL OR first <> "first");
        ALTER TABLE t ALTER COLUMN id SET NOT NULL;
        INSERT INTO t (id, first) VALUES (2, 'x')
    """)
    table = lake.table("t")
    assert bag(by_delta_rs(table)) == bag(
        [(None, 1, None, {"x": 1, "y": None}), ("x", 2, None, None)]
    )
    refused(
        lake,
        {
            "INSERT INTO t (id, first) VALUES (3, 'first')": 'constraint "named"',
            "INSERT INTO t (first) VALUES ('x')": "NOT NULL",
            "ALTER TABLE t UNSET TBLPROPERTIES (a)": "no property a",
            "ALTER TABLE t ADD COLUMN ID INT": "already",
            "ALTER TABLE t ADD COLUMN z INT NOT NULL": "cannot be NOT NULL",
            "ALTER TABLE t ALTER COLUMN n SET NOT NULL": "NOT NULL",
            "ALTER TABLE t ADD CONSTRAINT NAMED CHECK (true)": "already",
            "ALTER TABLE t ADD CONSTRAINT c CHECK (id > 1)": "breaks the constraint",
            "ALTER TABLE t SET TBLPROPERTIES ('delta.constraints.c' = 'id > 1')": "breaks",
            "ALTER TABLE t ADD CONSTRAINT c CHECK (s.y < current_date())": "own values",
            "ALTER TABLE t ADD CONSTRAINT c CHECK (id)": "true or false",
            "ALTER TABLE t DROP CONSTRAINT nmed": 'Did you mean "named"',
            "ALTER TABLE t RENAME COLUMN n TO m": "without column mapping",
            "ALTER TABLE t DROP COLUMN n": "without column mapping",
            "ALTER TABLE t SET TBLPROPERTIES (delta.columnMapping.mode = 'id')": "cannot go",
        },
    )
    assert table.version == 5
    lake.sql("ALTER TABLE t DROP CONSTRAINT named; ALTER TABLE t ALTER COLUMN id DROP NOT NULL")
    lake.sql(
        "ALTER TABLE t DROP CONSTRAINT IF EXISTS named; INSERT INTO t (first) VALUES ('first')"
    )


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("1 / (n - 1) > 1", "Division by zero"),
        ("f <= 0.1", "breaks the constraint"),
        ("~n + 1 = -3", "breaks the constraint"),
        ("n | 2 & 4 = 0", "breaks the constraint"),
        ("hour(from_utc_timestamp(at, 'Asia/Seoul')) = 15", "breaks the constraint"),
        ("hour(to_utc_timestamp(at, 'Asia/Seoul')) = 9", "breaks the constraint"),
    ],
)
def test_constraint_lets_no_row_in_that_spark_would_refuse(lake, condition, cause):
    with pytest.raises(lh.LakehouseError, match=cause):
        lake.sql(f"""
            CREATE TABLE t (n INT, f FLOAT, at TIMESTAMP, CONSTRAINT c CHECK ({condition}))
            AS SELECT 1, 0.1, '2026-01-22'
        """)


def test_setting_gives_new_tables_a_property_until_it_is_reset(lake):
    lake.sql("""
        set spark.databricks.delta.properties.defaults.enableChangeDataFeed = true;
        CREATE TABLE fed AS SELECT 1 AS id; RESET; CREATE TABLE plain AS SELECT 1 AS id
    """)
    assert lake.sql("SELECT id FROM table_changes('fed', 0)").item() == 1
    with pytest.raises(lh.LakehouseError, match="feed was off"):
        lake.sql("SELECT id FROM table_changes('plain', 0)")


def test_constraint_means_what_it_would_in_a_query(lake):
    lake.sql(r"""
        CREATE TABLE t (s STRING, CONSTRAINT c CHECK (s NOT LIKE '%\_%' AND s <> 'it''s'));
        INSERT INTO t VALUES ('its')
    """)
    refused(lake, {f'INSERT INTO t VALUES ("{s}")': "breaks" for s in ("a_b", "it's")})


@pytest.fixture
def mapped(lake):
    """Its first file was written before the mapping, and all its columns have been moved about."""
    lake.sql("""
        CREATE TABLE t PARTITIONED BY (p) TBLPROPERTIES (
            delta.enableChangeDataFeed = true, delta.enableDeletionVectors = true
        )
        AS SELECT id, 'secret' AS note, 'x' AS p, struct(id AS a, 'secret' AS b) AS s FROM range(3)
    """)
    table = lake.table("t")
    before = [file for file in files_under(table.uri) if file.suffix == ".parquet"]
    for change in [
        MAPPING,
        "RENAME COLUMN id TO `order id`",
        "RENAME COLUMN p TO id",
        "RENAME COLUMN s.a TO z",
        "DROP COLUMNS (note, s.b)",
        "ADD COLUMNS (note STRING, s.b STRING)",
    ]:
        lake.sql(f"ALTER TABLE t {change}")
    assert [file for file in files_under(table.uri) if file.suffix == ".parquet"] == before
    return table


def mapped_row(number, note=None):
    return {"order id": number, "id": "x", "s": {"z": number, "b": None}, "note": note}


def test_renamed_columns_keep_their_values_and_dropped_ones_stay_gone(lake, mapped):
    expected = [mapped_row(n) for n in range(3)]
    assert mapped.scan().collect().to_dicts() == by_delta_rs(mapped).to_dicts() == expected
    assert lake.sql("SELECT count(*) FROM t WHERE note IS NULL AND id = 'x'").item() == 3
    assert lake.sql("SELECT note, s.b FROM t@v0 WHERE id = 1").rows() == [("secret", "secret")]


def test_mapped_table_takes_every_kind_of_write(lake, mapped):
    def rows(*given):
        return pl.DataFrame([mapped_row(*each) for each in given], mapped.scan().collect_schema())

    def check(*expected):
        assert bag(mapped.scan()) == bag(by_delta_rs(mapped)) == bag(rows(*expected))

    renamed = mapped.version
    mapped.append(rows((3,)))
    mapped.upsert(rows((1, "a"), (4, "b")), keys=["order id"])
    mapped.delete(pl.col("order id") == 0)
    lake.sql("UPDATE t SET note = 'c' WHERE s.z = 2; OPTIMIZE t ZORDER BY (`order id`)")
    check((1, "a"), (2, "c"), (3,), (4, "b"))
    assert replayed(mapped.changes(0), rows().columns) == bag(mapped.scan())
    mapped.restore(renamed)
    check((0,), (1,), (2,))
    # An id that a restored version never knew must not be given out again.
    lake.sql("RESTORE TABLE t TO VERSION AS OF 1; ALTER TABLE t ADD COLUMN late INT")
    fields = DeltaTable(mapped.uri).schema().fields
    assert fields[-1].metadata["delta.columnMapping.id"] == 9


def test_column_that_the_table_depends_on_stays(lake):
    lake.sql(f"""
        CREATE TABLE t (a INT, b INT, CONSTRAINT c CHECK (B > 0)) PARTITIONED BY (a);
        CREATE TABLE u (a INT, b INT) CLUSTER BY (a);
        ALTER TABLE t {MAPPING}; ALTER TABLE u {MAPPING};
        ALTER TABLE u RENAME COLUMN a TO z;
        INSERT INTO u VALUES (1, 2); OPTIMIZE u FULL
    """)
    assert lake.sql("DESCRIBE DETAIL u")["clusteringColumns"].to_list() == [["z"]]
    refused(
        lake,
        {
            "ALTER TABLE t DROP COLUMN a": "partitioned by",
            "ALTER TABLE t DROP COLUMN b": 'constraint "c"',
            "ALTER TABLE t RENAME COLUMN b TO x": 'constraint "c"',
            "ALTER TABLE t DROP CONSTRAINT c; ALTER TABLE t DROP COLUMN b": "last stored column",
            "ALTER TABLE u DROP COLUMN z": "clustered by",
            "ALTER TABLE u RENAME COLUMN z TO B": "already",
            "ALTER TABLE u UNSET TBLPROPERTIES (delta.columnMapping.mode)": "cannot be unset",
            "ALTER TABLE u SET TBLPROPERTIES (delta.columnMapping.mode = 'none')": "cannot go",
        },
    )
    lake.sql("ALTER TABLE u CLUSTER BY NONE; ALTER TABLE u DROP COLUMN z")
    assert by_delta_rs(lake.table("u")).rows() == [(2,)]


def test_pipeline_follows_its_input_through_renames_and_drops(lake):
    lake.sql("CREATE TABLE t AS SELECT id, 'a' AS k, 'b' AS other FROM range(50)")

    @lh.gold(lh.external("default.t"))
    def counts(rows):
        return rows.group_by("k").len()

    def after(statements):
        lake.sql(statements)
        mode = lake.refresh(counts, strategy="incremental")["gold.counts"].mode
        return mode, rows_of(lake, counts)

    lake.refresh(counts)
    assert after(f"ALTER TABLE t {MAPPING}") == ("skip", [("a", 50)])
    renamed = "ALTER TABLE t RENAME COLUMN id TO n; DELETE FROM t WHERE n < 10"
    assert after(renamed) == ("incremental", [("a", 40)])
    swapped = "ALTER TABLE t DROP COLUMN k; ALTER TABLE t RENAME COLUMN other TO k"
    assert after(swapped) == ("rebuild", [("b", 40)])


def test_dataset_is_redefined_only_by_its_declaration_but_can_be_dropped(lake):
    source = lake.create("t", pl.DataFrame({"id": [1], "n": [2]}))
    copy = lh.silver(lh.external("default.t"), name="copy", write=lh.Append())(lambda rows: rows)
    reader = lh.gold(copy, name="reader")(lambda rows: rows.select("id"))
    lake.refresh(reader)
    lake.sql(f"ALTER TABLE silver.copy {MAPPING}")
    statements = [
        "ALTER TABLE gold.reader RENAME COLUMN id TO x",
        "ALTER TABLE gold.reader DROP COLUMN id",
        "ALTER TABLE gold.reader ADD COLUMN x INT",
        "ALTER TABLE silver.copy UNSET TBLPROPERTIES (delta.enableChangeDataFeed)",
        "CREATE OR REPLACE TABLE silver.copy (id INT)",
    ]
    refused(lake, dict.fromkeys(statements, "a pipeline keeps this table"))
    source.append(pl.DataFrame({"id": [3], "n": [4]}))
    lake.refresh(reader)
    assert bag(by_delta_rs(lake.table(copy))) == bag([(1, 2), (3, 4)])

    consumers = Path(lake.table(copy).uri, "_lakehouse/consumers")
    assert files_under(consumers)
    lake.sql("DROP TABLE gold.reader")
    assert not files_under(consumers)
    lake.sql("DROP TABLE silver.copy")
    lake.refresh(reader)
    assert rows_of(lake, reader) == [(1,), (3,)]


@pytest.mark.parametrize("dropped", [["copy"], ["copy_quarantine"], ["copy", "copy_quarantine"]])
def test_refresh_carries_on_after_a_drop_beside_a_quarantine(lake, dropped):
    source = lake.create("t", pl.DataFrame({"id": [1, -1]}))
    rule = lh.quarantine("positive", pl.col("id") > 0)
    copy = lh.silver(lh.external("default.t"), name="copy", expect=[rule])(lambda rows: rows)
    lake.refresh(copy)
    lake.sql("; ".join(f"DROP TABLE silver.{name}" for name in dropped))
    source.append(pl.DataFrame({"id": [2, -2]}))
    lake.refresh(copy)
    assert rows_of(lake, copy) == [(1,), (2,)]
    assert lake.sql("SELECT id FROM silver.copy_quarantine ORDER BY id").rows() == [(-2,), (-1,)]


def test_parquet_folder_is_converted_where_it_lies(lake, tmp_path):
    folder = tmp_path / "plain"
    rows = pl.DataFrame(
        {"id": [1, 2, 3], "city": ["New York", "a/b", None], "day": [date(2026, 1, 22)] * 3}
    )
    rows.write_parquet(folder, partition_by=["city", "day"])
    (folder / "_SUCCESS").touch()
    before, convert = files_under(folder), f"CONVERT TO DELTA parquet.`{folder}`"
    refused(
        lake,
        {
            convert: "PARTITIONED BY",
            f"CREATE TABLE delta.`{folder}` (id INT)": "is not a Delta table",
            f"{convert} PARTITIONED BY (city INT, day DATE)": '"city" a value that is no',
            f"CONVERT TO DELTA parquet.`{tmp_path}/none`": "no Parquet files",
        },
    )
    for _ in range(2):
        assert lake.sql(f"{convert} PARTITIONED BY (city STRING, day DATE)").item() == 0
    table = lake.table(folder)
    assert [file for file in files_under(folder) if "_delta_log" not in file.parts] == before
    assert bag(table.scan()) == bag(by_delta_rs(table)) == bag(rows)
    assert all('"minValues":{"id":' in add["stats"] for add in actions(table, "add"))
    lake.sql(f"DELETE FROM delta.`{folder}` WHERE city = 'a/b'")
    assert bag(by_delta_rs(table)) == bag(rows.remove(id=2))


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (pa.array(["a"]), "in an earlier file"),
        (pa.array([1], pa.uint64()), "Delta does not have"),
        (pa.array([1], pa.timestamp("ns")), "Delta does not have"),
        (None, "damaged"),
    ],
)
def test_files_that_make_no_table_are_not_converted(lake, tmp_path, second, cause):
    (folder := tmp_path / "plain").mkdir()
    pq.write_table(pa.table({"v": [1]}), folder / "1.parquet")
    if second is None:
        (folder / "2.csv").write_text("v\n1\n2\n3\n4\n5\n")
    else:
        pq.write_table(pa.table({"v": second}), folder / "2.parquet")
    refused(lake, {f"CONVERT TO DELTA parquet.`{folder}`": cause})
    assert len(files_under(folder)) == 2


def test_try_cast_does_not_take_a_zones_name_for_unreadable_text(lake):
    assert lake.sql("SELECT try_cast('2026-01-22 10:00:00 noon' AS TIMESTAMP)").item() is None
    with pytest.raises(lh.LakehouseError, match="to_utc_timestamp"):
        lake.sql("SELECT try_cast('2026-01-22 10:00:00 Europe/Paris' AS TIMESTAMP)")
    shifted = lake.sql("SELECT hour(to_utc_timestamp('2026-01-22 10:00:00', 'Europe/Paris'))")
    assert shifted.item() == 9
