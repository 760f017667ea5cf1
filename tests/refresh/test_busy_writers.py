"""Refreshes beside another writer that appends and compacts before each try to commit."""

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

import lakehouse_assets as lh
from lakehouse_assets.delta.transaction import rebasing
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.storage.store import LocalStore
from tests.tables import bag, by_delta_rs, land, replayed, rows_of

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "seq": pl.Int64}))
FIRST = "id,seq\n1,1\n2,1\n3,1\n"
SECOND = "id,seq\n2,2\n4,2\n"
slow = pytest.mark.slow


def silver(name, write, **options):
    return lh.silver(RAW, name=name, write=write, **options)(lambda raw: raw.select("id", "seq"))


LATEST = silver("latest", lh.Upsert("id", sequence_by="seq"))
KINDS = {
    "bronze": (RAW, [(1, 1), (2, 1), (2, 2), (3, 1), (4, 2)]),
    "append": (silver("log", lh.Append()), [(1, 1), (2, 1), (2, 2), (3, 1), (4, 2)]),
    "upsert": (LATEST, [(1, 1), (2, 2), (3, 1), (4, 2)]),
    "partitioned": (
        silver("split", lh.Upsert("id"), partition_by="seq"),
        [(1, 1), (2, 2), (3, 1), (4, 2)],
    ),
    "history": (
        silver("history", lh.Scd2("id", sequence_by="seq", track="seq")),
        [(1, 1), (2, 1), (2, 2), (3, 1), (4, 2)],
    ),
    "view": (lh.gold(LATEST, name="view")(lambda it: it), [(1, 1), (2, 2), (3, 1), (4, 2)]),
}


def foreign_row(table, number):
    return table.scan().head(1).collect().with_columns(id=pl.lit(-number, pl.Int64))


MOVES = {
    "a": lambda table, number: table.append(foreign_row(table, number)),
    "A": lambda table, number: write_deltalake(
        table.uri, foreign_row(table, number), mode="append"
    ),
    "c": lambda table, number: table.optimize(zorder_by="id"),
    "C": lambda table, number: DeltaTable(table.uri).optimize.compact(),
}


@pytest.fixture
def rival(monkeypatch):
    """Runs a turn of `MOVES` just before each put of a refresh of the table. Counts its starts."""
    create, commit = LocalStore.create, Transaction.commit

    def arrange(table, turns):
        turns, starts, appended = list(turns), [], []

        def overtaken(store, path, data):
            if turns and store.uri == table.uri and b'"REFRESH"' in data:
                turn = turns.pop(0)
                for move in () if callable(turn) else turn:
                    appended.extend([-len(appended) - 1] if move in "aA" else [])
                    MOVES[move](table, len(appended))
                if callable(turn):
                    turn()
            create(store, path, data)

        def counted(transaction, operation, *rest):
            if operation == "REFRESH" and transaction.log.store.uri == table.uri:
                starts.append(operation)
            return commit(transaction, operation, *rest)

        monkeypatch.setattr(LocalStore, "create", overtaken)
        monkeypatch.setattr(Transaction, "commit", counted)
        return starts, appended

    return arrange


def loaded(lake, tmp_path, dataset):
    land(tmp_path, "1.csv", FIRST)
    lake.refresh(dataset)
    land(tmp_path, "2.csv", SECOND)
    return lake.table(dataset)


def own_rows(table):
    return sorted(by_delta_rs(table).filter(pl.col("id") > 0).select("id", "seq").rows())


@pytest.mark.parametrize(
    "kind", [it if it in ("upsert", "view") else pytest.param(it, marks=slow) for it in KINDS]
)
@pytest.mark.parametrize("searches", [False, True], ids=["copied", "found"])
def test_appends_and_compactions_do_not_restart_a_refresh(
    lake, tmp_path, rival, monkeypatch, kind, searches
):
    monkeypatch.setattr(rebasing, "_ROWS_WORTH_SEARCHING", 0 if searches else 100)
    dataset, expected = KINDS[kind]
    table = loaded(lake, tmp_path, dataset)
    starts, appended = rival(table, ["aaAC", "A", "acaC", "ac"])

    assert lake.refresh(dataset, strategy="incremental")[dataset.name].mode == "incremental"

    assert len(starts) == 1
    assert own_rows(table) == expected
    assert sorted(by_delta_rs(table).filter(pl.col("id") < 0)["id"]) == sorted(appended)
    assert replayed(table.changes(0), ["id", "seq"]) == bag(table.scan().select("id", "seq"))
    again = lake.refresh(dataset)[dataset.name]
    if kind == "view":
        assert "Another writer changed the view" in again.reason
        assert rows_of(lake, dataset) == expected
    else:
        assert again.mode == "skip"


@slow
def test_view_beside_compactions_alone_stays_incremental(lake, tmp_path, rival):
    view, expected = KINDS["view"]
    starts, _ = rival(loaded(lake, tmp_path, view), "cc")
    lake.refresh(view, strategy="incremental")
    assert (len(starts), rows_of(lake, view)) == (1, expected)
    assert lake.refresh(view)[view.name].mode == "skip"
    lake.verify(view)


@slow
@pytest.mark.parametrize("kind", ["append", "upsert", "history", "view"])
def test_reset_beside_compactions_and_an_append(lake, tmp_path, rival, kind):
    dataset, expected = KINDS[kind]
    table = loaded(lake, tmp_path, dataset)
    starts, _ = rival(table, ["c", "aC"])
    lake.refresh(dataset, reset=[dataset])
    assert own_rows(table) == expected
    # An appended table's reset starts again, and takes the row out.
    assert (len(starts), table.scan().collect().height - len(expected)) == (
        (2, 0) if kind == "append" else (1, 1)
    )
    assert replayed(table.changes(0), ["id", "seq"]) == bag(table.scan().select("id", "seq"))


@pytest.mark.parametrize(
    "kind", [it if it == "append" else pytest.param(it, marks=slow) for it in KINDS]
)
def test_refresh_behind_an_append_still_sees_another_refresh(lake, tmp_path, rival, kind):
    dataset, expected = KINDS[kind]
    table = loaded(lake, tmp_path, dataset)
    rival(table, ["aC", lambda: lake.refresh(dataset)])
    lake.refresh(dataset, strategy="incremental")
    assert own_rows(table) == expected


@slow
def test_new_column_is_committed_behind_appends(lake, tmp_path, rival):
    table = loaded(lake, tmp_path, RAW)
    land(tmp_path, "3.csv", "id,seq,note\n5,3,new\n")
    starts, _ = rival(table, ["a", "AC"])
    lake.refresh(RAW)
    assert len(starts) == 1
    assert bag(by_delta_rs(table).select("note")) == {(None,): 7, ("new",): 1}


@slow
def test_restore_to_the_append_takes_the_refresh_back(lake, tmp_path, rival):
    dataset, expected = KINDS["append"]
    table = loaded(lake, tmp_path, dataset)
    rival(table, "A")
    version = lake.refresh(dataset)[dataset.name].version
    DeltaTable(table.uri).restore(version - 1)
    lake.refresh(dataset)
    assert own_rows(table) == expected


@pytest.mark.parametrize("move", ["merge", pytest.param("vacuum", marks=slow)])
def test_refresh_starts_again_where_it_cannot_follow(lake, tmp_path, rival, move):
    table = loaded(lake, tmp_path, LATEST)

    def merge():
        table.upsert(pl.DataFrame({"id": [4], "seq": [1]}), keys=["id"])

    def vacuum():
        files = DeltaTable(table.uri).file_uris()
        MOVES["c"](table, 0)
        for path in files:
            (tmp_path / path).unlink()

    starts, _ = rival(table, [merge if move == "merge" else vacuum])
    lake.refresh(LATEST)
    assert (len(starts), own_rows(table)) == (2, KINDS["upsert"][1])


@slow
def test_commits_to_an_input_do_not_restart_a_refresh(lake, tmp_path, rival):
    table = loaded(lake, tmp_path, LATEST)
    starts, _ = rival(table, [lambda: [MOVES[it](lake.table(RAW), 1) for it in "aCAc"]])
    lake.refresh(LATEST)
    assert (len(starts), own_rows(table)) == (1, KINDS["upsert"][1])


@slow
def test_updates_and_deletes_do_not_restart_an_append(lake, tmp_path, rival):
    dataset, _ = KINDS["append"]
    table = loaded(lake, tmp_path, dataset)
    edits = [
        lambda: table.delete(pl.col("id") == 2),
        lambda: DeltaTable(table.uri).update({"seq": "7"}, predicate="id = 3"),
    ]
    starts, _ = rival(table, edits)
    lake.refresh(dataset)
    assert (len(starts), own_rows(table)) == (1, [(1, 1), (2, 2), (3, 7), (4, 2)])


@slow
def test_restore_restarts_an_append(lake, tmp_path, rival):
    dataset, expected = KINDS["append"]
    table = loaded(lake, tmp_path, dataset)
    lake.refresh(dataset)
    land(tmp_path, "3.csv", "id,seq\n5,3\n")
    starts, _ = rival(table, [lambda: DeltaTable(table.uri).restore(0)])
    lake.refresh(dataset)
    assert (len(starts), own_rows(table)) == (2, [*expected, (5, 3)])
