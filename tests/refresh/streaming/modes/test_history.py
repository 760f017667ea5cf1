import random
from datetime import UTC, datetime

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import bag, by_delta_rs, land, replayed, rows_of

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "seq": pl.Int64}))
IS_DELETE = pl.col("city") == "gone"


def events(raw):
    return raw.select(pl.exclude("^_.*$"))


def history(source=RAW, function=events, name="t", sequence_by="seq", **options):
    write = lh.Scd2(["id"], sequence_by=sequence_by, **options)
    return lh.silver(source, name=name, write=write)(function)


def deliver(folder, *rows, header="id,seq,city"):
    lines = [",".join("" if value is None else str(value) for value in row) for row in rows]
    land(folder, f"{len(list(folder.glob('landing/*'))):03}.csv", "\n".join([header, *lines]))


def spans(lake, table="silver.t"):
    rows = lake.table(table).scan().select("city", "valid_from", "valid_to")
    return rows.sort("valid_from").collect().rows()


def replay(delivered):
    """Plain Python: each key's history and its current row, from its events in order."""
    rows, current = [], {}
    for key, seq, city, note in sorted(delivered, key=lambda event: event[1]):
        row = current.get(key)
        if row and row[2] == city:
            row[1], row[3] = seq, note
            continue
        if row:
            current.pop(key)[5] = seq
        if city != "gone":
            rows.append(current.setdefault(key, [key, seq, city, note, seq, None]))
    return rows, [row[:4] for row in current.values()]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_upsert_and_history_equal_a_replay_however_events_are_shuffled(lake, tmp_path, seed):
    chance = random.Random(seed)
    pending = [
        (chance.randrange(5), seq, chance.choice(["A", "A", "B", None, "gone"]), f"note {seq}")
        for seq in range(60)
    ]
    chance.shuffle(pending)
    past = history(delete_when=IS_DELETE, track=["city"])
    write = lh.Upsert(["id"], sequence_by="seq", delete_when=IS_DELETE)
    now, delivered = lh.silver(RAW, name="now", write=write)(events), []
    while pending:
        count = chance.randint(1, 12)
        deliver(tmp_path, *pending[:count], header="id,seq,city,note")
        delivered, pending = delivered + pending[:count], pending[count:]
        if chance.random() < 0.7 or not pending:
            lake.refresh(past, now)
            assert [bag(lake.table(t).scan()) for t in (past, now)] == [
                *map(bag, replay(delivered))
            ]
    stored = lake.table(past)
    rows = stored.scan().collect()
    assert bag(by_delta_rs(stored)) == replayed(stored.changes(0), rows.columns) == bag(rows)


def test_a_late_event_is_spliced_in_where_it_belongs(lake, tmp_path):
    for event, expected in (
        ((1, 1, "A"), [("A", 1, None)]),
        ((1, 3, "A"), [("A", 1, None)]),
        ((1, 2, "B"), [("A", 1, 2), ("B", 2, 3), ("A", 3, None)]),
        ((1, 2, "A"), [("A", 1, None)]),
    ):
        deliver(tmp_path, event)
        lake.refresh(history())
        assert spans(lake) == expected


def test_closing_a_row_is_an_update_and_a_repeat_changes_nothing(lake, tmp_path):
    for event in ((1, 1, "A"), (1, 2, "B"), (1, 2, "B")):
        deliver(tmp_path, event)
        report = lake.refresh(history())["silver.t"]
    assert (report.rows_added, report.rows_removed) == (0, 0)
    kinds = lake.table("silver.t").changes(1).collect()["_change_type"]
    assert sorted(kinds) == ["insert", "update_postimage", "update_preimage"]


def test_how_an_event_was_delivered_opens_no_row(lake, tmp_path):
    deliver(tmp_path, (1, 1, "A"))
    deliver(tmp_path, (1, 2, "A"))
    lake.refresh(history(function=lambda raw: raw))
    assert spans(lake) == [("A", 1, None)]


def test_a_new_column_is_tracked_and_null_in_earlier_events(lake, tmp_path):
    deliver(tmp_path, (1, 1, "A"), (1, 5, "A"), *((key, 0, "Z") for key in range(2, 40)))
    lake.refresh(history())
    for event in ((1, 3, "A", "x"), (1, 7, "A", None)):
        deliver(tmp_path, event, header="id,seq,city,note")
        lake.refresh(history())
    rows = lake.table("silver.t").scan().filter(id=1).select("note", "valid_from", "valid_to")
    assert rows.sort("valid_from").collect().rows() == [(None, 1, 3), ("x", 3, 5), (None, 5, None)]


def test_validity_has_the_type_of_the_sequence_even_if_that_is_excluded(lake, tmp_path):
    def timed(raw):
        at = pl.datetime(2026, 1, "seq", time_zone="UTC").dt.convert_time_zone("Europe/Oslo")
        return raw.select("id", "city", valid_from=at)

    table = history(function=timed, sequence_by="valid_from", exclude=["valid_from"])
    for event in ((1, 2, "B"), (1, 1, "A")):
        deliver(tmp_path, event)
        lake.refresh(table)
    first, second = (datetime(2026, 1, day, tzinfo=UTC) for day in (1, 2))
    assert spans(lake) == [("A", first, second), ("B", second, None)]
    assert lake.table(table).scan().collect_schema()["valid_to"] == pl.Datetime("us", "Europe/Oslo")


def test_several_sequence_columns_give_a_struct(lake, tmp_path):
    for event in ((1, 1, "B", "b"), (1, 1, "A", "a")):
        deliver(tmp_path, event, header="id,seq,city,part")
        lake.refresh(history(sequence_by=["seq", "part"]))
    first, second = ({"seq": 1, "part": part} for part in "ab")
    assert spans(lake) == [("A", first, second), ("B", second, None)]


@pytest.mark.parametrize(
    ("replays", "expected"),
    [(True, [("A", 1, 2), ("X", 2, 3), ("B", 3, None)]), (False, [("A", 1, 3), ("B", 3, None)])],
)
def test_a_restore_takes_the_kept_events_back_too(lake, tmp_path, replays, expected):
    for event in ((1, 1, "A"), (1, 2, "X")):
        deliver(tmp_path, event)
        lake.refresh(history())
    lake.table("silver.t").restore(0, replay=replays)
    deliver(tmp_path, (1, 3, "B"))
    lake.refresh(history())
    assert spans(lake) == expected


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (history(track=["town"]), 'track column "town"'),
        (history(function=lambda raw: events(raw).with_columns(valid_to=1)), "adds itself"),
        (history(function=lambda raw: events(raw).with_columns(seq=None)), "is null"),
    ],
)
def test_what_does_not_fit_a_history_is_named(lake, tmp_path, table, message):
    deliver(tmp_path, (1, 1, "A"))
    with pytest.raises(lh.RefreshError, match=f"silver.t: .*{message}"):
        lake.refresh(table)


def test_tracking_other_columns_needs_a_reset(lake, tmp_path):
    deliver(tmp_path, (1, 1, "A"), (1, 2, "B"))
    lake.refresh(history())
    with pytest.raises(lh.RefreshError, match=r"write mode changed.*reset"):
        lake.refresh(history(track=[]))
    lake.refresh(history(track=[]), reset="silver.t")
    assert rows_of(lake, "silver.t") == [(1, 2, "B", 1, None)]


def test_zero_and_negative_zero_are_one_key(lake, tmp_path):
    table = history(lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Float64, "seq": pl.Int64})))
    deliver(tmp_path, ("0.0", 1, "A"), ("-0.0", 2, "A"), ("0.0", 3, "B"))
    lake.refresh(table)
    deliver(tmp_path, ("-0.0", 4, "C"))
    lake.refresh(table)
    assert spans(lake) == [("A", 1, 3), ("B", 3, 4), ("C", 4, None)]
    lake.verify(table)
