"""A value that a change event leaves out stays as it was."""

import random
from itertools import count

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.ivm.errors import Unreadable
from lakehouse_assets.refresh.streaming.inputs import row_function
from tests.refresh.streaming.modes.mirrors import ENCODED, LEFT_OUT, OP, V, mirror, row, slow
from tests.tables import rows_of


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
