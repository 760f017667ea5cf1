"""A sound table equals its replay, whatever happened to it."""

import os
import random
import re
from datetime import timedelta

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.ivm.errors import Unreadable
from lakehouse_assets.shop import delivery, gold, silver
from tests.refresh.verify.pipelines import (
    FILES,
    ID,
    RAW,
    SOURCE,
    WRITES,
    T,
    assert_each_harm_is_found,
    events,
    forget_history,
    frame,
    shouted,
    slow,
    table,
)


@slow
@pytest.mark.parametrize("mode", ["append", "upsert", "sequence"])
@pytest.mark.parametrize("as_feed", [False, True])
def test_a_table_that_reads_another_is_replayed_by_that_ones_changes(lake, mode, as_feed):
    source = lake.create(SOURCE.name, frame(FILES[0]))
    dataset = table(mode, inputs=[lh.changes(SOURCE) if as_feed else SOURCE])
    for rows in FILES[1:]:
        lake.refresh(dataset)
        source.append(frame(rows))
    lake.refresh(dataset)
    source.append(frame([(9, 9, "not taken yet")]))
    assert re.fullmatch(r"Its \d+ row\(s\) equal a replay of its input.", lake.verify(dataset)[T])
    assert_each_harm_is_found(lake, dataset)
    lake.refresh(dataset)
    forget_history(source)
    assert_each_harm_is_found(lake, dataset)


@slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", 7))))
def test_no_course_of_events_raises_a_false_alarm(lake, feed, monkeypatch, seed):
    chance, mode = random.Random(seed), list(WRITES)[seed % len(WRITES)]
    if chance.random() < 0.3:
        monkeypatch.setattr("lakehouse_assets.memory.budget.REARRANGED_BYTES", 2_400)
    function, rules = events, []
    parted = chance.choice([[], ["value"]])
    log = lh.silver(RAW, name="log", write=lh.Append(), partition_by=parted)(events)
    latest = lh.silver(RAW, name="latest", write=WRITES["sequence"])(events)
    sources = [RAW] if mode == "snapshot" else [RAW, RAW, log, lh.changes(latest)]
    source = chance.choice(sources)
    for step in range(8):
        dataset = table(mode, function, [source], expect=rules)
        values = ["a", "b", "gone"]
        rows = [(chance.randrange(5), chance.randrange(4), chance.choice(values)) for _ in range(6)]
        feed(chance.choice([dataset, dataset, *dataset.inputs]) if step else dataset, rows)
        match chance.randrange(12):
            case 0:
                function = chance.choice([events, shouted])
            case 1:
                rules = [] if rules else [lh.quarantine("early", pl.col("seq") < 3)]
            case 2:
                lake.table(RAW).delete(pl.col("_delivery") <= chance.randint(0, step))
            case 3:
                lake.table(RAW).delete((chance.randrange(5) == ID) & (pl.col("_delivery") <= step))
            case 4:
                lake.table(RAW).update(chance.randrange(5) == ID, set={"seq": pl.lit(2)})
            case 5 | 6:
                lake.maintain(dataset.inputs[0], retain=timedelta(0), force=True)
                forget_history(lake.table(RAW))
            case 7 if lake.table(T).version:
                lake.table(T).restore(lake.table(T).version - 1, replay=False)
        sentences = lake.verify(table(mode, function, [source], expect=rules))
        assert "the replay now fails" not in sentences[T]


@slow
@pytest.mark.parametrize("mode", ["upsert", "sequence"])
def test_an_upsert_of_a_table_whose_rows_are_updated_equals_its_replay(lake, mode):
    source = lake.create(SOURCE.name, frame([*FILES[0], (6, 1, "a")]))
    source.delete(ID == 4)
    for value in "bc":
        lake.refresh(dataset := table(mode, inputs=[SOURCE]))
        source.update(ID < 3, set={"value": pl.lit(value), "seq": pl.col("seq") + 1})
    assert lake.verify(dataset)[T] == "Its 4 row(s) equal a replay of its input."
    assert_each_harm_is_found(lake, dataset)


@slow
@pytest.mark.parametrize("sequence", ["valid_from", ("valid_from", "seq")])
def test_a_history_is_replayed_whatever_its_types_and_however_it_is_sliced(
    lake, monkeypatch, sequence
):
    def typed(rows):
        return rows.select(
            "seq",
            "tags",
            id=ID.cast(pl.UInt32),
            valid_from=pl.datetime(2026, 1, "seq", time_zone="Europe/Oslo"),
            value=pl.col("value").cast(pl.Categorical),
            ratio=pl.when(ID == 1).then(float("nan")).otherwise(ID / 7),
        )

    def tagged(rows):
        return frame(rows).with_columns(tags=pl.concat_list(pl.struct("value", "seq")))

    monkeypatch.setattr("lakehouse_assets.memory.budget.REARRANGED_BYTES", 960)
    write = lh.Scd2("id", sequence_by=sequence, exclude="valid_from")
    dataset = lh.silver(SOURCE, name="t", write=write)(typed)
    source = lake.create(SOURCE.name, tagged(FILES[0]))
    lake.refresh(dataset)
    for rows in FILES[1:]:
        source.append(tagged(rows))
        source.update(ID == 4, set={"seq": pl.col("seq") + 1})
        lake.refresh(dataset)
    assert re.fullmatch(r"Its \d+ row\(s\) equal a replay of its input.", lake.verify(dataset)[T])
    assert_each_harm_is_found(lake, dataset)


@slow
@pytest.mark.parametrize(
    "write", [lh.Append(), lh.Scd2("id", sequence_by="seq")], ids=["append", "history"]
)
def test_floats_that_a_batch_of_one_row_rounded_otherwise_raise_no_alarm(lake, feed, write):
    def divided(rows):
        kept = ["id", "seq"] if isinstance(write, lh.Scd2) else ["value"]
        return rows.select(*kept, ratio=ID / 7)

    dataset = lh.silver(RAW, name="t", write=write)(divided)
    feed(dataset, [(1, 1, "a")])
    lake.table(RAW).delete(ID == 1)
    feed(dataset, *([(number, 1, "a")] for number in (3, 5, 10, 13)))
    assert "its input has lost rows" in lake.verify(dataset)[T]


@slow
def test_a_tie_follows_the_order_in_which_a_partitioned_input_took_its_rows(lake, feed):
    log = lh.silver(RAW, name="log", write=lh.Append(), partition_by=["value"])(events)
    feed(dataset := table("upsert", inputs=[log]), [(1, 0, it) for it in "abcab"])
    feed(dataset, [(number, 0, it) for number, it in zip([2, 2, 3, 3], "abba", strict=True)])
    assert lake.verify(dataset)[T] == "Its 3 row(s) equal a replay of its input."


@slow
def test_a_table_is_replayed_where_its_plan_cannot_be_read(lake, feed, monkeypatch):
    def unreadable(*given):
        raise Unreadable("this Polars writes plans in another form")

    monkeypatch.setattr(
        "lakehouse_assets.refresh.streaming.inputs.row_function.read_with_lookups", unreadable
    )
    feed(dataset := table("upsert", lambda rows: events(rows).sort("value")), *FILES)
    feed(dataset, [(4, 1, "z"), (4, 1, "y")])
    assert lake.verify(dataset)[T] == "Its 6 row(s) equal a replay of its input."
    assert_each_harm_is_found(lake, dataset)


@slow
def test_the_shop_equals_its_replay_also_after_maintenance_and_an_erasure(lake, tmp_path):
    def assert_all_equal():
        sentences = lake.verify(silver, gold)
        assert {"silver.orders_quarantine", "silver.customer_history"} <= set(sentences)
        assert all(re.match(r"Its [\d,]+ row\(s\) equal", it) for it in sentences.values())

    for _ in range(2):
        delivery.deliver(tmp_path / "landing", days=2, scale=0.05)
        lake.refresh(silver, gold)
    assert_all_equal()
    lake.maintain(silver, gold, retain=timedelta(0), force=True)
    assert_all_equal()
    lake.erase(silver, gold, where=pl.col("customer_id") == 7)
    assert_all_equal()
