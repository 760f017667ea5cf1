import random
import shutil

import polars as pl
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from tests.tables import bag, by_delta_rs, expire_log, land, rows_of

RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "amount": pl.Int64}))
SOURCE = lh.external("source.rows")
HELD = "silver.t_quarantine"
POSITIVE = lh.quarantine("positive", pl.col("amount") > 0)
RULES = [
    POSITIVE,
    lh.drop("not_seven", pl.col("amount") != 7),
    lh.warn("small", pl.col("amount") < 5),
]
UPSERT = lh.Upsert(["id"], delete_when=pl.col("op") == "d", exclude=["op"])


def table(
    *rules, write=None, source=RAW, function=lambda rows: rows.select("id", "amount"), **more
):
    return lh.silver(source, name="t", write=write, expect=rules, **more)(function)


def deliver(folder, *lines, header="id,amount"):
    land(folder, f"{len(list(folder.glob('landing/*'))):03}.csv", "\n".join([header, *lines]))


def counts(report):
    return {name: (check.failed, check.checked) for name, check in report.checks.items()}


def frame(*rows):
    return pl.DataFrame(rows, {"id": pl.Int64, "amount": pl.Int64}, orient="row")


@pytest.mark.parametrize("write", [None, lh.Append(), lh.Upsert(["id"])])
def test_each_action_does_its_part_and_null_fails(lake, tmp_path, write):
    deliver(tmp_path, "1,1", "2,-1", "3,7", "4,9", "5,")
    report = lake.refresh(table(*RULES, write=write))["silver.t"]
    assert rows_of(lake, "silver.t") == [(1, 1), (4, 9)]
    assert rows_of(lake, HELD) == [
        (2, -1, ["positive"]),
        (5, None, ["positive", "not_seven", "small"]),
    ]
    assert bag(by_delta_rs(lake.table(HELD))) == bag(lake.table(HELD).scan())
    assert counts(report) == {"positive": (2, 5), "not_seven": (2, 5), "small": (3, 5)}
    assert {"id": "2", "amount": "-1"} in report.checks["positive"].sample
    assert any("positive" in line and HELD in line for line in report.warnings)

    again = lake.refresh(table(*RULES, write=write))["silver.t"]
    assert (again.mode, again.checks, again.warnings) == ("skip", report.checks, ())
    assert lake.table(HELD).version == 0


@pytest.mark.parametrize("write", [None, lh.Append(), lh.Upsert(["id"])])
def test_fail_stops_the_commit_and_the_quarantine(lake, tmp_path, write):
    strict = table(POSITIVE, lh.fail("small", pl.col("amount") < 5), write=write)
    deliver(tmp_path, "1,1")
    lake.refresh(strict)
    deliver(tmp_path, "2,2", "3,-1", "4,9")
    with pytest.raises(lh.RefreshError, match=r'silver.t: 1 row.*"small".*\'9\'') as raised:
        lake.refresh(strict, strategy="incremental")
    assert raised.value.reports["silver.t"].checks["small"].failed == 1
    assert (lake.table(strict).version, lake.table(HELD).version) == (0, 0)

    lake.refresh(table(POSITIVE, lh.quarantine("small", pl.col("amount") < 5), write=write))
    assert rows_of(lake, strict) == [(1, 1), (2, 2)]
    assert rows_of(lake, HELD) == [(3, -1, ["positive"]), (4, 9, ["small"])]


def test_a_delete_answers_only_to_rules_on_its_keys(lake, tmp_path):
    has_id = lh.quarantine("has_id", pl.col("id").is_not_null())
    orders = table(
        POSITIVE, has_id, write=UPSERT, function=lambda r: r.select("id", "amount", "op")
    )
    deliver(tmp_path, "1,1,c", "2,2,c", "1,,d", ",,d", "2,-2,u", header="id,amount,op")
    lake.refresh(orders)
    assert rows_of(lake, orders) == [(2, 2)]
    assert rows_of(lake, HELD) == [(2, -2, "u", ["positive"]), (None, None, "d", ["has_id"])]


def test_a_quarantine_is_there_before_any_row_fails_and_gets_no_needless_commit(lake, tmp_path):
    for line in ("1,1", "2,2"):
        deliver(tmp_path, line)
        lake.refresh(table(POSITIVE, write=lh.Append()))
    assert (rows_of(lake, HELD), lake.table(HELD).version) == ([], 0)


FUNCTIONS = {
    "rows": lambda rows: rows,
    "sums": lambda rows: rows.group_by("id").agg(pl.col("amount").sum()),
    "medians": lambda rows: rows.group_by("id").agg(pl.col("amount").median()),
    "window": lambda rows: rows.with_columns(pl.col("amount") - pl.len().over("id")),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_views_quarantine_and_counts_follow_the_rows_that_fail_now(lake, name):
    chance, function = random.Random(name), FUNCTIONS[name]
    view = table(*RULES, source=SOURCE, function=function)
    source, rows = lake.create(SOURCE.name, frame()), []
    lake.refresh(view)
    for _ in range(8):
        rows = [row for row in rows if chance.random() < 0.7]
        rows += [(chance.randrange(5), chance.choice([-3, 1, 2, 7, None])) for _ in range(4)]
        source.overwrite(frame(*rows))
        report = lake.refresh(view, strategy="incremental")["silver.t"]
        given = function(frame(*rows)).rows()
        bad = [row for row in given if row[1] is None or row[1] <= 0]
        assert report.mode == "incremental"
        assert bag(lake.table(view).scan()) == bag(r for r in given if r not in bad and r[1] != 7)
        assert bag(lake.table(HELD).scan().drop("_failed")) == bag(bad)
        assert counts(report)["positive"] == (len(bad), len(given))
        assert {row["id"] for row in report.checks["positive"].sample} <= {str(r[0]) for r in bad}
    assert set(lake.verify(view)) == {"silver.t", HELD}


def test_a_views_rule_may_look_at_other_rows(lake):
    view = table(lh.quarantine("once", pl.len().over("id") == 1), source=SOURCE)
    source = lake.create(SOURCE.name, frame((1, 1), (2, 2)))
    lake.refresh(view)
    source.append(frame((1, 3)))
    assert lake.refresh(view, strategy="incremental")["silver.t"].mode == "incremental"
    assert rows_of(lake, view) == [(2, 2)]
    assert rows_of(lake, HELD) == [(1, 1, ["once"]), (1, 3, ["once"])]


@pytest.mark.parametrize("version", [None, 1])
def test_changed_rules_rebuild_a_view(lake, version):
    lake.create(SOURCE.name, frame((1, -1), (2, 2)))
    lake.refresh(table(POSITIVE, source=SOURCE, version=version))
    for rules in ([lh.warn("positive", pl.col("amount") > 0)], []):
        report = lake.refresh(table(*rules, source=SOURCE, version=version))["silver.t"]
        assert (report.mode, report.reason) == ("rebuild", "Its expectations changed.")
        assert (rows_of(lake, "silver.t"), rows_of(lake, HELD)) == ([(1, -1), (2, 2)], [])


@pytest.mark.parametrize("harm", ["delete", "remove"])
def test_a_view_puts_its_quarantine_right_again(lake, harm):
    view, source = table(POSITIVE, source=SOURCE), lake.create(SOURCE.name, frame((1, -1)))
    lake.refresh(view)
    source.append(frame((2, -2)))
    lake.refresh(view, strategy="incremental")
    if harm == "delete":
        lake.table(HELD).delete(pl.col("id") == 1)
        with pytest.raises(lh.VerifyError, match=HELD):
            lake.verify(view)
    else:
        shutil.rmtree(lake.table(HELD).uri)
    assert HELD in lake.refresh(view)["silver.t"].reason
    assert rows_of(lake, HELD) == [(1, -1, ["positive"]), (2, -2, ["positive"])]


@pytest.mark.slow
@pytest.mark.parametrize("by", ["us", "delta-rs"])
@pytest.mark.parametrize("version", [0, 1, 2])
def test_rows_taken_in_again_after_a_restore_are_quarantined_once(lake, tmp_path, by, version):
    log = table(POSITIVE, write=lh.Append(), deletion_vectors=False)
    for lines in (["1,1", "1,-1"], ["2,2", "2,-2"], ["3,3"], ["4,4", "4,-4"]):
        deliver(tmp_path, *lines)
        lake.refresh(log)
    restored = lake.table(log)
    (restored if by == "us" else DeltaTable(restored.uri)).restore(version)
    lake.refresh(log)
    assert rows_of(lake, log) == [(1, 1), (2, 2), (3, 3), (4, 4)]
    assert [row[0] for row in rows_of(lake, HELD)] == [1, 2, 4]


@pytest.mark.parametrize("lost", ["log", "table"])
@pytest.mark.parametrize("way_out", ["empty", "reset"])
def test_a_quarantine_that_cannot_be_taken_back_stops_its_table(lake, tmp_path, lost, way_out):
    log = table(POSITIVE, write=lh.Append())
    for number in (1, 2, 3):
        deliver(tmp_path, f"{number},1", f"{number},-1")
        if lost == "table" and number == 3:
            shutil.rmtree(lake.table(HELD).uri)
        lake.refresh(log)
    if lost == "log":
        expire_log(lake.table(HELD))
    lake.table(log).restore(1)
    before = rows_of(lake, HELD)
    with pytest.raises(lh.RefreshError, match=f"twice.*DELETE FROM {HELD}"):
        lake.refresh(log)
    assert rows_of(lake, HELD) == before

    if way_out == "empty":
        lake.sql(f"DELETE FROM {HELD}")
    lake.refresh(log, reset=["silver.t"] if way_out == "reset" else ())
    assert rows_of(lake, log) == [(1, 1), (2, 1), (3, 1)]
    assert [row[0] for row in rows_of(lake, HELD)] == ([2, 3] if way_out == "empty" else [1, 2, 3])


def test_rows_cleared_from_a_quarantine_stay_cleared_until_a_reset(lake, tmp_path):
    log = table(POSITIVE, write=lh.Append())
    deliver(tmp_path, "1,-1", "2,-2")
    lake.refresh(log)
    lake.table(HELD).delete(pl.col("id") == 1)
    deliver(tmp_path, "3,-3")
    lake.refresh(log)
    assert [row[0] for row in rows_of(lake, HELD)] == [2, 3]
    lake.refresh(log, reset=log)
    assert [row[0] for row in rows_of(lake, HELD)] == [1, 2, 3]


def test_a_new_column_reaches_the_quarantine(lake, tmp_path):
    log = table(POSITIVE, write=lh.Append(), function=lambda raw: raw.select(pl.exclude("^_.*$")))
    deliver(tmp_path, "1,-1")
    lake.refresh(log)
    deliver(tmp_path, "2,-2,x", header="id,amount,note")
    lake.refresh(log)
    assert lake.table(HELD).scan().sort("id").collect()["note"].to_list() == [None, "x"]


def test_a_table_can_read_a_quarantine_in_the_same_run(lake, tmp_path):
    count = lh.gold(lh.external(HELD), name="count")(lambda held: held.select(pl.len()))
    deliver(tmp_path, "1,-1")
    lake.refresh(count, table(POSITIVE, write=lh.Append()))
    assert rows_of(lake, count) == [(1,)]


def test_another_table_in_the_quarantines_place_is_left_alone(lake, tmp_path):
    lake.create(HELD, frame((9, 9)))
    deliver(tmp_path, "1,-1")
    with pytest.raises(lh.RefreshError, match="another table lies there"):
        lake.refresh(table(POSITIVE))
    assert rows_of(lake, HELD) == [(9, 9)]
    with pytest.raises(lh.LakehouseError, match=r"is the quarantine table of silver.t"):
        lake.refresh(table(POSITIVE), lh.silver(RAW, name="t_quarantine")(lambda raw: raw))


@pytest.mark.parametrize(
    ("rule", "write", "message"),
    [
        (pl.col("amuont") > 0, None, "does not fit.*amuont"),
        (pl.col("amuont") > 0, lh.Append(), "does not fit.*amuont"),
        (pl.col("amount"), None, "true or false"),
        (pl.all() > 0, lh.Upsert(["id"]), "pl.all_horizontal"),
        (pl.col("id").is_unique(), lh.Append(), "several rows"),
    ],
)
def test_a_rule_that_does_not_fit_is_named(lake, tmp_path, rule, write, message):
    deliver(tmp_path, "1,1")
    with pytest.raises(lh.RefreshError, match=f'silver.t: the rule "odd".*{message}'):
        lake.refresh(table(lh.drop("odd", rule), write=write))


@pytest.mark.parametrize(
    "declare",
    [
        lambda: lh.warn("has space", pl.lit(True)),
        lambda: lh.drop("text", "amount > 0"),
        lambda: table(POSITIVE, POSITIVE),
        lambda: table(pl.col("amount") > 0),
    ],
)
def test_a_wrong_rule_is_refused_when_declared(declare):
    with pytest.raises(lh.LakehouseError, match=r"rule|expect"):
        declare()
