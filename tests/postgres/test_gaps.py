import shutil

import pytest

import lakehouse_assets as lh
from tests.postgres.pipeline import Followed, slots
from tests.postgres.server import running_server

pytestmark = pytest.mark.server
DROP = "SELECT pg_drop_replication_slot('{0}')"


def check_gap(followed, cause):
    """It is refused, and a new snapshot then makes silver right."""
    version = followed.lake.table(followed.raw.name).version
    with pytest.raises(lh.RefreshError, match=f"{cause}.*allow_gaps=True"):
        followed.refresh()
    assert followed.lake.table(followed.raw.name).version == version
    allowing = followed.allowing_gaps()
    report = allowing.check()
    assert "may be lost" in report.warnings[0]
    assert report.checks["no_gaps"].failed
    followed.database.execute("UPDATE t SET v = v || '!' WHERE id = 3")
    assert followed.check().rows_added == 1


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        ([DROP], "is gone"),
        ([DROP, "SELECT pg_create_logical_replication_slot('{0}', 'pgoutput')"], "created again"),
        (["SELECT pg_replication_slot_advance('{0}', pg_current_wal_lsn())"], "was advanced"),
        (["DROP PUBLICATION {0}"], "altered or dropped"),
        (["ALTER PUBLICATION {0} DROP TABLE t; ALTER PUBLICATION {0} ADD TABLE t"], "altered"),
        (["ALTER PUBLICATION {0} SET (publish = 'insert')"], "altered"),
        (
            [
                "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, v text)",
                "INSERT INTO t VALUES (3, '')",
            ],
            "not the table",
        ),
    ],
)
def test_lost_changes_are_a_gap_with_a_way_out(followed, postgres, statements, cause):
    postgres.execute("INSERT INTO other VALUES ('x')")
    followed.refresh()
    [slot] = slots(postgres)
    postgres.execute("DELETE FROM t WHERE id = 1")
    for it in statements:
        postgres.execute(it.format(slot))
    check_gap(followed, cause)
    assert [*slots(postgres)] == [slot]


def test_a_restore_of_bronze_is_a_gap(followed, postgres):
    postgres.execute("INSERT INTO t VALUES (4, 'd'); DELETE FROM t WHERE id = 1")
    followed.refresh()
    followed.lake.table(followed.raw.name).restore(0)
    postgres.execute("DELETE FROM t WHERE id = 4")
    check_gap(followed, "a restore took out 1 load")


def test_restoring_the_last_load_again_closes_that_gap(followed, postgres):
    postgres.execute("DELETE FROM t WHERE id = 1")
    version, table = followed.refresh().version, followed.lake.table(followed.raw)
    table.restore(0)
    postgres.execute("DELETE FROM t WHERE id = 2")
    with pytest.raises(lh.RefreshError, match="restore the version that had"):
        followed.refresh()
    table.restore(version)
    assert followed.check().reason == "1 new change."


def test_a_moved_lakehouse_keeps_its_slot_and_a_copy_leaves_it_alone(followed, postgres, tmp_path):
    moved = Followed(lh.Lakehouse(shutil.move(tmp_path / "lake", tmp_path / "moved")), postgres)
    postgres.execute("DELETE FROM t WHERE id = 1")
    assert moved.check().rows_added == 1
    copy = Followed(lh.Lakehouse(shutil.copytree(tmp_path / "moved", tmp_path / "copy")), postgres)
    postgres.execute("DELETE FROM t WHERE id = 2")
    check_gap(copy, "it is a copy of")
    assert moved.check().rows_added == 2


def test_an_invalidated_slot_a_restored_server_and_another_server_are_gaps(followed, lake):
    with running_server(max_slot_wal_keep_size="0") as server:
        database, backup = server.admin, server.folder / "backup"
        database.execute("CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE other (n int)")
        database.execute("INSERT INTO t SELECT generate_series(2, 9), 'x'")
        followed = Followed(lake, database)
        check_gap(followed, "is now")

        database.execute("DELETE FROM t WHERE id = 2")
        for statement in ("SELECT pg_switch_wal()", "CHECKPOINT") * 2:
            database.execute(statement)
        check_gap(followed, "is invalid")

        database.execute("ALTER SYSTEM SET max_slot_wal_keep_size = -1")
        server.stop()
        server.run("cp", "-a", server.data, backup)
        server.start()
        database.execute("DELETE FROM t WHERE id = 4")
        followed.check()
        server.stop()
        shutil.rmtree(server.data)
        backup.rename(server.data)
        server.start()
        with pytest.raises(lh.RefreshError, match="has gone back"):
            followed.refresh()
        database.execute("INSERT INTO other SELECT generate_series(1, 9000)")
        check_gap(followed, "other changes than were loaded")


def test_dropping_or_resetting_the_table_says_what_to_do_about_the_slot(followed, postgres, caplog):
    lake, [slot] = followed.lake, slots(postgres)
    with pytest.raises(lh.LakehouseError, match="slot"):
        lake.refresh(followed.raw, reset=[followed.raw], force=True)
    lake.sql("DROP TABLE bronze.raw FORCE")
    statements = caplog.messages[-1].partition("run there: ")[2]
    assert statements in lake.refresh(followed.raw)["bronze.raw"].warnings[0]
    postgres.execute(statements)
    assert slot not in slots(postgres)
    assert len(postgres.execute("SELECT FROM pg_publication")) == 1


def test_a_dropped_source_table_names_the_slot_that_is_left(followed, postgres):
    postgres.execute("DROP TABLE t")
    with pytest.raises(lh.RefreshError, match=r"no table 't'.*pg_drop_replication_slot"):
        followed.refresh()
