"""`verify` says what it could not compare, and compares the rest."""

import re
import uuid
from datetime import datetime

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.refresh.streaming.modes import upsert
from tests.refresh.verify.pipelines import (
    FILES,
    ID,
    NAMES,
    RAW,
    SOURCE,
    WRITES,
    T,
    assert_each_harm_is_found,
    differences,
    events,
    forget_history,
    frame,
    shouted,
    slow,
    table,
)


def trim(lake, feed, mode):
    feed(table(mode), *FILES[:2])
    lake.table(RAW).delete(pl.col("_delivery") == 1)
    feed(table(mode), FILES[2])
    forget_history(lake.table(RAW))


def edit_input(lake, feed, mode):
    feed(table(mode), *FILES)
    lake.table(RAW).update(ID == 3, set={"value": pl.lit("mended")})
    lake.refresh(table(mode))


def change_function(lake, feed, mode):
    feed(table(mode, lambda rows: events(rows).with_columns(value=pl.lit("old"))), *FILES[:2])
    feed(table(mode), [(6, 1, "a"), (3, 2, "c")])


def change_rules(lake, feed, mode):
    feed(table(mode, expect=[lh.drop("not_three", ID != 3)]), *FILES[:2])
    feed(table(mode), FILES[2])


def restore(lake, feed, mode):
    feed(table(mode), *FILES[:2])
    lake.table(T).restore(0, replay=False)
    feed(table(mode), FILES[2])


def erase(lake, feed, mode):
    feed(table(mode), *FILES)
    lake.erase(table(mode), where=pl.col("value") == "c")


CAUSES = {
    trim: "its input has lost rows",
    edit_input: "changed in its input",
    change_function: "its function",
    change_rules: "its expectations have changed",
    restore: "it was restored",
}


@pytest.mark.parametrize(
    ("mode", "cause"),
    [
        pytest.param(mode, cause, marks=() if (mode, cause) == ("sequence", trim) else slow)
        for mode in ("append", "sequence", "history")
        for cause in CAUSES
    ],
)
def test_what_differs_by_design_is_named_and_the_rest_is_still_verified(lake, feed, mode, cause):
    cause(lake, feed, mode)
    sentence = lake.verify(table(mode))[T]
    assert re.search(f"not compared, since .*{CAUSES[cause]}", sentence), sentence
    assert not re.match(r"Its \d+ row\(s\) equal", sentence)
    assert_each_harm_is_found(lake, table(mode))


@slow
def test_an_erased_row_is_not_missed_where_an_older_event_of_its_key_is_left(lake, feed):
    erase(lake, feed, "sequence")
    for reset in ((), [T]):
        lake.refresh(table("sequence"), reset=reset)
        assert lake.verify(table("sequence"))[T] == "Its 4 row(s) equal a replay of its input."
    assert_each_harm_is_found(lake, table("sequence"))


@slow
def test_an_outsiders_edit_is_found_in_rows_that_an_earlier_function_gave(lake, feed):
    feed(table("append", shouted), *FILES)
    assert '"value" was not compared' in lake.verify(table("append"))[T]
    assert_each_harm_is_found(lake, table("append"))


@slow
def test_a_table_that_was_restored_equals_a_replay_of_what_it_had_consumed_then(lake, feed):
    feed(dataset := table("sequence"), *FILES)
    lake.table(T).restore(0)
    assert lake.verify(dataset)[T] == "Its 4 row(s) equal a replay of its input."


@slow
def test_a_changed_lookup_excuses_only_the_columns_that_come_of_it(lake, feed, monkeypatch):
    def named(rows, names):
        return events(rows).join(names, on="id", how="left")

    dataset = table("sequence", named, (RAW, NAMES))
    names = lake.create(NAMES.name, pl.DataFrame({"id": [1, 4], "name": ["one", "four"]}))
    feed(dataset, *FILES[:2])
    names.update(ID == 4, set={"name": pl.lit("vier")})
    assert lake.verify(dataset)[T] == "Its 4 row(s) equal a replay of its input."
    feed(dataset, [(7, 1, "a")])
    assert '1 of them "name" was not compared, since a lookup' in lake.verify(dataset)[T]

    with monkeypatch.context() as patch:
        patch.setattr(upsert.LatestRows, "_not_older", lambda _, winners, known: winners)
        feed(dataset, FILES[2])
    names.update(ID == 1, set={"name": pl.lit("eins")})
    feed(dataset, [(8, 1, "a")])
    assert differences(lake, dataset)["id"].to_list() == [2]


@slow
@pytest.mark.parametrize(
    "write", [None, lh.Append(), WRITES["sequence"]], ids=["view", "append", "upsert"]
)
@pytest.mark.parametrize("stamp", ["clock", "random"])
def test_a_column_that_differs_at_each_call_is_left_out(lake, feed, write, stamp):
    def stamped(rows):
        token = ID.map_elements(lambda _: uuid.uuid4().hex, return_dtype=pl.String)
        return events(rows).with_columns(at=pl.lit(datetime.now()) if stamp == "clock" else token)

    feed(dataset := lh.silver(RAW, name="t", write=write)(stamped), *FILES)
    assert '"at" was not compared' in lake.verify(dataset)[T]
    assert_each_harm_is_found(lake, dataset)


@slow
def test_a_table_declared_with_other_keys_is_not_compared(lake, feed):
    feed(table("append"), *FILES[:2])
    assert "not compared" in lake.verify(table("upsert"))[T]


def test_a_view_whose_function_has_changed_is_not_compared(lake):
    lake.create(SOURCE.name, frame(FILES[0]))
    lake.refresh(lh.silver(SOURCE, name="t")(events))
    sentence = lake.verify(lh.silver(SOURCE, name="t")(shouted))[T]
    assert "not compared" in sentence
    assert "function changed" in sentence


@slow
def test_a_view_whose_input_version_was_vacuumed_is_not_compared(lake):
    source = lake.create(SOURCE.name, frame(FILES[0]))
    lake.refresh(view := lh.silver(SOURCE, name="t")(events))
    source.overwrite(frame(FILES[1]))
    forget_history(source)
    assert "not compared" in lake.verify(view)[T]
