import os
import random
from collections import Counter
from contextlib import ExitStack, closing, nullcontext

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.database.polls import came, data, is_quiet, polled
from tests.tables import files_under
from tests.tiny_limits import forced

KEYED = "CREATE TABLE t (id int PRIMARY KEY, at int, v varchar(20))"


def test_ties_late_rows_nulls_and_updates_each_come_once(lake, database):
    raw = polled(database, "AT")
    database.execute(KEYED)
    assert came(lake, raw) == []
    for change, expected in [
        ("INSERT INTO t VALUES (1, 10, 'a'), (2, 9, 'b')", [(2, 9, "b"), (1, 10, "a")]),
        ("INSERT INTO t VALUES (3, 10, 'tie')", [(3, 10, "tie")]),
        ("INSERT INTO t VALUES (4, NULL, 'none')", [(4, None, "none")]),
        ("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (5, 9, 'late')", [(5, 9, "late")]),
        ("UPDATE t SET v = 'same time' WHERE id = 1", [(1, 10, "same time")]),
        ("UPDATE t SET v = 'a' WHERE id = 1", [(1, 10, "a")]),
        ("UPDATE t SET at = 11 WHERE id = 4", [(4, 11, "none")]),
        ("DELETE FROM t WHERE id = 4", []),
    ]:
        database.execute(change)
        assert lake.plan(raw)["bronze.raw"].mode == "incremental"
        assert came(lake, raw) == expected
        assert is_quiet(lake, raw)


def test_identical_rows_of_a_table_with_no_key_are_counted(lake, database):
    raw = polled(database, "at")
    database.execute("CREATE TABLE t (at varchar(9)); INSERT INTO t VALUES ('it''s'), ('it''s')")
    assert came(lake, raw) == [("it's",)] * 2
    database.execute("INSERT INTO t VALUES ('it''s'), ('IT''S'), (NULL), (NULL), ('')")
    assert Counter(came(lake, raw)) == {("it's",): 1, ("IT'S",): 1, (None,): 2, ("",): 1}
    assert is_quiet(lake, raw)


def test_added_and_dropped_columns_bring_no_row_again_and_hide_none(lake, database):
    raw = polled(database, "at")
    database.execute(f"{KEYED}; INSERT INTO t VALUES (1, 5, 'a')")
    lake.refresh(raw)
    database.execute("ALTER TABLE t ADD w int DEFAULT 7; INSERT INTO t VALUES (2, 5, 'b', 8)")
    assert came(lake, raw) == [(2, 5, "b", 8)]
    database.execute("ALTER TABLE t DROP COLUMN v; INSERT INTO t VALUES (3, 5, 9)")
    assert came(lake, raw) == [(3, 5, None, 9)]
    assert is_quiet(lake, raw)


def test_a_column_that_becomes_wider_brings_no_row_again(lake, served):
    raw = polled(served, "at")
    served.execute(f"{KEYED}; INSERT INTO t VALUES (1, 5, 'a')")
    lake.refresh(raw)
    wider = "MODIFY at" if served.url.startswith("mysql") else "ALTER at TYPE"
    served.execute(f"ALTER TABLE t {wider} bigint")
    for key in (2, 3):
        served.execute(f"INSERT INTO t VALUES ({key}, {2**40}, 'b')")
        assert came(lake, raw) == [(key, 2**40, "b")]


def test_a_table_that_is_made_anew_gives_its_new_rows(lake, database, small_ranges):
    kind = {"sq": "integer", "po": "serial", "my": "int AUTO_INCREMENT"}[database.url[:2]]
    raw = polled(database, "id", trust_default=True)
    create = f"CREATE TABLE t (id {kind} PRIMARY KEY, v varchar(9))"
    for value, count in (("a", 12), ("b", 2), ("c", 14), ("d", 14)):
        values = ", ".join([f"('{value}')"] * count)
        database.execute(f"DROP TABLE IF EXISTS t; {create}; INSERT INTO t (v) VALUES {values}")
        assert sorted(came(lake, raw)) == [(it + 1, value) for it in range(count)]


@pytest.mark.slow
@pytest.mark.parametrize("limits", [nullcontext, forced])
def test_random_changes_come_as_the_difference_of_the_tables(lake, database, small_ranges, limits):
    raw, choose, before = polled(database, "at"), random.Random(7), Counter()
    database.execute("CREATE TABLE t (at int, v int)")
    for step in range(12):
        ats = [choose.choice(["NULL", step, step, choose.randrange(step + 1)]) for _ in range(6)]
        values = ", ".join(f"({at}, {choose.randrange(3)})" for at in ats)
        database.execute(
            f"DELETE FROM t WHERE at = {choose.randrange(20)} AND v = 0; "
            f"UPDATE t SET at = {step} WHERE at = {choose.randrange(20)}; "
            f"INSERT INTO t VALUES {values}"
        )
        now = Counter(database.execute("SELECT at, v FROM t"))
        with limits():
            assert Counter(came(lake, raw)) == now - before
        before = now
    assert is_quiet(lake, raw)


@pytest.mark.parametrize("drawn", ["sequence", "clock"])
def test_rows_are_settled_only_once_older_transactions_have_ended(
    lake, served, small_ranges, drawn
):
    """A row that is changed in place shows whether its range is still checked."""
    is_mysql = served.url.startswith("mysql")
    kind = "int AUTO_INCREMENT UNIQUE" if is_mysql else "serial"
    if drawn == "clock":
        kind = f"{'timestamp' if is_mysql else 'timestamptz'} DEFAULT CURRENT_TIMESTAMP"

    def insert(*numbers):
        cursor = "DEFAULT" if drawn == "sequence" else "'2020-01-01 00:00:{0:02}'"
        return "INSERT INTO t VALUES " + ", ".join(f"({cursor}, {{0}})".format(n) for n in numbers)

    raw = polled(served, "at", trust_default=True)
    served.execute(f"CREATE TABLE t (at {kind}, n int PRIMARY KEY)")
    with closing(served.connect()) as slow, closing(served.connect()) as later:
        slow.cursor().execute(insert(0))
        for start in (1, 11):
            served.execute(insert(*range(start, start + 10)))
            assert len(came(lake, raw)) == 10
        # It began after every mark so far, so a clock cannot have given it so old a value.
        later.cursor().execute(insert(21) if drawn == "sequence" else insert(59))
        slow.commit()
        served.execute(insert(*range(22, 32)))
        assert [n for _, n in came(lake, raw)] == [0, *range(22, 32)]
        later.commit()
    assert [n for _, n in came(lake, raw)] in ([21], [59])
    for _ in range(5):  # InnoDB renews its list of transactions only now and then.
        served.execute("SELECT " + ("sleep(0.11)" if is_mysql else "1"))
        lake.refresh(raw)
        served.execute("UPDATE t SET n = n - 100, at = at WHERE n <= 0")
        served.execute("SELECT " + ("sleep(0.11)" if is_mysql else "1"))
        if is_quiet(lake, raw):
            return
    raise AssertionError("The oldest rows are still checked.")


@pytest.mark.parametrize("was_trusted", [False, True])
def test_a_backfill_and_an_update_of_old_rows_come(lake, served, small_ranges, was_trusted):
    kind = "int AUTO_INCREMENT" if served.url.startswith("mysql") else "serial"
    served.execute(
        f"CREATE TABLE t (id {kind} PRIMARY KEY, v int); INSERT INTO t (v) VALUES "
        f"{', '.join(['(0)'] * 12)}; DELETE FROM t WHERE id = 2"
    )
    for _ in range(2):
        lake.refresh(polled(served, "id", trust_default=was_trusted))
    served.execute("INSERT INTO t VALUES (2, 1); UPDATE t SET v = 1 WHERE id = 5")
    assert came(lake, polled(served, "id")) == [(2, 1), (5, 1)]


def test_transactions_that_commit_in_any_order_give_each_row_once(lake, served, small_ranges):
    kind = "int AUTO_INCREMENT" if served.url.startswith("mysql") else "serial"
    served.execute(f"CREATE TABLE t (id {kind} PRIMARY KEY, v int)")
    raw, choose = polled(served, "id", trust_default=True), random.Random(3)
    with ExitStack() as stack:
        writers = [stack.enter_context(closing(served.connect())) for _ in range(3)]
        for _ in range(int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", 12))):
            for writer in choose.choices(writers, [1, 3, 6], k=5):
                writer.cursor().execute("INSERT INTO t (v) VALUES (1), (2)")
                choose.choice([writer.commit, writer.commit, writer.rollback, list])()
            lake.refresh(raw)
            assert sorted(data(lake)["id"]) == sorted(
                it for (it,) in served.execute("SELECT id FROM t")
            )


def test_without_the_right_for_a_proof_all_is_checked_and_the_grant_named(
    lake, served, small_ranges
):
    if served.url.startswith("mysql"):
        user = f"u{served.name}"
        served.execute(
            f"CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, v int); CREATE USER {user} "
            f"IDENTIFIED BY 'a-secret'; GRANT SELECT ON t TO {user}"
        )
    else:
        user = f"u{served.name}"
        served.execute(
            f"CREATE TABLE t (id serial, v int); CREATE USER {user} PASSWORD 'a-secret'; "
            f"GRANT SELECT ON t TO {user}"
        )
    raw = polled(served, "id", trust_default=True, url=served.url_of(user, "a-secret"))
    served.execute("INSERT INTO t (v) VALUES " + ", ".join(["(0)"] * 12))
    grant = lake.refresh(raw)["bronze.raw"].reason.partition("a right is missing: ")[2]
    served.execute("INSERT INTO t VALUES (-1, 1)")
    assert came(lake, raw) == [(-1, 1)]
    served.execute(f"{grant.removesuffix('.')}; INSERT INTO t (v) VALUES (2)")
    assert "right" not in lake.refresh(raw)["bronze.raw"].reason


@pytest.mark.slow
def test_one_more_of_many_ties_writes_little(lake, sqlite, tmp_path):
    raw = polled(sqlite, "day")
    sqlite.execute(
        "CREATE TABLE t AS WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n "
        "LIMIT 60000) SELECT id, 7 AS day FROM n"
    )
    lake.refresh(raw)
    before = set(files_under(tmp_path))
    sqlite.execute("INSERT INTO t VALUES (0, 7)")
    assert came(lake, raw) == [("0", "7")]
    assert sum(it.stat().st_size for it in set(files_under(tmp_path)) - before) < 20_000


def test_an_erased_row_stays_out_and_its_cursor_leaves_the_state(lake, sqlite, tmp_path):
    raw = polled(sqlite, "email")
    sqlite.execute("CREATE TABLE t (email text); INSERT INTO t VALUES ('ann@x.org'), ('zoe@x.org')")
    lake.refresh(raw)
    lake.erase(raw, where=pl.col("email") == "zoe@x.org")
    assert not any(b"zoe@" in it.read_bytes() for it in files_under(tmp_path))
    assert is_quiet(lake, raw)
    sqlite.execute("INSERT INTO t VALUES ('bob@x.org'), ('zz@x.org')")
    assert came(lake, raw) == [("bob@x.org",), ("zz@x.org",)]


def test_a_branch_goes_on_from_the_original_and_takes_nothing_from_it(lake, sqlite):
    raw = polled(sqlite, "at")
    sqlite.execute(f"{KEYED}; INSERT INTO t VALUES (1, 5, 'a')")
    lake.refresh(raw)
    branch = lake.branch("trial")
    sqlite.execute("INSERT INTO t VALUES (2, 5, 'b')")
    assert came(branch, raw) == came(lake, raw) == [(2, 5, "b")]


def test_a_restore_fails_with_a_way_out_and_gives_nothing_twice(lake, sqlite):
    raw = polled(sqlite, "id")
    sqlite.execute("CREATE TABLE t (id int)")
    for number in (1, 2):
        sqlite.execute(f"INSERT INTO t VALUES ({number})")
        lake.refresh(raw)
    lake.table(raw).restore(0)
    with pytest.raises(lh.RefreshError, match="replay=False"):
        lake.refresh(raw)
    lake.table(raw).restore(1)
    lake.table(raw).restore(0, replay=False)
    sqlite.execute("INSERT INTO t VALUES (3)")
    lake.refresh(raw)
    assert data(lake)["id"].to_list() == [1, 3]


@pytest.mark.parametrize(
    ("change", "options", "said"),
    [
        ("", {"cursor": "id"}, "cursor='at', which cannot change"),
        ("", {}, "cursor='at', which cannot change"),
        ("", {"cursor": "when"}, 'no such column. Give one of "id", "at", "v"'),
        ("", {"table": "t; DROP TABLE t"}, "has no table"),
        ("CREATE TABLE u (at int)", {"table": "u", "cursor": "at"}, "cannot switch"),
        ("ALTER TABLE t RENAME id TO nr", {"cursor": "at"}, '"id" of t is gone'),
    ],
)
def test_what_would_lose_the_place_is_refused(lake, sqlite, change, options, said):
    sqlite.execute(KEYED)
    lake.refresh(polled(sqlite, "at"))
    sqlite.execute(change)
    with pytest.raises(lh.RefreshError, match=said):
        lake.refresh(polled(sqlite, **options))
