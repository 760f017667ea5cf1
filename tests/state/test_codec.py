"""State files: those of format 1 migrate, and what cannot be read is refused."""

import json
import pickle
import tarfile
from pathlib import Path
from typing import ClassVar

import msgspec
import pytest

from lakehouse_assets.errors import StorageError, UnsupportedTableError
from lakehouse_assets.model.report import Check
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.codec import StateFile, decode, encode
from lakehouse_assets.state.inputs import Cursor, Deliveries, TableRef
from lakehouse_assets.state.kinds import ViewState
from lakehouse_assets.state.records import Part
from lakehouse_assets.state.sources import (
    FilesCursor,
    KafkaCursor,
    LastMessage,
    LedgerEntry,
    SourceCursor,
)
from lakehouse_assets.state.streaming import StreamingState, WriteSignature
from lakehouse_assets.state.tables import NoState, QuarantineBatch

TESTS = Path(__file__).parents[1]
ARCHIVES = [
    *sorted(TESTS.glob("compatibility/lakehouses/format-1*.tar.xz")),
    TESTS / "ingest/change_events/format-1.tar.xz",
]
CURSORS = {"files": FilesCursor, "kafka": KafkaCursor}
RENAMED = {
    "bronze": {"delivery": "last_delivery", "latest": "last_load", "last": "last_messages"},
    "accumulating": {
        "marks": "tombstones",
        "latest": "latest_fingerprint",
        "reading": "plan_check",
        "order": "row_order",
    },
    "view": {"state": "operators", "state_for": "operators_for"},
    "quarantine": {},
}
PART = {"path": "_lakehouse/parts/a.parquet", "rows": 2}
CHECK = {"action": "warn", "checked": 1, "failed": 0}
FIRST_KAFKA = {
    "kind": "bronze",
    "topic": "orders",
    "topic_id": "t",
    "cluster": None,
    "offsets": {"0": 5, "11": 0},
    "ledger": [PART],
    "delivery": 3,
    "loaded": 3,
    "gaps": ["partition 0 no longer holds offsets 0 to 1"],
    "gap_count": 1,
    "latest": {"rows": 3, "rescued": 1, "deliveries": [3]},
}
CURSOR = Cursor(name="bronze.raw", id="r", version=1, commit=None, files="f", rows=None)
STREAMING = StreamingState(write=WriteSignature(mode="upsert"), input=CURSOR)


def stored(content, number=1):
    return json.dumps({"format": number, "version": 0, "files": "f", "content": content}).encode()


def read(data):
    return decode(data, "silver.orders", "_lakehouse/state/7.json")


def reread(content):
    return read(encode(StateFile(version=0, files="f", content=content))).content


def part(name):
    return Part(path=f"_lakehouse/parts/{name}", rows=1)


def assert_kept(old, new):
    """Every value of the JSON `old` is in the typed `new`."""
    if isinstance(old, dict):
        values = {str(k): it for k, it in new.items()} if isinstance(new, dict) else None
        for key, value in old.items():
            assert_kept(value, getattr(new, key) if values is None else values[key])
    elif isinstance(old, list):
        items = msgspec.structs.astuple(new) if isinstance(new, msgspec.Struct) else new
        for pair in zip(old, items, strict=True):
            assert_kept(*pair)
    else:
        assert (old, type(old)) == (new, type(new))


def parts_in(value):
    if isinstance(value, dict):
        yield from [value["path"]] if "path" in value else parts_in([*value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from parts_in(item)


def assert_migrates(data):
    old, state = json.loads(data), read(data)
    assert old.pop("format") == 1
    content = old.pop("content")
    assert_kept(old, state)
    assert sorted(state.content.paths) == sorted(parts_in(content))
    fields = msgspec.structs.asdict(state.content)
    if state.content.source:
        fields |= msgspec.structs.asdict(state.content.cursor_as(CURSORS[state.content.source]))
    names = RENAMED[content.pop("kind")]
    for name, (digest, number, *_) in content.pop("set_aside", {}).items():
        assert_kept({"digest": digest, "delivery": number}, fields["undone"][name].entry)
    assert_kept({names.get(key, key): it for key, it in content.items()}, fields)
    assert json.loads(encode(state))["format"] == 2
    assert read(encode(state)) == state


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda it: f"{it.parent.name}/{it.name}")
def test_states_of_the_first_release_migrate_with_nothing_lost(archive):
    with tarfile.open(archive) as tar:
        files = [it for it in tar if it.isfile() and "_lakehouse/state/" in it.name]
        assert files
        for file in files:
            assert_migrates(tar.extractfile(file).read())


@pytest.mark.parametrize(
    "later", [{}, {"last": {"0": [4, None, 99]}, "caught_up_at": 12, "stale_keys": [PART]}]
)
def test_kafka_state_migrates_with_nothing_lost(later):
    assert_migrates(data := stored(FIRST_KAFKA | later))
    state = read(data).content
    cursor = state.cursor_as(KafkaCursor)
    assert (state.source, cursor.offsets) == ("kafka", {0: 5, 11: 0})
    last = LastMessage(offset=4, epoch=None, checksum=99)
    assert cursor.last_messages == ({0: last} if later else {})
    assert state.cursor_as(FilesCursor) == FilesCursor()
    assert reread(state.with_cursor(cursor, 3)).cursor_as(KafkaCursor) == cursor


def test_loads_that_a_restore_undid_show_without_the_cursor():
    files = {"kind": "bronze", "delivery": 2, "ledger": [], "set_aside": {"a.csv": ["d", 2]}}
    state = read(stored(files)).content
    cursor = state.cursor_as(FilesCursor)
    assert cursor.undone["a.csv"].entry == LedgerEntry("a.csv", "", "d", 2, 2)
    assert state.has_undone_loads
    assert BronzeState().with_cursor(cursor, 2).has_undone_loads
    assert not state.with_cursor(FilesCursor(), 2).has_undone_loads
    assert read(stored(FIRST_KAFKA | {"loaded": 2})).content.has_undone_loads
    assert not read(stored(FIRST_KAFKA)).content.has_undone_loads


def test_formats_loaded_before_layouts_were_recorded_are_unknown():
    assert read(stored(FIRST_KAFKA)).content.layouts.kinds == ("unknown",)
    assert reread(BronzeState()).layouts.kinds == ()


def test_change_event_positions_may_exceed_64_bits():
    log = {"last": [10**20 - 1, 1], "points": [{"place": None, "at": "0", "sent": 1}]}
    assert_migrates(stored(FIRST_KAFKA | {"events": {"connectors": {"db": {"log": log}}}}))


def test_keys_that_nothing_reads_any_more_are_dropped():
    old = {"layouts": {"parsed": 1}, "events": {"full_load": {"at": "0"}, "as_sent": ["a"]}}
    state = read(stored(FIRST_KAFKA | old)).content
    assert (state.layouts.kinds, state.events.as_sent) == ((), ("a",))


def test_empty_state_is_false_and_answers_as_any_other():
    state = read(stored({})).content
    assert state == NoState() == reread(state)
    assert not state
    assert (state.paths, state.tables_read, state.checks, state.source) == ([], (), {}, None)
    assert (state.quarantine, ViewState.of(state)) == (None, None)
    assert state.cursor_as(KafkaCursor) == KafkaCursor()


def test_newer_format_is_refused():
    with pytest.raises(UnsupportedTableError, match=r"silver.orders: .* format 3.* Upgrade"):
        read(stored({"kind": "something new"}, 3))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"{", "Expecting"),
        (b"{}", "'format' is missing"),
        (b"[]", ""),
        (stored({}, 0), "no format 0"),
        (stored({}, "2"), ""),
        (stored({"kind": "cube"}), "cube"),
        (stored({"token": "t"}), "token"),
        (stored({"kind": "view", "colour": 1}), "colour"),
        (stored({"kind": "view", "colour": None}), "colour"),
        (stored({"kind": "view", "keys": "id"}, 2), "keys"),
        (stored({"kind": "view", "state": {"join": [PART | {"size": 1}]}}), "size"),
        (stored({"kind": "streaming", "write": {"mode": "append"}}, 2), "input"),
        (stored(FIRST_KAFKA | {"colour": 1}), "colour"),
        (stored(FIRST_KAFKA | {"offsets": {"first": 1}}), "offsets"),
        (stored({"kind": "view", "checks": {"a": CHECK | {"colour": 1}}}), "colour"),
    ],
)
def test_damage_is_an_error_that_names_the_table_and_the_file(data, cause):
    with pytest.raises(StorageError, match=rf"silver.orders: .*state/7.json is damaged .*{cause}"):
        read(data).content.cursor_as(KafkaCursor)


class SlotCursor(SourceCursor, frozen=True, kw_only=True):
    source: ClassVar[str] = "postgres"

    lsn: int = 0
    copied: tuple[tuple[str, Part], ...] = ()


def test_new_source_brings_its_own_cursor_and_parts():
    pieces = Part(rows=2, pieces=(part("b"), part("c")))
    cursor = SlotCursor(lsn=9, copied=(("orders", part("a")), ("people", pieces)))
    state = BronzeState().with_cursor(cursor, 1)
    for each in (state, reread(state), pickle.loads(pickle.dumps(reread(state)))):
        assert each == state
        assert (each.source, each.cursor_as(SlotCursor)) == ("postgres", cursor)
        assert each.paths == [part(name).path for name in "abc"]


def test_sampled_row_is_not_taken_for_a_part():
    check = Check(action="warn", checked=1, failed=1, sample=({"path": "_lakehouse/x"},))
    state = ViewState(checks={"rule": check}, operators={"join": (part("a"),)})
    assert reread(state) == state
    assert state.paths == [part("a").path]


def test_lookups_are_read_but_have_no_cursor():
    lookup = TableRef(name="crm.people", id="p")
    cursor = msgspec.structs.replace(CURSOR, lookups=(lookup,))
    state = reread(msgspec.structs.replace(STREAMING, input=cursor))
    assert (state.cursors, state.tables_read) == ((cursor,), (cursor, lookup))


def test_restore_keeps_the_progress_and_takes_back_the_parts():
    batch = QuarantineBatch(token="t")
    earlier = msgspec.structs.replace(STREAMING, tombstones=(part("a"),), quarantine=batch)
    later = msgspec.structs.replace(STREAMING, deliveries=Deliveries(last=4))
    state = earlier.with_progress_of(later)
    assert (earlier.position, state.position) == (1, 4)
    assert (state.tombstones, state.quarantine) == ((part("a"),), batch)


def test_only_parts_with_columns_of_the_table_are_changed():
    events = (Part(rows=2, pieces=(part("a"), part("b"))), part("c"))
    state = msgspec.structs.replace(STREAMING, events=events, row_order=part("order"))
    changed = state.with_parts(lambda it: part(it.path[-1].upper()))
    assert changed.paths == [part(name).path for name in ("order", "A", "B", "C")]


def test_former_file_keeps_the_form_that_ledgers_store():
    old = LedgerEntry("a.csv", "s", "d", 2, 1, 10)
    assert old.as_former == '["", "", "d", 2, 1, 10, null, null, null, false, null]'
    new = LedgerEntry("b.csv", "t", "e", 3, 3, former=old.as_former)
    assert new.replaced == LedgerEntry("b.csv", "", "d", 2, 1, 10)
