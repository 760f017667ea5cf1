"""The order of arrival, and updates, where a streaming table reads another table."""

from contextlib import nullcontext
from datetime import date, timedelta

import polars as pl
import pytest
from deltalake import write_deltalake

import lakehouse_assets as lh
from tests.ivm.drift import drifted
from tests.tables import expire_log, land, rows_of

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "seq": pl.Int64}))
SOURCE = lh.external("s.a")
FEED = {"delta.enableChangeDataFeed": "true"}
IS_IMAGE = pl.col("_change_type").is_in(["insert", "update_postimage"])
APPEND, LAST, HISTORY = lh.Append(), lh.Upsert("id"), lh.Scd2("id", sequence_by="seq")
slow = pytest.mark.slow


def events(rows):
    return rows.select("id", "seq", "v")


def frame(*rows):
    return pl.DataFrame(rows, {"id": pl.Int64, "seq": pl.Int64, "v": pl.String}, orient="row")


def deliver(folder, *rows):
    land(folder, f"{len(list(folder.glob('landing/*'))):03}.csv", frame(*rows).write_csv())


def table(source, write, name="t", function=events, **options):
    return lh.silver(source, name=name, write=write, **options)(function)


@slow
def test_order_outlasts_partitions_of_many_files_and_maintenance(lake, tmp_path):
    small = {"delta.targetFileSize": "4096"}
    log = table(RAW, APPEND, "log", partition_by="v", properties=small)
    last = table(table(log, APPEND, "again", partition_by="v"), LAST)
    deliver(tmp_path, (0, 0, "a"))
    lake.refresh(last)
    rows = [(n * 7 % 50, n, "cab"[n * n % 7 % 3]) for n in range(6000)]
    deliver(tmp_path, *rows)
    lake.refresh(log)
    lake.maintain(last, retain=timedelta(0), force=True)
    lake.refresh(last)
    assert sorted(rows_of(lake, last)) == sorted(rows[-50:])


@slow
def test_order_is_kept_across_partitions_of_every_type(lake, tmp_path):
    n = pl.when(pl.col("seq") % 3 > 0).then(pl.col("seq") % 3)
    parts = {
        "text": n.cast(pl.String).cast(pl.Categorical),
        "small": n.cast(pl.UInt8),
        "money": n.cast(pl.Decimal(5, 2)),
        "flag": n == 1,
        "day": n.cast(pl.Date),
        "at": (n * 1000).cast(pl.Datetime("ns", "Europe/Oslo")),
    }
    deliver(tmp_path, *((seq % 2, seq, "a") for seq in range(10)))
    declare = lh.silver(RAW, name="log", write=APPEND, partition_by=list(parts))
    lake.refresh(table(declare(lambda raw: events(raw).with_columns(**parts)), LAST))
    assert rows_of(lake, "silver.t") == [(0, 8, "a"), (1, 9, "a")]


@slow
def test_reset_hands_on_the_order_of_its_new_rows(lake, tmp_path):
    deliver(tmp_path, *((n % 20, n, "ab"[n % 3 == 0]) for n in range(100)))
    lake.refresh(table(RAW, APPEND, "log", lambda raw: events(raw).filter(pl.col("seq") % 7 == 0)))
    log = table(RAW, APPEND, "log")
    lake.refresh(table(log, LAST), reset=[log])
    assert sorted(row[1] for row in rows_of(lake, "silver.t")) == list(range(80, 100))


@slow
@pytest.mark.parametrize("between", [False, True])
@pytest.mark.parametrize("cause", ["partitions", "view", "lost history"])
def test_tie_that_nothing_orders_is_refused_until_there_is_a_sequence(lake, cause, between):
    uri = lake.create("s.other", frame()).uri.replace("other", "a")
    options = {"partition_by": ["v"] * (cause == "partitions"), "mode": "append"}
    write_deltalake(uri, frame((2, 0, "a")), **options)
    write_deltalake(uri, frame((1, 2, "b"), (1, 1, "a")), **options)
    source = lh.silver(SOURCE, name="view")(events) if cause == "view" else SOURCE
    if cause == "lost history":
        expire_log(lake.table(SOURCE))
    source = table(source, APPEND, "log") if between else source
    with pytest.raises(lh.RefreshError, match=r"silver\.t: .*a sequence_by that tells them apart"):
        lake.refresh(table(source, LAST))
    lake.refresh(table(source, lh.Upsert("id", sequence_by="seq")))
    assert rows_of(lake, "silver.t") == [(1, 2, "b"), (2, 0, "a")]


@slow
@pytest.mark.parametrize("between", [False, True])
def test_last_of_a_lookups_matches_wins_in_a_batch_of_any_size(lake, between):
    keys = [*range(3, 300_000), 1, 1, 1, *range(3, 200_000), 1]
    lake.create("s.names", pl.DataFrame({"id": keys, "place": range(len(keys))}))
    lake.create(SOURCE.name, frame((1, 1, "a")))
    declare = lh.silver(SOURCE, lh.external("s.names"), name="j", write=APPEND if between else LAST)
    joined = declare(lambda rows, names: rows.join(names, on="id").select("id", "seq", v="place"))
    lake.refresh(last := table(joined, LAST) if between else joined)
    assert rows_of(lake, last) == [(1, 1, len(keys) - 1)]


@slow
@pytest.mark.parametrize("is_read", [True, False])
def test_events_of_one_row_keep_their_order_where_rows_have_none(lake, is_read):
    def split(rows):
        return rows.with_columns(pl.col("v").str.split("|")).explode("v")

    lake.create(SOURCE.name, frame((1, 1, "b|a"), (2, 1, "a|b")))
    view = lh.silver(SOURCE, name="view")(events)
    direct, later = table(view, LAST, "d", split), table(table(view, APPEND, "log", split), LAST)
    with nullcontext() if is_read else drifted("another encoding"):
        lake.refresh(direct, later)
    assert rows_of(lake, direct) == rows_of(lake, later) == [(1, 1, "a"), (2, 1, "b")]


@slow
def test_equal_rows_need_no_order(lake):
    lake.create(SOURCE.name, frame((1, 1, "a"), (1, 1, "a")))
    lake.refresh(table(lh.silver(SOURCE, name="view")(events), LAST))
    assert rows_of(lake, "silver.t") == [(1, 1, "a")]


@slow
@pytest.mark.parametrize(
    ("write", "properties"), [(APPEND, FEED), (HISTORY, FEED), (HISTORY, {})], ids=str
)
def test_each_image_of_an_updated_row_is_taken_whenever_refreshes_run(lake, write, properties):
    source = lake.create(SOURCE.name, frame((1, 1, "a")), properties=properties)
    often, twice, once = (table(SOURCE, write, name) for name in ("often", "twice", "once"))
    lake.refresh(often, twice)
    for row in ((1, 2, "b"), (1, 3, "c")):
        source.upsert(frame(row), "id")
        lake.refresh(often)
    lake.refresh(twice, once)
    assert [row[2] for row in rows_of(lake, often)] == ["a", "b", "c"]
    assert rows_of(lake, often) == rows_of(lake, twice) == rows_of(lake, once)


@pytest.mark.parametrize(
    ("write", "function"),
    [
        (LAST, lambda rows: events(rows).filter(v="a")),
        pytest.param(lh.Upsert("v"), events, marks=slow),
        pytest.param(
            lh.Upsert("id", sequence_by="seq"),
            lambda rows: events(rows).with_columns(-pl.col("seq")),
            marks=slow,
        ),
    ],
    ids=["filtered", "other key", "lower sequence"],
)
def test_update_of_an_upsert_whose_old_image_would_stay_needs_the_feed(
    lake, tmp_path, write, function
):
    now = table(RAW, LAST, "now")
    deliver(tmp_path, (1, 1, "a"))
    lake.refresh(declared := table(now, write, function=function))
    deliver(tmp_path, (1, 2, "b"))
    with pytest.raises(lh.RefreshError, match=r"old images would stay.*lh\.changes\(input\)"):
        lake.refresh(declared)
    fed = table(lh.changes(now), write, function=lambda feed: function(feed.filter(IS_IMAGE)))
    assert lake.refresh(fed)["silver.t"].mode == "incremental"
    expected = function(frame((1, 1, "a"), (1, 2, "b"))).rows()
    is_one = isinstance(write, lh.Upsert) and write.keys == ("id",)
    assert [row[:3] for row in rows_of(lake, fed)] == expected[: 2 - is_one]


@pytest.mark.parametrize("write", [APPEND, pytest.param(HISTORY, marks=slow)], ids=str)
def test_each_image_that_an_upsert_held_is_taken_whenever_refreshes_run(lake, tmp_path, write):
    now = table(RAW, LAST, "now")
    often, seldom, copy = table(now, write, "often"), table(now, write, "seldom"), table(now, LAST)
    for number, value in enumerate("abc"):
        deliver(tmp_path, (1, number, value))
        lake.refresh(often, *[seldom, copy] * (value != "b"))
    assert [row[2] for row in rows_of(lake, often)] == ["a", "b", "c"]
    assert rows_of(lake, seldom) == rows_of(lake, often)
    assert rows_of(lake, copy) == [(1, 2, "c")]
    lake.verify(often, seldom, copy)


@slow
def test_date_that_would_be_read_by_its_neighbours_needs_a_format(lake, tmp_path):
    def dated(*form):
        return table(RAW, APPEND, function=lambda raw: raw.select(pl.col("v").str.to_date(*form)))

    deliver(tmp_path, (1, 1, "2026-01-02"))
    lake.refresh(dated())
    deliver(tmp_path, (1, 1, "01-02-03"))
    with pytest.raises(lh.RefreshError, match=r"silver\.t: .*01-02-03.*Give the format"):
        lake.refresh(dated())
    lake.refresh(dated("%d-%m-%y"))
    assert sorted(rows_of(lake, "silver.t")) == [(date(2003, 2, 1),), (date(2026, 1, 2),)]


@slow
def test_float_that_is_rounded_by_its_batch_opens_no_row_of_a_history(lake, tmp_path):
    sevenths = pl.col("id") / 7
    history = table(RAW, HISTORY, function=lambda raw: raw.select("id", "seq", x=sevenths))
    alone = [pl.select(id=key).select(sevenths).item() for key in range(40)]
    together = pl.DataFrame({"id": range(40)}).select(sevenths).to_series()
    key = next(key for key in range(40) if alone[key] != together[key])
    for rows in ([(n, 1, "a") for n in range(40)], [(key, 2, "b")], [(key, 3, "c"), (40, 3, "c")]):
        deliver(tmp_path, *rows)
        lake.refresh(history)
    assert len(rows_of(lake, history)) == 41
