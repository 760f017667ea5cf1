"""The metadata after crashes, races, other writers, vacuums, erasures and moves."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import count
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

import lakehouse_assets as lh
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.explorer.contents import contents
from lakehouse_assets.explorer.document import document
from lakehouse_assets.storage import clock
from lakehouse_assets.storage.store import LocalStore
from tests.iceberg.reading import (
    ON,
    assert_nothing_dangles,
    assert_same,
    by_iceberg,
    folder,
    hint,
    named_files,
    published,
)
from tests.tables import bag, files_under, land

NOW = timedelta(0)
RAW = lh.bronze("raw", lh.Files("*.csv"), iceberg=True)


def row(number):
    return pl.DataFrame({"id": [number]})


@contextmanager
def at_step(number, action, within="_iceberg/"):
    """Do something just before the given change to the disk. Gives a list that says if it was."""
    steps, reached = count(), []

    def watched(method):
        def call(store, path, *arguments):
            if path.startswith(within) and next(steps) == number:
                reached.append(path)
                action()
            return method(store, path, *arguments)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
        for name in ("write", "create", "replace_if", "delete"):
            patch.setattr(LocalStore, name, watched(getattr(LocalStore, name)))
        yield reached


def crash():
    raise KeyboardInterrupt


def test_a_crash_at_any_step_is_made_good_by_a_refresh_that_skips(lake, tmp_path):
    for step in count():
        land(tmp_path, f"{step}.csv", f"id\n{step}\n")
        with at_step(step, crash) as reached:
            lake.refresh(RAW)
        if not reached:
            break
        table = lake.table(RAW)
        assert_nothing_dangles(table)
        assert lake.refresh(RAW)["bronze.raw"].mode == "skip"
        assert_same(table)
    assert step >= 4


def test_a_failure_is_a_warning_and_the_commit_stands(lake, tmp_path):
    land(tmp_path, "0.csv", "id\n1\n")
    (blocker := tmp_path / "lake/bronze/raw/_iceberg").parent.mkdir(parents=True)
    blocker.write_text("")
    report = lake.refresh(RAW)["bronze.raw"]
    assert report.rows == 1
    assert "Iceberg metadata does not follow version 0" in report.warnings[0]
    blocker.unlink()
    assert lake.refresh(RAW)["bronze.raw"].warnings == ()
    assert_same(lake.table(RAW))


def test_another_writers_commits_are_published_by_the_next_refresh(lake, tmp_path):
    land(tmp_path, "0.csv", "id\n1\n")
    lake.refresh(RAW)
    table = lake.table(RAW)
    write_deltalake(table.uri, table.scan().collect().to_arrow(), mode="append")
    DeltaTable(table.uri).optimize.compact()
    DeltaTable(table.uri).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    assert published(table) == [0]
    assert lake.refresh(RAW)["bronze.raw"].mode == "skip"
    assert_same(table)


@pytest.mark.parametrize("damage", ["version-hint.text", "v0.metadata.json", "0-list-*"])
def test_damaged_metadata_is_written_again(lake, tmp_path, damage):
    land(tmp_path, "0.csv", "id\n1\n")
    lake.refresh(RAW)
    [path] = folder(lake.table(RAW)).glob(damage)
    path.unlink() if path.suffix == ".avro" else path.write_text("99")
    lake.refresh(RAW)
    assert_same(lake.table(RAW))


@pytest.mark.parametrize("vacuums", [False, True])
def test_a_publisher_that_is_overtaken_at_any_step_does_no_harm(lake, monkeypatch, vacuums):
    table = lake.create("t", row(0), properties=ON)
    replace, hints = LocalStore.replace, []

    def noted(store, path, data):
        hints.extend([int(data)] if path.endswith("version-hint.text") else [])
        replace(store, path, data)

    monkeypatch.setattr(LocalStore, "replace", noted)

    def overtake():
        table.overwrite(row(-table.version))
        if vacuums:
            table.vacuum(NOW, force=True)

    for step in count():
        with at_step(step, overtake) as reached:
            table.append(row(step))
        assert_same(table)
        assert_nothing_dangles(table)
        if not reached:
            break
    assert len(hints) > step >= 4
    assert hints == sorted(hints)


def test_a_publisher_that_is_overtaken_by_a_switch_off_leaves_nothing(lake):
    switch = "ALTER TABLE t SET TBLPROPERTIES ('lakehouse.iceberg' = {})".format
    table = lake.create("t", row(0))
    for step in range(4):
        lake.sql(switch(True))
        with at_step(step, lambda: lake.sql(switch(False))) as reached:
            table.append(row(step))
        assert reached
        assert files_under(folder(table)) == []


def test_writers_and_a_vacuum_at_once_end_at_the_latest_version(lake):
    table = lake.create("t", row(0), properties=ON)
    with ThreadPoolExecutor(4) as pool:
        jobs = [
            pool.submit(table.append, row(n))
            if n % 4
            else pool.submit(table.vacuum, NOW, force=True)
            for n in range(1, 16)
        ]
    for job in jobs:
        job.result()
    assert by_iceberg(table).height == 13
    assert_same(table)
    assert_nothing_dangles(table)


def test_vacuum_keeps_the_versions_within_the_retention_and_exactly_their_manifests(lake):
    day = 0
    with clock.using(lambda: 1_700_000_000 + day * 86_400):
        table = lake.create("t", row(0), properties=ON)
        for day in (1, 2, 10, 11):
            table.overwrite(row(day))
        (draft := folder(table) / f".v1.metadata.json.{'0' * 32}.tmp").write_text("")
        (folder(table) / "3-list-stray.avro").write_text("")
        before = set(files_under(table.uri))
        foreseen = table.vacuum(dry_run=True)
        assert table.vacuum() == foreseen
    assert len(before - set(files_under(table.uri))) == len(foreseen)
    assert published(table) == [2, 3, 4]
    assert set(folder(table).glob("*.avro")) == {
        p for p in named_files(table) if p.suffix == ".avro"
    }
    assert [by_iceberg(table, version=it).item() for it in (2, 3, 4)] == [2, 10, 11]
    os.utime(draft, (0, 0))
    table.vacuum(NOW, force=True)
    assert not draft.exists()


def test_a_vacuum_that_crashes_at_any_step_behind_lagging_metadata_leaves_nothing_dangling(lake):
    for step in count():
        table = lake.create(f"t{step}", row(0), properties=ON)
        with at_step(0, crash):
            table.overwrite(row(1))
        assert hint(table) == 0
        with at_step(step, crash, within="") as reached:
            table.vacuum(NOW, force=True)
        assert_nothing_dangles(table)
        assert bag(by_iceberg(table)) == bag(row(hint(table)))
        if not reached:
            break
    assert published(table) == [1]
    assert step >= 9


def test_erasure_leaves_no_value_in_any_iceberg_file(lake, tmp_path):
    @lh.silver(RAW, write=lh.Append(), partition_by="who", iceberg=True)
    def visits(raw):
        return raw.select("id", "who")

    def traces():
        files = tmp_path.glob("lake/*/*/_iceberg/metadata/*")
        return {path.parents[2].name for path in files if b"zz-secret" in path.read_bytes()}

    for number, text in enumerate(["1,a\n2,zz-secret", "3,b"]):
        land(tmp_path, f"{number}.csv", f"id,who\n{text}\n")
        lake.refresh(visits)
    assert traces() == {"raw", "visits"}
    assert lake.erase(visits, where=pl.col("who") == "zz-secret").warnings == []
    assert traces() == set()
    assert_same(lake.table(RAW))
    assert bag(by_iceberg(lake.table(visits))) == bag([("1", "a"), ("3", "b")])


def test_a_copied_root_gets_metadata_of_its_own_at_the_next_refresh(lake, tmp_path):
    for number in range(2):
        land(tmp_path, f"{number}.csv", "id\n1\n")
        lake.refresh(RAW)
    shutil.copytree(tmp_path / "lake", tmp_path / "copy")
    original = named_files(lake.table(RAW))
    copy = lh.Lakehouse(tmp_path / "copy", tmp_path / "landing")
    assert copy.refresh(RAW)["bronze.raw"].mode == "skip"
    assert all(path.is_relative_to(tmp_path / "copy") for path in named_files(copy.table(RAW)))
    assert all(path.exists() for path in original)
    shutil.rmtree(tmp_path / "lake")
    assert_same(copy.table(RAW))


def test_the_explorer_shows_the_table_and_drop_table_takes_its_metadata(lake, tmp_path):
    lake.sql("CREATE TABLE t TBLPROPERTIES ('lakehouse.iceberg' = true) AS SELECT 1L AS id")
    table = lake.table("t")
    table.overwrite(row(2))
    before = files_under(tmp_path)
    shown = contents(Catalog(str(tmp_path / "lake"), None))
    assert [it["name"] for it in shown["tables"]] == ["default.t"]
    assert '"fault"' not in document(shown)
    roles = {role for path, _, role in shown["tables"][0]["vacuums"][1]["files"] if "_ice" in path}
    assert roles == {"Iceberg metadata"}
    assert files_under(tmp_path) == before
    lake.sql("DROP TABLE t")
    assert files_under(tmp_path) == []


def test_commit_that_takes_the_number_of_one_given_up_is_published(lake):
    table = lake.create("t", row(0), properties=ON)
    table.append(row(1))
    Path(table.uri, "_delta_log", f"{1:020}.json").unlink()
    assert table.append(row(2)) == 1
    assert sorted(by_iceberg(table)["id"]) == [0, 2]
    assert_nothing_dangles(table)
