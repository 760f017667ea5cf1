from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.postgres.pipeline import Followed, log_end, slots
from tests.postgres.server import until

pytestmark = pytest.mark.server
LARGE = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n)"


def test_a_snapshot_is_followed_by_each_change_once(followed, postgres):
    postgres.execute("UPDATE t SET v = 'B' WHERE id = 2; DELETE FROM t WHERE id = 1")
    postgres.execute("UPDATE t SET id = 30 WHERE id = 3")
    postgres.execute("BEGIN; INSERT INTO t VALUES (9, 'undone'); ROLLBACK")
    assert followed.check().reason == "4 new changes."
    postgres.execute(
        "INSERT INTO t VALUES (4, 'd'); TRUNCATE other, t; INSERT INTO t VALUES (2, '')"
    )
    followed.check()
    assert followed.events("_op", "id") == [
        *[("r", 1), ("r", 2), ("r", 3), ("u", 2), ("d", 1), ("d", 3), ("c", 30)],
        *[("c", 4), ("t", None), ("c", 2)],
    ]
    places = followed.events("_position")
    assert places == sorted(places)
    assert followed.refresh().mode == "skip"
    followed.lake.verify(followed.rows)


def test_transactions_come_whole_and_in_the_order_of_their_commits(followed, postgres):
    with closing(postgres.connect()) as early:
        early.cursor().execute("UPDATE t SET v = 'early' WHERE id = 1")
        postgres.execute("UPDATE t SET v = 'between' WHERE id = 2")
        assert followed.check().rows_added == 1
        postgres.execute("INSERT INTO other VALUES ('x')")
        assert followed.refresh().mode == "skip"
        early.cursor().execute("UPDATE t SET v = 'late' WHERE id = 2")
        early.commit()
    followed.check()
    assert followed.events("v")[3:] == [("between",), ("early",), ("late",)]


def test_a_transaction_that_is_open_as_the_snapshot_begins_comes_once(lake, postgres):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, v text)")
    followed = Followed(lake, postgres)
    with ThreadPoolExecutor(1) as pool, closing(postgres.connect()) as writer:
        writer.cursor().execute("INSERT INTO t VALUES (1, 'open')")
        load = pool.submit(followed.refresh)
        until(lambda: postgres.execute("SELECT FROM pg_locks WHERE NOT granted"))
        writer.commit()
        load.result()
    followed.check()
    assert followed.events("id") == [(1,)]


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_a_large_value_that_an_update_leaves_alone_stays(lake, postgres, identity):
    postgres.execute(f"""
        CREATE TABLE t (id int PRIMARY KEY, n int, v text, b bytea, l int[], d date[], j jsonb);
        ALTER TABLE t REPLICA IDENTITY {identity}, ALTER b SET STORAGE EXTERNAL,
            ALTER l SET STORAGE EXTERNAL, ALTER d SET STORAGE EXTERNAL;
        INSERT INTO t SELECT id, 0, {LARGE}, {LARGE}::bytea, ARRAY(SELECT generate_series(1, 900)),
            ARRAY(SELECT date '2020-01-01' + generate_series(1, 900)), to_jsonb({LARGE})
        FROM generate_series(1, 2) id""")
    followed = Followed(lake, postgres)
    followed.refresh()
    postgres.execute("UPDATE t SET n = 1; UPDATE t SET id = 7 WHERE id = 2")
    followed.check("id", "n", "v", "l", "d")
    sizes = pl.col("b").bin.size(), pl.col("j").str.len_bytes()
    assert lake.table(followed.rows).scan().select(sizes).collect().rows() == [(12800, 12802)] * 2
    left_out = ("__debezium_unavailable_value",) in followed.events("v")
    assert left_out == (identity == "DEFAULT")


def test_a_table_with_no_key_gives_each_update_as_a_delete_and_an_insert(lake, postgres):
    postgres.execute("CREATE TABLE t (id int, v text); ALTER TABLE t REPLICA IDENTITY FULL")
    followed = Followed(lake, postgres)
    assert followed.check().rows == 0
    postgres.execute("INSERT INTO t VALUES (1, 'a'), (2, NULL); UPDATE t SET id = 5 WHERE id = 1")
    postgres.execute("UPDATE t SET v = 'b' WHERE id = 2")
    followed.check()
    assert [op for (op,) in followed.events("_op")] == [*"ccdcdc"]


def test_rows_that_share_an_id_within_an_update_are_not_lost(lake, postgres, monkeypatch):
    monkeypatch.setattr("lakehouse_assets.ingest.postgres.pgoutput._CHUNK_BYTES", 200)
    postgres.execute("""CREATE TABLE t (id int, v text); ALTER TABLE t REPLICA IDENTITY FULL;
        INSERT INTO t SELECT n, n / 3 FROM generate_series(1, 9) n""")
    followed = Followed(lake, postgres)
    followed.refresh()
    shift = "UPDATE t SET id = id + 1"
    for statements in [
        shift,
        f"{shift}; UPDATE t SET id = 14 - id; DELETE FROM t WHERE id = 5",
        f"{shift}; ALTER TABLE t ADD w int; UPDATE t SET w = 1; INSERT INTO t VALUES (0)",
        f"{shift}; TRUNCATE t; INSERT INTO t VALUES (1), (2); {shift}",
        f"{shift}; ALTER TABLE t ADD PRIMARY KEY (id)",
    ]:
        postgres.execute(statements)
        followed.check()


def test_a_commit_never_ends_within_a_transaction(followed, postgres, monkeypatch):
    monkeypatch.setattr("lakehouse_assets.refresh.bronze.postgres.loading._MESSAGES_A_COMMIT", 10)
    monkeypatch.setattr("lakehouse_assets.ingest.postgres.pgoutput._CHUNK_BYTES", 500)
    for start in (100, 200, 300):
        postgres.execute(f"INSERT INTO t SELECT {start} + generate_series(1, 40), 'x'")
    followed.check()
    sizes = followed.lake.table(followed.raw).scan().group_by("_delivery").len().sort("_delivery")
    assert sizes.collect()["len"].to_list() == [3, 40, 40, 40]


def test_what_a_restarted_server_sends_again_is_not_loaded_again(followed, postgres):
    postgres.execute("INSERT INTO t VALUES (4, 'd')")
    followed.refresh()
    [confirmed] = slots(postgres).values()
    postgres.server.restart(crash=True)
    assert max(slots(postgres).values()) < confirmed
    assert followed.lake.plan(followed.raw)[followed.raw.name].mode == "skip"
    postgres.execute("INSERT INTO t VALUES (5, 'e')")
    assert followed.check().rows_added == 1


def test_the_slot_of_a_quiet_table_advances_with_no_commit(followed, postgres):
    version = followed.refresh().version
    for _ in range(2):
        postgres.execute("INSERT INTO other VALUES ('x')")
        end, before = log_end(postgres), slots(postgres)
        assert followed.lake.plan(followed.raw)[followed.raw.name].mode == "skip"
        assert slots(postgres) == before
        report = followed.refresh()
        assert (report.mode, report.version) == ("skip", version)
        assert min(slots(postgres).values()) >= end
    postgres.execute("INSERT INTO t VALUES (4, 'd')")
    followed.check()


def test_two_datasets_and_two_lakehouses_each_get_every_change(followed, postgres, tmp_path):
    others = [
        Followed(followed.lake, postgres, name="again"),
        Followed(lh.Lakehouse(tmp_path / "elsewhere"), postgres),
    ]
    for it in others:
        it.refresh()
    postgres.execute("DELETE FROM t WHERE id = 1")
    assert [it.check().rows_added for it in (followed, *others)] == [1, 1, 1]
    assert len(slots(postgres)) == 3


def test_two_processes_that_refresh_at_once_load_each_change_once(lake, postgres):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, v text)")
    followed = Followed(lake, postgres)
    for number in range(3):
        postgres.execute("INSERT INTO t VALUES (%s, 'x')", number)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda _: lake.refresh(followed.raw), range(2)))
    assert followed.events("id") == [(0,), (1,), (2,)]
    assert len(slots(postgres)) == 1
