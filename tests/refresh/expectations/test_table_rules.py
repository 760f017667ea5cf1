"""`lh.unique` and `lh.references`."""

import os
import random
from collections import Counter
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.delta.operations import keyed_state
from lakehouse_assets.memory.spill import Spill
from lakehouse_assets.model.quoting import without_values
from tests import tiny_limits
from tests.assets.deployment import deploy, key
from tests.spark.engine.scheduler import SCATTERED, Scheduler
from tests.tables import expire_log, files_under, land, rows_of

TYPES = {"id": pl.Int64, "seq": pl.Int64, "code": pl.String, "owner": pl.Int32, "op": pl.String}
RAW = lh.bronze("raw", lh.Files("rows/*.csv", schema=TYPES))
SOURCE, OWNERS = lh.external("source.rows"), lh.external("source.owners")
GONE = pl.col("op") == "d"
WRITES = {
    "view": None,
    "append": lh.Append(),
    "upsert": lh.Upsert("id", sequence_by="seq", delete_when=GONE),
    "history": lh.Scd2("id", sequence_by="seq", delete_when=GONE),
}
IN_OSLO = pl.Datetime("us", "Europe/Oslo")
UNIQUE, OWNED = "unique_code", "owner_references_owners"


def table(*rules, write=None, source=RAW, **more):
    def t(rows):
        return rows.select(*TYPES) if source is RAW else rows

    return lh.silver(source, write=write, expect=rules, **more)(t)


def deliver(folder, *lines):
    name = f"rows/{len(list(folder.glob('landing/rows/*'))):03}.csv"
    land(folder, name, "\n".join([",".join(TYPES), *lines]))


def counts(report):
    return {name: (it.failed, it.checked) for name, it in report.checks.items()}


def refused(lake, dataset, match):
    with pytest.raises(lh.RefreshError, match=match) as raised:
        lake.refresh(dataset)
    return raised.value


@pytest.mark.parametrize("write", WRITES)
def test_a_duplicate_commits_nothing_and_is_named(lake, tmp_path, write):
    strict = table(lh.unique("code"), write=WRITES[write])
    deliver(tmp_path, "1,1,a,,", "2,1,,,", "3,1,,,")
    assert counts(lake.refresh(strict)["silver.t"]) == {UNIQUE: (0, 3)}
    before = files_under(tmp_path / "lake/silver")
    deliver(tmp_path, "4,1,a,,", "5,1,b,,", "6,1,b,,")
    error = refused(lake, strict, r'silver.t: 4 row.*"unique_code".*code=.a. or code=.b.\. Nothing')
    assert "code=\u2039hidden\u203a or code=\u2039hidden\u203a." in without_values(str(error))
    assert error.reports["silver.t"].checks[UNIQUE].sample == ({"code": "a"}, {"code": "b"})
    assert files_under(tmp_path / "lake/silver") == before


@pytest.mark.slow
@pytest.mark.parametrize("write", ["upsert", "history"])
def test_two_rows_can_swap_their_values(lake, tmp_path, write):
    strict = table(lh.unique("code"), lh.unique("id"), write=WRITES[write])
    deliver(tmp_path, "1,1,a,,", "2,1,b,,")
    lake.refresh(strict)
    deliver(tmp_path, "1,2,b,,", "2,2,a,,")
    assert counts(lake.refresh(strict)["silver.t"]) == {UNIQUE: (0, 2), "unique_id": (0, 2)}


def test_a_key_of_several_columns_passes_if_any_is_null(lake):
    nan = float("nan")
    rows = {"A": [1, 1, 1, 1, 2, 2, 3], "b": [None, None, nan, nan, 0.0, -0.0, 0.0]}
    lake.create("source.rows", pl.DataFrame(rows))
    report = lake.refresh(table(lh.unique("a", "b", action="warn"), source=SOURCE))["silver.t"]
    assert counts(report) == {"unique_a_b": (4, 7)}


@pytest.mark.slow
@pytest.mark.parametrize("write", [None, lh.Append()])
def test_a_deleted_parent_fails_the_unchanged_child_until_it_is_back(lake, tmp_path, write):
    owners = lake.create("source.owners", pl.DataFrame({"id": [1, 2, 2**40]}))
    child = table(lh.references("owner", OWNERS, "id"), write=write)
    deliver(tmp_path, "1,1,a,1,", "2,1,b,2,", "3,1,c,,")
    lake.refresh(child)
    owners.delete(pl.col("id") == 2)
    assert lake.plan(child)["silver.t"].mode == "incremental"
    refused(lake, child, "1 row.*each owner is in id of source.owners.*owner=.2.")
    assert lake.table(child).version == 0

    owners.vacuum(timedelta(0), force=True)
    assert owners.scan(version=0).collect().height == 3
    with pytest.raises(lh.LakehouseError, match=r"silver\.t reads it"):
        lake.sql("DROP TABLE source.owners")

    owners.append(pl.DataFrame({"id": [2]}))
    report = lake.refresh(child)["silver.t"]
    assert (counts(report), report.rows_added) == ({OWNED: (0, 3)}, 0)
    owners.optimize()
    assert lake.refresh(child)["silver.t"].mode == "skip"


def test_the_parent_is_refreshed_first_and_a_history_offers_its_open_rows(lake, tmp_path):
    parent = table(write=WRITES["history"], name="owners")
    child = table(lh.references("owner", parent, "id", action="warn"), write=lh.Append())
    deliver(tmp_path, "1,1,a,2,", "2,1,b,1,")
    assert counts(lake.refresh(child)["silver.t"]) == {OWNED: (0, 2)}
    deliver(tmp_path, "2,2,b,1,d")
    report = lake.refresh(child)["silver.t"]
    assert (counts(report), report.checks[OWNED].sample) == ({OWNED: (1, 3)}, ({"owner": "2"},))


def test_a_rule_on_an_existing_table_is_checked_once_and_rebuilds_nothing(lake, tmp_path):
    deliver(tmp_path, "1,1,a,,", "2,1,a,,")
    lake.refresh(table())
    refused(lake, table(lh.unique("code"), strategy="strict"), "2 row")
    lenient = table(lh.unique("code", action="warn"), strategy="strict")
    report = lake.refresh(lenient)["silver.t"]
    assert (report.mode, report.rows_added, counts(report)) == ("incremental", 0, {UNIQUE: (2, 2)})
    assert "2 of 2 row(s)" in report.warnings[0]
    lake.table(lenient).optimize()
    expire_log(lake.table(lenient))
    again = lake.refresh(lenient)["silver.t"]
    assert (again.mode, again.checks, again.warnings) == ("skip", report.checks, ())
    refused(lake, table(lh.unique("code")), "code=.a.")
    assert [lake.refresh(table())["silver.t"].mode for _ in range(2)] == ["incremental", "skip"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ours", "theirs", "failed"),
    [
        (pl.Series([1, 300]), pl.Series([1, 44], dtype=pl.Int8), 1),
        (pl.Series([1.0, 1.5]), pl.Series([1, 2]), 1),
        (pl.Series([1, 2]), pl.Series([Decimal("1.00"), Decimal("1.50")]), 1),
        (pl.Series([2**53 + 1]), pl.Series([float(2**53)]), 1),
        (pl.Series([0, 1], dtype=IN_OSLO), pl.Series([0], dtype=pl.Datetime("us", "UTC")), 1),
    ],
)
def test_values_of_other_types_match_only_if_equal(lake, ours, theirs, failed):
    lake.create("source.owners", theirs.to_frame("id"))
    rows = lake.create("source.rows", ours.to_frame("owner").clear())
    child = table(lh.references("owner", OWNERS, "id", action="warn"), source=SOURCE)
    lake.refresh(child)
    rows.append(pl.DataFrame({"owner": [None]}, {"owner": ours.dtype}))
    lake.refresh(child)
    rows.append(ours.to_frame("owner"))
    for reset in ((), child):
        report = lake.refresh(child, strategy="incremental", reset=reset)["silver.t"]
        assert report.checks[OWNED].failed == failed


def test_a_rule_that_does_not_fit_names_the_column(lake):
    lake.create("source.owners", pl.DataFrame({"id": ["1"]}))
    lake.create("source.rows", pl.DataFrame({"owner": [1], "tags": [["a"]]}))
    for rule, cause in {
        lh.references("owner", OWNERS, "id"): '"owner" is Int64, and "id" of source.owners is Str',
        lh.references("owner", OWNERS, "key"): 'source.owners has no column "key"',
        lh.references("owner", lh.external("source.ownres"), "id"): "no Delta table",
        lh.unique("code"): 'silver.t has no column "code"',
        lh.unique("tags"): '"tags" is List',
    }.items():
        refused(lake, table(rule, source=SOURCE), cause)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: lh.unique(), "names of columns"),
        (lambda: lh.unique(["a", "b"]), "names of columns"),
        (lambda: lh.unique("a", action="skip"), "action is 'skip'"),
        (lambda: lh.references("a", "silver.t", "b"), r"lh\.external"),
        (lambda: table(lh.unique("a", action="drop"), write=lh.Append()), "batches"),
        (lambda: table(lh.references("a", OWNERS, "b", action="quarantine")), "parent arrives"),
        (lambda: lh.bronze("b", lh.Files("*"), expect=lh.unique("a")), "silver table"),
        (
            lambda: lh.Lakehouse("unused").plan(
                table(source=table(lh.references("a", lh.external("silver.u"), "b")), name="u")
            ),
            r"cycle.*lh\.references",
        ),
    ],
)
def test_what_cannot_be_right_is_refused_at_declaration(declare, message):
    with pytest.raises(lh.LakehouseError, match=message):
        declare()


def test_a_view_quarantines_every_copy_and_takes_the_last_one_back(lake):
    rows = lake.create("source.rows", pl.DataFrame({"id": [1, 2, 3], "code": ["a", None, None]}))
    view = table(lh.unique("code", action="quarantine"), source=SOURCE, strategy="incremental")
    lake.refresh(view)
    rows.append(pl.DataFrame({"id": [4], "code": ["a"]}))
    lake.refresh(view)
    assert rows_of(lake, "silver.t_quarantine") == [(1, "a", [UNIQUE]), (4, "a", [UNIQUE])]
    rows.delete(pl.col("id") == 1)
    lake.refresh(view)
    assert rows_of(lake, view) == [(2, None), (3, None), (4, "a")]


@pytest.mark.slow
@pytest.mark.parametrize("write", WRITES)
def test_counts_stay_true_whatever_happens(lake, tmp_path, write):
    chance = random.Random(write)
    owners = lake.create("source.owners", pl.DataFrame({"id": [1, 2]}))
    rules = [
        lh.unique("code", action="warn"),
        lh.references("owner", OWNERS, "id", action="warn"),
        lh.references("owner", lh.external("silver.t"), "id", action="warn"),
    ]
    source = table(write=WRITES["upsert"], name="u") if write == "view" else RAW
    vectors = write != "history"
    dataset = table(*rules, write=WRITES[write], source=source, deletion_vectors=vectors)

    def some(*values):
        return chance.choice(values)

    def new_rows():
        lines = (
            f"{some(*range(12))},{number * 50 + n},{some('', *'abcdefghijk')},"
            f"{some('', *range(9))},{some('d', '', '', '')}"
            for n in range(some(1, 3, 20))
        )
        deliver(tmp_path, *lines)

    events = [
        new_rows,
        new_rows,
        lambda: owners.append(pl.DataFrame({"id": [some(*range(9)), some(None, 3)]}, {"id": int})),
        lambda: owners.delete(pl.col("id") % 3 == some(0, 1, 2)),
        lambda: lake.table(dataset).delete(pl.col("id") == some(*range(12))),
        lambda: lake.table(dataset).optimize(),
        lambda: lake.table(dataset).restore(max(lake.table(dataset).version - 2, 0)),
    ]
    for number in range(int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "8"))):
        for event in chance.sample(events, 2) if number else [new_rows]:
            event()
        with tiny_limits.forced() if number % 8 == 4 else pl.Config():
            report = lake.refresh(dataset, strategy="incremental")["silver.t"]
        rows = lake.table(dataset).scan().collect()
        rows = rows.filter(pl.col("valid_to").is_null()) if write == "history" else rows
        codes, held = Counter(rows["code"].drop_nulls()), rows["owner"].drop_nulls()
        broken = {
            UNIQUE: [it for it in codes.elements() if codes[it] > 1],
            OWNED: [it for it in held if it not in owners.scan().collect()["id"].to_list()],
            "owner_references_t": [it for it in held if it not in rows["id"].to_list()],
        }
        assert counts(report) == {name: (len(it), rows.height) for name, it in broken.items()}
        for name, check in report.checks.items():
            assert {it for row in check.sample for it in row.values()} <= {*map(str, broken[name])}


@pytest.mark.slow
def test_the_rows_that_are_read_follow_the_change(lake, monkeypatch):
    size, chance = 200_000, random.Random(1)
    codes = [f"{chance.getrandbits(64):x}" for _ in range(size + 10)]
    every = pl.DataFrame({"id": range(size + 10), "code": codes}).with_columns(owner="id")
    lake.create("source.owners", every.select("id"))
    rows = lake.create("source.rows", every.head(size))
    rules = lh.unique("code"), lh.references("owner", OWNERS, "id")
    child = table(*rules, write=lh.Append(), source=SOURCE)
    lake.refresh(child)
    # Were the stored rows read, the refresh would fail. The counts alone find the duplicate.
    for file in Path(lake.table(child).uri).glob("*.parquet"):
        file.write_bytes(b"")
    read, add = [], Spill.add

    def counted(reading):
        def wrapped(*arguments, **options):
            found = reading(*arguments, **options)
            read.append(found.lazy().collect().height)
            return found

        return wrapped

    monkeypatch.setattr(Spill, "add", lambda self, it: (read.append(it.height), add(self, it)))
    for name in ("search_part", "scan_part"):
        monkeypatch.setattr(keyed_state, name, counted(getattr(keyed_state, name)))
    rows.append(every.tail(10))
    assert counts(lake.refresh(child)["silver.t"])[UNIQUE] == (0, size + 10)
    rows.append(every.head(1))
    refused(lake, child, f"2 row.*code=.{codes[0]}")
    assert 0 < sum(read) < size // 50


@pytest.mark.slow
@pytest.mark.parametrize("write", ["view", "upsert"])
def test_what_tasks_of_spark_write_is_checked_too(tmp_path, monkeypatch, write):
    scheduler = Scheduler(monkeypatch)
    lake = lh.Lakehouse(tmp_path / "lake", tmp_path / "landing", spark=SCATTERED)
    spread = table(lh.unique("code"), write=WRITES[write], engine="spark", strategy="rebuild")
    deliver(tmp_path, "1,1,a,,", "2,1,a,,")
    refused(lake, spread, "2 row")
    assert scheduler.jobs
    assert not files_under(tmp_path / "lake/silver")


@pytest.mark.slow
def test_an_erasure_passes_the_rules_and_takes_the_keys_out_of_their_counts(lake, tmp_path):
    parent = table(lh.unique("code"), write=WRITES["upsert"], name="owners")
    lake.create("source.rows", pl.DataFrame({"owner": [1, 2]}))
    child = table(lh.references("owner", parent, "id"), write=lh.Append(), source=SOURCE)
    deliver(tmp_path, "1,1,ann@example.com,,", "2,1,bob@example.com,,")
    lake.refresh(child)
    lake.erase(child, where=pl.col("code") == "ann@example.com")
    stored = (it for it in files_under(tmp_path / "lake") if it.suffix == ".parquet")
    assert not [it for it in stored if "ann@" in str(pl.read_parquet(it).rows())]
    refused(lake, child, "owner=.1.")


@pytest.mark.slow
@pytest.mark.parametrize("write", ["upsert", "history"])
def test_a_duplicate_that_a_retraction_brings_back_is_mended_by_a_new_file(lake, tmp_path, write):
    strict = table(lh.unique("code"), write=WRITES[write])
    for line in ("1,1,a,,", "1,2,b,,", "2,1,a,,"):
        deliver(tmp_path, line)
        lake.refresh(strict)
    version = lake.table(strict).version
    with pytest.raises(lh.RefreshError, match=r"2 row.*code=.a."):
        lake.retract(strict, files=["rows/001.csv"])
    deliver(tmp_path, "3,1,d,,")
    refused(lake, strict, "2 row.*code=.a.")
    assert lake.table(strict).version == version
    deliver(tmp_path, "1,3,c,,")
    assert counts(lake.refresh(strict)["silver.t"]) == {UNIQUE: (0, 3)}
    assert "b" not in lake.table(strict).scan().collect()["code"]


@pytest.mark.slow
def test_in_dagster_rules_are_checks_and_a_parent_wakes_its_child(lake, tmp_path):
    owners = lake.create("source.owners", pl.DataFrame({"id": [1, 77_123]}))
    child = table(lh.unique("code", action="warn"), lh.references("owner", OWNERS, "id"))
    deliver(tmp_path, "1,1,a,1,", "2,1,a,77123,")
    deployment = deploy(tmp_path, child)
    graph = deployment.defs.resolve_asset_graph()
    assert key("source.owners") in graph.get(key("silver.t")).parent_keys

    def checks(result):
        found = (
            it for it in result.get_asset_check_evaluations() if it.check_name in (UNIQUE, OWNED)
        )
        return {it.check_name: (it.passed, it.severity.value) for it in found}

    assert checks(deployment.run()) == {UNIQUE: (False, "WARN"), OWNED: (True, "ERROR")}
    assert deployment.settle() == []
    owners.delete(pl.col("id") > 1)
    assert deployment.tick("lakehouse_changes") == {"silver.t"}
    result = deployment.launch()
    assert (result.success, checks(result)[OWNED]) == (False, (False, "ERROR"))
    assert "77123" not in str(result.all_events)
    owners.append(pl.DataFrame({"id": [77_123]}))
    assert deployment.settle() == [{"silver.t"}]
