import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

import lakehouse_assets as lh
from lakehouse_assets.testing import check_view
from tests.tables import bag, expire_log, files_under, rows_of, vacuum_all

SOURCE = lh.external("source.numbers")


def numbers(*ids):
    return pl.DataFrame(
        {"id": ids, "group": [n % 2 for n in ids], "value": [float(n) for n in ids]}
    )


@lh.gold(SOURCE)
def totals(rows):
    return rows.group_by("group").agg(pl.col("value").sum())


@pytest.fixture
def source(lake):
    table = lake.create(SOURCE.name, numbers(1, 2, 3))
    lake.refresh(totals)
    return table


def refreshed(lake, view=totals, strategy="incremental"):
    report = lake.refresh(view, strategy=strategy)[view.name]
    assert bag(lake.table(view).scan()) == bag(view(*(lake.table(i).scan() for i in view.inputs)))
    return report


def test_nothing_new_writes_nothing_and_a_compaction_wakes_nobody(lake, source, tmp_path):
    source.append(numbers(4))
    refreshed(lake)
    DeltaTable(source.uri).optimize.compact()
    before = files_under(tmp_path)
    assert refreshed(lake, strategy="rebuild").mode == "skip"
    assert files_under(tmp_path) == before


@pytest.mark.parametrize("strategy", ["incremental", "rebuild"])
def test_input_that_changes_nothing_is_recorded_with_no_data(lake, source, strategy):
    below = lh.gold(totals, name="below")(lambda rows: rows)
    lake.refresh(below)
    source.append(numbers(0))
    reports = lake.refresh(below, strategy=strategy)
    assert (reports["gold.totals"].version, reports["gold.below"].mode) == (1, "skip")
    assert lake.table(totals).changes(1).collect().is_empty()
    assert len(list(Path(lake.table(totals).uri).glob("*.parquet"))) == 1
    assert refreshed(lake).mode == "skip"


@pytest.mark.parametrize("strategy", ["auto", "rebuild"])
@pytest.mark.parametrize("undo", ["delete", "restore"])
def test_changes_that_cancel_out_are_recorded_with_no_data(lake, source, undo, strategy):
    source.append(numbers(4))
    source.delete(pl.col("id") == 4) if undo == "delete" else source.restore(0)

    report = refreshed(lake, strategy=strategy)

    assert (report.mode, report.version, report.rows_added) == ("incremental", 1, 0)
    assert refreshed(lake).mode == "skip"
    source.append(numbers(5))
    assert "1 change row(s) in source.numbers (version 3)" in refreshed(lake).reason


def test_lost_changes_that_left_the_same_files_are_not_missed(lake, source):
    source.append(numbers(4))
    source.delete(pl.col("id") == 4)
    vacuum_all(source)
    assert refreshed(lake).mode == "skip"


def test_restore_that_only_swaps_which_row_is_dead_is_seen(lake):
    vectors = {"delta.enableDeletionVectors": "true"}
    source = lake.create(SOURCE.name, numbers(1, 2, 3), properties=vectors)
    source.delete(pl.col("id") == 1)
    source.restore(0)
    source.delete(pl.col("id") == 2)
    lake.refresh(totals)
    source.restore(1)
    assert refreshed(lake).mode == "rebuild"


def test_rebuild_passes_on_only_the_rows_that_differ(lake, source):
    source.append(numbers(4))
    report = refreshed(lake, strategy="rebuild")
    assert (report.mode, report.rows_added, report.rows_removed) == ("rebuild", 1, 1)
    feed = pl.DataFrame(DeltaTable(lake.table(totals).uri).load_cdf(1).read_all())
    assert bag(feed.select("value", "_change_type")) == bag([(2.0, "delete"), (6.0, "insert")])


def recreate(lake, source):
    shutil.rmtree(source.uri)
    lake.create(SOURCE.name, numbers(7))


def take_another_course(lake, source):
    shutil.copytree(source.uri, backup := f"{source.uri}-backup")
    source.append(numbers(4))
    lake.refresh(totals)
    shutil.rmtree(source.uri)
    shutil.move(backup, source.uri)
    source.append(numbers(5))
    source.append(numbers(6))


def restore(lake, source):
    source.append(numbers(4))
    lake.refresh(totals)
    source.restore(0)


def edit_unseen(lake, source):
    view = lake.table(totals)
    view.delete(pl.col("group") == 0)
    DeltaTable(view.uri).alter.set_table_description("later")
    expire_log(view)


def retype(lake, source):
    rows = numbers(1).cast({"value": pl.Int64})
    write_deltalake(source.uri, rows, mode="overwrite", schema_mode="overwrite")


UPSETS = {
    "recreated": recreate,
    "replaced": take_another_course,
    r"restored, in version 2 \(RESTORE\)": restore,
    "vacuumed": lambda lake, source: (source.overwrite(numbers(2)), vacuum_all(source)),
    "no longer reaches": lambda lake, source: (
        [source.append(numbers(n)) for n in (4, 5)],
        expire_log(source),
    ),
    r"Another writer changed the view, in version 1 \(DELETE\)": lambda lake, source: lake.table(
        totals
    ).delete(pl.col("group") == 0),
    "expired from the log": edit_unseen,
    "No state": lambda lake, source: shutil.rmtree(f"{lake.table(totals).uri}/_lakehouse"),
    "could not be applied": lambda lake, source: (
        source.append(numbers(4)),
        shutil.rmtree(f"{lake.table(totals).uri}/_lakehouse/parts"),
    ),
    "columns that it uses changed": retype,
}


@pytest.mark.parametrize(("reason", "upset"), UPSETS.items(), ids=UPSETS)
def test_view_rebuilds_and_says_why(lake, source, reason, upset):
    upset(lake, source)
    report = refreshed(lake)
    assert report.mode == "rebuild"
    assert pl.Series([report.reason]).str.contains(reason).item(), report.reason
    table = lake.table(SOURCE)
    table.append(numbers(8).cast(table.scan().collect_schema()))
    assert refreshed(lake).mode == "incremental"


def test_unused_new_column_does_not_rebuild_but_a_used_one_does(lake, source):
    everything = lh.gold(SOURCE, name="everything")(lambda rows: rows.drop_nulls().select("id"))
    lake.refresh(everything)
    source.append(numbers(4).with_columns(coupon=pl.lit("x")), merge_schema=True)
    assert refreshed(lake).mode == "incremental"
    assert refreshed(lake, everything).mode == "rebuild"


def test_aggregate_that_is_dropped_does_not_make_its_column_used(lake, source):
    view = lh.gold(SOURCE, name="t")(lambda rows: rows.group_by("group").max().select("id"))
    lake.refresh(view)
    source.append(numbers(4).with_columns(coupon=pl.lit("x")), merge_schema=True)
    assert refreshed(lake, view).mode == "incremental"


def test_external_table_with_no_change_feed_is_followed_from_its_files(lake, tmp_path):
    write_deltalake(tmp_path / "theirs", numbers(1, 2, 3))
    view = lh.gold(lh.external("theirs", tmp_path / "theirs"))(totals.function)
    lake.refresh(view)
    DeltaTable(tmp_path / "theirs").update({"value": "9"}, predicate="id = 2")
    before = files_under(tmp_path / "theirs")
    report = refreshed(lake, view)
    assert (report.mode, report.rows_added) == ("incremental", 1)
    assert files_under(tmp_path / "theirs") == before


def test_failed_table_holds_back_only_what_depends_on_it(lake, source):
    broken = lh.silver(SOURCE, name="broken")(lambda rows: rows.select("nothing"))
    below = lh.gold(broken, name="below")(lambda rows: rows)
    source.append(numbers(4))
    with pytest.raises(lh.RefreshError, match=r'silver\.broken: .*"nothing"') as failure:
        lake.refresh(below, totals, strategy="incremental")
    assert {name: report.mode for name, report in failure.value.reports.items()} == {
        "silver.broken": "failed",
        "gold.below": "blocked",
        "gold.totals": "incremental",
    }


@pytest.mark.parametrize("strategy", ["incremental", "rebuild"])
def test_keys_are_checked_and_make_updates_show_as_updates(lake, source, strategy):
    view = lh.silver(SOURCE, name="keyed", keys=["id"])(lambda rows: rows)
    lake.refresh(view)
    source.update(pl.col("id") == 1, set={"value": 5})
    refreshed(lake, view, strategy)
    kinds = lake.table(view).changes(1).collect()["_change_type"]
    assert sorted(kinds) == ["update_postimage", "update_preimage"]
    source.append(numbers(2))
    with pytest.raises(lh.RefreshError, match=r"id=.2. occurs more than once"):
        lake.refresh(view, strategy=strategy)
    assert lake.table(view).version == 1


def test_join_validation_holds_for_rows_that_meet_nothing(lake, source):
    names = lake.create("source.names", pl.DataFrame({"id": [1, 50]}))
    declare = lh.gold(SOURCE, lh.external("source.names"), name="joined")
    view = declare(lambda rows, names: rows.join(names, on="id", validate="m:1"))
    lake.refresh(view)
    names.append(pl.DataFrame({"id": [50]}))
    with pytest.raises(lh.RefreshError, match="m:1"):
        lake.refresh(view, strategy="incremental")


def test_auto_takes_the_cheaper_way(lake):
    source = lake.create(SOURCE.name, numbers(*range(1000)))
    view = lh.silver(SOURCE, name="copy")(lambda rows: rows)
    lake.refresh(view)
    source.append(numbers(1000))
    assert refreshed(lake, view, None).mode == "incremental"
    for value in range(4):
        source.update(pl.lit(True), set={"value": value})
    report = refreshed(lake, view, None)
    assert report.mode == "rebuild"
    assert report.estimates["rebuild"] < report.estimates["incremental"]


def test_plan_gives_the_decisions_and_writes_nothing(lake, source, tmp_path):
    below = lh.gold(totals, name="below")(lambda rows: rows)
    lake.refresh(below)
    source.append(numbers(4))
    before = files_under(tmp_path)
    plans = lake.plan(below, strategy="incremental")
    assert files_under(tmp_path) == before
    assert plans["gold.totals"].inputs == {"source.numbers": (0, 1)}
    assert plans["gold.totals"].operators == ("group_by: adjusted from the change alone",)
    reports = lake.refresh(below, strategy="incremental")
    assert [p.mode for p in plans.values()] == [r.mode for r in reports.values()]


def test_verify_shows_the_rows_that_differ_but_allows_a_view_to_be_behind(lake, source):
    source.append(numbers(4))
    assert "equal" in lake.verify(totals)["gold.totals"]
    lake.table(totals).update(pl.col("group") == 0, set={"value": 2.001})
    with pytest.raises(lh.VerifyError, match=r"gold\.totals: 1 row") as failure:
        lake.verify(totals)
    expected = [("missing", 0, 2.0), ("unexpected", 0, 2.001)]
    assert failure.value.differences["gold.totals"].rows() == expected


def test_declared_options_reach_the_table(lake, source):
    def declare(**options):
        return lh.silver(SOURCE, name="t", **options)(lambda rows: rows)

    def metadata(name):
        return DeltaTable(lake.table(name).uri).metadata()

    lake.refresh(declare())
    assert metadata("silver.t").configuration["delta.enableDeletionVectors"] == "true"
    assert "delta.enableDeletionVectors" not in metadata("gold.totals").configuration
    assert refreshed(lake, declare(properties={"team": "sales"})).mode == "skip"
    assert metadata("silver.t").configuration["team"] == "sales"
    assert "partitioning" in refreshed(lake, declare(partition_by="group")).reason
    assert metadata("silver.t").partition_columns == ["group"]
    with pytest.raises(lh.RefreshError, match="breaks the constraint"):
        lake.refresh(declare(partition_by="group", properties={"delta.constraints.few": "id < 3"}))


def test_consumer_records_its_position_with_its_input(lake, source):
    below = lh.gold(totals, name="below")(lambda rows: rows)
    for number in (4, 5):
        source.append(numbers(number))
        lake.refresh(below)
    (record,) = Path(lake.table(totals).uri, "_lakehouse/consumers").iterdir()
    assert (
        json.loads(record.read_text()).items() >= {"consumer": "gold.below", "version": 2}.items()
    )


def test_state_of_a_later_format_is_refused(lake, source):
    (path,) = Path(lake.table(totals).uri, "_lakehouse/state").iterdir()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    with pytest.raises(lh.RefreshError, match=r"format 3.*Upgrade"):
        lake.refresh(totals)
    assert rows_of(lake, totals) == [(0, 2.0), (1, 4.0)]


def test_check_view_passes_a_sound_function_and_catches_others():
    sample = numbers(*range(30))
    assert {r.mode for r in check_view(totals, sample, steps=3)} == {"incremental"}
    with pytest.raises(AssertionError, match=r"was a rebuild.*order of the rows"):
        check_view(lambda rows: rows.head(3), sample, steps=3)
    size = pl.col("id").map_batches(lambda ids: ids * 0 + len(ids), pl.Int64, is_elementwise=True)
    with pytest.raises(AssertionError, match="Step"):
        check_view(lambda rows: rows.select(size), sample, steps=3)


def test_verify_takes_a_view_with_a_column_named_as_its_mark(lake):
    lake.create("source.gaps", pl.DataFrame({"_difference": [1, 2]}))
    gaps = lh.gold(lh.external("source.gaps"), name="gaps")(lambda rows: rows)
    lake.refresh(gaps)
    lake.verify(gaps)
    lake.table(gaps).delete(pl.col("_difference") == 2)
    with pytest.raises(lh.VerifyError) as raised:
        lake.verify(gaps)
    assert raised.value.differences["gold.gaps"].to_dicts() == [
        {"__difference": "missing", "_difference": 2}
    ]


def test_self_check_is_due_for_an_inputs_first_rows_and_not_when_it_is_emptied(lake, monkeypatch):
    checks, rows = [], pl.DataFrame({"n": [1]})
    monkeypatch.setattr(
        "lakehouse_assets.refresh.view.step.self_check_failure", lambda *_, **__: checks.append(1)
    )
    table = lake.create("staged", rows.schema)
    view = lh.gold(lh.external("default.staged"), name="copy")(lambda it: it)
    counts = []
    for now in (rows.clear(), rows, rows.clear(), rows):
        table.overwrite(now)
        lake.refresh(view)
        counts.append(len(checks))
        assert lake.table(view).scan().collect().equals(now)
    assert counts == [1, 2, 2, 2]
