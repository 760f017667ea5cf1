"""A reset needs force exactly where it would lose rows for good."""

import json
import shutil
import tarfile
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.compatibility import pipeline as stored
from tests.guards.pipeline import WRITES, items, raw, revised, table
from tests.tables import by_delta_rs, expire_log, rows_of, vacuum_all

ID = pl.col("id")
slow = pytest.mark.slow


def ids(lake, dataset):
    return sorted(by_delta_rs(lake.table(dataset))["id"])


def as_first_released(lake, dataset):
    """That release noted nothing with a cursor."""
    for path in Path(lake.table(dataset).uri, "_lakehouse/state").glob("*.json"):
        state = json.loads(path.read_text())
        del state["content"]["input"]["retained"]
        path.write_text(json.dumps(state))


@pytest.mark.parametrize("write", WRITES)
def test_a_reset_after_bronze_was_trimmed_is_refused_until_forced(lake, deliver, refused, write):
    taken = table("t", raw, write)
    deliver([(1, 1), (2, 1)], taken)
    lake.table(raw).delete(ID == 2)

    message = refused(lake.refresh, taken, reset=taken)

    assert "1 row(s) that it took in have left bronze.raw" in message
    assert "--reset silver.t --force" in message
    assert lake.plan(taken, reset=taken)["silver.t"].reason == message
    assert lake.plan(taken, reset=taken, force=True)["silver.t"].mode == "rebuild"
    assert "by force" in lake.refresh(taken, reset=taken, force=True)["silver.t"].reason
    assert ids(lake, taken) == [1]
    assert lake.refresh(taken, reset=taken)["silver.t"].mode == "rebuild"


@slow
@pytest.mark.parametrize("is_old", [False, True], ids=["new", "format 1"])
@pytest.mark.parametrize("is_expired", [False, True], ids=["logged", "expired"])
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("gone", [None, 2, 3], ids=["nothing", "a row", "a file"])
def test_a_trim_is_known_however_old_and_none_is_imagined(
    lake, deliver, refused, gone, write, is_expired, is_old
):
    taken = table("t", raw, write)
    deliver([(1, 1), (2, 1)], taken)
    deliver([(3, 1)], taken)
    if gone:
        lake.table(raw).delete(gone == ID)
    deliver([(4, 1), (1, 2)], taken)
    if is_old:
        as_first_released(lake, taken)
    if is_expired:
        expire_log(lake.table(raw))
    deliver([(5, 1)], taken)
    wider = table("t", raw, write, lambda rows: rows.select("id", "n", more=pl.lit(1)))

    if gone:
        assert "force" in refused(lake.refresh, wider, reset=wider)
    else:
        assert lake.refresh(wider, reset=wider)["silver.t"].mode == "rebuild"


@slow
def test_a_gap_in_a_file_shows_an_old_trim_that_left_every_key(lake, deliver, refused):
    deliver([(1, 1), (1, 2), (2, 1)], items)
    lake.table(raw).delete(pl.col("n") == 2)
    lake.refresh(items)
    as_first_released(lake, items)
    expire_log(lake.table(raw))

    assert "1 of the table's rows" in refused(lake.refresh, items, reset=items)


@slow
def test_what_the_first_release_stored_is_reset_without_force_but_for_its_cut_feed(lake, tmp_path):
    with tarfile.open(Path(stored.__file__).parent / "lakehouses/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    tables = [stored.orders, stored.history, stored.events, stored.customers, stored.audit]

    planned = lake.plan(tables, reset=tables)

    assert [planned[each.name].mode for each in tables] == [*["rebuild"] * 4, "failed"]
    assert "earliest changes of silver.orders" in planned["gold.audit"].reason


def test_an_ordinary_reset_of_a_chain_needs_no_force(lake, deliver):
    deliver([(1, 1), (2, 1)], table("log", items, "append"))
    expire_log(lake.table(raw))
    changed = table("items", raw, "upsert", revised)
    log = table("log", changed, "append")

    lake.refresh(log, reset=[changed, log])

    assert rows_of(lake, log) == [(1, 10)]


@slow
@pytest.mark.parametrize("how", ["forced", "with new rows"])
def test_a_reset_that_loses_rows_does_not_excuse_the_next_table(lake, deliver, how):
    log = table("log", items, "append")
    deliver([(1, 1), (2, 1)], log)
    if how == "forced":
        lake.table(raw).delete(ID == 2)
    else:
        deliver([(2, 5)])
    lake.refresh(items, reset=items, force=how == "forced")

    with pytest.raises(lh.RefreshError, match="force"):
        lake.refresh(log, reset=log)
    assert rows_of(lake, log) == [(1, 1), (2, 1)]


@slow
def test_rows_that_it_never_took_in_or_that_were_erased_need_no_force(lake, deliver):
    log = table("log", items, "append")
    deliver([(1, 1), (2, 1), (3, 1)], log)
    deliver([(4, 1)], raw)
    lake.table(raw).delete(ID == 4)
    lake.erase(log, where=ID == 3)
    changed = table("items", raw, "upsert", revised)

    lake.refresh(log := table("log", changed, "append"), reset=[changed, log])

    assert rows_of(lake, log) == [(1, 10)]


@slow
def test_an_erasure_does_not_hide_an_earlier_trim(lake, deliver, refused):
    deliver([(1, 1), (2, 1), (3, 1)], items)
    lake.table(raw).delete(ID == 2)
    lake.erase(items, where=ID == 3)

    assert "1 row(s)" in refused(lake.refresh, items, reset=items)


@slow
@pytest.mark.parametrize("is_landed", [True, False])
@pytest.mark.parametrize("how", ["restored", "recreated", "renamed"])
def test_bronze_that_was_loaded_again_must_have_every_file(lake, tmp_path, deliver, how, is_landed):
    deliver([(1, 1)], log := table("log", raw, "append"))
    deliver([(2, 1)], log)
    deliver([(3, 1), (4, 1)])
    if not is_landed:
        (tmp_path / "landing/001.csv").unlink()
    if how == "restored":
        lake.table(raw).restore(0)
    else:
        lake.sql("DROP TABLE bronze.raw FORCE")
    if how == "renamed":
        log = table("log", lh.bronze("again", raw.source), "append")

    assert lake.plan(log, reset=log)["silver.log"].mode == "rebuild"
    if is_landed:
        lake.refresh(log, reset=log)
    else:
        with pytest.raises(lh.RefreshError, match="force"):
            lake.refresh(log, reset=log)
    assert ids(lake, log) == ([1, 2, 3, 4] if is_landed else [1, 2])


@slow
@pytest.mark.parametrize("is_old", [False, True], ids=["new", "format 1"])
@pytest.mark.parametrize("write", WRITES)
def test_what_an_upserted_input_overwrote_is_lost_to_all_but_an_upsert(
    lake, deliver, refused, write, is_old
):
    below = table("below", items, write)
    deliver([(1, 1)], below)
    deliver([(1, 2), (2, 1)], below if write == "upsert" else items)
    if is_old:
        as_first_released(lake, below)
    expire_log(lake.table(items))

    if write == "upsert":
        below = table("below", items, write, lambda rows: rows.select("id", n=-pl.col("n")))
        lake.refresh(below, reset=below)
        assert rows_of(lake, below) == [(1, -2), (2, -1)]
    else:
        assert "1 of the table's rows" in refused(lake.refresh, below, reset=below)


@slow
def test_a_quarantined_row_that_the_input_overwrote_needs_force(lake, deliver, refused):
    below = table("below", items, "upsert", expect=lh.quarantine("some", pl.col("n") > 0))
    deliver([(1, -1)], below)
    deliver([(1, 2)], below)

    assert "silver.below_quarantine" in refused(lake.refresh, below, reset=below)


def test_a_feed_can_be_taken_again_until_its_start_is_vacuumed(lake, deliver, refused):
    audit = table("audit", lh.changes(items), "append")
    deliver([(1, 1)], audit)
    deliver([(1, 2)], audit)
    lake.refresh(audit, reset=audit)
    assert rows_of(lake, audit) == [(1, 1), (1, 1), (1, 2)]

    lake.table(items).vacuum(timedelta(0), force=True)

    assert "earliest changes of silver.items" in refused(lake.refresh, audit, reset=audit)


@slow
def test_a_mirror_of_a_vacuumed_feed_is_reset_without_force(lake, deliver):
    mirror = table("mirror", lh.changes(items), "upsert")
    deliver([(1, 1)], mirror)
    deliver([(1, 2)], mirror)
    vacuum_all(lake.table(items))

    lake.refresh(mirror, reset=mirror)

    assert rows_of(lake, mirror) == [(1, 2)]


@slow
def test_a_table_whose_state_is_missing_is_judged_by_its_rows(lake, deliver, refused):
    deliver([(1, 1), (2, 1)], items)
    shutil.rmtree(state := Path(lake.table(items).uri, "_lakehouse/state"))
    lake.refresh(items, reset=items)
    shutil.rmtree(state)
    lake.table(raw).delete(ID == 2)

    assert "A reset also needs force" in refused(lake.refresh, items)
    assert "force" in refused(lake.refresh, items, reset=items)


def test_removing_write_makes_a_view_only_if_nothing_is_lost(lake, deliver, refused):
    deliver([(1, 1), (2, 1)], items, table("other", raw, "upsert"))
    assert lake.refresh(table("other", raw))["silver.other"].mode == "rebuild"
    lake.table(raw).delete(ID == 2)
    view = table("items", raw)

    assert "built with write=" in refused(lake.refresh, view)
    assert "force" in refused(lake.refresh, view, force=True)
    lake.refresh(view, reset=view, force=True)
    assert ids(lake, view) == [1]


@pytest.mark.parametrize("write", [None, "append"])
def test_a_dataset_does_not_replace_a_table_that_no_refresh_wrote(lake, deliver, refused, write):
    deliver([(1, 1)], raw)
    lake.create("silver.t", pl.DataFrame({"theirs": [7]}))
    ours = table("t", raw, write)

    assert "force=True" in refused(lake.refresh, ours)
    assert "force=True" in refused(lake.refresh, ours, reset=ours)
    lake.refresh(ours, reset=ours, force=True)
    assert rows_of(lake, ours) == [(1, 1)]


@pytest.mark.parametrize("write", [None, "append"])
def test_a_plan_goes_by_the_columns_that_the_run_will_give(lake, deliver, write):
    deliver([(1, 1)], table("below", items, write))
    wider = table("items", raw, "upsert", lambda rows: rows.select("id", "n", more="n"))
    below = table("below", wider, write, lambda rows: rows.select("id", n=pl.col("more") + 1))
    wrong = table("wrong", wider, write, lambda rows: rows.select("typo"))

    planned = lake.plan(below, wrong, reset=[wider, below])
    done = lake.refresh(below, reset=[wider, below])

    assert planned.pop("silver.wrong").mode == "failed"
    assert {k: v.mode for k, v in planned.items()} == {k: v.mode for k, v in done.items()}
    assert rows_of(lake, below) == [(1, 2)]
