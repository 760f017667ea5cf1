"""Another writer's table whose files are missing, damaged or unusual."""

import uuid

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

import lakehouse_assets as lh
from tests.delta.log.foreign_logs import commit_path, with_change_files_alone, with_inline_vector
from tests.tables import by_delta_rs

THEIRS = lh.external("theirs")
COPY = lh.gold(THEIRS, name="copy")(lambda rows: rows)
TRAIL = lh.silver(THEIRS, name="trail", write=lh.Append())(lambda rows: rows)
READS = [
    lambda lake: lake.table("theirs").scan().collect(),
    lambda lake: lake.table("theirs").changes(0).collect(),
    lambda lake: lake.sql("SELECT * FROM theirs"),
    lambda lake: lake.refresh(COPY),
    lambda lake: lake.refresh(TRAIL),
    lambda lake: lake.table("theirs").delete(pl.col("id") == 150),
    lambda lake: lake.table("theirs").upsert(pl.DataFrame({"id": [150], "v": ["x"]}), "id"),
    lambda lake: lake.table("theirs").optimize(),
]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "lake/default/theirs"


@pytest.fixture
def second_file(folder):
    """The second of three data files, which has the ids 100 to 199."""
    files = []
    for start in (0, 100, 200):
        rows = {"id": range(start, start + 100), "v": [uuid.uuid4().hex for _ in range(100)]}
        write_deltalake(folder, pl.DataFrame(rows), mode="append")
        files += set(folder.glob("*.parquet")) - set(files)
    return files[1]


def garble(file):
    content = bytearray(file.read_bytes())
    content[4:200] = b"\xff" * 196
    file.write_bytes(content)


DAMAGE = {"gone": lambda it: it.unlink(), "empty": lambda it: it.write_bytes(b""), "torn": garble}


@pytest.mark.parametrize("was_read", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_every_read_names_the_table_and_its_bad_data_file(lake, second_file, damage, was_read):
    if was_read:
        READS[0](lake)
    DAMAGE[damage](second_file)

    for read in READS:
        with pytest.raises(lh.LakehouseError, match=rf"default\.theirs: .*{second_file.name}"):
            read(lake)
    assert lake.table("theirs").version == 2


def test_view_goes_on_once_the_missing_file_is_given_up(lake, folder, second_file):
    lake.refresh(COPY)
    second_file.unlink()
    with pytest.raises(lh.LakehouseError, match=r"is missing.*DeltaTable\.repair\(\)"):
        lake.refresh(COPY, strategy="rebuild", reset=[COPY])

    DeltaTable(folder).repair()
    lake.refresh(COPY)

    assert sorted(by_delta_rs(lake.table(COPY))["id"]) == [*range(100), *range(200, 300)]


def test_users_own_mistake_in_a_scan_stays_polars_error(lake, second_file):
    with pytest.raises(pl.exceptions.InvalidOperationError):
        lake.table("theirs").scan().filter(pl.col("v").cast(pl.Int64) > 0).collect()


@pytest.mark.parametrize("version", [0, 1])
def test_gap_in_the_log_is_named(lake, folder, second_file, version):
    (commit := commit_path(folder, version)).unlink()

    for read in READS:
        with pytest.raises(lh.LakehouseError, match=rf"default\.theirs: .*{commit.name}.*backup"):
            read(lake)


def test_torn_checkpoint_is_passed_over_or_named(lake, tmp_path, folder, second_file):
    DeltaTable(folder).create_checkpoint()
    [checkpoint] = folder.glob("_delta_log/*.checkpoint.parquet")
    garble(checkpoint)
    assert READS[0](lake).height == 300

    commit_path(folder, 0).unlink()
    with pytest.raises(lh.LakehouseError, match=f"{checkpoint.name} is damaged"):
        lake.table(folder.rename(tmp_path / "never_read")).scan()


@pytest.mark.parametrize("padding", ["zeros", "#"])
@pytest.mark.parametrize("dead", [[3], [0, 7], [1, 2, 299]])
def test_inline_vector_is_read_with_either_padding(lake, folder, dead, padding):
    with_inline_vector(folder, 300, dead, padding)

    live = sorted(lake.table("theirs").scan().collect()["id"])

    assert live == sorted(set(range(300)) - set(dead))
    if padding == "#":
        assert live == sorted(by_delta_rs(lake.table("theirs"))["id"])


def test_commit_with_change_files_alone_is_in_the_feed_and_changes_no_row(lake, folder):
    @lh.gold(lh.changes(THEIRS), write=lh.Append())
    def audit(feed):
        return feed.select("id", kind="_change_type")

    with_change_files_alone(folder)
    lake.refresh(COPY, TRAIL, audit)

    feed = [(1, "insert"), (1, "update_postimage"), (1, "update_preimage"), (2, "insert")]
    assert sorted(READS[1](lake).select("id", "_change_type").rows()) == feed
    assert sorted(by_delta_rs(lake.table(audit)).rows()) == feed
    for table in (COPY, TRAIL):
        assert sorted(by_delta_rs(lake.table(table))["id"]) == [1, 2]
    lake.verify(COPY, TRAIL, audit)
