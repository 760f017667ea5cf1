import random
import shutil

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

import lakehouse_assets as lh
from tests.tables import bag, expire_log, land, rows_of

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "seq": pl.Int64}))
SOURCE = lh.external("source.events")
IS_DELETE = pl.col("value") == "gone"


def events(rows):
    return rows.select("id", "seq", "value")


def frame(*rows):
    return pl.DataFrame(rows, {"id": pl.Int64, "seq": pl.Int64, "value": pl.String}, orient="row")


def deliver(folder, *rows):
    number = len(list(folder.glob("landing/*")))
    land(folder, f"{number:03}.csv", frame(*rows).write_csv())


def upserted(source=RAW, function=events, **options):
    return lh.silver(source, name="t", write=lh.Upsert(["id"], **options))(function)


def appended(source=SOURCE, function=events):
    return lh.silver(source, name="t", write=lh.Append())(function)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sequence", ["kept", "excluded", None])
def test_upsert_equals_a_replay_however_events_are_split(lake, tmp_path, seed, sequence):
    chance, latest = random.Random(seed), {}
    exclude = ["seq"] if sequence == "excluded" else []
    table = upserted(sequence_by=sequence and "seq", delete_when=IS_DELETE, exclude=exclude)
    for step in range(14):
        rows = [
            (
                chance.randrange(8),
                chance.randrange(step + 2),
                chance.choice(["gone", "a", "b", "c"]),
            )
            for _ in range(chance.randint(1, 6))
        ]
        deliver(tmp_path, *rows)
        for row in rows:
            if not sequence or row[1] >= latest.get(row[0], row)[1]:
                latest[row[0]] = row
        if chance.random() < 0.6:
            lake.refresh(table)
            expected = frame(*latest.values()).remove(IS_DELETE).drop(exclude)
            assert bag(lake.table(table).scan()) == bag(expected)


def test_late_update_does_not_revive_a_deleted_key_once_the_log_has_expired(lake, tmp_path):
    table = upserted(sequence_by="seq", delete_when=IS_DELETE)
    deliver(tmp_path, (1, 1, "a"), (2, 1, "a"))
    lake.refresh(table)
    deliver(tmp_path, (1, 5, "gone"))
    lake.refresh(table)
    expire_log(lake.table(table))
    deliver(tmp_path, (1, 4, "late"))
    report = lake.refresh(table)["silver.t"]
    assert (report.mode, report.rows_added) == ("incremental", 0)
    assert rows_of(lake, table) == [(2, 1, "a")]


@pytest.mark.parametrize(
    "reorder",
    [
        lambda raw, names: raw.sort("value", descending=True),
        lambda raw, names: names.join(raw.select(pl.all().exclude("_row")), on="value"),
        lambda raw, names: raw.join(names.group_by("value").len(), on="value", how="left"),
        lambda raw, names: pl.concat([raw.filter(value="z"), raw.remove(value="z")]),
        lambda raw, names: raw.filter(pl.col("value").is_in(names.collect()["value"].implode())),
        lambda raw, names: raw.rename({"value": "v"}).unpivot("v", index=["id", "seq"]),
    ],
)
def test_last_to_arrive_wins_whatever_the_function_does(lake, tmp_path, reorder):
    lake.create("source.names", pl.DataFrame({"value": ["z", "m", "a"]}))
    declare = lh.silver(RAW, lh.external("source.names"), name="t", write=lh.Upsert(["id"]))
    deliver(tmp_path, (1, 0, "a"), (2, 0, "a"), (2, 0, "z"))
    deliver(tmp_path, (1, 0, "z"), (1, 0, "m"))
    lake.refresh(declare(lambda raw, names: events(reorder(raw, names))))
    assert rows_of(lake, "silver.t") == [(1, 0, "m"), (2, 0, "z")]


def test_commit_order_decides_for_other_inputs_even_after_a_compaction(lake):
    source, table = lake.create(SOURCE.name, frame((1, 0, "z"))), upserted(SOURCE)
    source.append(frame((1, 0, "a")))
    DeltaTable(source.uri).optimize.z_order(["value"])
    lake.refresh(table)
    assert rows_of(lake, table) == [(1, 0, "a")]
    source.append(frame((1, 0, "y")))
    source.append(frame((1, 0, "b")))
    lake.refresh(table)
    assert rows_of(lake, table) == [(1, 0, "b")]


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: rows.unique("id"),
        lambda rows: rows.group_by("id").len(),
        lambda rows: rows.with_columns(pl.col("seq").max().over("id")),
        lambda rows: rows.with_row_index(),
        lambda rows: rows.head(1),
        lambda rows: rows.join(rows, on="id"),
        lambda rows: pl.LazyFrame({"id": [1]}).join(rows, on="id", how="left"),
        lambda rows: rows.collect().unique(),
        lambda rows: pl.concat([rows.select("id"), rows.select("seq").reverse()], how="horizontal"),
    ],
)
def test_function_that_looks_across_rows_is_refused_with_advice(lake, function):
    lake.create(SOURCE.name, frame((1, 0, "a")))
    with pytest.raises(lh.RefreshError, match=r"silver\.t: .*make it a view"):
        lake.refresh(appended(function=function))


@pytest.mark.parametrize(
    ("table", "row", "message"),
    [
        (upserted(), (None, 1, "a"), 'key column "id" is null'),
        (upserted(sequence_by="seq"), (1, None, "a"), '"seq" is null'),
        (upserted(function=lambda rows: rows.select("seq")), (1, 1, "a"), 'key column "id" is not'),
        (
            upserted(function=lambda t: t.select("id", s=pl.struct("seq")), sequence_by="s"),
            (1, 1, "a"),
            "whose order Delta does not keep",
        ),
        (upserted(exclude=["op"]), (1, 1, "a"), 'exclude column "op"'),
        (upserted(delete_when=pl.col("op") == "d"), (1, 1, "a"), 'delete_when.*"op"'),
        (
            upserted(function=lambda rows: 1 / 0),
            (1, 1, "a"),
            r"test_streaming\.py:\d+: ZeroDivision",
        ),
        (upserted(function=lambda rows: None), (1, 1, "a"), "must return a Polars LazyFrame"),
    ],
)
def test_bad_rows_or_function_name_the_table_and_write_nothing(lake, tmp_path, table, row, message):
    deliver(tmp_path, row)
    with pytest.raises(lh.RefreshError, match=rf"silver\.t: .*{message}"):
        lake.refresh(table)
    assert not (tmp_path / "lake/silver").exists()


def test_update_adds_its_new_image_and_a_delete_is_an_error_until_reset(lake):
    feed = {"delta.enableChangeDataFeed": "true"}
    source, table = lake.create(SOURCE.name, frame((1, 0, "a")), properties=feed), appended()
    lake.refresh(table)
    source.update(pl.lit(True), set={"value": "b"})
    source.update(pl.lit(True), set={"value": "c"})
    lake.refresh(table)
    assert rows_of(lake, table) == [(1, 0, "a"), (1, 0, "b"), (1, 0, "c")]
    source.overwrite(frame((2, 0, "d")))
    with pytest.raises(lh.RefreshError, match=r"deleted from its input.*reset.*force"):
        lake.refresh(table)
    assert lake.refresh(table, reset=[table], force=True)["silver.t"].mode == "rebuild"
    assert rows_of(lake, table) == [(2, 0, "d")]


def test_changed_function_applies_to_new_rows_with_a_warning_until_reset(lake):
    source = lake.create(SOURCE.name, frame((1, 0, "a")))
    lake.refresh(appended())
    louder = appended(function=lambda rows: rows.with_columns(pl.col("value").str.to_uppercase()))
    for row in ((2, 0, "b"), (3, 0, "c")):
        source.append(frame(row))
        assert "new rows only" in lake.refresh(louder)["silver.t"].warnings[0]
    assert [row[2] for row in rows_of(lake, louder)] == ["a", "B", "C"]
    assert lake.refresh(louder, strategy="rebuild")["silver.t"].mode == "skip"
    lake.refresh(louder, reset="silver.t")
    assert lake.refresh(louder)["silver.t"].warnings == ()
    assert [row[2] for row in rows_of(lake, louder)] == ["A", "B", "C"]


RESTORES = {
    "ours": lambda table: table.restore(1),
    "delta-rs": lambda table: DeltaTable(table.uri).restore(1),
    "delta-rs by time": lambda table: DeltaTable(table.uri).restore(
        table.history()["timestamp"][1]
    ),
}


@pytest.mark.parametrize("expired", [False, True])
@pytest.mark.parametrize("restore", RESTORES.values(), ids=RESTORES)
def test_restore_takes_the_cursor_back(lake, restore, expired):
    source, table = lake.create(SOURCE.name, frame()), appended()
    for number in range(3):
        source.append(frame((number, 0, "a")))
        lake.refresh(table)
    restore(lake.table(table))
    if expired:
        expire_log(lake.table(table))
    assert lake.refresh(table)["silver.t"].rows_added == 1
    assert lake.refresh(table)["silver.t"].mode == "skip"
    assert bag(lake.table(table).scan()) == bag(source.scan())


def test_restore_without_replay_leaves_the_rows_out(lake):
    source, table = lake.create(SOURCE.name, frame()), appended()
    for number in range(3):
        source.append(frame((number, 0, "a")))
        lake.refresh(table)
        if number == 1:
            lake.table(table).restore(0, replay=False)
            expire_log(lake.table(table))
    assert [row[0] for row in rows_of(lake, table)] == [0, 2]


@pytest.mark.parametrize("loss", ["expired", "recreated"])
def test_lost_history_of_another_input_is_an_error_that_names_the_way_out(lake, loss):
    source, table = lake.create(SOURCE.name, frame((1, 0, "a"))), appended()
    lake.refresh(table)
    if loss == "recreated":
        shutil.rmtree(source.uri)
    for number in (2, 3):
        write_deltalake(source.uri, frame((number, 0, "a")), mode="append")
    expire_log(source)
    with pytest.raises(lh.RefreshError, match=r'reset=\["silver\.t"\]'):
        lake.refresh(table)


def test_other_write_mode_or_a_foreign_table_needs_a_reset(lake):
    lake.create(SOURCE.name, frame((1, 0, "a")))
    lake.create("silver.t", frame((9, 0, "theirs")))
    with pytest.raises(lh.RefreshError, match="not written by this dataset"):
        lake.refresh(appended())
    lake.refresh(appended(), reset=["silver.t"], force=True)
    with pytest.raises(lh.RefreshError, match="write mode changed"):
        lake.refresh(upserted(SOURCE))


@pytest.mark.parametrize("first_load", [True, False])
def test_row_that_was_only_copied_to_a_new_file_has_not_arrived_again(lake, first_load):
    source = lake.create(SOURCE.name, frame())
    table = upserted(SOURCE)
    if not first_load:
        lake.refresh(table)
    source.append(frame((1, 0, "old"), (2, 0, "x")))
    source.append(frame((1, 0, "new")))
    DeltaTable(source.uri).delete("id = 2")
    lake.refresh(table)
    assert rows_of(lake, table) == [(1, 0, "new")]


def test_upsert_follows_updates_of_an_input_with_no_change_feed_but_not_deletes(lake):
    source, table = lake.create(SOURCE.name, frame((1, 0, "a"), (2, 0, "a"))), upserted(SOURCE)
    lake.refresh(table)
    source.update(pl.col("id") == 1, set={"value": "b"})
    lake.refresh(table)
    assert rows_of(lake, table) == [(1, 0, "b"), (2, 0, "a")]
    source.delete(pl.col("id") == 2)
    with pytest.raises(lh.RefreshError, match="deleted from its input"):
        lake.refresh(table)


@pytest.mark.parametrize("kept", [[], ["_delivery", "_row"]])
def test_tie_across_partitions_of_an_appended_table_goes_to_the_last(lake, tmp_path, kept):
    declare = lh.silver(RAW, name="log", write=lh.Append(), partition_by="value")
    deliver(tmp_path, (2, 0, "z"), (1, 0, "a"), (1, 0, "z"), (2, 0, "a"))
    lake.refresh(upserted(declare(lambda raw: raw.select("id", "seq", "value", *kept))))
    assert rows_of(lake, "silver.t") == [(1, 0, "z"), (2, 0, "a")]


def test_events_of_one_row_go_in_the_order_of_their_list(lake, tmp_path):
    deliver(tmp_path, (1, 0, "open|done"))
    split = pl.col("value").str.split("|")
    lake.refresh(upserted(function=lambda raw: events(raw).with_columns(split).explode("value")))
    assert rows_of(lake, "silver.t") == [(1, 0, "done")]


@pytest.mark.parametrize("upset", ["join", "z-order"])
def test_an_appended_table_hands_the_order_of_arrival_on(lake, tmp_path, upset):
    count = 30_000
    lake.create("source.ids", pl.DataFrame({"id": range(count)}).reverse())
    for value in ("z old", "a new"):
        deliver(tmp_path, *((key, 0, value) for key in range(count)))
    lake.refresh(RAW)
    if upset == "z-order":
        lake.table(RAW).optimize(zorder_by=["value", "id"])
    declare = lh.silver(RAW, lh.external("source.ids"), name="log", write=lh.Append())
    log = declare(lambda raw, ids: events(ids.join(raw, on="id") if upset == "join" else raw))
    lake.refresh(upserted(log))
    assert set(lake.table("silver.t").scan().collect()["value"]) == {"a new"}


def test_deliveries_settle_a_first_loads_ties_once_the_history_is_lost(lake, tmp_path):
    log = lh.silver(RAW, name="log", write=lh.Append())(lambda raw: raw)
    for value in "zam":
        deliver(tmp_path, (1, 0, value))
        lake.refresh(log)
    expire_log(lake.table(log))
    lake.refresh(upserted(log))
    assert rows_of(lake, "silver.t") == [(1, 0, "m")]
