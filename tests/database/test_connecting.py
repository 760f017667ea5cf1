import gc
import os
import signal
import socket
import sys
import traceback
from unittest.mock import patch

import dagster as dg
import pytest

import lakehouse_assets as lh
from lakehouse_assets.ingest.database import silence
from lakehouse_assets.ingest.database.session import Session
from tests.assets.deployment import SENSORS, deploy
from tests.database.polls import came, is_quiet, polled
from tests.tables import files_under, land

pytestmark = pytest.mark.server


def test_a_password_is_shown_and_stored_nowhere_and_may_change(
    lake, served, tmp_path, monkeypatch, capfd
):
    user, is_mysql = f"u{served.name}", served.url.startswith("mysql")
    clause = "IDENTIFIED BY" if is_mysql else "PASSWORD"
    served.execute(
        f"CREATE TABLE t (id int); INSERT INTO t VALUES (1); CREATE USER {user} {clause} "
        f"'hunter2@#?é'; GRANT SELECT ON t TO {user}"
    )
    seen = []
    for password, works in (("hunter2-wrong", False), ("hunter2%40%23%3F%C3%A9", True)):
        raw = polled(served, "id", url=served.url_of(user, password))
        deployment = deploy(tmp_path, raw)
        result = deployment.run()
        assert result.success == works
        seen += [raw, deployment.instance.all_logs(result.run_id), capfd.readouterr()]
        seen += [it.metadata for it in deployment.defs.resolve_all_asset_specs()]
    seen += [path.read_bytes() for path in files_under(tmp_path)]
    assert ("Access denied" if is_mysql else "authentication failed") in repr(seen)
    assert "hunter2" not in repr(seen)

    served.execute(f"ALTER USER {user} {clause} 'another-one'")
    monkeypatch.setenv("SHOP_URL", served.url_of(user, "another-one"))
    assert is_quiet(lake, polled(served, "id", url=dg.EnvVar("SHOP_URL")))


def test_a_missing_right_names_the_statement_that_grants_it(lake, postgres):
    user = f"u{postgres.name}"
    postgres.execute(
        "CREATE SCHEMA sales; CREATE TABLE sales.t AS SELECT 1 AS id; "
        f"CREATE USER {user} PASSWORD 'a-secret'"
    )
    raw = polled(postgres, "id", "sales.t", url=postgres.url_of(user, "a-secret"))
    with pytest.raises(lh.RefreshError, match="permission denied") as caught:
        lake.refresh(raw)
    postgres.execute(str(caught.value).partition("Run: ")[2])
    assert came(lake, raw) == [(1,)]


@pytest.mark.parametrize("scheme", ["postgresql+psycopg2", "mysql+pymysql"])
@pytest.mark.parametrize("listens", [False, True])
def test_a_server_that_is_down_or_mute_holds_up_only_its_table(
    lake, tmp_path, monkeypatch, scheme, listens
):
    monkeypatch.setattr(silence, "PATIENCE_SECONDS", 1)
    monkeypatch.setattr("lakehouse_assets.schedules.pending.SECONDS_FOR_SERVERS", 0.2)
    land(tmp_path, "1.csv", "id\n1\n")
    files = lh.bronze("files", lh.Files("*.csv"))
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        address = f"127.0.0.1:{port.getsockname()[1]}/shop"
        raw = polled(None, url=f"{scheme}://me:hunter2-secret@{address}")
        assert deploy(tmp_path, raw, files).tick(SENSORS[0]) == {"bronze.files"}
        with pytest.raises(lh.RefreshError, match=f"{address} cannot be read") as caught:
            lake.refresh(raw, files)
    assert caught.value.reports["bronze.files"].rows == 1
    assert "hunter2-" + "secret" not in "".join(traceback.format_exception(caught.value))


def test_a_server_that_freezes_in_a_load_fails_it_and_loses_nothing(lake, mysql, monkeypatch):
    mysql.execute("CREATE TABLE t (id int); INSERT INTO t VALUES (1)")
    raw, batches = polled(mysql, "id"), Session.batches

    def freezing(session, query):
        if "row_number" in query:
            os.kill(mysql.process.pid, signal.SIGSTOP)
        return batches(session, query)

    with monkeypatch.context() as patched:
        patched.setattr(silence, "PATIENCE_SECONDS", 1)
        patched.setattr(Session, "batches", freezing)
        try:
            with pytest.raises(lh.RefreshError, match="Lost connection"):
                lake.refresh(raw)
        finally:
            os.kill(mysql.process.pid, signal.SIGCONT)
    assert came(lake, raw) == [(1,)]


def test_a_load_that_fails_half_way_leaves_a_connection_with_tls_cleanly(lake, mysql, recwarn):
    gc.collect()  # What earlier tests have left.
    recwarn.clear()
    unraised = []
    values = ", ".join(f"({it})" for it in range(999))
    mysql.execute(f"CREATE TABLE t (id int); INSERT INTO t VALUES {values}")
    raw = polled(mysql, url=mysql.url.partition("?")[0])
    assert len(came(lake, raw)) == 999
    mysql.execute("ALTER TABLE t MODIFY id text; UPDATE t SET id = 'x'")
    with pytest.raises(lh.RefreshError, match="Give the column a type in schema"):
        lake.refresh(raw)
    with patch.object(sys, "unraisablehook", unraised.append):
        gc.collect()
    assert (unraised, [str(it.message) for it in recwarn]) == ([], [])


def test_a_wrong_url_is_explained(lake, tmp_path):
    with pytest.raises(lh.LakehouseError, match=r'"oracle" cannot be polled.*lh\.Extract'):
        lh.Database("oracle://me:secret@127.0.0.1/shop", "t")
    with pytest.raises(lh.RefreshError, match="names no file"):
        lake.refresh(polled(None, url=f"sqlite:///{tmp_path}/missing.db"))
    assert not (tmp_path / "missing.db").exists()
