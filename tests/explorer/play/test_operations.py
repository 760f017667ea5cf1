"""What the playground's statements do to the table, as delta-rs and the folder tell it."""

import json
from decimal import Decimal

import polars as pl
import pytest

pytestmark = pytest.mark.slow


def amounts(player):
    return dict(pl.read_delta(player.table.uri).select("order_id", "amount").rows())


def files(player, pattern="*.parquet"):
    return set((player.root / "default/orders").glob(pattern))


def read_version(player, version):
    commit = player.root / f"default/orders/_delta_log/{version:020}.json"
    return json.loads(commit.read_text().splitlines()[0])["commitInfo"]["readVersion"]


@pytest.mark.parametrize("has_vectors", [False, True])
def test_each_button_does_what_it_says(player, has_vectors):
    if has_vectors:
        player.press("Turn deletion vectors on")
    wanted, version = amounts(player), player.table.version
    for label, change in [
        ("Insert", {7: Decimal(22), 8: Decimal("75.4")}),
        ("Update", {1: Decimal(130)}),
        ("Merge", {1: Decimal(135), 9: Decimal(40)}),
        ("Optimize", {}),
        ("Delete", {2: None}),
        ("Restore", {2: Decimal("35.5")}),
    ]:
        version += 1
        assert player.press(label)["commits"] == [["default.orders", version]], label
        wanted = {key: amount for key, amount in (wanted | change).items() if amount}
        assert amounts(player) == wanted, label
    assert bool(files(player, "deletion_vector*")) == has_vectors
    assert player.press("Time travel")["result"]["count"] == 8
    assert player.press("Vacuum")["commits"] == []
    assert len(files(player)) == 1
    assert amounts(player) == wanted
    assert "vacuum" in player.run("SELECT * FROM orders VERSION AS OF 0")["error"].lower()


def test_deletion_vectors_can_be_turned_off_again(player):
    player.press("Turn deletion vectors on")
    player.press("Turn deletion vectors off")
    player.press("Delete")
    assert (len(files(player)), files(player, "deletion_vector*")) == (2, set())


def test_loser_of_a_race_for_one_row_fails_and_leaves_no_file(player):
    answer = player.press("Same row")
    assert answer["steps"][0].startswith("B reads version 0")
    assert answer["steps"][1] == "A reads version 0 of default.orders, and commits version 1."
    assert answer["steps"][-1].startswith("A conflict")
    assert answer["error"].startswith("Writer B: default.orders")
    assert (player.table.version, amounts(player)[1], len(files(player))) == (1, 130, 2)


def test_insert_commits_after_an_update_from_the_snapshot_that_both_read(player):
    answer = player.press("Update and insert")
    assert answer["steps"][-1] == "No conflict: B commits the same work as version 2."
    assert [read_version(player, at) for at in (1, 2)] == [0, 0]
    assert (amounts(player)[1], len(amounts(player))) == (130, 8)


def test_writer_of_another_row_in_the_same_file_works_again(player):
    assert "again" in player.press("Different rows")["steps"][-1]
    assert [read_version(player, at) for at in (1, 2)] == [0, 1]
    assert [amounts(player)[key] for key in (1, 2)] == [130, 55.5]


@pytest.mark.parametrize(
    ("a", "b", "end", "commits"),
    [
        ("DELETE FROM orders", "SELECT 1", "no race", 0),
        ("DELETE FROM orders", "DELETE FROM nowhere", "no race", 0),
        ("DELETE FROM nowhere", "DELETE FROM orders", "Nobody has taken", 1),
        ("CREATE TABLE t (a INT)", "DELETE FROM orders", "Nobody has taken", 2),
        ("CREATE TABLE t (a INT)", "CREATE TABLE t (b INT)", "A conflict", 1),
        ("DELETE FROM orders WHERE order_id = 1", "TRUNCATE TABLE orders", "A conflict", 1),
    ],
)
def test_readers_own_statements_race(player, a, b, end, commits):
    answer = player.run(a, b)
    assert end in answer["steps"][-1]
    assert len(answer["commits"]) == commits
    assert player.press("Insert")["steps"] == []


def test_failed_script_says_what_it_had_committed(player):
    answer = player.run("DELETE FROM orders WHERE order_id = 1; SELEC 1")
    assert answer["commits"] == [["default.orders", 1]]
    assert "statement 2 of 2" in answer["error"]
    assert "Give it one" in player.run("SELECT 1; SELECT 2", "SELECT 3")["error"]


def test_starting_afresh_undoes_everything(player):
    player.run("CREATE TABLE a.b (c INT); DROP TABLE orders; USE a; CREATE TEMP VIEW v AS SELECT 1")
    assert "no table" in player.press("Insert")["error"]
    player.post("afresh", {})
    assert [it["name"] for it in player.client.get("tables")["tables"]] == ["default.orders"]
    assert player.run("SELECT * FROM orders")["result"]["count"] == 6
    assert player.run("SELECT * FROM v")["error"]
