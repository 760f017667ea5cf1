import os
import shutil

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.errors import StorageError
from lakehouse_assets.refresh.bronze.files import ledger, load, step
from tests.tables import bag, expire_log, files_under, land, rows_of

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64}))


@lh.silver(RAW, write=lh.Append())
def ids(raw):
    return raw.select("id")


def loaded(lake):
    return bag(lake.table(RAW).scan().select("id", "_file", "_delivery", "_row"))


def test_empty_landing_folder_says_what_is_awaited(lake, tmp_path):
    reports = lake.refresh(ids)
    assert [report.mode for report in reports.values()] == ["skip", "skip"]
    assert "*.csv" in reports["bronze.raw"].reason
    assert reports["silver.ids"].reason == "Waiting for bronze.raw."
    assert files_under(tmp_path) == []


def test_each_file_is_loaded_once_and_numbered_by_name(lake, tmp_path):
    land(tmp_path, "b.csv", "id\n3\n")
    land(tmp_path, "a.csv", "id\n1\n2\n")
    lake.refresh(RAW)
    land(tmp_path, "0.csv", "id\n4\n")
    assert lake.refresh(RAW)["bronze.raw"].rows_added == 1
    before = files_under(tmp_path)
    assert lake.refresh(RAW)["bronze.raw"].mode == "skip"
    assert files_under(tmp_path) == before
    expected = [(1, "a.csv", 1, 1), (2, "a.csv", 1, 2), (3, "b.csv", 2, 1), (4, "0.csv", 3, 1)]
    assert loaded(lake) == bag(expected)


def test_touched_file_is_skipped_and_a_rewritten_one_is_a_new_delivery(lake, tmp_path):
    for text, mode in [
        ("1", "incremental"),
        ("1", "skip"),
        ("2", "incremental"),
        ("1", "incremental"),
    ]:
        os.utime(land(tmp_path, "a.csv", f"id\n{text}\n"), (0, 0))
        assert lake.refresh(RAW)["bronze.raw"].mode == mode
    assert loaded(lake) == bag([(1, "a.csv", 1, 1), (2, "a.csv", 2, 1), (1, "a.csv", 3, 1)])


def test_touched_file_that_cannot_be_read_for_a_moment_is_not_loaded_again(
    lake, tmp_path, monkeypatch
):
    def unreadable(file, size, unpacked):
        raise StorageError(f"{file.name} cannot be read")

    path = land(tmp_path, "a.csv", "id\n1\n")
    lake.refresh(RAW)
    os.utime(path, (0, 0))
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "digest", unreadable)
        with pytest.raises(lh.RefreshError, match=r"a\.csv cannot be read"):
            lake.refresh(RAW)
    assert lake.refresh(RAW)["bronze.raw"].mode == "skip"


def test_copy_of_the_root_and_landing_folder_reloads_nothing(lake, tmp_path):
    land(tmp_path, "a.csv", "id\n1\n")
    lake.refresh(ids)
    for folder in ("lake", "landing"):
        shutil.copytree(tmp_path / folder, tmp_path / "copy" / folder, copy_function=shutil.copy)
        shutil.rmtree(tmp_path / folder)
    moved = lh.Lakehouse(tmp_path / "copy/lake", tmp_path / "copy/landing")
    assert {report.mode for report in moved.refresh(ids).values()} == {"skip"}


def test_new_column_is_added_and_flows_downstream(lake, tmp_path):
    everything = lh.silver(RAW, name="all", write=lh.Append())(lambda raw: raw.drop("^_.*$"))
    land(tmp_path, "a.csv", "id\n1\n")
    lake.refresh(everything)
    land(tmp_path, "b.csv", "id\n2\n")
    land(tmp_path, "c.csv", "id,coupon\n3,x\n")
    assert lake.refresh(everything)["silver.all"].warnings == ()
    assert rows_of(lake, everything) == [(1, None), (2, None), (3, "x")]


def test_bad_file_commits_nothing_unless_it_may_be_skipped(lake, tmp_path):
    land(tmp_path, "a.csv", "id,x\n1,1\n")
    land(tmp_path, "b.csv", "id,x\n2,2\n3,3,3,3\n")
    with pytest.raises(lh.RefreshError, match=r"bronze\.raw: b\.csv") as failure:
        lake.refresh(ids)
    assert failure.value.reports["silver.ids"].mode == "blocked"
    assert files_under(tmp_path / "lake") == []
    lenient = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64}, skip_bad_files=True))
    assert "b.csv" in lake.refresh(lenient)["bronze.raw"].warnings[0]
    land(tmp_path, "b.csv", "id,x\n2,2\n")
    lake.refresh(lenient)
    assert loaded(lake) == bag([(1, "a.csv", 1, 1), (2, "b.csv", 2, 1)])


@pytest.mark.parametrize("chunks", [1, 3])
def test_file_that_changes_while_it_is_read_waits_for_the_next_refresh(
    lake, tmp_path, monkeypatch, chunks
):
    read_file = load.read_file

    def read_while_it_grows(source, file, *options):
        (rows,) = read_file(source, file, *options)
        yield from [rows] * (chunks if file.name == "a.csv" else 1)
        if file.name == "a.csv":
            land(tmp_path, "a.csv", "id\n1\n5\n")

    land(tmp_path, "a.csv", "id\n1\n")
    land(tmp_path, "b.csv", "id\n2\n")
    with monkeypatch.context() as patch:
        patch.setattr(load, "read_file", read_while_it_grows)
        assert "a.csv changed" in lake.refresh(RAW)["bronze.raw"].warnings[0]
    lake.refresh(ids)
    assert rows_of(lake, ids) == [(1,), (2,), (5,)]


def test_backlog_loads_in_several_commits(lake, tmp_path, monkeypatch):
    monkeypatch.setattr(step, "_FILES_A_COMMIT", 2)
    for number in range(5):
        land(tmp_path, f"{number}.csv", f"id\n{number}\n")
    report = lake.refresh(RAW)["bronze.raw"]
    assert (report.version, report.rows_added) == (2, 5)
    assert loaded(lake) == bag((n, f"{n}.csv", n + 1, 1) for n in range(5))


@pytest.mark.parametrize("refreshes_between", [False, True])
def test_restored_bronze_loads_files_again_and_doubles_nothing_downstream(
    lake, tmp_path, refreshes_between
):
    for number, name in enumerate("abc"):
        land(tmp_path, f"{name}.csv", f"id\n{number}\n")
        lake.refresh(ids)
    lake.table(RAW).restore(0)
    land(tmp_path, "b.csv", "id\n10\n")
    if refreshes_between:
        lake.refresh(lh.silver(lh.external("bronze.raw"), write=lh.Append())(ids.function))
    lake.refresh(ids)
    assert loaded(lake) == bag([(0, "a.csv", 1, 1), (2, "c.csv", 3, 1), (10, "b.csv", 4, 1)])
    assert bag(lake.table(ids).scan()) == bag([(0,), (1,), (2,), (10,)])


def test_consumer_carries_on_after_bronze_lost_its_history_and_some_rows(lake, tmp_path):
    land(tmp_path, "a.csv", "id\n1\n")
    lake.refresh(ids)
    for name, number in (("b", 2), ("c", 3)):
        land(tmp_path, f"{name}.csv", f"id\n{number}\n")
        lake.refresh(RAW)
    lake.table(RAW).delete(pl.col("id") == 1)
    expire_log(lake.table(RAW))
    assert "_delivery" in lake.refresh(ids)["silver.ids"].reason
    lake.table(RAW).delete(pl.col("id") == 2)
    lake.refresh(ids)
    assert rows_of(lake, ids) == [(1,), (2,), (3,)]
    assert rows_of(lake, RAW)[0][0] == 3


def test_nothing_empties_bronze(lake, tmp_path):
    land(tmp_path, "a.csv", "id\n1\n")
    lake.refresh(ids)
    with pytest.raises(lh.LakehouseError, match="Nothing empties a bronze table"):
        lake.refresh(ids, reset=[RAW])
    usurper = lh.gold(lh.external("silver.ids"), name="bronze.raw")(lambda rows: rows)
    with pytest.raises(lh.RefreshError, match="nothing empties bronze"):
        lake.refresh(usurper, reset=[usurper])


def test_file_that_is_away_during_a_replay_still_reaches_consumers_once(lake, tmp_path):
    for number in (1, 2):
        path = land(tmp_path, f"{number}.csv", f"id\n{number}\n")
        lake.refresh(ids)
    lake.table(RAW).restore(0)
    path.unlink()
    land(tmp_path, "3.csv", "id\n3\n")
    lake.refresh(ids)
    land(tmp_path, "2.csv", "id\n2\n")
    lake.refresh(ids)
    assert rows_of(lake, ids) == [(1,), (2,), (3,)]


def test_delivery_that_a_consumer_missed_reaches_it_when_a_restore_brings_it_back(lake, tmp_path):
    land(tmp_path, "1.csv", "id\n1\n")
    lake.refresh(ids)
    path = land(tmp_path, "2.csv", "id\n2\n")
    lake.refresh(RAW)
    lake.table(RAW).restore(0)
    path.unlink()
    land(tmp_path, "3.csv", "id\n3\n")
    lake.refresh(ids)
    lake.table(RAW).restore(1)
    lake.refresh(ids)
    assert bag(lake.table(RAW).scan().select("id")) == bag(lake.table(ids).scan())
    assert rows_of(lake, ids) == [(1,), (2,), (3,)]


def test_edit_of_a_consumed_bronze_row_does_not_deliver_it_again(lake, tmp_path):
    land(tmp_path, "1.csv", "id,mail\n1,a@example.com\n")
    lake.refresh(ids)
    lake.table(RAW).update(pl.lit(True), set={"mail": None})
    lake.refresh(ids)
    assert rows_of(lake, ids) == [(1,)]


def test_value_that_does_not_fit_and_a_misspelt_column_are_warned_of(lake, tmp_path):
    land(tmp_path, "a.csv", "id\n1\n")
    misspelt = lh.bronze("other", lh.Files("*.csv", schema={"di": pl.Int64}))
    assert '"di"' in lake.refresh(misspelt)["bronze.other"].warnings[0]
    land(tmp_path, "b.csv", "id\n$2\n")
    (warning,) = lake.refresh(RAW)["bronze.raw"].warnings
    assert "1 row(s)" in warning
    assert "b.csv" in warning


def test_check_warns_of_what_the_latest_load_rescued(lake, tmp_path, monkeypatch):
    monkeypatch.setattr(step, "_FILES_A_COMMIT", 1)

    def check():
        checks = lake.refresh(RAW)["bronze.raw"].checks
        assert set(checks) == set(RAW.source.checks)
        return checks["nothing_rescued"]

    assert check().passed
    land(tmp_path, "a.csv", "id\n1\nhush\n")
    land(tmp_path, "b.csv", "id\n3\n")
    found = check()
    assert (found.action, found.checked, found.failed) == ("warn", 3, 1)
    assert found.sample == ({"_file": "a.csv", "_row": "2", "_rescued": '{"id":"hush"}'},)
    assert check() == found
    land(tmp_path, "c.csv", "id\n")
    assert check() == found
    state = files_under(tmp_path / "lake/bronze/raw/_lakehouse")
    assert not any(b"hush" in path.read_bytes() for path in state)
    land(tmp_path, "d.csv", "id\n4\n")
    assert (check().checked, check().failed, check().sample) == (1, 0, ())


def test_check_lists_bad_files_for_as_long_as_they_are_skipped(lake, tmp_path):
    lenient = lh.bronze("raw", lh.Files("*.csv", skip_bad_files=True))

    def check():
        checks = lake.refresh(lenient)["bronze.raw"].checks
        assert set(checks) == set(lenient.source.checks)
        return checks["no_skipped_files"]

    land(tmp_path, "a.csv", "id,x\n1,1\n2\n")
    found = check()
    assert (found.action, found.checked, found.failed) == ("drop", 1, 1)
    assert found.sample[0]["file"] == "a.csv"
    assert found.sample[0]["cause"].startswith("line 3: ")
    assert check() == found
    land(tmp_path, "b.csv", "id,x\n3,3\n")
    assert check().sample == found.sample
    land(tmp_path, "a.csv", "id,x\n1,1\n2,2\n")
    assert check().passed


def test_skipped_bad_file_is_no_pending_work(lake, tmp_path):
    land(tmp_path, "a.csv", "id,x\n1,1\n")
    land(tmp_path, "b.csv", "id,x\n2,2\n3,3,3,3\n")
    lenient = lh.bronze("raw", lh.Files("*.csv", skip_bad_files=True))
    lake.refresh(lenient)
    plan = lake.plan(lenient)["bronze.raw"]
    assert plan.mode == "skip"
    assert "b.csv" in plan.warnings[0]
    assert lake.plan(lh.bronze("raw", lh.Files("*.csv")))["bronze.raw"].mode == "incremental"


def test_nothing_is_kept_of_a_bad_file_once_it_is_deleted(lake, tmp_path):
    raw = lh.bronze("raw", lh.Files("*.csv", skip_bad_files=True))
    bad = land(tmp_path, "a.csv", 'id,name\n1,"Ann Private"x\n')
    assert "Ann Private" in lake.refresh(raw)["bronze.raw"].warnings[0]
    bad.unlink()
    lake.refresh(raw)
    assert not any(b"Private" in it.read_bytes() for it in tmp_path.rglob("*") if it.is_file())
