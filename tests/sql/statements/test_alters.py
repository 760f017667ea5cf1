"""A table's properties, columns and constraints."""

import polars as pl
import pytest
from deltalake import write_deltalake

import lakehouse_assets as lh
from tests.sql.statements.refusals import refused
from tests.tables import actions, bag, by_delta_rs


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
