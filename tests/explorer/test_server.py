"""The served explorer: whom it answers, that it is live, and that its lists page."""

import json
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import polars as pl
import pytest

from tests.explorer.pages import MARKUP, commit_file, crowded, expired, orders
from tests.explorer.served import key_of, serving

ROW = pl.DataFrame({"id": [1]})
PARTS = ("tile", "table", "rows", "changes", "log", "files", "upkeep", "history", "effects")


def test_only_its_own_names_are_answered(lake, served):
    lake.create("shop.secret", ROW)
    for host in ("127.0.0.1", "localhost", "LOCALHOST"):
        assert served.request("/", Host=f"{host}:{served.port}")[0] == 200
    others = (
        f"example.test:{served.port}",
        f"localhost.example.test:{served.port}",
        "localhost",
        "",
    )
    for host in others:
        for path in ("/", "/api/tables"):
            status, _, text = served.request(path, Host=host)
            assert (status, "secret" in text) == (403, False)
    assert served.request("/api/tables", Sec_Fetch_Site="cross-site")[0] == 403
    headers = served.request("/api/tables")[1]
    assert (headers["Cache-Control"], headers["Access-Control-Allow-Origin"]) == ("no-store", None)


def test_post_must_be_json_from_the_page_itself():
    with serving({("POST", "/echo"): lambda body: body}) as client:
        own = {"Origin": client.url.rstrip("/"), "Content_Type": "application/json"}
        assert client.request("/echo", "POST", '{"a":1}', **own)[2] == '{"a":1}'
        for body, headers, status in (
            ("{}", own | {"Origin": "http://example.test"}, 403),
            ("{}", {"Content_Type": "application/json"}, 403),
            ("{}", own | {"Content_Type": "text/plain"}, 415),
            ("[", own, 400),
        ):
            assert client.request("/echo", "POST", body, **headers)[0] == status


def test_nothing_is_written_and_nothing_outside_the_root_is_read(lake, served, tmp_path):
    orders(lake)
    outside = lake.create(tmp_path / "outside", ROW)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    for part in PARTS:
        answer = served.get(part, "shop.orders", version=4, key=key_of({"id": 4}))
        assert '"fault"' not in json.dumps(answer), answer
        assert served.request(f"/api/{part}", "POST")[0] == 405
        for name in (outside.uri, "../outside"):
            assert served.request(f"/api/{part}?table={name}&version=0")[0] == 400
    assert served.request("/shop/orders/_delta_log")[0] == 404
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_new_tables_commits_and_vacuums_show(lake, served):
    def stamps():
        return {it["name"]: it["stamp"] for it in served.get("tables")["tables"]}

    assert stamps() == {}
    table, seen = lake.create("shop.t", ROW), set()
    for write in (
        lambda: table.overwrite(ROW + 1),
        lambda: table.vacuum(retain=timedelta(0), force=True),
    ):
        seen.add(stamps()["shop.t"])
        served.get("upkeep", "shop.t")
        write()
        assert stamps()["shop.t"] not in seen
    assert served.get("upkeep", "shop.t")["readable"] == [[1, 1]]
    assert "vacuumed" in served.get("rows", "shop.t", version=0)["fault"]


def test_pages_of_rows_changes_and_actions_add_up_to_the_whole(lake, served):
    rows = pl.DataFrame({"part": [it % 23 for it in range(70)], "id": range(70)})
    table = lake.create("shop.t", rows, "part", properties={"delta.enableDeletionVectors": "true"})
    table.update(pl.col("id") % 2 == 0, set={"id": pl.col("id") + 100})

    def listed(part, field):
        return [it for page in served.pages(part, "shop.t", version=1) for it in page[field]]

    def texts(rows):
        return sorted(map(list, rows.cast(pl.String).rows()))

    assert sorted(listed("rows", "rows")) == texts(table.scan().collect())
    old = rows.filter(pl.col("id") % 2 == 0)
    changes = [["delete", *it] for it in texts(old)]
    changes += [["insert", *it] for it in texts(old.with_columns(pl.col("id") + 100))]
    assert sorted(listed("changes", "rows")) == changes
    lines = commit_file(table, 1).read_text().splitlines()
    assert [line for _, line in listed("log", "lines")] == lines
    assert served.get("rows", "shop.t", version=1, offset=1000)["rows"] == []


def test_timeline_comes_in_pages_that_reach_every_version(lake, served):
    crowded(lake, 260, 1)
    for version, first, last in ((None, 200, 260), (0, 0, 99), (149, 50, 199), (999, 200, 260)):
        asked = {} if version is None else {"version": version}
        found = served.get("table", "shop.crowded", **asked)
        assert (found["oldest"], found["latest"]) == (0, 260)
        assert [(it["version"], it["rows"]) for it in found["versions"]] == [
            (it, it + 1) for it in range(first, last + 1)
        ]
    found = served.get("files", "shop.crowded", version=149, column="column_1")
    assert (len(found["files"]), found["ranges"][1]["files"][-1][0]) == (150, "148000")


def test_mistaken_request_and_unreadable_table_say_why(lake, served):
    expired(lake)
    commit_file(lake.create("shop.torn", ROW), 0).write_text("{")
    for part, table, asked, message in (
        ("table", "shop.torn", {}, "not valid JSON"),
        ("table", "shop.none", {}, "no Delta table"),
        ("rows", "shop.old", {"version": 3}, "no version 3"),
        ("rows", "shop.old", {"version": 99}, "no version 99"),
        ("rows", "shop.old", {"version": "x"}, "whole number"),
        ("history", "shop.old", {"key": "[1]"}, "key is JSON"),
        ("history", "shop.old", {"key": key_of({"di": 1})}, "Choose from id"),
        ("history", "shop.old", {"key": key_of({"id": 1.5})}, "Type a whole number"),
    ):
        assert message in served.get(part, table, **asked)["fault"]


def test_secrets_are_masked_and_markup_is_escaped(lake, serve, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret := "dummy/Secret+0123456789")
    lake.create("shop.t", pl.DataFrame({"id": [1], "note": [secret], "markup": [MARKUP]}))
    client = serve()
    for part in PARTS:
        text = client.request(f'/api/{part}?table=shop.t&version=0&key=[["id","1"]]')[2]
        assert "Secret+0123" not in text
        assert "<" not in text
    assert client.history("shop.t", id=1)["now"][0][2] == MARKUP


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--serve", "--tour"], 2, "neither --out nor --tour"),
        (["--port", "0"], 2, "Add --serve"),
        (["--serve", "shop.order"], 1, "Did you mean shop.orders?"),
    ],
)
def test_mistaken_command_serves_nothing(lake, explore, arguments, status, message):
    lake.create("shop.orders", ROW)
    assert message in explore(*arguments, status=status).stderr


@pytest.mark.server
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_command_prints_its_address_and_ends_cleanly(lake, stop):
    table = lake.create("shop.orders", ROW)
    command = [sys.executable, "-m", "lakehouse_assets.cli", "explore", "--serve", "--no-open"]
    command += ["--root", str(Path(table.uri).parents[1])]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--port", "0"], **pipes) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            with build_opener(ProxyHandler({})).open(url) as page:
                assert b"shop.orders" in page.read()
            port = url.rstrip("/").rpartition(":")[2]
            second = subprocess.run([*command, "--port", port], **pipes, timeout=120)
            assert (second.returncode, "another --port" in second.stderr) == (1, True)
        finally:
            process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 0
