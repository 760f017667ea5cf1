import itertools
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.storage.store import LocalStore
from tests.tables import land, rows_of

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "seq": pl.Int64}))


@lh.silver(RAW, write=lh.Append())
def log(raw):
    return raw.select("id", "seq")


@lh.silver(RAW, write=lh.Upsert(["id"], sequence_by="seq", delete_when=pl.col("op") == "d"))
def current(raw):
    return raw.select("id", "seq", "op")


@lh.silver(
    RAW,
    write=lh.Scd2(["id"], sequence_by="seq"),
    expect=lh.quarantine("no_delete", pl.col("op") != "d"),
)
def history(raw):
    return raw.select("id", "seq", "op")


@lh.gold(current, expect=lh.quarantine("revised", pl.col("seq") > 1))
def revised(current):
    return current.select("id", "seq")


@lh.silver(RAW, write=lh.Append(), expect=lh.quarantine("odd", pl.col("id") % 2 == 1))
def odd(raw):
    return raw.select("id", "seq")


@lh.gold(current)
def total(current):
    return current.select(pl.col("seq").sum(), pl.len())


class Killed(BaseException):
    pass


def tables(lake):
    return [rows_of(lake, table) for table in (log, current, total)]


def after_each_fault(folder, monkeypatch, fault, lands, datasets):
    """Copies of the lake, each stopped at another write of a refresh and then refreshed."""
    for step in itertools.count():
        shutil.copytree(folder / "lake", root := folder / f"lake{step}")
        copy, writes = lh.Lakehouse(root, folder / "landing"), []

        def faulty(write, step=step, writes=writes):
            def wrapper(*arguments):
                writes.append(arguments)
                if len(writes) <= step or (lands and len(writes) == step + 1):
                    write(*arguments)
                if len(writes) > step:
                    raise fault

            return wrapper

        with monkeypatch.context() as patch, suppress(Killed, lh.RefreshError):
            for name in ("write", "create", "delete"):
                patch.setattr(LocalStore, name, faulty(getattr(LocalStore, name)))
            copy.refresh(datasets, strategy="incremental")
        copy.refresh(datasets, strategy="incremental")
        yield copy
        if len(writes) <= step:
            break
    assert step > 15


@pytest.mark.parametrize(
    "fault", [OSError("No space left on device"), Killed()], ids=["error", "kill"]
)
@pytest.mark.parametrize("lands", [False, True], ids=["before", "after"])
@pytest.mark.slow
def test_fault_at_any_write_loses_and_doubles_nothing(lake, tmp_path, monkeypatch, fault, lands):
    land(tmp_path, "1.csv", "id,seq,op\n1,1,c\n2,1,c\n3,1,c\n")
    lake.refresh(log, total)
    land(tmp_path, "2.csv", "id,seq,op\n1,5,d\n2,2,u\n4,1,c\n")
    for copy in after_each_fault(tmp_path, monkeypatch, fault, lands, [log, total]):
        assert tables(copy) == [
            [(1, 1), (1, 5), (2, 1), (2, 2), (3, 1), (4, 1)],
            [(2, 2, "u"), (3, 1, "c"), (4, 1, "c")],
            [(4, 3)],
        ]


@pytest.mark.slow
def test_a_kill_after_any_write_quarantines_each_row_once(lake, tmp_path, monkeypatch):
    land(tmp_path, "1.csv", "id,seq,op\n1,1,c\n2,1,c\n9,1,d\n")
    lake.refresh(history, revised)
    land(tmp_path, "2.csv", "id,seq,op\n1,5,d\n2,2,u\n4,1,c\n")
    lake.refresh(current)
    for copy in after_each_fault(tmp_path, monkeypatch, Killed(), True, [history, revised]):
        assert rows_of(copy, history) == [
            (1, 1, "c", 1, None),
            (2, 1, "c", 1, 2),
            (2, 2, "u", 2, None),
            (4, 1, "c", 1, None),
        ]
        assert [row[0] for row in rows_of(copy, "silver.history_quarantine")] == [1, 9]
        assert rows_of(copy, revised) == [(2, 2)]
        assert rows_of(copy, "gold.revised_quarantine") == [(4, 1, ["revised"])]


def deliver_and_refresh(folder, worker):
    lake = lh.Lakehouse(folder / "lake", folder / "landing")
    for number in range(6):
        draft = land(folder, f".{worker}", f"id,seq,op\n{number},{worker},u\n")
        draft.rename(draft.with_name(f"{worker}-{number}.csv"))
        lake.refresh(log, total, odd)


@pytest.mark.slow
def test_processes_that_refresh_at_once_write_each_row_once(lake, tmp_path):
    with ProcessPoolExecutor(3, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(deliver_and_refresh, [tmp_path] * 3, range(3)))
    assert {report.mode for report in lake.refresh(log, total).values()} == {"skip"}
    assert tables(lake) == [
        sorted(itertools.product(range(6), range(3))),
        [(number, 2, "u") for number in range(6)],
        [(12, 6)],
    ]
    held = [row[:2] for row in rows_of(lake, "silver.odd_quarantine")]
    assert held == sorted(itertools.product((0, 2, 4), range(3)))
