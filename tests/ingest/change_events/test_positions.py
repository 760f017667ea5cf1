import os
import random
import tarfile
from itertools import pairwise
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.ingest.change_events import write_fixture as old
from tests.ingest.change_events.feeds import Mirror, event, lines, mysql, postgres

ROUNDS = int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "6"))
slow = pytest.mark.slow


def oracle(op, value, second, scn, commit=None):
    source = {"connector": "oracle", "scn": str(scn), "commit_scn": commit and str(commit)}
    return event(op, {"id": 1, "v": value}, second, **source)


def sql_server(op, value, second, commit, change=None):
    source = {"commit_lsn": commit, "change_lsn": change, "event_serial_no": change and 2}
    return event(op, {"id": 1, "v": value}, second, connector="sqlserver", **source)


# Each is one key's events, in the order in which they happened.
HISTORIES = {
    "failover": [mysql("c", 1, "a", 0, 900, 4), mysql("u", 1, "b", 60, 2, 4, server=2)],
    "failover within a second": [mysql("c", 1, "a", 0, 9, 80), mysql("u", 1, "b", 0, 9, 4, 2)],
    "failover with NaN in the old row": [
        mysql("c", 1, "a", 0, 900, 4),
        mysql("u", 1, "b", 60, 2, 4, server=2) | {"before": {"id": 1, "x": float("nan")}},
    ],
    "failover and back": [
        mysql("c", 1, "a", 0, 900, 4),
        mysql("u", 1, "b", 60, 2, 4, server=2),
        mysql("u", 1, "c", 120, 901, 4),
        mysql("u", 1, "d", 180, 3, 4, server=2),
    ],
    "replica that still has the old server's transactions": [
        mysql("c", 1, "a", 0, 900, 4, gtid="3e11fa47-71ca-11e1-9e33-c80aa9429562:7"),
        mysql("u", 1, "b", 0, 2, 4, gtid="3e11fa47-71ca-11e1-9e33-c80aa9429562:8"),
    ],
    "MariaDB with a slow clock": [
        mysql("c", 1, "a", 60, 900, 4, gtid="0-1-7"),
        mysql("u", 1, "b", 30, 2, 4, server=2, gtid="0-2-8"),
    ],
    "reset master": [mysql("c", 1, "a", 0, 900, 4), mysql("u", 1, "b", 5, 1, 4)],
    "snapshot of the new server": [
        mysql("c", 1, "a", 0, 900, 4),
        mysql("r", 1, "b", 60, 2, 154),
        mysql("u", 1, "c", 59, 2, 300, server=2, sent=70),
    ],
    "renamed connector": [
        mysql("c", 1, "a", 0, 900, 4),
        mysql("u", 1, "b", 60, 2, 4, server=2, name="shop2"),
    ],
    "statement that waited for a lock": [
        mysql("c", 1, "a", 40, 7, 100),
        mysql("u", 1, "b", 0, 7, 200, sent=41),
    ],
    "transaction open during the snapshot": [
        postgres("r", 1, "a", 10, 2000),
        postgres("u", 1, "b", 5, 1800, sent=20),
        postgres("u", 1, "c", 5, 1900, sent=20),
        postgres("u", 1, "d", 21, 2100, 2050),
    ],
    "second snapshot": [
        postgres("r", 1, "a", 0, 1000),
        postgres("u", 1, "b", 1, 1500, 1400),
        postgres("r", 1, "c", 10, 2000),
        postgres("u", 1, "d", 11, 1900, 1600),
    ],
    "incremental snapshot": [
        postgres("u", 1, "a", 1, 1500, 1400),
        postgres("r", 1, "b", 10, 2000, 1950, snapshot="incremental"),
        postgres("u", 1, "c", 11, 1900, 2010),
    ],
    "snapshot of an upgraded cluster": [
        postgres("u", 1, "a", 0, 9000, 8900),
        postgres("r", 1, "b", 100, 200),
        postgres("u", 1, "c", 101, 150),
        postgres("u", 1, "d", 102, 300, 250),
    ],
    "another cluster with no snapshot": [
        postgres("u", 1, "a", 0, 9000, 8900),
        postgres("u", 1, "b", 100, 300, 250),
    ],
    "Oracle": [
        oracle("r", "a", 0, 500),
        oracle("u", "b", 0, 400, 600),
        oracle("u", "c", 1, 700, 701),
    ],
    "SQL Server": [
        sql_server("r", "a", 0, "00000025:000009a0:00a2"),
        sql_server("u", "b", 1, "00000025:00000a00:0005", "00000025:00000990:0002"),
        sql_server("r", "c", 2, "00000025:00000b00:0001"),
        sql_server("r", "d", 3, "00000003:00000010:0001"),
    ],
}


@pytest.fixture
def mirror(tmp_path):
    return Mirror(tmp_path)


def last_value(history):
    return {1: history[-1]["after"]["v"]}


@pytest.mark.parametrize("name", HISTORIES)
def test_positions_grow_and_an_event_that_comes_again_keeps_its_own(load, name):
    history = HISTORIES[name]
    rows = load(lines(history), lines(history[::-1]), format="debezium")
    first, again = (it["_position"].to_list() for it in rows.iter_slices(len(history)))
    assert first == sorted(set(first))
    assert again == first[::-1]


@pytest.mark.parametrize(
    "name", [it if it == "failover" else pytest.param(it, marks=slow) for it in HISTORIES]
)
def test_silver_follows_one_event_a_refresh_and_old_ones_change_nothing(mirror, name):
    history = HISTORIES[name]
    for count in range(1, len(history) + 1):
        assert mirror.after(history[count - 1]) == last_value(history[:count])
    assert mirror.after(*history[:-1]) == last_value(history)


@pytest.mark.parametrize(
    "history",
    [
        [mysql("c", 1, "a", 1, 7, 100), mysql("u", 1, "b", 0, 7, 200, sent=1)],
        [mysql("r", 1, "a", 5, 7, 100), mysql("u", 1, "b", 0, 8, 200, sent=9)],
        HISTORIES["transaction open during the snapshot"],
    ],
)
def test_files_that_come_in_reverse_are_put_in_order(load, history):
    positions = load(*(lines([it]) for it in history[::-1]), format="debezium")["_position"]
    assert positions.to_list() == sorted(set(positions), reverse=True)


def test_event_whose_place_nothing_shows_stops_silver_until_it_is_placed(mirror):
    earlier, later = HISTORIES["failover"]
    with pytest.raises(lh.RefreshError, match='"_position" is null'):
        mirror.after(later, earlier)

    write = lh.Upsert(["id"], sequence_by=["_source_ts", "_position"])
    by_time = lh.silver(mirror.raw, name="t", write=write)(
        lambda it: it.select("id", "v", "_source_ts", pl.col("_position").fill_null(""))
    )
    mirror.lake.refresh(by_time, reset=[by_time])
    assert mirror.read("silver")["v"].to_list() == ["b"]


@pytest.mark.parametrize(
    "events",
    [
        [mysql("c", 1, "a", 0, 900, 80), mysql("u", 1, "b", 0, 1, 4)],
        [mysql("c", 1, "a", 0, 1, 80), mysql("u", 1, "b", 60, 1, 4)],
        [mysql("c", 1, "a", 60, 900, 80), mysql("u", 1, "b", 30, 2, 4, server=2)],
        [mysql("r", 1, "b", 60, 2, 4), mysql("c", 1, "a", 0, 900, 80)],
        [HISTORIES["second snapshot"][at] for at in (1, 3, 2)],
    ],
)
def test_event_that_may_be_older_or_newer_has_no_position(load, events):
    *sure, doubtful = load(lines(events), format="debezium")["_position"]
    assert None not in sure
    assert doubtful is None


def test_shards_in_one_table_do_not_pass_for_a_failover(load):
    events = [
        mysql("u", shard, "a", second - shard, 900 // shard**3, second, shard, name=f"s{shard}")
        for second in (10, 20, 30)
        for shard in (1, 2, 3)
    ]
    rows = load(lines(events), format="debezium")
    assert rows.select((pl.col("_position").rank().diff() > 0).over("id").all()).item()
    assert not rows["_position"].has_nulls()


def test_changes_that_are_sent_again_after_a_snapshot_stay_before_it(load):
    change, snapshot, _ = HISTORIES["incremental snapshot"]
    again = change | {"ts_ms": snapshot["ts_ms"] + 5000}
    positions = load(lines([change, snapshot, again]), format="debezium")["_position"]
    assert positions[2] == positions[0] < positions[1]


def binlog_history(rng):
    server, file, pos, second = 1, rng.randrange(3, 900), 4, 100
    for number in range(40):
        second, pos = second + rng.choice([0, 0, 1, 30]), pos + 100
        if rng.random() < 0.1:
            file, pos = file + 1, 4
        elif number and rng.random() < 0.15:
            server, file, pos, second = server + 1, rng.randrange(1, 900), 4, second + 20
        began = second - rng.choice([0, 0, 3])
        yield mysql(rng.choice("uuud"), rng.randrange(4), str(number), began, file, pos, server)


def wal_history(rng):
    """One transaction a key at a time, some of them open across a snapshot."""
    lsn, previous, rows, open_ = 1000, None, {}, {}
    for second in range(60):
        lsn, key = lsn + 10, rng.randrange(4)
        if rng.random() < 0.15:
            kind = rng.choice(["true", "incremental"])
            for each, value in rows.items():
                yield postgres("r", each, value, second, lsn, previous, snapshot=kind)
        elif key not in open_:
            open_[key] = lsn
        else:
            rows[key] = str(second)
            yield postgres("u", key, rows[key], second, open_.pop(key), previous)
            previous = lsn


@slow
@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize("history", [binlog_history, wal_history])
def test_random_history_with_replays_gives_the_source_s_rows(mirror, history, seed):
    rng = random.Random(seed)
    events = list(history(rng))
    cuts = [0, *sorted(rng.sample(range(1, len(events)), 2)), len(events)]
    for start, end in pairwise(cuts):
        rows = {(it["after"] or it["before"])["id"]: it["after"] for it in events[:end]}
        replayed = rng.sample(events[:end], end // 2)
        found = mirror.after(*events[start:end], *replayed)
        assert found == {key: row["v"] for key, row in rows.items() if row}


@pytest.fixture
def released(tmp_path):
    """Tables that were written before bronze remembered anything of its events."""
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        for member in archive:
            (path := tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return tmp_path


def test_released_table_takes_a_failover_and_ignores_its_old_events(released):
    mirror = Mirror(released, "mysql")
    assert mirror.after(old.MYSQL[0], old.MYSQL[2], mysql("c", 3, "a", 60, 2, 4, 2)) == {
        1: "b",
        3: "a",
    }
    later = [mysql("u", 1, "c", 61, 2, 100, 2), mysql("c", 2, "d", 61, 2, 200, 2)]
    assert mirror.after(*later, *old.MYSQL) == {1: "c", 2: "d", 3: "a"}


def test_released_table_takes_a_transaction_that_was_open_during_its_snapshot(released):
    late = postgres("u", 1, "late", 9, 1900, 2350)
    assert Mirror(released, "postgres").after(late, *old.POSTGRES[:3]) == {1: "late", 3: "b"}


def test_released_table_keeps_one_spelling_in_each_column(released):
    mirror = Mirror(released, "encoded", old.BYTES)
    for key in (2, 3):
        mirror.after(old.encoded(key, "price", "cost"))
    assert mirror.read("bronze").sort("id").select("v", "price", "cost").rows() == [
        (b"AP8=", "B88=", None),
        (b"AP8=", "B88=", "19.99"),
        (b"AP8=", "B88=", "19.99"),
    ]


@slow
def test_released_column_that_is_declared_binary_is_decoded_in_old_rows_and_new(released):
    mirror = Mirror(released, "encoded", old.BYTES | {"price": pl.Binary})
    mirror.after(old.encoded(2, "price"))
    assert mirror.read("bronze")["price"].to_list() == [(1999).to_bytes(2)] * 2


@pytest.mark.parametrize(
    ("events", "order"),
    [
        ([mysql("u", 1, "b", 0, 1, 900, sent=70), mysql("c", 1, "a", 60, 1, 4)], [1, 0]),
        ([mysql("c", 1, "a", 60, 1, 4), mysql("u", 1, "b", 0, 1, 900, 2, sent=61)], [0, 1]),
        ([mysql("u", 1, "b", 0, 10, 4), mysql("c", 1, "a", 0, 2, 4)], [1, 0]),
    ],
)
def test_database_s_clock_alone_does_not_put_a_position_in_doubt(load, events, order):
    positions = load(lines(events), format="debezium")["_position"]
    assert not positions.has_nulls()
    assert positions.arg_sort().to_list() == order
