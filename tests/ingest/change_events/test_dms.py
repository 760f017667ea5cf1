import gzip
import io
import json
from datetime import UTC, datetime

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.ingest.change_events.feeds import lines
from tests.tables import bag, by_delta_rs

LOAD = pl.DataFrame({"id": [1, 2, 3], "op": ["I", "b", "c"]})
CHANGES = pl.DataFrame({"Op": [*"UDIU"], "id": [1, 2, 4, 4], "op": ['x,"\n', None, "y", None]})


@pytest.fixture
def mirror(lake, tmp_path):
    def mirror(files, sequence_by=(), **options):
        for name, content in files.items():
            (path := tmp_path / "landing" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        options = {"schema": {"id": pl.Int64}} | options
        raw = lh.bronze("raw", lh.Files("**/*.*", format="dms", **options))
        write = lh.Upsert(
            ["id"],
            sequence_by=sequence_by,
            delete_when=pl.col("_op") == "d",
            truncate_when=pl.col("_op") == "t",
            exclude=["_op", "_position"],
        )
        table = lh.silver(raw, name="t", write=write)(
            lambda events: events.select(pl.exclude("^_.*$"), "_op", "_position")
        )
        lake.refresh(table)
        return by_delta_rs(lake.table(table)).sort("id")

    return mirror


def parquet(frame):
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


WRITERS = {
    "csv": lambda it: it.write_csv(include_header=False, null_value="NULL"),
    "header.csv": lambda it: it.write_csv(),
    "csv.gz": lambda it: gzip.compress(it.write_csv(include_header=False).encode()),
    "parquet": parquet,
}


@pytest.mark.parametrize("has_op", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("ending", WRITERS)
def test_full_load_comes_before_its_changes(lake, mirror, ending, has_op):
    load = LOAD.select(pl.lit("I").alias("Op"), pl.all()) if has_op else LOAD
    frames = {
        "LOAD00000009": load[:2],
        "LOAD0000000A": load[2:],
        "2026/03/01/20260301-235959999": CHANGES[:3],
        "2026/03/02/20260302-000000001": CHANGES[3:],
    }
    files = {f"{name}.{ending}": WRITERS[ending](it) for name, it in frames.items()}
    options = {"columns": ["id", "op"]} if ending.startswith("csv") else {}
    assert mirror(files, **options).rows() == [(1, 'x,"\n'), (3, "c"), (4, None)]
    raw = by_delta_rs(lake.table("bronze.raw"))
    assert "".join(raw.sort("_position")["_op"]) == "rrrudcu"


@pytest.mark.slow
@pytest.mark.parametrize("sequence_by", ["_position", ()])
def test_rest_of_a_full_load_that_was_being_copied_is_no_reload(mirror, sequence_by):
    options = {"columns": ["id", "v"], "sequence_by": sequence_by}
    mirror({"LOAD00000001.csv": "1,a\n", "20260301-101500123.csv": "U,2,changed\n"}, **options)
    rows = mirror({"LOAD00000001.csv": "1,a\n2,b\n3,c\n"}, **options).rows()
    assert rows == [(1, "a"), (2, "changed"), (3, "c")]


@pytest.mark.slow
@pytest.mark.parametrize("sequence_by", ["_position", ()])
def test_late_full_load_loses_to_changes_and_a_reload_wins(mirror, sequence_by):
    options = {"columns": ["Op", "id", "v"], "sequence_by": sequence_by}
    mirror({"20260301-101500123.csv": "U,1,changed\n"}, **options)
    assert mirror({"LOAD00000001.csv": "1,loaded\n"}, **options)["v"][0] == "changed"
    assert mirror({"LOAD00000001.csv": "1,reloaded\n"}, **options)["v"][0] == "reloaded"
    assert mirror({"20260302-101500123.csv": "U,1,last\n"}, **options)["v"][0] == "last"


def test_first_row_is_not_taken_for_a_header(mirror):
    files = {"LOAD00000001.csv": "1,Smith\n2,Jones\n"}
    with pytest.raises(lh.RefreshError, match=r"LOAD00000001.csv: line 1: .*columns=\["):
        mirror(files)
    assert mirror(files, columns=["id", "name"]).rows() == [(1, "Smith"), (2, "Jones")]


def test_op_is_not_taken_for_the_first_column(mirror):
    files, columns = {"LOAD00000001.csv": "I,1\nI,2\n"}, ["kind", "id"]
    with pytest.raises(lh.RefreshError, match=r"declare it pl\.String"):
        mirror(files, columns=columns)
    rows = mirror(files, columns=columns, schema={"kind": pl.String, "id": pl.Int64})
    assert rows.rows() == [("I", 1), ("I", 2)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("LOAD00000001.csv", "2026-03-01 10:15:00.000000,1,a\n", "TimestampColumnName"),
        ("20260301-101500123.csv", "I,1,a\nX,2,b\n", "line 2: the first field is"),
        ("20260301-101500123.parquet", parquet(LOAD), "IncludeOpForFullLoad"),
        ("CDC_TXN-20260301101500.csv", "I,t,shop\n", "PreserveTransactions"),
        ("a.json", '{"id": 1}', "not a message of DMS"),
    ],
    ids=range(5),
)
def test_file_in_another_layout_names_the_setting(mirror, name, content, cause):
    with pytest.raises(lh.RefreshError, match=cause):
        mirror({name: content}, columns=["id", "v"])


def message(operation, second, data=None, table="t"):
    about = {
        "timestamp": f"2026-03-01T10:15:{second:02}.000001Z",
        "record-type": "data" if data else "control",
        "operation": operation,
        "table-name": table,
    }
    return {"data": data, "metadata": about}


def test_messages_give_rows_and_a_truncate_empties_the_table(lake, mirror):
    messages = [
        message("create-table", 0),
        message("load", 1, {"id": 1, "v": "a"}),
        message("truncate-table", 2),
        message("insert", 3, {"id": 2, "v": "b"}),
        message("update", 4, {"id": 2, "v": "c", "BI_id": 2, "BI_v": "b"}),
        message("drop-table", 5, table="awsdms_apply_exceptions"),
    ]
    assert mirror({"a.json": lines(messages)}, "_position").rows() == [(2, "c")]
    update = by_delta_rs(lake.table("bronze.raw")).filter(_op="u").row(0, named=True)
    assert json.loads(update["_event"])["before"] == {"id": 2, "v": "b"}
    assert update["_source_ts"] == datetime(2026, 3, 1, 10, 15, 4, 1, UTC)


def test_real_messages_give_their_expected_rows(mirror, corpus):
    folder = corpus / "cdc" / "dms_json"
    expected = json.loads((folder / "expected.json").read_bytes())
    files = {name: (folder / name).read_bytes() for name in expected["files"]}
    rows = mirror(files, "_position", schema={"id": pl.Int64, "weight": float, "age": pl.Int64})
    assert sorted(rows.columns) == sorted(expected["columns"])
    assert bag(rows.select(expected["columns"])) == bag([*it.values()] for it in expected["rows"])


CHANGED = {"20260301-101500123.csv": "U,1,changed\nI,3,c\n"}
ORDERS = ["_position", pytest.param((), marks=pytest.mark.slow)]


@pytest.mark.parametrize("sequence_by", ORDERS)
def test_reload_deletes_the_rows_that_it_lacks(lake, mirror, sequence_by):
    options = {"columns": ["id", "v"], "sequence_by": sequence_by}
    mirror({"LOAD00000001.csv": "1,a\n2,b\n", **CHANGED}, **options)
    assert mirror({"LOAD00000001.csv": "1,x\n"}, **options).rows() == [(1, "x")]
    rest = {"LOAD00000002.csv": "3,y\n", "20260302-101500123.csv": "I,4,z\n"}
    assert mirror(rest, **options).rows() == [(1, "x"), (3, "y"), (4, "z")]
    late = {"20260301-090000000.csv": "I,9,late\n"}
    assert mirror(late, **options).rows() == [(1, "x"), (3, "y"), (4, "z")]


@pytest.mark.slow
@pytest.mark.parametrize("sequence_by", ORDERS)
def test_reload_in_parts_waits_for_all_of_them(mirror, sequence_by):
    options = {"columns": ["id", "v"], "sequence_by": sequence_by}
    mirror({"LOAD00000001.csv": "1,a\n", "LOAD00000002.csv": "2,b\n", **CHANGED}, **options)
    with pytest.raises(lh.RefreshError, match="LOAD00000002 has not changed"):
        mirror({"LOAD00000001.csv": "1,x\n"}, **options)
    assert mirror({"LOAD00000002.csv": "4,y\n"}, **options).rows() == [(1, "x"), (4, "y")]


@pytest.mark.slow
@pytest.mark.parametrize("sequence_by", ORDERS)
def test_full_load_that_is_copied_again_deletes_nothing(mirror, sequence_by):
    options, load = {"columns": ["id", "v"], "sequence_by": sequence_by}, "1,a\n2,b\n"
    rows = mirror({"LOAD00000001.csv": load, **CHANGED}, **options).rows()
    mirror({"LOAD00000001.csv": load[:6]}, **options)
    assert mirror({"LOAD00000001.csv": load}, **options).rows() == rows


@pytest.mark.slow
def test_full_load_that_a_restore_has_undone_is_no_reload(lake, tmp_path):
    raw = lh.bronze("raw", lh.Files("*.csv", format="dms", columns=["id", "v"]))
    for name, text in (CHANGED | {"LOAD00000001.csv": "1,a\n"}).items():
        (tmp_path / "landing").mkdir(exist_ok=True)
        (tmp_path / "landing" / name).write_text(text)
        lake.refresh(raw)
    rows = by_delta_rs(lake.table(raw)).select("id", "_op", "_position")
    lake.table(raw).restore(0)
    lake.refresh(raw)
    assert bag(by_delta_rs(lake.table(raw)).select(rows.columns)) == bag(rows)


@pytest.mark.slow
def test_folders_of_two_tables_do_not_share_keys(mirror):
    files = {"hr/a/LOAD00000001.csv": "1,a\n", "hr/a/2026/03/01/20260301-1015001.csv": "U,1,b\n"}
    assert mirror(files, columns=["id", "v"]).rows() == [(1, "b")]
    with pytest.raises(lh.RefreshError, match=r"hr/a.* and .*hr/b.* both have the key"):
        mirror({"hr/b/LOAD00000001.csv": "1,c\n"}, columns=["id", "v"])
