import pytest

import lakehouse_assets as lh
from tests.postgres.pipeline import OP, Followed

pytestmark = pytest.mark.server


@pytest.mark.parametrize(
    ("statements", "column", "takes_snapshot"),
    [
        ("ALTER TABLE t ADD w int", "w", False),
        ("ALTER TABLE t ADD w int DEFAULT 7", "w", True),
        ("ALTER TABLE t ADD w serial", "w", True),
        ("ALTER TABLE t ADD w int GENERATED ALWAYS AS (id * 2) STORED", "w", True),
        ("ALTER TABLE t DROP v; ALTER TABLE t ADD v text", "v", True),
        ("ALTER TABLE t RENAME v TO w", "w", True),
        ("ALTER TABLE t ALTER v TYPE text USING upper(v)", "v", True),
        ("ALTER TABLE t ALTER id TYPE bigint USING id + 100", "v", True),
        (
            "ALTER TABLE t RENAME v TO w; UPDATE t SET w = 'x'; ALTER TABLE t RENAME w TO v",
            "v",
            True,
        ),
        ("ALTER TABLE t ALTER v SET NOT NULL", "v", False),
        ("CLUSTER t USING t_pkey", "v", False),
    ],
)
def test_silver_equals_an_altered_table(followed, postgres, statements, column, takes_snapshot):
    postgres.execute("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (4, 'd')")
    postgres.execute(f"{statements}; INSERT INTO t VALUES (5, 'e')")
    assert ("snapshot" in followed.check("id", column).reason) == takes_snapshot
    assert followed.refresh().mode == "skip"


def test_a_dropped_column_is_reported_once(followed, postgres):
    postgres.execute("ALTER TABLE t DROP v")
    assert '"v" was dropped' in followed.check("id").warnings[0]
    assert followed.refresh().warnings == ()


def test_a_function_that_reads_a_renamed_column_is_refused(followed, postgres):
    @lh.silver(followed.raw, write=lh.Upsert(["id"], delete_when=OP == "d"))
    def named(events):
        return events.select("id", "v", "_op")

    postgres.execute("ALTER TABLE t RENAME v TO w")
    with pytest.raises(lh.RefreshError, match='lacks "v" and brings "w"'):
        followed.lake.refresh(named)


def test_a_type_that_cannot_widen_is_refused_until_it_is_declared(lake, postgres):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 2)")
    Followed(lake, postgres).refresh()
    postgres.execute("UPDATE t SET v = 3; ALTER TABLE t ALTER v TYPE text USING 'no. ' || v")
    with pytest.raises(lh.RefreshError, match="Give the column a type in schema"):
        Followed(lake, postgres).refresh()
    declared = Followed(lake, postgres, schema={"v": str})
    lake.refresh(declared.rows, reset=[declared.rows])
    declared.check()


def test_old_rows_get_an_enums_new_label(lake, postgres):
    postgres.execute("CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, v mood)")
    followed = Followed(lake, postgres)
    followed.refresh()
    postgres.execute("ALTER TYPE mood ADD VALUE 'sad'")
    postgres.execute("INSERT INTO t VALUES (1, 'sad')")
    assert followed.check().reason == "1 new change."
    postgres.execute("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")
    assert "label was renamed" in followed.check().reason


SWAP_LABELS = "; ".join(
    f"ALTER TYPE mood RENAME VALUE '{old}' TO '{new}'" for old, new in ("ax", "ba", "xb")
)
SWAP_NAMES = "; ".join(f"ALTER TABLE t RENAME {old} TO {new}" for old, new in ("vx", "wv", "xw"))
INSERT = "INSERT INTO t VALUES (2, 'v', 'w', 'a', '(3,4)', '{a}')"


@pytest.mark.parametrize(
    ("statements", "reason"),
    [
        ([SWAP_LABELS, INSERT, SWAP_LABELS], "label was renamed"),
        ([SWAP_NAMES, INSERT, SWAP_NAMES], "another name"),
        (["ALTER TYPE pair ADD ATTRIBUTE z int"], "composite"),
        (["ALTER TYPE pair DROP ATTRIBUTE x, ADD ATTRIBUTE x int"], "composite"),
        (["ALTER TYPE mood ADD VALUE 'c'", "UPDATE t SET m = 'c', l = '{c}'"], "1 new change"),
        *(
            (
                ["ALTER TYPE mood ADD VALUE 'c'", it, "ALTER TYPE mood RENAME VALUE 'c' TO 'd'"],
                "label",
            )
            for it in ("UPDATE t SET m = 'c'", "UPDATE t SET l = '{a,c}'")
        ),
    ],
)
def test_silver_equals_a_table_whose_types_or_names_changed(lake, postgres, statements, reason):
    postgres.execute("""
        CREATE TYPE mood AS ENUM ('a', 'b'); CREATE TYPE pair AS (x int, y int);
        CREATE TABLE t (id int PRIMARY KEY, v text, w text, m mood, p pair, l mood[]);
        INSERT INTO t VALUES (1, 'v', 'w', 'a', '(1,2)', '{b}')""")
    followed = Followed(lake, postgres)
    followed.refresh()
    for it in statements:
        postgres.execute(it)
    assert reason in followed.check("id", "v", "w", "m", "p").reason
    lists = lake.table(followed.rows).scan().sort("id").select("l").collect().rows()
    assert lists == postgres.execute("SELECT l::text[] FROM t ORDER BY id")
    assert followed.refresh().mode == "skip"


def test_a_partition_that_is_filled_under_a_savepoint_is_told_from_an_empty_one(lake, postgres):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY LIST (id)")
    followed = Followed(lake, postgres)
    followed.refresh()
    made = """BEGIN; CREATE TABLE p{0} (LIKE t); SAVEPOINT s; {1}; RELEASE s;
        ALTER TABLE t ATTACH PARTITION p{0} FOR VALUES IN ({0}, -{0}); COMMIT"""
    postgres.execute(made.format(1, "SELECT"))
    postgres.execute("INSERT INTO t VALUES (1, 'a'); INSERT INTO t VALUES (-1, 'b')")
    assert followed.check().reason == "2 new changes."
    postgres.execute(made.format(2, "INSERT INTO p2 VALUES (2, 'c')"))
    assert "attached" in followed.check().reason


def test_a_virtual_column_is_left_out_with_a_warning(lake, postgres):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, w int GENERATED ALWAYS AS (id), v text)")
    followed = Followed(lake, postgres)
    assert 'generated column "w"' in followed.refresh().warnings[0]
    postgres.execute("INSERT INTO t (id, v) VALUES (1, 'a')")
    followed.check()


def test_silver_equals_a_table_whose_partitions_come_and_go(lake, postgres):
    def partition(name, start):
        return f"CREATE TABLE {name} PARTITION OF t FOR VALUES FROM ({start}) TO ({start + 10})"

    postgres.execute(f"""
        CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        {partition("a", 0)}; {partition("b", 10)}; INSERT INTO t VALUES (1, 'a'), (11, 'b')""")
    followed = Followed(lake, postgres)
    followed.refresh()
    filled = "CREATE TABLE d (v text, id int PRIMARY KEY); INSERT INTO d VALUES ('d', 31)"
    for statements, reason in [
        (["UPDATE t SET id = 12 WHERE id = 1; INSERT INTO a VALUES (2, 'x')"], "3 new changes"),
        ([partition("c", 20), "INSERT INTO t VALUES (21, 'c')"], "1 new change"),
        ([f"{filled}; ALTER TABLE t ATTACH PARTITION d FOR VALUES FROM (30) TO (40)"], "attached"),
        (["UPDATE t SET v = 'y'"], "5 new changes"),
        (["TRUNCATE a"], "truncated"),
        (["DROP TABLE b"], "dropped"),
        ([partition("e", 40), "INSERT INTO t VALUES (41, 'e')", "DROP TABLE e"], "came and went"),
    ]:
        for it in statements:
            postgres.execute(it)
        assert reason in followed.check().reason
    assert followed.refresh().mode == "skip"
