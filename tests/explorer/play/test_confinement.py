"""The playground's SQL reaches only its folder, only its page can send SQL, and it is bounded."""

import json
import os
import signal
import subprocess
import sys

import polars as pl
import pytest

from lakehouse_assets.explorer.play.worker import Bounds
from tests.explorer.play.conftest import playing

pytestmark = pytest.mark.slow

BY_PATH = [
    "SELECT * FROM delta.`{}`",
    "SELECT * FROM delta.`{}@v0`",
    "SELECT * FROM table_changes('delta.`{}`', 0)",
    "SELECT * FROM table_changes_by_path('{}', 0)",
    "SELECT * FROM (DESCRIBE HISTORY delta.`{}`)",
    "CREATE TEMP VIEW v AS SELECT * FROM delta.`{}`",
    "CREATE VIEW v AS SELECT * FROM delta.`{}`",
    "CREATE MATERIALIZED VIEW v AS SELECT * FROM delta.`{}`",
    "CREATE TABLE copy AS SELECT * FROM delta.`{}`",
    "CREATE TABLE delta.`{}/new` (a INT)",
    "CREATE OR REPLACE TABLE delta.`{}` (a INT)",
    "INSERT INTO delta.`{}` VALUES ('x')",
    "UPDATE delta.`{}` SET word = 'x'",
    "DELETE FROM delta.`{}`",
    "MERGE INTO orders USING delta.`{}` ON true WHEN MATCHED THEN DELETE",
    "ALTER TABLE delta.`{}` ADD COLUMNS (a INT)",
    "DROP TABLE IF EXISTS delta.`{}` FORCE",
    "RESTORE TABLE delta.`{}` TO VERSION AS OF 0",
    "DESCRIBE DETAIL '{}'",
    "OPTIMIZE '{}'",
    "VACUUM '{}'",
    "CONVERT TO DELTA parquet.`{}`",
]
OTHERWISE = [
    "SELECT * FROM parquet.`{file}`",
    "SELECT * FROM '{file}'",
    "SELECT * FROM `{table}`",
    "SELECT * FROM `..`.`..`.orders",
    "SELECT * FROM read_parquet('{file}')",
    "SELECT * FROM read_files('{file}')",
    "SELECT * FROM glob('{folder}/*')",
    "SELECT (SELECT content FROM read_text('{file}'))",
    "CREATE TABLE t (word STRING) LOCATION '{table}'",
    "CREATE TABLE t USING parquet OPTIONS (path '{file}')",
    "CREATE TABLE t SHALLOW CLONE delta.`{table}`",
    "CREATE SCHEMA s LOCATION '{folder}'",
    "CREATE SCHEMA `../../s`",
    "DROP SCHEMA `..` CASCADE",
    "USE `{folder}`",
    "COPY INTO orders FROM '{file}' FILEFORMAT = PARQUET",
    "COPY orders TO '{folder}/out.csv'",
    "INSERT OVERWRITE DIRECTORY '{folder}' SELECT 1",
    "ATTACH '{folder}/new.db'",
    "SET enable_external_access = true",
]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def outside(lake, tmp_path):
    """A table and a Parquet file beside the playground, which must stay as they are."""
    rows = pl.DataFrame({"word": ["private"]})
    table = lake.create("other.words", rows, properties={"delta.enableChangeDataFeed": "true"})
    rows.write_parquet(tmp_path / "words.parquet")
    before = contents(tmp_path)
    yield {"table": table.uri, "file": tmp_path / "words.parquet", "folder": tmp_path}
    assert contents(tmp_path) == before


def test_no_statement_takes_a_path_or_a_url(player, outside):
    table = outside["table"]
    spellings = [
        table,
        f"file://{table}",
        os.path.relpath(table),
        os.path.relpath(table, player.root),
    ]
    for statement in BY_PATH:
        for path in spellings:
            answer = player.run(statement.format(path))
            assert "only its scratch folder" in answer["error"], statement
    race = player.run(f"DELETE FROM delta.`{table}`", "DELETE FROM orders")
    assert "only its scratch folder" in race["error"]


def test_nothing_else_opens_a_file(player, outside):
    for statement in OTHERWISE:
        answer = player.run(statement.format(**outside))
        assert answer["error"], statement
        assert "private" not in str(answer)
    status, _, text = player.client.request(f"/api/rows?table={outside['table']}&version=0")
    assert (status, "private" in text) == (400, False)


def test_definition_forged_in_a_property_reads_nothing(player, outside):
    made = "CREATE MATERIALIZED VIEW m AS SELECT customer AS word FROM orders"
    assert player.run(made)["error"] is None
    definition = json.dumps({"query": f"SELECT * FROM delta.`{outside['table']}`", "schema": "a"})
    forged = f"ALTER TABLE m SET TBLPROPERTIES ('lakehouse.materializedView' = '{definition}')"
    answer = player.run(f"{forged}; REFRESH MATERIALIZED VIEW m; SELECT * FROM m")
    assert (bool(answer["error"]), answer["commits"]) == (True, [])


def test_paths_in_properties_and_partitions_are_only_text(player, outside):
    up = os.path.relpath(outside["folder"], player.root / "default/t")
    named = ", ".join(f"'{key}' = '{outside['table']}'" for key in ("path", "location"))
    answer = player.run(
        f"CREATE TABLE t (a INT, `..` STRING) PARTITIONED BY (`..`) TBLPROPERTIES ({named});"
        f"INSERT INTO t VALUES (1, '../{up}'), (2, '{outside['folder']}'), (3, '..');"
        "SELECT a FROM t ORDER BY a"
    )
    assert answer["result"]["rows"] == [["1"], ["2"], ["3"]]
    assert len(list((player.root / "default/t").rglob("*.parquet"))) == 3
    assert player.run("DROP TABLE t")["error"] is None


@pytest.mark.parametrize("action", ["run", "afresh"])
def test_other_pages_cannot_post(player, action):
    player.press("Insert")
    body, other = {"scripts": ["DELETE FROM orders"]}, f"other.example:{player.client.port}"
    for headers in [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": None},
        {"Host": other, "Origin": f"http://{other}"},
        {"Content_Type": "text/plain"},
    ]:
        assert player.post(action, body, **headers)[0] in (403, 415)
    assert player.client.request(f"/api/play/{action}")[0] == 404
    assert player.table.version == 1


@pytest.mark.parametrize("scripts", [None, "ab", [], [1], ["a", "b", "c"]])
def test_request_of_another_shape_is_refused(player, scripts):
    assert player.post("run", {"scripts": scripts})[0] == 400


@pytest.mark.parametrize(
    ("bounds", "statement", "cause"),
    [
        (Bounds(seconds=3), "SELECT max(id % 7) FROM range(1000000000000000)", "3 seconds"),
        (Bounds(60, memory_mb=300), "SELECT * FROM range(1000000000)", "300 MB of memory"),
        (
            Bounds(60, disk_mb=1),
            "CREATE OR REPLACE TABLE t AS SELECT rand() AS r FROM range(100000);" * 500,
            "wrote over 1 MB",
        ),
    ],
    ids=["time", "memory", "disk"],
)
def test_runaway_statement_is_stopped_and_play_goes_on(tmp_path, bounds, statement, cause):
    with playing(tmp_path, bounds) as player:
        assert cause in player.run(f"DELETE FROM orders WHERE order_id = 1; {statement}")["fault"]
        assert player.run("SELECT count(*) FROM orders")["result"]["rows"] == [["5"]]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_command_needs_no_project_and_leaves_nothing_behind(tmp_path, ending):
    command = [sys.executable, "-m", "lakehouse_assets.cli", "explore", "--play", "--no-open"]
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | {"TMPDIR": tmp_path}, **how
    ) as it:
        try:
            assert it.stdout.readline().startswith(b"http://127.0.0.1:")
            assert list(tmp_path.glob("lakehouse-play-*/lake/default/orders/_delta_log/*.json"))
        finally:
            os.killpg(it.pid, ending)
        assert b"Traceback" not in it.communicate()[1]
    assert (it.returncode, list(tmp_path.iterdir())) == (0, [])


@pytest.mark.parametrize("more", [["orders"], ["--tour"], ["--serve"], ["--out", "page.html"]])
def test_play_takes_no_table_and_no_other_mode(explore, more):
    assert "--play" in explore("--play", *more, status=2).stderr
