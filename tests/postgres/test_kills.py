import pytest

from lakehouse_assets.ingest.postgres.slot import Slot
from lakehouse_assets.refresh.bronze.staging import Staging
from tests.postgres.campaign import campaign
from tests.postgres.pipeline import Followed, slots

pytestmark = pytest.mark.server


def interrupted(followed, monkeypatch, owner, method):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(owner, method, stop)
        with pytest.raises(KeyboardInterrupt):
            followed.refresh()


def test_silver_equals_pgbenchs_tables_after_kills_and_restarts(postgres, tmp_path):
    assert "equal the database" in campaign(postgres, tmp_path, count=6, seed=1, accounts=5000)


def test_a_first_load_that_is_cut_short_leaves_no_rows_and_no_spare_slot(
    lake, postgres, monkeypatch
):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    followed = Followed(lake, postgres)
    interrupted(followed, monkeypatch, Staging, "insert")
    assert slots(postgres) == {}
    interrupted(followed, monkeypatch, Staging, "commit")
    assert lake.plan(followed.raw)[followed.raw.name].version is None
    postgres.execute("INSERT INTO t VALUES (2, 'b')")
    followed.check()
    assert followed.events("_op") == [("r",), ("r",)]
    assert len(slots(postgres)) == 1


def test_the_slot_moves_only_after_the_commit(followed, postgres, monkeypatch):
    before = slots(postgres)
    postgres.execute("INSERT INTO t VALUES (4, 'd')")
    interrupted(followed, monkeypatch, Staging, "commit")
    interrupted(followed, monkeypatch, Slot, "advance")
    assert slots(postgres) == before
    postgres.execute("INSERT INTO t VALUES (5, 'e')")
    followed.check()
    assert followed.events("id") == [(it,) for it in range(1, 6)]


def test_a_snapshot_for_a_new_default_stays_due(followed, postgres, monkeypatch):
    postgres.execute("DELETE FROM t WHERE id = 1; ALTER TABLE t ADD w int DEFAULT 7")
    interrupted(followed, monkeypatch, Slot, "advance")
    followed.check("id", "w")
