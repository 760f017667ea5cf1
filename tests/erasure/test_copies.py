"""The copies of a value that lie outside the columns which the condition names."""

import json
import signal
import subprocess
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

import lakehouse_assets as lh
from lakehouse_assets.cli.main import main
from lakehouse_assets.storage.scratch import scratch_folder
from tests.erasure.searching import traces
from tests.tables import bag, by_delta_rs, land

GONE = "zz-gone@example.com"
THEIRS = pl.col("email") == GONE
EVENTS = lh.bronze(
    "events", lh.Files("*.jsonl", format="debezium", schema={"id": pl.Int64, "born": pl.Date})
)
ROWS = lh.bronze("rows", lh.Files("*.csv", schema={"id": pl.Int8, "seq": pl.Int64}))
CHANGES = {"sequence_by": "_position", "delete_when": pl.col("_op") == "d"}


def same(rows):
    return rows


def bare(rows):
    return rows.select("id", "seq", "email")


def arrived(rows):
    if "_change_type" in rows.collect_schema():
        rows = rows.filter(pl.col("_change_type") != "delete")
    return rows.select("id", "email")


def event(lsn, before, after):
    op = "c" if before is None else "d" if after is None else "u"
    old, new = (it and {"id": it[0], "email": it[1]} for it in (before, after))
    return json.dumps({"op": op, "before": old, "after": new, "source": {"lsn": lsn}}) + "\n"


def held(lake, table, *columns):
    return bag(by_delta_rs(lake.table(table)).select(columns))


def test_a_before_image_goes_and_the_row_after_it_stays(lake, tmp_path):
    people = lh.silver(EVENTS, name="people", write=lh.Upsert("id", **CHANGES))(same)
    moved = event(1, None, (1, GONE)) + event(2, (1, GONE), (1, "new"))
    land(tmp_path, "1.jsonl", moved + event(3, (2, "old"), (2, "b")))
    land(tmp_path, "2.jsonl", event(2, (1, GONE), (1, "new")))
    lake.refresh(people)

    done = lake.erase(people, where=THEIRS)

    assert traces(tmp_path / "lake", GONE) == []
    assert (done.files, done.warnings) == (["1.jsonl", "2.jsonl"], [])
    assert done.redacted == {"bronze.events": 2, "silver.people": 1}
    assert traces(tmp_path / "lake" / "bronze", '"email":"old"')
    assert held(lake, people, "id", "email") == bag([(1, "new"), (2, "b")])


@pytest.mark.slow
def test_a_redacted_row_is_no_news_to_any_later_table(lake, tmp_path):
    rule = lh.quarantine("first", pl.col("id") == 1)
    log = lh.silver(EVENTS, name="log", write=lh.Append(), expect=rule)(same)
    view = lh.silver(log, name="view", iceberg=True)(same)
    history = lh.silver(EVENTS, name="history", write=lh.Scd2("id", **CHANGES))(same)
    later = [
        lh.gold(source, name=f"t{number}", write=write)(arrived)
        for number, (source, write) in enumerate(
            (source, write)
            for source in (log, view, lh.changes(log))
            for write in (lh.Append(), lh.Upsert("id"))
        )
    ]
    steps = [(None, GONE), (GONE, "new"), ("new", "newer")]
    for lsn, (old, new) in enumerate(steps, 1):
        both = (event(lsn, old and (id, old), (id, new)) for id in (1, 2))
        land(tmp_path, f"{lsn}.jsonl", "".join(both))
        lake.refresh(history, later)
    for place in ("_iceberg", "_quarantine", "history/_lakehouse/parts", "log/_lakehouse/state"):
        assert any(place in path for path in traces(tmp_path / "lake", GONE[:10])), place

    assert lake.erase(history, later, where=THEIRS).warnings == []

    assert traces(tmp_path / "lake", GONE[:10]) == []
    for table in later:
        is_log = isinstance(table.write, lh.Append)
        assert held(lake, table, "email") == bag([("new",)] * is_log + [("newer",)]), table
    assert held(lake, "silver.log_quarantine", "email") == bag([("new",), ("newer",)])
    before = held(lake, history, "id", "email", "valid_from", "valid_to")
    lake.verify(history, later)
    lake.refresh(history, reset=history)
    assert held(lake, history, "id", "email", "valid_from", "valid_to") == before


def test_a_before_image_is_read_with_the_tables_names_and_types(lake, tmp_path):
    old, new = {"ID": 1, "Born": 7305}, {"ID": 1, "Born": 7306}
    land(tmp_path, "1.jsonl", json.dumps({"op": "u", "before": old, "after": new}))
    lake.refresh(EVENTS)
    assert lake.erase(EVENTS, where=pl.col("born") == date(1990, 1, 1)).redacted
    assert held(lake, EVENTS, "born", "_event") == bag([(date(1990, 1, 2), '{"before":null}')])


@pytest.mark.slow
def test_a_column_that_is_made_of_a_before_image_needs_its_own_condition(lake, tmp_path):
    former = pl.col("_event").str.json_path_match("$.before.email")
    moves = lh.silver(EVENTS, name="moves", write=lh.Append())(
        lambda events: events.select("email", former=former)
    )
    land(tmp_path, "1.jsonl", event(1, (1, GONE), (1, "new")))
    lake.refresh(moves)
    with pytest.raises(lh.LakehouseError, match=r"silver\.moves: .* Nothing was erased"):
        lake.erase(moves, where=THEIRS)
    lake.erase(moves, where=THEIRS, tables={moves: THEIRS | (pl.col("former") == GONE)})
    assert traces(tmp_path / "lake", GONE) == []
    lake.refresh(moves, reset=moves)
    assert held(lake, moves, "email", "former") == bag([("new", None)])


@pytest.mark.slow
@pytest.mark.parametrize(("through", "sequence"), [(None, "seq"), (None, None), ("log", "seq")])
def test_no_outdated_event_takes_an_erased_ones_place(lake, tmp_path, through, sequence):
    source = lh.silver(ROWS, write=lh.Append())(bare) if through else ROWS
    people = lh.gold(source, name="people", write=lh.Upsert("id", sequence_by=sequence))(bare)
    files = ["1,1,old\n2,1,old\n3,1,old", f"1,3,{GONE}\n2,3,{GONE}\n3,3,{GONE}", "3,4,new"]
    for number, rows in enumerate(files):
        land(tmp_path, f"{number}.csv", f"id,seq,email\n{rows}\n")
        lake.refresh(people)
    lake.erase(people, where=THEIRS)
    assert traces(tmp_path / "lake", GONE) == []

    land(tmp_path, "3.csv", "id,seq,email\n2,5,back\n" + "1,2,late\n" * bool(sequence))
    for reset in ((), people, people):
        lake.refresh(people, reset=reset)
        assert held(lake, people, "id", "email") == bag([(2, "back"), (3, "new")])
        lake.verify(people)


@pytest.mark.slow
def test_nor_where_only_the_log_had_the_order_of_the_events(lake, tmp_path):
    log = lh.silver(ROWS, write=lh.Append())(bare)
    people = lh.gold(log, name="people", write=lh.Upsert("id"))(bare)
    for number, rows in enumerate([f"1,1,old\n2,1,{GONE}", f"1,1,{GONE}\n2,1,new"]):
        land(tmp_path, f"{number}.csv", f"id,seq,email\n{rows}\n")
        lake.refresh(people)
    lake.erase(people, where=THEIRS)
    lake.verify(people)
    lake.refresh(people, reset=people)
    assert held(lake, people, "id", "email") == bag([(2, "new")])


@pytest.mark.slow
def test_a_history_keeps_its_gap_through_a_reset_until_the_key_is_erased(lake, tmp_path):
    history = lh.silver(ROWS, name="t", write=lh.Scd2("name", sequence_by="seq"))(
        lambda rows: rows.select("id", "name", "seq", "email")
    )
    land(tmp_path, "0.csv", f"id,name,seq,email\n1,zz-ann,1,a\n1,zz-ann,2,{GONE}\n1,zz-ann,3,b\n")
    lake.refresh(history)
    lake.erase(history, where=THEIRS)
    for reset in ((), history):
        lake.refresh(history, reset=reset)
        assert held(lake, history, "valid_from", "valid_to") == bag([(1, 2), (3, None)])
    lake.erase(history, where=pl.col("id") == 1)
    assert traces(tmp_path / "lake", "zz-ann") == []


def test_a_value_that_strayed_into_rescued_goes_alone(lake, tmp_path):
    land(tmp_path, "0.csv", f"id,seq,email\nx,mail {GONE}.,a\n2,not-{GONE},b\n")
    lake.refresh(ROWS)
    assert lake.erase(ROWS, where=THEIRS).files == ["0.csv"]
    kept = [("a", '{"id":"x"}'), ("b", f'{{"seq":"not-{GONE}"}}')]
    assert held(lake, ROWS, "email", "_rescued") == bag(kept)
    assert traces(tmp_path / "lake", f"mail {GONE}") == []


@pytest.mark.parametrize("where", [pl.col("id") == 300, pl.col("id").cast(pl.String) == "300"])
def test_a_row_whose_id_was_rescued_is_theirs(lake, tmp_path, where):
    land(tmp_path, "0.csv", f"id,seq,email\n300,1,{GONE}\n301,1,a\n1,300 kg,b\n")
    lake.refresh(ROWS)
    assert lake.erase(ROWS, where=where).rows == {"bronze.rows": 1}
    assert held(lake, ROWS, "email", "_rescued") == bag(
        [("a", '{"id":"301"}'), ("b", '{"seq":"300 kg"}')]
    )
    assert traces(tmp_path / "lake", GONE) == []


@pytest.mark.slow
def test_a_later_table_that_lost_the_rescued_id_needs_its_own_condition(lake, tmp_path):
    log = lh.silver(ROWS, name="log", write=lh.Append())(lambda rows: rows.select("id", "email"))
    land(tmp_path, "0.csv", f"id,seq,email\n300,1,{GONE}\n")
    lake.refresh(log)
    with pytest.raises(lh.LakehouseError, match=r"silver\.log: .* Nothing was erased"):
        lake.erase(log, where=pl.col("id") == 300)
    lake.erase(log, where=pl.col("id") == 300, tables={log: THEIRS})
    assert traces(tmp_path / "lake", GONE) == []


@pytest.mark.slow
def test_tombstones_lose_their_keys_long_after_the_delete(lake, tmp_path):
    write = lh.Upsert("email", sequence_by="seq", delete_when=pl.col("gone"), exclude="gone")
    people = lh.silver(ROWS, name="people", write=write)(
        lambda rows: rows.select("id", "email", "seq", gone=pl.col("seq") == 5)
    )
    mirror = lh.gold(lh.changes(people), name="mirror", write=write)(
        lambda feed: feed.select(
            "id", "email", seq="_commit_version", gone=pl.col("_change_type") == "delete"
        )
    )
    for seq in (1, 5):
        land(tmp_path, f"{seq}.csv", f"id,seq,email\n1,{seq},{GONE}\n2,{seq},b\n")
        lake.refresh(mirror)
    lake.erase(mirror, where=pl.col("id") == 99)  # It leaves no trace of the deletes but these.
    lake.maintain(mirror, retain=timedelta(0), force=True)
    for layer in ("silver", "gold"):
        assert {Path(it).parent.name for it in traces(tmp_path / "lake" / layer, GONE)} == {"parts"}

    lake.erase(mirror, where=pl.col("id") == 1)

    assert traces(tmp_path / "lake", GONE) == []
    land(tmp_path, "6.csv", "id,seq,email\n2,3,b\n")
    lake.refresh(mirror)
    assert held(lake, people, "id") == bag([])


def test_files_that_stay_landed_are_not_loaded_again(lake, tmp_path):
    for name in (GONE, "others"):
        land(tmp_path, f"{name}.csv", f"id,seq,email\n1,1,{GONE}\n2,1,{name}\n")
    lake.refresh(ROWS)
    assert len(lake.erase(ROWS, where=THEIRS).files) == 2
    for path in (tmp_path / "landing").iterdir():
        path.write_bytes(path.read_bytes())
    assert lake.refresh(ROWS)["bronze.rows"].mode == "skip"

    (tmp_path / "landing" / f"{GONE}.csv").unlink()
    lake.erase(ROWS, where=THEIRS)
    assert traces(tmp_path / "lake", GONE) == []
    assert lake.refresh(ROWS)["bronze.rows"].mode == "skip"


@pytest.mark.slow
def test_a_first_file_that_waits_does_not_bring_the_rows_later(lake, tmp_path):
    land(tmp_path, "0.csv", "id,seq,email\n1,1,a\n")
    lake.refresh(ROWS)
    land(tmp_path, "1.jsonl", event(1, None, (1, GONE)))
    assert lake.erase(ROWS, EVENTS, where=THEIRS).files == ["1.jsonl"]
    lake.refresh(ROWS, EVENTS)
    assert traces(tmp_path / "lake", GONE) == []


@pytest.mark.slow
def test_pages_and_abandoned_spills_leave_the_temporary_folder(lake, tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr("webbrowser.open", lambda _: True)
    land(tmp_path, "0.csv", f"id,seq,email\n1,1,{GONE}\n")
    lake.refresh(ROWS)
    lake.create("other.t", pl.DataFrame({"note": ["unrelated"]}))
    for table in ([], ["bronze.rows"], ["other.t"]):
        CliRunner().invoke(main, ["explore", *table, "--root", str(tmp_path / "lake")])
    killed = f"""
import os, pathlib
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.sql.session import Session
session = Session(Catalog({str(tmp_path / "lake")!r}))
list(session.results("SELECT * FROM bronze.rows ORDER BY email"))
(spill,) = pathlib.Path({str(folder)!r}).glob("lakehouse-sql-*")
(spill / "duckdb_temp_storage.tmp").write_text({GONE!r})
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", killed], check=False).returncode == -signal.SIGKILL
    assert len(traces(folder, GONE)) == 3

    with scratch_folder("sql") as running:
        (spill := Path(running, "rows")).write_text("in use")
        lake.erase(ROWS, where=THEIRS)
        assert spill.exists()

    assert traces(folder, GONE) == []
    assert len(traces(folder, "unrelated")) == 1


@pytest.mark.parametrize("is_loaded_again", [False, True])
def test_name_of_a_file_whose_load_was_restored_away_is_erased(lake, tmp_path, is_loaded_again):
    for number, name in enumerate(("first", GONE, "last")):
        path = land(tmp_path, f"{name}.csv", f"id,seq,email\n{number},1,{name}\n")
        lake.refresh(ROWS)
    (tmp_path / "landing" / f"{GONE}.csv").unlink()
    lake.table(ROWS).restore(0)
    if is_loaded_again:
        lake.refresh(ROWS)
    else:
        waiting = path.rename(tmp_path / "waiting")

    lake.erase(ROWS, where=THEIRS)

    assert traces(tmp_path / "lake", GONE) == []
    if not is_loaded_again:
        waiting.rename(path)
    lake.refresh(ROWS)
    assert held(lake, ROWS, "email", "_delivery") == bag([("first", 1), ("last", 3)])


def test_the_state_that_a_restore_undid_is_not_taken_for_a_stray(lake, tmp_path):
    for number, email in enumerate((GONE, "last")):
        path = land(tmp_path, f"{number}.csv", f"id,seq,email\n{number},1,{email}\n")
        lake.refresh(ROWS)
    waiting = path.rename(tmp_path / "waiting")
    lake.table(ROWS).restore(0)

    assert not lake.erase(ROWS, where=THEIRS).warnings

    assert traces(tmp_path / "lake", GONE) == []
    land(tmp_path, "0a.csv", "id,seq,email\n2,1,new\n")
    waiting.rename(path)
    lake.refresh(ROWS)
    assert held(lake, ROWS, "email", "_delivery") == bag([("last", 2), ("new", 3)])


def test_name_that_only_an_undone_move_recorded_is_erased(lake, tmp_path):
    land(tmp_path, "first.csv", "id,seq,email\n0,1,first\n")
    path = land(tmp_path, "1.csv", f"id,seq,email\n1,1,{GONE}\n")
    lake.refresh(ROWS)
    path = path.rename(path.with_name(f"{GONE}.csv"))
    assert "moved" in lake.refresh(ROWS)[ROWS.name].reason
    path.unlink()
    lake.table(ROWS).restore(0)

    assert not lake.erase(ROWS, where=THEIRS).warnings

    assert traces(tmp_path / "lake", GONE) == []
    lake.refresh(ROWS)
    assert held(lake, ROWS, "email") == bag([("first",)])
