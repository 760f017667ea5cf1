import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import CommitFailedError

import lakehouse_assets as lh
from lakehouse_assets.delta.transaction.transaction import Transaction
from tests.tables import bag, by_delta_rs, expire_log, replayed, rows_of

VECTORS = {"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": "true"}
ROWS = pl.DataFrame({"part": ["a", "a", "b"], "id": [1, 2, 3], "value": [0, 0, 0]})


@pytest.fixture
def meanwhile(monkeypatch):
    """Run something once, between the next write's reading and its commit."""
    commit = Transaction.commit

    def arrange(other):
        def interleaved(*arguments):
            monkeypatch.setattr(Transaction, "commit", commit)
            other()
            return commit(*arguments)

        monkeypatch.setattr(Transaction, "commit", interleaved)

    return arrange


def in_four_processes(work, root):
    with ProcessPoolExecutor(4, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(work, [root] * 4, range(4)))


def append_25(root, worker):
    table = lh.Lakehouse(root).table("t")
    return [table.append(pl.DataFrame({"worker": [worker], "n": [n]})) for n in range(25)]


def upsert_overlapping(root, worker):
    table, chance, landed = lh.Lakehouse(root).table("t"), random.Random(worker), []
    while len(landed) < 10:
        rows = pl.DataFrame({"id": chance.sample(range(30), 6), "by": f"{worker}.{len(landed)}"})
        try:
            landed.append((table.upsert(rows, keys=["id"]), rows.rows()))
        except lh.ConflictError:
            continue
    return landed


@pytest.mark.slow
def test_100_appends_from_4_processes_all_land(lake, tmp_path):
    table = lake.create("t", {"worker": pl.Int64, "n": pl.Int64})
    versions = in_four_processes(append_25, tmp_path / "lake")
    assert sorted(version for each in versions for version in each) == list(range(1, 101))
    assert bag(by_delta_rs(table)) == bag((worker, n) for worker in range(4) for n in range(25))
    assert table.history()["timestamp"].diff().max().total_seconds() < 0


@pytest.mark.parametrize("properties", [VECTORS, {}], ids=["vectors", "plain"])
@pytest.mark.slow
def test_overlapping_upserts_from_4_processes_double_and_lose_no_key(lake, tmp_path, properties):
    table = lake.create("t", {"id": pl.Int64, "by": pl.String}, properties=properties)
    commits = sorted(
        c for each in in_four_processes(upsert_overlapping, tmp_path / "lake") for c in each
    )
    expected = bag(dict(row for _, rows in commits for row in rows).items())
    assert bag(by_delta_rs(table)) == replayed(table.changes(0), ["id", "by"]) == expected
    assert table.version == 40


OTHER_WRITERS = {
    "ours": lambda table, n: table.update(pl.col("id") == n, set={"value": 7}),
    "delta-rs": lambda table, n: DeltaTable(table.uri).update(
        {"value": "7"}, predicate=f"id = {n}"
    ),
}


@pytest.mark.parametrize("other", OTHER_WRITERS.values(), ids=OTHER_WRITERS)
@pytest.mark.parametrize("properties", [VECTORS, {}], ids=["vectors", "plain"])
class TestTwoWriters:
    @pytest.mark.parametrize("row", [2, 3], ids=["same file", "other partition"])
    def test_both_succeed_on_different_rows(self, lake, meanwhile, other, properties, row):
        table = lake.create("t", ROWS, partition_by=["part"], properties=properties)
        meanwhile(lambda: other(table, row))
        assert table.delete(pl.col("id") == 1) == 2
        assert rows_of(lake, "t") == [("a", 2, 7 * (row == 2)), ("b", 3, 7 * (row == 3))]

    def test_writer_whose_row_changed_is_told_which_commit(
        self, lake, meanwhile, other, properties
    ):
        table = lake.create("t", ROWS, properties=properties)
        meanwhile(lambda: other(table, 1))
        with pytest.raises(lh.ConflictError, match=r"version 1 \(UPDATE\).*changed rows"):
            table.delete(pl.col("id") == 1)
        assert rows_of(lake, "t")[0] == ("a", 1, 7)


@pytest.mark.parametrize(
    "write",
    [
        lambda table, rows: table.upsert(rows, keys=["id"]),
        lambda table, rows: table.overwrite(rows),
    ],
    ids=["upsert", "overwrite"],
)
def test_append_of_rows_that_a_write_would_have_read_is_a_conflict(lake, meanwhile, write):
    table, new = lake.create("t", ROWS), ROWS.head(1).with_columns(id=pl.lit(9, pl.Int64))
    meanwhile(lambda: write_deltalake(table.uri, new, mode="append"))
    with pytest.raises(lh.ConflictError, match=r"version 1 \(WRITE\)"):
        write(table, new)
    assert bag(table.scan()) == bag(pl.concat([ROWS, new]))


def test_stale_delta_rs_writer_conflicts_with_our_vector(lake):
    table = lake.create("t", ROWS, properties=VECTORS)
    stale = DeltaTable(table.uri)
    table.delete(pl.col("id") == 1)
    with pytest.raises(CommitFailedError):
        stale.update({"value": "7"})
    assert rows_of(lake, "t") == [("a", 2, 0), ("b", 3, 0)]


def test_write_beside_a_compaction_succeeds(lake, meanwhile):
    table = lake.create("t", ROWS.head(2), properties=VECTORS)
    table.append(ROWS.tail(1))
    meanwhile(lambda: DeltaTable(table.uri).optimize.compact())
    table.delete(pl.col("id") == 1)
    assert bag(by_delta_rs(table)) == bag(ROWS.tail(2))


def test_append_obeys_a_constraint_that_was_added_meanwhile(lake, meanwhile):
    table = lake.create("t", ROWS)
    meanwhile(lambda: DeltaTable(table.uri).alter.add_constraint({"small": "value < 5"}))
    with pytest.raises(lh.LakehouseError, match="breaks the constraint"):
        table.append(ROWS.with_columns(value=9))


def test_same_idempotency_key_from_two_writers_lands_once(lake, meanwhile):
    table = lake.create("t", ROWS.clear())
    meanwhile(lambda: table.append(ROWS, idempotency_key=("job", 1)))
    assert table.append(ROWS, idempotency_key=("job", 1)) == 1
    assert bag(table.scan()) == bag(ROWS)


def test_commit_is_not_put_into_a_gap_that_log_clean_up_left(lake, meanwhile):
    table = lake.create("t", ROWS.clear())

    def overtake():
        table.append(ROWS.slice(0, 1))
        table.append(ROWS.slice(1, 1))
        expire_log(table)

    meanwhile(overtake)
    assert table.append(ROWS.slice(2, 1)) == 3
    assert bag(by_delta_rs(table)) == bag(ROWS)
