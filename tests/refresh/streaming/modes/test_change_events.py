"""Upserts and histories over Debezium's truncates, messages and left-out values."""

import base64
import json
import random
from itertools import count

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.ivm.errors import Unreadable
from lakehouse_assets.refresh.streaming.inputs import row_function
from tests.tables import land, rows_of

LEFT_OUT = "__debezium_unavailable_value"
ENCODED = base64.b64encode(LEFT_OUT.encode()).decode()
OP, V = pl.col("_op"), pl.col("v")
slow = pytest.mark.slow


@pytest.fixture
def send(tmp_path):
    """Lands a file of events, each as its op, its place in the log and its row."""
    numbers = count()

    def event(op, lsn, row=None):
        side = "before" if op == "d" else "after"
        return json.dumps({"op": op, side: row, "source": {"lsn": lsn}}) + "\n"

    return lambda *events: land(
        tmp_path, f"{next(numbers)}.jsonl", "".join(event(*it) for it in events)
    )


def mirror(function=lambda it: it, *, mode=lh.Upsert, types=(), expect=(), **options):
    files = lh.Files("*.jsonl", format="debezium", schema={"id": pl.Int64, **dict(types)})
    options = {"delete_when": OP == "d", **options}
    write = mode("id", sequence_by="at", exclude=["_op", "at"], **options)
    at = pl.col("_event").str.json_path_match("$.source.lsn").cast(pl.Int64)

    @lh.silver(lh.bronze("raw", files), write=write, expect=expect)
    def t(raw):
        return function(raw.select(pl.exclude("^_.*$"), "_op", at=at))

    return t


def row(v, n="1", key=1):
    return {"id": key, "v": v, "n": n}


@pytest.mark.parametrize(
    ("dtype", "value", "placeholder", "stored"),
    [
        (pl.String, "text", LEFT_OUT, "text"),
        (pl.Struct({"a": pl.Int64}), {"a": 1}, LEFT_OUT, {"a": 1}),
        *(
            pytest.param(*it, marks=slow)
            for it in [
                (pl.String, "AP8=", ENCODED, "AP8="),
                (pl.Binary, "AP8=", ENCODED, b"\x00\xff"),
                (pl.String, ["a"], [LEFT_OUT], '["a"]'),
                (pl.String, {"a": "b"}, {LEFT_OUT: LEFT_OUT}, '{"a":"b"}'),
                (pl.List(pl.String), ["a"], [LEFT_OUT], ["a"]),
                (pl.List(pl.Int32), [7], [*LEFT_OUT.encode()], [7]),
                (pl.Int64, 7, LEFT_OUT, 7),
            ]
        ),
    ],
)
def test_a_value_that_is_left_out_stays(lake, send, dtype, value, placeholder, stored):
    table = mirror(types={"v": dtype})
    send(("c", 1, row(value)))
    lake.refresh(table)
    send(("u", 2, row(placeholder, "2")))
    lake.refresh(table)
    assert rows_of(lake, "silver.t") == [(1, stored, "2")]
    lake.verify(table)


@pytest.mark.parametrize(
    ("made", "stored"),
    [
        (V.str.json_decode(pl.Struct({"a": pl.Int64})), {"a": 5}),
        pytest.param(V.str.len_chars(), 7, marks=slow),
        pytest.param(V.str.json_path_match("$.a"), "5", marks=slow),
    ],
)
def test_what_is_computed_from_a_left_out_value_stays(lake, send, made, stored):
    table = mirror(lambda it: it.with_columns(made))
    send(("c", 1, row('{"a":5}')), ("u", 2, row(LEFT_OUT, "2")))
    lake.refresh(table)
    assert rows_of(lake, "silver.t") == [(1, stored, "2")]
    lake.verify(table)


@slow
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"function": lambda it: it.with_columns(both=V + pl.col("n"))}, 'column "both"'),
        ({"function": lambda it: it.filter(V.str.starts_with("a"))}, 'filters, .* by "v"'),
        ({"expect": lh.drop("short", V.str.len_chars() < 4 + pl.col("n").cast(int))}, '"short"'),
    ],
)
def test_a_placeholder_is_not_taken_for_the_value(lake, send, options, cause):
    send(("c", 1, row("abc")), ("u", 2, row(LEFT_OUT, "2")))
    with pytest.raises(lh.RefreshError, match=rf"silver\.t: .*{cause}"):
        lake.refresh(mirror(**options))
    lake.refresh(mirror())
    assert rows_of(lake, "silver.t") == [(1, "abc", "2")]


@slow
def test_a_plan_that_cannot_be_read_may_only_hand_a_placeholder_on(lake, send, monkeypatch):
    def unreadable(*_):
        raise Unreadable("it is new")

    monkeypatch.setattr(row_function, "read_with_lookups", unreadable)
    send(
        ("c", 1, row("x", key=2)), ("t", 1), ("c", 1, row('{"a":5}')), ("u", 2, row(LEFT_OUT, "2"))
    )
    parsed = mirror(
        lambda it: it.with_columns(V.str.json_path_match("$.a")), truncate_when=OP == "t"
    )
    with pytest.raises(lh.RefreshError, match='computes with "v"'):
        lake.refresh(parsed)
    lake.refresh(mirror(truncate_when=OP == "t"))
    assert rows_of(lake, "silver.t") == [(1, '{"a":5}', "2")]


@slow
def test_a_left_out_value_does_not_delete_its_row(lake, send):
    send(("c", 1, row("a")), ("u", 2, row(LEFT_OUT, "2")))
    lake.refresh(mirror(lambda it: it.with_columns(V.str.len_chars()), delete_when=V.is_null()))
    assert rows_of(lake, "silver.t") == [(1, 1, "2")]


def test_a_rule_does_not_judge_a_value_that_an_event_lacks(lake, send):
    rules = [lh.drop("short", V.str.len_chars() < 5), lh.drop("set", pl.col("n") != "")]
    table = mirror(expect=rules, ignore_nulls=True)
    send(("c", 1, row("a")), ("u", 2, row(LEFT_OUT, "2")), ("u", 3, row("b", None)))
    send(("u", 4, row("too long", "4")))
    lake.refresh(table)
    assert rows_of(lake, "silver.t") == [(1, "b", "2")]


@slow
@pytest.mark.parametrize(
    ("way_out", "rows"),
    [
        ({"function": lambda it: it.with_columns(V.replace(LEFT_OUT, None))}, [(2, None, "1")]),
        ({"expect": lh.quarantine("whole", V != LEFT_OUT)}, []),
    ],
)
def test_a_value_that_no_event_gave_stops_the_table(lake, send, way_out, rows):
    send(("c", 1, row("a")), ("d", 2, {"id": 1}), ("c", 3, row(LEFT_OUT, key=2)))
    with pytest.raises(lh.RefreshError, match=r'silver\.t: .*"v".*no earlier event'):
        lake.refresh(mirror())
    lake.refresh(mirror(**way_out))
    assert rows_of(lake, "silver.t") == rows


@pytest.mark.parametrize("dtype", [pl.String, pytest.param(pl.Int64, marks=slow)])
def test_a_row_keeps_a_left_out_value_when_its_key_changes(lake, send, dtype):
    table = mirror(lambda it: it.with_columns(V.cast(pl.Int64)), types={"v": dtype})
    send(("c", 1, row("7")), ("u", 2, row("8")), ("u", 3, row(LEFT_OUT)))
    lake.refresh(table)
    send(("c", 4, row(LEFT_OUT, key=2)), ("d", 4, {"id": 1}), ("u", 5, row(LEFT_OUT, "5", 2)))
    lake.refresh(table)
    assert rows_of(lake, "silver.t") == [(2, 8, "5")]
    send(("d", 6, {"id": 2}), ("c", 6, row(LEFT_OUT, "6", 3)))
    lake.refresh(table)
    assert rows_of(lake, "silver.t") == [(3, 8, "6")]
    lake.verify(table)


@slow
@pytest.mark.parametrize(("seed", "mode"), [(1, lh.Upsert), (2, lh.Scd2)])
def test_rows_follow_their_source_through_key_changes_and_a_quarantine(lake, send, seed, mode):
    draw, source, good, places = random.Random(seed), {}, {}, count(1)
    rule = lh.quarantine("is_good", pl.col("n") != "bad")
    table = mirror(lambda it: it.with_columns(V.str.to_uppercase()), mode=mode, expect=rule)

    def put(op, lsn, key, value, sent):
        source[key], n = value, draw.choice(["bad", "a", "b"])
        good.update({} if n == "bad" else {key: (key, value.upper(), n)})
        return op, lsn, row(sent, n, key)

    def change(lsn):
        key, kind = draw.randrange(3), draw.choice(["set", "keep", "move"])
        if key not in source or kind == "set":
            return [put("u" if key in source else "c", lsn, key, f"v{lsn}", f"v{lsn}")]
        if kind == "keep":
            return [put("u", lsn, key, source[key], LEFT_OUT)]
        free = min({*range(len(source) + 1)} - {*source})
        good.pop(key, None)
        return [("d", lsn, {"id": key}), put("c", lsn, free, source.pop(key), LEFT_OUT)]

    for _ in range(4):
        send(*(event for _ in range(9) for event in change(next(places))))
        lake.refresh(table)
        current = [it[:3] for it in rows_of(lake, "silver.t") if it[3:] == () or it[-1] is None]
        assert current == sorted(good.values())
    lake.verify(table)


@slow
def test_an_event_that_was_removed_still_sets_a_left_out_value(lake, send):
    is_good = pl.col("n") != "bad"
    send(("c", 1, row("old")), ("u", 2, row("new", "bad")))
    lake.refresh(filtered := mirror(lambda it: it.filter(is_good)))
    send(("u", 3, row(LEFT_OUT, "3")))
    with pytest.raises(lh.RefreshError, match=r"filters out the event .* lh\.drop"):
        lake.refresh(filtered)
    lake.refresh(table := mirror(expect=lh.drop("is_good", is_good)))
    assert rows_of(lake, "silver.t") == [(1, "new", "3")]
    lake.refresh(table, reset=[table])
    assert rows_of(lake, "silver.t") == [(1, "new", "3")]
    lake.verify(table)


@pytest.mark.parametrize(
    "options",
    [
        {"expect": lh.drop("has_key", pl.col("id").is_not_null())},
        pytest.param({}, marks=slow),
        pytest.param({"function": lambda it: it.filter(OP != "r", V.is_not_null())}, marks=slow),
        pytest.param(
            {"function": lambda it: it.filter(OP != "r", V != "z"), "truncate_when": OP == "t"},
            marks=slow,
        ),
    ],
)
def test_a_truncate_is_not_lost(lake, send, options):
    send(("c", 1, row("a")), ("t", 2), ("m", 3), ("c", 4, row("b", key=2)))
    with pytest.raises(lh.RefreshError, match=r"silver\.t: .*truncate_when"):
        lake.refresh(mirror(**options))
    table = mirror(expect=options.get("expect", ()), truncate_when=OP == "t")
    lake.refresh(table)
    assert rows_of(lake, "silver.t") == [(2, "b", "1")]
    lake.verify(table)


def test_a_function_may_pass_over_truncates(lake, send):
    send(("c", 1, row("a")), ("t", 2))
    lake.refresh(mirror(lambda it: it.filter(OP != "t")))
    assert rows_of(lake, "silver.t") == [(1, "a", "1")]


@slow
def test_truncate_when_can_be_added_to_a_table_that_exists(lake, send):
    send(("c", 1, row("a")), ("c", 3, row("b", key=2)))
    lake.refresh(mirror(mode=lh.Scd2))
    send(("t", 2))
    lake.refresh(mirror(mode=lh.Scd2, truncate_when=OP == "t"))
    assert rows_of(lake, "silver.t") == [(1, "a", "1", 1, 2), (2, "b", "1", 3, None)]


@slow
def test_a_change_of_ignore_nulls_needs_a_reset(lake, send):
    send(("c", 1, row("a")), ("u", 2, row(None)))
    lake.refresh(mirror())
    with pytest.raises(lh.RefreshError, match="ignore_nulls from False to True"):
        lake.refresh(table := mirror(ignore_nulls=True))
    lake.refresh(table, reset=[table])
    assert rows_of(lake, "silver.t") == [(1, "a", "1")]


@slow
@pytest.mark.parametrize("mode", [lh.Upsert, lh.Scd2])
def test_a_late_event_gives_its_value_under_the_columns_new_name(lake, send, mode):
    send(("t", 1), ("c", 2, row("a")), ("u", 5, row(LEFT_OUT, "5")))
    lake.refresh(mirror(mode=mode, truncate_when=OP == "t"))
    lake.sql("ALTER TABLE silver.t SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')")
    lake.sql("ALTER TABLE silver.t RENAME COLUMN v TO w")
    send(("u", 3, row("b")), ("c", 0, row("gone", key=2)))
    lake.refresh(mirror(lambda it: it.rename({"v": "w"}), mode=mode, truncate_when=OP == "t"))
    rows = lake.table("silver.t").scan().collect()
    rows = rows.filter(pl.col("valid_to").is_null()) if mode is lh.Scd2 else rows
    assert rows.select("id", "w", "n").rows() == [(1, "b", "5")]


@slow
@pytest.mark.parametrize("mode", [lh.Upsert, lh.Scd2])
@pytest.mark.parametrize("where", [pl.col("id") == 777001, V == "secret"])
def test_an_erasure_reaches_inherited_values(lake, send, tmp_path, mode, where):
    table = mirror(mode=mode)
    for key, value in (777001, "secret"), (2, "other"):
        send(("c", 1, row(value, key=key)), ("u", 5, row(LEFT_OUT, "5", key)))
    lake.refresh(table)
    lake.erase(table, where=where)
    send(("u", 3, row("late", key=2)))
    lake.refresh(table)
    assert {it[:3] for it in rows_of(lake, "silver.t") if it[2] == "5"} == {(2, "late", "5")}
    for path in (tmp_path / "lake/silver").rglob("*.parquet"):
        held = str(pl.read_parquet(path).rows())
        assert "secret" not in held
        assert "777001" not in held or where.meta.root_names() == ["v"]
    lake.verify(table)


@slow
def test_a_function_that_fails_on_a_placeholder_allows_new_columns_and_erasure(lake, send):
    table = mirror(lambda it: it.with_columns(V.str.json_decode(pl.List(pl.Int64))))
    for key in 1, 2:
        send(("c", 1, row("[5]", key=key)), ("u", 2, row(LEFT_OUT, "2", key)))
    lake.refresh(table)
    send(("u", 3, row(LEFT_OUT, "3") | {"more": "m"}))
    lake.refresh(table)
    lake.erase(table, where=pl.col("id") == 2)
    assert rows_of(lake, "silver.t") == [(1, [5], "3", "m")]


@slow
def test_a_value_that_the_input_set_to_null_does_not_linger(lake):
    source = lake.create("source", {"id": pl.Int64, "v": pl.String})
    source.append(pl.DataFrame({"id": [1], "v": ["a"]}))
    write, given = lh.Upsert("id", ignore_nulls=True), lh.external("source")
    lake.refresh(table := lh.silver(given, name="t", write=write)(lambda it: it))
    lake.sql("UPDATE source SET v = NULL")
    with pytest.raises(lh.RefreshError, match="a null for ignore_nulls"):
        lake.refresh(table)
    feed = lh.silver(lh.changes(given), name="t", write=write)(
        lambda it: it.filter(pl.col("_change_type") != "update_preimage").select("id", "v")
    )
    lake.refresh(feed)
    assert rows_of(lake, "silver.t") == [(1, "a")]


@pytest.mark.parametrize(
    "options",
    [
        {"truncate_when": "t"},
        {"ignore_nulls": "yes"},
        {"snapshot": "file"},
        {"snapshot": True, "ignore_nulls": True},
        {"snapshot": "folder", "truncate_when": OP == "t"},
    ],
)
def test_options_that_mean_nothing_are_refused(options):
    with pytest.raises(lh.LakehouseError, match=[*options][-1]):
        lh.Scd2("id", sequence_by="at", **options)


@slow
def test_a_function_that_fails_on_a_placeholder_allows_another_type_in_bronze(lake, send):
    def table(**types):
        decoded = V.str.json_decode(pl.List(pl.Int64))
        return mirror(lambda it: it.with_columns(decoded, pl.col("n").cast(int)), types=types)

    send(("c", 1, row("[5]")), ("u", 2, row(LEFT_OUT, "2")))
    lake.refresh(table())
    lake.refresh(table(n=pl.Int64))
    assert rows_of(lake, "silver.t") == [(1, [5], 2)]


def flattened(function=lambda it: it, mode=lh.Upsert, expect=()):
    raw = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "at": pl.Int64}))
    write = mode("id", sequence_by="at", delete_when=pl.col("n") == "gone")
    return lh.silver(raw, name="t", write=write, expect=expect)(
        lambda it: function(it).select("id", "v", "n", "at")
    )


@slow
@pytest.mark.parametrize("mode", [lh.Upsert, lh.Scd2])
def test_a_flattened_event_that_was_removed_still_sets_a_left_out_value(lake, tmp_path, mode):
    is_good = pl.col("n") != "bad"
    land(tmp_path, "1.csv", "id,v,n,at\n1,new,bad,2\n1,old,a,1\n2,x,bad,1\n2,y,a,2\n")
    lake.refresh(filtered := flattened(lambda it: it.filter(is_good), mode))
    land(tmp_path, "2.csv", f"id,v,n,at\n1,{LEFT_OUT},b,3\n2,{LEFT_OUT},b,3\n")
    with pytest.raises(lh.RefreshError, match=r"filters out the event .* lh\.drop"):
        lake.refresh(filtered)
    table = flattened(mode=mode, expect=lh.drop("is_good", is_good))
    for reset in [], [table]:
        lake.refresh(table, reset=reset)
        assert [it[:2] for it in rows_of(lake, "silver.t") if it[2] == "b"] == [
            (1, "new"),
            (2, "y"),
        ]
    lake.verify(table)


@slow
def test_a_flattened_delete_ends_the_value_of_a_removed_event(lake, tmp_path):
    land(tmp_path, "1.csv", f"id,v,n,at\n1,x,bad,1\n1,,gone,2\n1,{LEFT_OUT},b,3\n")
    with pytest.raises(lh.RefreshError, match="no earlier event"):
        lake.refresh(flattened(expect=lh.drop("is_good", pl.col("n") != "bad")))


@slow
def test_a_late_file_does_not_delete_what_followed_a_truncate(lake, tmp_path):
    raw = lh.bronze("raw", lh.Files("*.csv", order="name"))
    write = lh.Upsert("id", truncate_when=pl.col("op") == "t", exclude="op")
    table = lh.silver(raw, name="t", write=write)(lambda it: it.select("id", "op"))
    for name, rows in ("2.csv", "1,c\n,t\n2,c\n"), ("1.csv", "3,c\n"):
        land(tmp_path, name, "id,op\n" + rows)
        lake.refresh(table)
        assert rows_of(lake, "silver.t") == [("2",)]
    lake.verify(table)
