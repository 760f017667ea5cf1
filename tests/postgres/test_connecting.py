import re
import socket
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Thread

import pytest

import lakehouse_assets as lh
from lakehouse_assets.ingest.postgres.session import Session
from tests.postgres.pipeline import Followed, slots
from tests.postgres.server import running_server, until
from tests.tables import land

pytestmark = pytest.mark.server
TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text)"


def refusal(followed):
    with pytest.raises(lh.RefreshError) as raised:
        followed.refresh()
    return str(raised.value)


def mend(database, message):
    """Run the statements that a message gives."""
    statements = re.findall(r"\b(?:ALTER|GRANT|DROP|CREATE) [^;\n]*;", message)
    assert statements, message
    for it in statements:
        database.execute(it)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("lakehouse_assets.ingest.postgres.session._SECONDS_OF_SILENCE", 2)


def test_each_missing_right_comes_with_the_statement_that_grants_it(lake, postgres):
    role = f"R {uuid.uuid4().hex[:8]}"
    postgres.execute(f"""
        CREATE ROLE "{role}" LOGIN PASSWORD 'dummy'; CREATE SCHEMA s;
        CREATE TABLE s.t (id int PRIMARY KEY, v text); INSERT INTO s.t VALUES (1, 'a');
        ALTER TABLE s.t ENABLE ROW LEVEL SECURITY""")
    url = postgres.url_of(role.replace(" ", "%20"), "dummy")
    followed = Followed(lake, postgres, "s.t", url=url)
    for said in ("REPLICATION;.*GRANT USAGE.*GRANT SELECT.*BYPASSRLS;", "CREATE PUBLICATION"):
        message = refusal(followed)
        assert re.search(said, message, re.DOTALL)
        mend(postgres, message)
    followed.check()
    postgres.execute("INSERT INTO s.t VALUES (2, 'b')")
    followed.check()
    assert followed.refresh().mode == "skip"


def test_another_role_takes_over_with_no_new_snapshot(lake, postgres):
    old, new = (f"r{uuid.uuid4().hex[:8]}" for _ in range(2))
    postgres.execute(f"""
        CREATE ROLE {old} LOGIN REPLICATION PASSWORD 'dummy'; {TABLE}; ALTER TABLE t OWNER TO {old};
        GRANT CREATE ON DATABASE {postgres.name} TO {old};
        CREATE ROLE {new} LOGIN REPLICATION PASSWORD 'dummy'; GRANT SELECT ON t TO {new}""")
    Followed(lake, postgres, url=postgres.url_of(old, "dummy")).refresh()
    followed = Followed(lake, postgres, url=postgres.url_of(new, "dummy"))
    mend(postgres, refusal(followed))
    postgres.execute("INSERT INTO t VALUES (1, 'a')")
    assert followed.check().reason == "1 new change."


def test_each_missing_setting_comes_with_the_statement_that_sets_it(lake):
    with running_server(wal_level="replica", max_replication_slots=1) as server:
        server.admin.execute(TABLE)
        followed = Followed(lake, server.admin)
        for setting in ("wal_level", "max_replication_slots"):
            message = refusal(followed)
            assert setting in message
            mend(server.admin, message)
            server.restart()
        followed.check()


@pytest.mark.parametrize(
    ("statements", "said"),
    [
        ("CREATE TABLE t (id int)", "ALTER TABLE public.t REPLICA IDENTITY FULL;"),
        (f"{TABLE}; ALTER TABLE t REPLICA IDENTITY NOTHING", "REPLICA IDENTITY DEFAULT;"),
        ("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE)", "deferrable"),
        (
            "CREATE TABLE t (id int UNIQUE DEFERRABLE); ALTER TABLE t REPLICA IDENTITY FULL",
            "deferrable",
        ),
        (
            (
                "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL UNIQUE);"
                "ALTER TABLE t REPLICA IDENTITY USING INDEX t_n_key"
            ),
            "lacks its primary key",
        ),
        (
            (
                "CREATE TABLE t (id int, w int GENERATED ALWAYS AS (id));"
                "ALTER TABLE t REPLICA IDENTITY FULL"
            ),
            "virtual column",
        ),
        (
            (
                "CREATE TABLE t (id int) PARTITION BY LIST (id);"
                "ALTER TABLE t REPLICA IDENTITY FULL;"
                "CREATE TABLE p PARTITION OF t DEFAULT"
            ),
            "ALTER TABLE public.p REPLICA IDENTITY FULL;",
        ),
        (f"{TABLE}; ALTER TABLE t SET UNLOGGED", "SET LOGGED;"),
        (f"{TABLE}; CREATE TABLE child () INHERITS (t)", "inherit"),
        ("CREATE TABLE u (id int); CREATE VIEW t AS TABLE u", "lh.Database"),
    ],
)
def test_a_table_that_cannot_be_followed_is_not_published(lake, postgres, statements, said):
    postgres.execute(statements)
    assert said in refusal(Followed(lake, postgres))
    assert postgres.execute("SELECT FROM pg_publication") == []
    postgres.execute("UPDATE t SET id = 1")


def test_a_password_is_shown_and_stored_nowhere_and_may_change(lake, postgres, tmp_path, caplog):
    caplog.set_level("DEBUG")
    role, port = f"r{uuid.uuid4().hex[:8]}", postgres.server.port
    postgres.execute(f"CREATE ROLE {role} SUPERUSER LOGIN PASSWORD 'hunter@1'; {TABLE}")
    first = Followed(lake, postgres, url=postgres.url_of(role, "hunter%401"))
    first.refresh()
    postgres.execute(f"ALTER ROLE {role} PASSWORD 'hunter 2'; INSERT INTO t VALUES (1, 'a')")
    shown = [repr(first.raw), repr(first.raw.source)]
    for url in (first.raw.source.url, postgres.url_of(role, "hunter%zz"), "mysql://a:hunter2@/b"):
        with pytest.raises(lh.RefreshError) as raised:
            Followed(lake, postgres, url=url).refresh()
        shown += traceback.format_exception(raised.value)
    pairs = f"host=127.0.0.1 port={port} dbname={postgres.name} user={role} password='hunter 2'"
    assert Followed(lake, postgres, url=pairs).check().reason == "1 new change."
    assert "password authentication failed" in "".join(shown)
    assert not re.search("hunter[@%2 ]", "".join([*shown, caplog.text]))
    assert not any(b"hunter" in it.read_bytes() for it in tmp_path.rglob("*") if it.is_file())


def test_a_server_that_is_down_or_mute_holds_up_only_its_own_table(lake, tmp_path, impatient):
    land(tmp_path, "1.csv", "id\n1\n")
    files = lh.bronze("files", lh.Files("*.csv"))
    with socket.create_server(("127.0.0.1", 0)) as mute, socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        urls = [f"postgresql://127.0.0.1:{it.getsockname()[1]}/shop" for it in (mute, down)]
        fed = [lh.bronze(f"a{at}", lh.Postgres(it, "t")) for at, it in enumerate(urls)]
        with pytest.raises(lh.RefreshError, match="Connection refused") as raised:
            lake.refresh(*fed, files)
    assert "timeout expired" in str(raised.value)
    assert lake.table(files).scan().collect().height == 1


def test_a_server_that_falls_silent_is_given_up_on(followed, postgres, impatient):
    with socket.create_server(("127.0.0.1", 0)) as proxy:

        def relay(source, target):
            while (data := source.recv(65536)) and b"peek_binary" not in data:
                target.sendall(data)

        def serve():
            client, server = proxy.accept()[0], socket.create_connection(address)
            Thread(target=relay, args=(server, client), daemon=True).start()
            relay(client, server)
            client.recv(1)
            server.shutdown(socket.SHUT_RDWR)

        address = ("127.0.0.1", postgres.server.port)
        Thread(target=serve, daemon=True).start()
        url = postgres.url.replace(f":{address[1]}/", f":{proxy.getsockname()[1]}/")
        postgres.execute("INSERT INTO t VALUES (4, 'd')")
        assert "does not answer" in refusal(Followed(followed.lake, postgres, url=url))
    followed.check()


def test_a_server_that_waits_for_a_transaction_is_waited_for(
    lake, postgres, impatient, monkeypatch
):
    postgres.execute(TABLE)
    followed, asked, ask = Followed(lake, postgres), [], Session._is_at_work
    monkeypatch.setattr(Session, "_is_at_work", lambda it: asked.append(it) or ask(it))
    with ThreadPoolExecutor(1) as pool, closing(postgres.connect()) as writer:
        writer.cursor().execute("INSERT INTO t VALUES (1, 'open')")
        load = pool.submit(followed.refresh)
        until(lambda: len(asked) > 2 or load.done())
        writer.commit()
        assert load.result().rows == len(slots(postgres)) == 1
