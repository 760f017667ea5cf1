"""`verify` finds wrong rows, and says what it could not compare."""

import os
import random
import re
import uuid
from datetime import datetime, timedelta

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.ivm.errors import Unreadable
from lakehouse_assets.ivm.streaming.arrival import ParsedFunction
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.streaming.modes import scd2, upsert
from lakehouse_assets.refresh.verifying import verify_table
from lakehouse_assets.shop import delivery, gold, silver
from tests.tables import expire_log, files_under, land, vacuum_all

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "seq": pl.Int64}))
SOURCE, NAMES = lh.external("source.events"), lh.external("source.names")
ID, GONE, T = pl.col("id"), pl.col("value") == "gone", "silver.t"
WRITES = {
    "append": lh.Append(),
    "upsert": lh.Upsert("id", delete_when=GONE),
    "sequence": lh.Upsert("id", sequence_by="seq", delete_when=GONE),
    "excluded": lh.Upsert("id", sequence_by="seq", delete_when=GONE, exclude="seq"),
    "snapshot": lh.Upsert("id", sequence_by="seq", snapshot=True),
    "history": lh.Scd2("id", sequence_by="seq", delete_when=GONE),
    "history by two": lh.Scd2("id", sequence_by=["seq", "value"], track="value"),
}
FILES = [
    [(1, 5, "a"), (2, 5, "a"), (3, 5, "a"), (4, 5, "a")],
    [(1, 3, "b"), (2, 6, "gone"), (3, 5, "b"), (5, 1, "a")],
    [(1, 7, "c"), (2, 4, "late"), (3, 2, "c"), (6, 1, "a")],
]
HARMS = {
    "edited": lambda it: it.update(ID == 6, set={"value": pl.lit("x")}),
    "doubled": lambda it: it.append(it.scan().filter(ID == 6).collect()),
    "lost": lambda it: it.delete(ID == 6),
}
slow = pytest.mark.slow


def events(rows):
    return rows.select("id", "seq", "value")


def shouted(rows):
    return rows.select("id", "seq", pl.col("value").replace({"a": "A"}))


def frame(rows):
    return pl.DataFrame(rows, {"id": pl.Int64, "seq": pl.Int64, "value": pl.String}, orient="row")


def table(mode, function=events, inputs=(RAW,), **options):
    return lh.silver(*inputs, name="t", write=WRITES[mode], **options)(function)


@pytest.fixture
def feed(lake, tmp_path):
    def deliver(dataset, *files):
        for rows in files:
            number = len(list(tmp_path.glob("landing/*")))
            land(tmp_path, f"{number:03}.csv", frame(rows).write_csv())
            lake.refresh(dataset)

    return deliver


def differences(lake, dataset, name=T):
    with pytest.raises(lh.VerifyError) as raised:
        lake.verify(dataset)
    return raised.value.differences[name]


def assert_each_harm_is_found(lake, dataset):
    stored = lake.table(T)
    for harm, marks in zip(HARMS.values(), [None, ["unexpected"], ["missing"]], strict=True):
        before = stored.scan().collect()
        harm(stored)
        found = differences(lake, dataset)
        assert set(found["id"]) == {6}
        assert marks is None or found["_difference"].to_list() == marks
        stored.overwrite(before)


def forget_history(stored):
    stored.optimize()
    vacuum_all(stored)
    expire_log(stored)


@pytest.mark.parametrize(
    "mode", [it if it in ("append", "sequence") else pytest.param(it, marks=slow) for it in WRITES]
)
def test_a_table_equals_its_replay_until_a_row_is_edited_doubled_or_lost(
    lake, feed, tmp_path, mode
):
    feed(dataset := table(mode), *FILES)
    feed(RAW, [(1, 9, "not taken yet")])
    before, rows = files_under(tmp_path), lake.table(T).scan().collect().height
    assert lake.verify(dataset) == {T: f"Its {rows} row(s) equal a replay of its input."}
    assert files_under(tmp_path) == before
    assert_each_harm_is_found(lake, dataset)


def test_a_fault_in_the_marks_is_found(lake, feed, monkeypatch):
    monkeypatch.setattr(upsert.LatestRows, "_not_older", lambda _, winners, known: winners)
    feed(dataset := table("sequence"), *FILES)
    assert differences(lake, dataset).rows() == [("unexpected", 2, 4, "late")]


@slow
@pytest.mark.parametrize("mode", ["sequence", "history"])
@pytest.mark.parametrize("cause", ["trimmed", "function"])
def test_a_fault_in_merging_is_found_although_older_rows_cannot_be_replayed(
    lake, feed, monkeypatch, mode, cause
):
    feed(table(mode, shouted if cause == "function" else events), *FILES[:2])
    if cause == "trimmed":
        lake.table(RAW).delete(pl.col("_delivery") == 1)
    monkeypatch.setattr(upsert, "merge", lambda _, rows, *more: rows.select("id").clear())
    monkeypatch.setattr(scd2, "rewrite", lambda *given: None)
    feed(dataset := table(mode), FILES[2])
    assert {1, 6} <= set(differences(lake, dataset)["id"]) <= {1, 2, 3, 6}


def test_a_quarantine_is_compared_too_but_may_be_cleared(lake, feed):
    feed(dataset := table("sequence", expect=[lh.quarantine("late", pl.col("seq") > 2)]), *FILES)
    held = "silver.t_quarantine"
    assert lake.verify(dataset)[held] == "Its 3 row(s) equal a replay of its input."
    lake.table(held).delete(ID == 5)
    assert "1 row(s) that only the replay has were not compared" in lake.verify(dataset)[held]
    lake.table(held).update(ID == 6, set={"seq": pl.lit(0)})
    assert differences(lake, dataset, held).rows() == [("unexpected", 6, 0, "a", ["late"])]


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
def test_a_plan_that_refreshes_misread_is_found_by_polars_alone(lake, feed, monkeypatch):
    feed(dataset := table("upsert"), FILES[0])
    marked = ParsedFunction.marked
    monkeypatch.setattr(ParsedFunction, "marked", lambda *given: marked(*given).remove(ID == 5))
    feed(dataset, FILES[1])
    assert differences(lake, dataset).rows() == [("missing", 5, 1, "a")]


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


@pytest.mark.parametrize(
    "write",
    [
        None,
        WRITES["upsert"],
        *(pytest.param(WRITES[it], marks=slow) for it in ("append", "history")),
    ],
    ids=["view", "upsert", "append", "history"],
)
def test_turns_cover_every_key_once_and_each_runs_the_function_on_its_slice_alone(
    lake, tmp_path, monkeypatch, write
):
    monkeypatch.setattr("lakehouse_assets.memory.budget.REARRANGED_BYTES", 192_000)
    seen = []

    def counting(values):
        seen.append(len(values))
        return values

    def function(rows):
        value = pl.col("value").map_batches(counting, pl.String, is_elementwise=True)
        return rows.select("id", "seq", value)

    lake.create(SOURCE.name, frame([(number, 1, "secret") for number in range(1200)]))
    lake.refresh(dataset := lh.silver(SOURCE, name="t", write=write, version="1")(function))
    runner = Runner(tmp_path / "lake")
    seen.clear()
    first, _ = verify_table(runner, dataset, 0)[T]
    count = int(re.match(r"Slice 1 of (\d+): its \d+ row\(s\) equal", first)[1])
    assert count > 2
    assert max(seen) <= 1.1 * 1200 / count
    assert 0 < sum(seen) <= (2 if write else 1) * 1.1 * 1200 / count

    lake.table(T).update(ID % 100 == 0, set={"value": pl.lit("wrong")})
    verdicts = [verify_table(runner, dataset, turn)[T] for turn in range(7, 7 + count)]
    found = pl.concat(rows for _, rows in verdicts).filter(_difference="unexpected")
    assert sorted(found["id"]) == list(range(0, 1200, 100))
    assert not any("secret" in it or "wrong" in it for it, _ in verdicts)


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
