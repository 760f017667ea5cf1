import csv as plain_csv
import gzip
import io
import json
from contextlib import suppress

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.refresh.bronze.files import growth, load
from tests.refresh.bronze.files.zones import APPENDED, RAW, TYPES, Disk, csv, silver

WHOLE = [(1, 100), (2, 200), (3, 300)]
HALF = csv(1, 2)[:-2]


def event(key):
    return json.dumps({"op": "c", "after": {"id": key}}) + "\n"


LOGS = {
    "a.csv": (None, lambda key: f"{key},x\n" if key else "id,v\n"),
    "a.tsv": (None, lambda key: f"{key}\tx\r\n" if key else "id\tv\r\n"),
    "a.jsonl": (None, lambda key: f'{{"id": {key}}}\n' if key else ""),
    "a.log": ("debezium", lambda key: event(key) if key else ""),
    "a.csv.gz": (None, lambda key: f"{key},x\n" if key else "id,v\n"),
}


@pytest.mark.parametrize("name", LOGS)
def test_log_adds_only_its_new_lines(zone, name):
    kind, line = LOGS[name]
    raw = lh.bronze("raw", lh.Files("*", format=kind, schema={"id": pl.Int64}))
    pack, content = gzip.compress if name.endswith(".gz") else bytes, b""
    for keys in ((0, 1), (2, 3), (4,)):
        zone.put(name, content := content + pack("".join(map(line, keys)).encode()))
        report = zone.lake.refresh(raw)["bronze.raw"]
    assert (report.rows_added, report.rows_removed) == (1, 0)
    assert zone.rows(raw, "id", "_row", "_delivery") == [(1, 1, 1), (2, 2, 2), (3, 3, 2), (4, 4, 3)]


def test_last_row_with_no_line_break_loads_at_once_and_stays(zone):
    zone.put("a.csv", csv(1)[:-1])
    assert zone.ids() == [1]
    zone.put("a.csv", csv(1))
    assert zone.lake.refresh(APPENDED)["silver.t"].mode == "skip"
    zone.put("a.csv", csv(1, 2))
    assert zone.lake.refresh(APPENDED)["silver.t"].mode == "incremental"
    assert zone.rows(RAW, "id", "_row") == [(1, 1), (2, 2)]


@pytest.mark.slow
@pytest.mark.parametrize("is_rewrite", [False, True])
def test_file_that_is_cut_at_any_byte_ends_as_if_it_had_come_whole(tmp_path, is_rewrite):
    start = 'id,name\r\n1,"a\r\nb"\r\n2,Žák\r\n'
    content = (start + "3,c").encode()
    _, *expected = map(tuple, plain_csv.reader(io.StringIO(content.decode(), newline="")))
    raw = lh.bronze("raw", lh.Files("*.csv"))
    table = lh.silver(raw, name="t", write=lh.Append())(lambda rows: rows.select("id", "name"))
    for cut in range(len(content)):
        zone = Disk(tmp_path / str(cut))
        for part in [start.encode()] * is_rewrite + [content[:cut]]:
            zone.put("a.csv", part)
            with suppress(lh.RefreshError):
                zone.lake.refresh(table)
        zone.put("a.csv", content, seconds_later=1)
        zone.lake.refresh(table)
        assert zone.rows(table, "id", "name") == expected, cut
        assert zone.rows(raw, pl.exclude("^_.*$")) == expected, cut
        assert zone.rows(raw, "_row") == [(1,), (2,), (3,)], cut


def test_preallocated_file_loads_once_it_is_filled(zone):
    zone.put("a.csv", HALF.ljust(len(csv(1, 2, 3)), "\0"))
    with pytest.raises(lh.RefreshError, match=r"a\.csv"):
        zone.ids()
    zone.put("a.csv", csv(1, 2, 3))
    assert zone.ids() == [1, 2, 3]


@pytest.mark.parametrize("seconds", [1, 3600])
def test_dump_that_loses_its_last_row_and_regains_it_is_two_deliveries(zone, seconds):
    for content in (csv(1, 2), csv(1), csv(1, 2)):
        zone.put("a.csv", content, seconds)
        zone.lake.refresh(RAW)
    assert zone.rows(RAW, "_delivery", "id") == [(1, 1), (1, 2), (2, 1), (3, 2)]


def cut_then_whole(zone, table, between=lambda: None, half=HALF, whole=None):
    zone.put("a.csv", half)
    zone.lake.refresh(table)
    between()
    zone.put("a.csv", whole or csv(1, 2, 3))
    return zone.lake.refresh(table)


@pytest.mark.parametrize(
    ("write", "mode"),
    [
        (lh.Append(), "rebuild"),
        (lh.Upsert("id"), "incremental"),
        (lh.Upsert("n"), "rebuild"),
        (lh.Upsert("id", snapshot=True), "incremental"),
    ],
)
def test_table_that_took_a_half_row_is_put_right(zone, write, mode):
    table = silver(write)
    reports = cut_then_whole(zone, table)
    assert (reports["bronze.raw"].rows_removed, reports["silver.t"].mode) == (1, mode)
    assert zone.rows(table, "id", "n") == zone.rows(RAW, "id", "n") == WHOLE
    zone.put("a.csv", csv(1, 2, 3, 4))
    assert zone.lake.refresh(table)["silver.t"].mode == "incremental"
    zone.lake.verify(table)
    assert zone.lake.refresh(table, reset=[table])["silver.t"].rows == 4


@pytest.mark.slow
@pytest.mark.parametrize("snapshot", [False, True])
def test_history_keeps_no_version_of_a_half_row(zone, snapshot):
    write = lh.Scd2("id", sequence_by="_delivery", snapshot=snapshot)
    table = lh.silver(RAW, name="t", write=write)(lambda it: it.select("id", "n", "_delivery"))
    cut_then_whole(zone, table)
    assert zone.rows(table, "id", "n") == WHOLE


def test_table_that_never_saw_the_half_row_is_not_rebuilt(zone):
    zone.put("0.csv", csv(0))
    zone.ids()
    cut_then_whole(zone, RAW)
    assert zone.lake.refresh(APPENDED)["silver.t"].mode == "incremental"
    assert zone.rows(APPENDED, "id", "n") == [(0, 0), *WHOLE]


def test_repair_reaches_the_tables_below(zone):
    below = silver(lh.Append(), APPENDED, "below")
    assert "a.csv" in cut_then_whole(zone, below)["silver.below"].reason
    assert zone.rows(below, "id", "n") == WHOLE


@pytest.mark.parametrize("way_out", ["delete", "reset"])
def test_table_that_cannot_be_rebuilt_stops_with_ways_out(zone, way_out):
    def trim():
        zone.lake.table(RAW).delete(pl.col("id") == 1)

    for attempt in (lambda: cut_then_whole(zone, APPENDED, trim), zone.ids):
        with pytest.raises(lh.RefreshError, match=r"silver\.t: .*a\.csv.*delete what.*--reset"):
            attempt()
    if way_out == "delete":
        zone.lake.table(APPENDED).delete(pl.col("n") == 20)
        zone.lake.refresh(APPENDED)
    else:
        zone.lake.refresh(APPENDED, reset=[APPENDED], force=True)
    assert zone.rows(APPENDED, "id", "n") == WHOLE[way_out == "reset" :]


def test_half_row_does_not_let_a_changed_function_rewrite_old_rows(zone):
    other = lh.silver(RAW, name="t", write=lh.Append())(lambda it: it.select("id", -pl.col("n")))
    zone.put("a.csv", HALF)
    zone.ids()
    zone.put("a.csv", csv(1, 2, 3))
    with pytest.raises(lh.RefreshError, match=r"a\.csv.*its function"):
        zone.lake.refresh(other)


def test_crash_between_the_delete_and_the_load_loses_nothing(zone, monkeypatch):
    def crash(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        cut_then_whole(zone, APPENDED, lambda: patch.setattr(load.Load, "commit", crash))
    assert zone.rows(RAW, "id") == [(1,)]
    zone.ids()
    assert zone.rows(APPENDED, "id", "n") == WHOLE


@pytest.mark.slow
@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("taken", [2, 3])
def test_restored_log_is_loaded_again_in_the_same_deliveries(zone, taken, version):
    zone.put("0.csv", csv(0))
    zone.ids()
    for last in (1, 2, 3):
        zone.put("a.csv", csv(*range(1, last + 1)))
        zone.lake.refresh(APPENDED if last <= taken else RAW)
    zone.lake.table(RAW).restore(version)
    zone.put("a.csv", csv(1, 2, 3, 4))
    assert zone.ids() == [0, 1, 2, 3, 4]
    assert zone.rows(RAW, "id", "_delivery") == [(key, key + 1) for key in range(5)]


def test_restore_that_brings_a_half_row_back_is_mended_again(zone):
    cut_then_whole(zone, APPENDED)
    zone.lake.table(RAW).restore(0)
    zone.ids()
    assert zone.rows(APPENDED, "id", "n") == zone.rows(RAW, "id", "n") == WHOLE


def test_log_that_never_holds_still_gives_its_whole_lines(zone, monkeypatch):
    def written_to(file, real=load.is_unchanged):
        with (zone.landing / "a.csv").open("a") as log:
            log.write("0")
        return real(file)

    zone.put("a.csv", csv(1))
    zone.ids()
    zone.put("a.csv", csv(1, 2) + "3,3")
    with monkeypatch.context() as patch:
        patch.setattr(load, "is_unchanged", written_to)
        assert zone.ids() == [1, 2]
    zone.put("a.csv", csv(1, 2, 3))
    assert zone.lake.refresh(APPENDED)["silver.t"].mode == "incremental"
    assert zone.rows(APPENDED, "id", "n") == WHOLE


@pytest.mark.parametrize("added", ["7,700", "7,1.234"])
def test_only_the_tail_is_parsed_unless_earlier_lines_say_how_to_read_it(zone, monkeypatch, added):
    def noting(source, file, *options, read=load.read_file):
        sizes.append(file.size)
        return read(source, file, *options)

    monkeypatch.setattr(growth, "_HEAD_BYTES", 100)
    raw = lh.bronze("raw", lh.Files("*.csv", schema=TYPES | {"n": pl.Float64}))
    start, sizes = csv(*range(50)) + '6,"1.000,5"\n', []
    zone.put("a.csv", start)
    zone.ids(raw)
    zone.put("a.csv", f"{start}{added}\n")
    monkeypatch.setattr(load, "read_file", noting)
    zone.ids(raw)
    last = zone.lake.table(raw).scan().filter(_delivery=2).select("n", "_row").collect().rows()
    assert last == [(700 if added == "7,700" else 1234, 52)]
    assert (max(sizes) < 120) == (added == "7,700")


@pytest.mark.parametrize("seen", [None, 0, 600])
@pytest.mark.parametrize("write", [lh.Append(), lh.Upsert("id", snapshot=True)])
def test_same_file_written_again_and_met_halfway_changes_nothing(zone, write, seen):
    table = silver(write)
    whole = csv(*range(700))
    for content in (whole, "" if seen is None else csv(*range(seen))):
        zone.put("a.csv", content)
        with suppress(lh.RefreshError):  # An empty snapshot is refused.
            zone.lake.refresh(table)
    zone.put("a.csv", whole, seconds_later=1)
    assert zone.ids(table) == zone.ids(RAW) == [*range(700)]
