import itertools
import json

import polars as pl
import pytest
from msgspec.structs import replace

import lakehouse_assets as lh
from lakehouse_assets.delta.state.files import StateDraft
from lakehouse_assets.errors import BadFileError
from lakehouse_assets.refresh.bronze import staging
from lakehouse_assets.state.bronze import Layouts


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def columns_of(frame):
    """What each column holds, whatever its name."""
    data = frame.drop("_file", "_delivery", "_row", "_ingested_at", "_rescued", strict=False)
    return sorted("".join(sorted(it.drop_nulls())) for it in data.iter_columns())


@pytest.mark.parametrize(("one", "other"), [("id", "Id"), ("user_id", "userId")])
def test_keys_that_stand_together_anywhere_keep_their_own_columns(read, one, other):
    rows = [{one: "1", other: "a"}, {other: "b", one: "2"}, {other: "c"}, {one: "3"}]
    for order in itertools.permutations(rows):
        assert columns_of(pl.concat(read(lines(*order), "x.jsonl"))) == ["123", "abc"]


@pytest.mark.parametrize("schema", [None, {"id": pl.String}])
def test_later_files_and_refreshes_find_the_same_columns(lake, tmp_path, schema):
    raw = lh.bronze("raw", lh.Files("*.jsonl", schema=schema))
    (tmp_path / "landing").mkdir(exist_ok=True)
    deliveries = [
        [{"id": "1", "Id": "a"}, {"Id": "b"}],
        [{"id": "2", "ID": "x"}, {"ID": "y"}, {"Id": "c"}, {"id": "3"}],
    ]
    for refresh, rows in enumerate(deliveries):
        for at, row in enumerate(rows):
            (tmp_path / "landing" / f"{refresh}{at}.jsonl").write_text(lines(row))
        lake.refresh(raw)
    assert columns_of(lake.table("bronze.raw").scan().collect()) == ["123", "abc", "xy"]


def test_keys_found_to_differ_too_late_name_the_schema_that_parts_them(read, monkeypatch):
    monkeypatch.setattr("lakehouse_assets.ingest.formats.json.reader._LOOK_AHEAD", 1)
    content = lines({"id": "1"}, {"Id": "a"}, {"id": "2", "Id": "b"})
    with pytest.raises(BadFileError, match=r'line 3: .*line 2.*"id": pl.String, "Id": pl.String'):
        read(content, "x.jsonl")
    [chunk] = read(content, "x.jsonl", schema={"id": pl.String, "Id": pl.String})
    assert columns_of(chunk) == ["12", "ab"]


def test_key_that_ends_in_a_number_is_not_taken_for_a_second_spelling(load):
    files = lines({"Line": "1", "Line_2": "a"}), lines({"Line": "2"}, {"Line_2": "b"})
    assert columns_of(load(*files, name="x.jsonl", schema={"line": pl.String})) == ["12", "ab"]


def test_repeated_header_in_another_case_keeps_its_order(load):
    rows = load("A,A\n1,x\n", "A,A\n2,y\n", "A\n3\n", schema={"a": pl.String})
    assert columns_of(rows) == ["123", "xy"]


def test_numbered_key_keeps_its_name_and_its_values(load):
    files = lines({"Line": "1", "Line_2": "a"}), lines({"Line": "2"}, {"line": "3", "Line": "x"})
    for schema in {"line": pl.String}, {"line": pl.String, "Line_2": pl.String}:
        rows = load(files[0], lines({"Line": "2"}), name="x.jsonl", schema=schema)
        assert rows.select("line", "Line_2").rows() == [("1", "a"), ("2", None)]
    rows = load(*files, name="x.jsonl", schema={"line": pl.String})
    assert columns_of(rows) == ["13", "2x", "a"]


@pytest.mark.parametrize(
    ("schema", "more", "expected"),
    [
        ({"Line_2": pl.String}, [], ("x", None)),
        ({"line": pl.String, "Line": pl.String}, [], (None, "x")),
        (None, [{"Line_2": "b"}], ("x", None)),
        (None, [{"line": "2", "Line": "b"}], (None, "x")),
    ],
)
def test_table_with_no_list_of_twins_stops_until_something_tells(
    lake, tmp_path, monkeypatch, schema, more, expected
):
    raw, landing = lh.bronze("raw", lh.Files("*.jsonl")), tmp_path / "landing"
    landing.mkdir(exist_ok=True)
    (landing / "1.jsonl").write_text(lines({"line": "1", "Line_2": "a"}))
    with monkeypatch.context() as released:
        unrecorded = Layouts(kinds=("unknown",))
        released.setattr(
            staging, "StateDraft", lambda it: StateDraft(replace(it, layouts=unrecorded))
        )
        lake.refresh(raw)
    (landing / "2.jsonl").write_text(lines({"Line": "x"}))
    with pytest.raises(lh.RefreshError, match=r'2.jsonl: line 1: .*"line", or in "Line_2"'):
        lake.refresh(raw)
    (landing / "2.jsonl").write_text(lines({"Line": "x"}, *more))
    lake.refresh(lh.bronze("raw", lh.Files("*.jsonl", schema=schema)))
    rows = lake.table("bronze.raw").scan().sort("_delivery", "_row").collect()
    assert rows.select("line", "Line_2").row(1) == expected


def test_spellings_declared_the_other_way_round_do_not_swap_columns(lake, tmp_path):
    (tmp_path / "landing").mkdir(exist_ok=True)
    (tmp_path / "landing" / "1.jsonl").write_text(lines({"id": "1", "Id": "a"}))
    lake.refresh(lh.bronze("raw", lh.Files("*.jsonl")))
    (tmp_path / "landing" / "2.jsonl").write_text(lines({"id": "2", "Id": "b"}))
    with pytest.raises(lh.RefreshError):
        lake.refresh(lh.bronze("raw", lh.Files("*", schema={"Id": pl.String, "id": pl.String})))
