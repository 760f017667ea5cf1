"""Making a branch beside kills, other makers, refreshes and vacuums."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partialmethod
from itertools import count

import polars as pl
import pytest

from lakehouse_assets.delta.branching import branches, pinning
from lakehouse_assets.delta.operations import restoring
from lakehouse_assets.delta.state import claims
from lakehouse_assets.erasure import procedure
from lakehouse_assets.errors import ConflictError
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.store import LocalStore
from tests.branches.pipeline import contents, deliver, modes, row
from tests.tables import files_under, rows_of

IDS = pl.DataFrame({"id": [1, 2, 3]})


class Killed(BaseException):
    pass


def kill_at(patch, number):
    """From this write on, nothing more reaches the disk: no clean-up either."""
    writes = count()

    def dying(store, real, *arguments):
        if next(writes) >= number:
            raise Killed
        return real(store, *arguments)

    for name in ("write", "replace", "delete"):
        patch.setattr(LocalStore, name, partialmethod(dying, getattr(LocalStore, name)))


def before(patch, owner, name, interlude, call=0):
    real, calls = getattr(owner, name), count()

    def delayed(*arguments):
        if next(calls) == call:
            interlude()
        return real(*arguments)

    patch.setattr(owner, name, delayed)


def vacuum(table):
    return table.vacuum(timedelta(0), force=True)


def test_a_killed_maker_or_drop_leaves_a_whole_branch_or_none(lake, tmp_path):
    for name in ("s.a", "s.b"):
        lake.create(name, IDS).append(IDS)
    for work in (lake.branch, lake.drop_branch):
        for number in range(30):
            with pytest.MonkeyPatch.context() as patch:
                kill_at(patch, number)
                try:
                    work("x")
                    break
                except Killed:
                    pass
            assert lake.branches() in ([], ["x"])
            assert [len(rows_of(lake.branch("x"), it)) for it in ("s.a", "s.b")] == [6, 6]
            lake.drop_branch("x")
            if work == lake.drop_branch:
                lake.branch("x")
        assert 2 <= number < 29
    assert files_under(tmp_path / "lake/_branches") == []


def test_a_killed_maker_holds_a_vacuum_only_for_a_while(lake, caplog):
    table = lake.create("s.t", IDS)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        kill_at(patch, 1)
        lake.branch("x")
    table.overwrite(IDS * 2)
    assert vacuum(table) == []
    assert 'The branch "x" is being made' in caplog.text
    with clock.using(lambda: time.time() + 3600):
        assert len(vacuum(table)) == 1


def test_a_restore_to_before_the_branch_and_the_originals_vacuum_see_each_other(lake, monkeypatch):
    table = lake.create("s.t", IDS)
    table.overwrite(IDS * 2)
    branch = lake.branch("x")
    with claims.vacuuming(table._log, 1), pytest.raises(ConflictError, match="a vacuum is"):
        branch.table("s.t").restore(0)
    restore = restoring.restore

    def after_a_vacuum(*arguments, **options):
        vacuum(table)
        restore(*arguments, **options)

    monkeypatch.setattr(restoring, "restore", after_a_vacuum)
    branch.table("s.t").restore(0)
    assert rows_of(branch, "s.t") == IDS.rows()


def test_makers_of_one_name_get_one_branch(lake, tmp_path):
    lake.create("s.t", IDS)
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lake.branch, ["x"] * 4))
    assert len({it.table("s.t").uri for it in made}) == 1
    assert len(list((tmp_path / "lake/_branches").iterdir())) == 3


def test_a_vacuum_in_the_midst_takes_nothing_that_the_branch_needs(lake, monkeypatch):
    table = lake.create("s.t", IDS)
    before(monkeypatch, branches, "_fill", lambda: (table.overwrite(IDS * 2), vacuum(table)))
    assert rows_of(lake.branch("x"), "s.t") == IDS.rows()


@pytest.mark.slow
@pytest.mark.parametrize("tables_read", [1, 5])
def test_a_refresh_in_the_midst_gives_tables_that_stood_together(
    lake, built, tmp_path, monkeypatch, tables_read
):
    def refresh():
        deliver(tmp_path, "3", [row(2, 3, 90), row(51, 3, -4)])
        lake.refresh(built.all)

    before(monkeypatch, pinning, "find_snapshot", refresh, call=tables_read)
    branch = lake.branch("x")
    assert "rebuild" not in modes(branch.refresh(built.all)).values()
    assert contents(branch, built) == contents(lake, built)
    assert len(rows_of(branch, "silver.orders_quarantine")) == 2


@pytest.mark.slow
def test_no_branch_is_made_in_the_midst_of_an_erasure(lake, built, monkeypatch, tmp_path):
    def branch():
        with pytest.raises(ConflictError, match="an erasure of it is unfinished"):
            lake.branch("x")
        raise Killed

    before(monkeypatch, procedure, "_take_out", branch)
    with pytest.raises(Killed):
        lake.erase(built.all, where=pl.col("id") == 7)
    assert files_under(tmp_path / "lake/_branches") == []
