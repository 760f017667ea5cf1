"""What holds for a local rebuild holds for one that is cut into tasks."""

import random
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.spark.cluster import Cluster
from lakehouse_assets.storage import clock
from tests.tables import actions, bag, by_delta_rs, files_under, rows_of

pytestmark = pytest.mark.slow

NUMBERS, OTHERS = lh.external("source.numbers"), lh.external("source.others")
ROWS = pl.select(id=pl.int_range(600)).with_columns(group=pl.col("id") % 7, value=pl.col("id") * 3)


def view(function, *inputs, **options):
    return lh.gold(*(inputs or [NUMBERS]), name="view", engine="spark", **options)(function)


@pytest.fixture
def numbers(spread):
    switches = {"delta.enableChangeDataFeed": "true", "delta.enableDeletionVectors": "true"}
    return spread.create(NUMBERS.name, ROWS, properties=switches)


def test_rules_are_counted_over_all_tasks_and_kept_up_afterwards(spread, numbers, scheduler):
    rules = [
        lh.warn("small", pl.col("id") < 500),
        lh.drop("odd", pl.col("id") % 2 == 1),
        lh.quarantine("not_third", pl.col("group") != 3),
    ]
    checked = view(lambda rows: rows, expect=rules)
    report = spread.refresh(checked)["gold.view"]
    counts = {name: (it.checked, it.failed, len(it.sample)) for name, it in report.checks.items()}
    assert counts == {"small": (600, 100, 5), "odd": (600, 300, 5), "not_third": (600, 86, 5)}
    assert report.reason == "This is its first build. It runs on Spark."
    assert scheduler.widest > 2

    numbers.delete(pl.col("id") < 20)
    assert spread.refresh(checked, strategy="incremental")["gold.view"].mode == "incremental"
    left = ROWS.filter(pl.col("id") >= 20)
    assert bag(spread.table(checked).scan()) == bag(
        left.filter(pl.col("id") % 2 == 1).remove(group=3)
    )
    held = spread.table("gold.view_quarantine").scan().drop("_failed")
    assert bag(held) == bag(left.filter(group=3))
    assert all("on Spark" in verdict for verdict in spread.verify(checked).values())


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (
            lambda rows: rows,
            {"expect": [lh.fail("not_third", pl.col("group") != 3)]},
            '86 row.s. break the rule "not_third"',
        ),
        (
            lambda rows: rows.with_columns(pl.col("id") % 599),
            {"keys": ["id"]},
            "the key id=.0. occurs more than once",
        ),
        (
            lambda rows: rows,
            {"properties": {"delta.constraints.low": "id < 599"}},
            "low",
        ),
        (
            lambda rows: rows.group_by(pl.col("value").cast(pl.Int8)).len(),
            {},
            "conversion from `i64` to `i8` failed",
        ),
        (
            lambda rows: rows.join(rows.select("group").unique(), on="group", validate="1:1"),
            {},
            "1:1 validation",
        ),
    ],
)
def test_a_refused_rebuild_leaves_no_file(spread, numbers, tmp_path, function, options, message):
    with pytest.raises(lh.RefreshError, match=f"gold.view: .*{message}"):
        spread.refresh(view(function, **options))
    assert files_under(tmp_path / "lake/gold") == []


@pytest.mark.parametrize("keys", [[], ["id"]])
def test_a_rebuild_records_only_what_changed(spread, numbers, keys):
    same = view(lambda rows: rows, keys=keys)
    spread.refresh(same)
    table = spread.table(same)
    files = files_under(table.uri + "/_change_data"), set(Path(table.uri).glob("*.parquet"))
    spread.refresh(same, reset=same)
    assert not actions(table, "add") + actions(table, "remove")
    assert files == (
        files_under(table.uri + "/_change_data"),
        set(Path(table.uri).glob("*.parquet")),
    )

    numbers.update(pl.col("id") == 5, set={"value": -1})
    numbers.delete(pl.col("id") == 500)
    report = spread.refresh(same, strategy="rebuild")["gold.view"]
    assert (report.rows_added, report.rows_removed) == (1, 2)
    before, after = ("update_preimage", "update_postimage") if keys else ("delete", "insert")
    assert bag(table.changes(table.version).select("id", "value", "_change_type")) == bag(
        [(5, 15, before), (5, -1, after), (500, 1500, "delete")]
    )


def test_partitions_clustering_and_column_mapping_are_honoured(spread, numbers):
    spread.sql(
        "ALTER TABLE source.numbers SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name');"
        "ALTER TABLE source.numbers RENAME COLUMN value TO amount"
    )
    expected = bag(ROWS)
    parted = view(lambda rows: rows, partition_by=["group"])
    spread.refresh(parted)
    assert bag(by_delta_rs(spread.table(parted)).select("id", "group", "amount")) == expected
    assert len(list(Path(spread.table(parted).uri).glob("group=*"))) == 7

    mapped = {"delta.columnMapping.mode": "name", "delta.dataSkippingNumIndexedCols": "0"}
    options = {"engine": "spark", "cluster_by": ["amount"], "properties": mapped}
    clustered = lh.gold(NUMBERS, name="clustered", **options)(lambda rows: rows)
    spread.refresh(clustered)
    table = spread.table(clustered)
    assert bag(by_delta_rs(table)) == expected
    assert actions(table, "domainMetadata")
    assert all('"minValues":{"col-' in it["stats"].replace(" ", "") for it in actions(table, "add"))


def test_files_on_an_executors_own_disk_are_not_committed(spread, numbers, tmp_path, monkeypatch):
    """The input is within its reach, as in a bucket, and the root is a folder of the driver's."""
    run = Cluster.run

    def on_another_machine(cluster, stage):
        outcomes = run(cluster, stage)
        (tmp_path / "lake/gold").rename(tmp_path / "elsewhere")
        return outcomes

    monkeypatch.setattr(Cluster, "run", on_another_machine)
    with pytest.raises(lh.RefreshError, match=r"gold.view: .*the driver does not find it"):
        spread.refresh(view(lambda rows: rows))
    assert files_under(tmp_path / "lake/gold") == []


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (pl.Series([1, -2, 3, None], dtype=pl.Int8), pl.Series([1, -2, 300, None])),
        (pl.Series([0.0, float("nan"), 1.5, None]), pl.Series([-0.0, -float("nan"), 1.5, None])),
        (pl.Series([0.5, -0.0, 0.1], dtype=pl.Float32), pl.Series([0.5, 0.0, 0.1])),
        (pl.Series([[0.0], [None], [], None]), pl.Series([[-0.0], [None], [], None])),
        (pl.Series([{"a": 0.0, "b": "x"}, None]), pl.Series([{"a": -0.0, "b": "x"}, None])),
        (pl.Series([Decimal("1.10"), Decimal("2.00")]), pl.Series([Decimal("1.10"), None])),
    ],
    ids=lambda values: str(values.dtype),
)
def test_keys_that_polars_takes_for_equal_meet(spread, scheduler, left, right):
    for source, keys in ((NUMBERS, left), (OTHERS, right)):
        rows = keys.to_frame("key").join(ROWS.select("id", "value").head(8), how="cross")
        spread.create(source.name, rows)

    def joined(a, b):
        return a.join(b, on=["key", "id"], how="full", nulls_equal=True)

    spread.refresh(view(joined, NUMBERS, OTHERS))
    inputs = (spread.table(source).scan() for source in (NUMBERS, OTHERS))
    assert bag(spread.table("gold.view").scan()) == bag(joined(*inputs))
    assert scheduler.widest > 1


def test_categories_cross_tasks_as_their_text(spread, numbers):
    def counted(rows):
        named = rows.with_columns(pl.col("group").cast(pl.String).cast(pl.Categorical))
        return named.group_by("group").agg(pl.col("id").median())

    spread.refresh(view(counted))
    assert bag(spread.table("gold.view").scan()) == bag(counted(ROWS))


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: rows.sort("group").head(30),
        lambda rows: rows.sort("group", descending=True).slice(80, 20),
        lambda rows: rows.sort("group").tail(9),
        lambda rows: rows.unique("group"),
        lambda rows: rows.sort(pl.col("id") % 2).unique("group", keep="last"),
    ],
)
def test_ties_are_broken_as_on_one_machine(spread, numbers, function):
    local = lh.gold(NUMBERS, name="local")(function)
    reports = spread.refresh(view(function), local)
    assert rows_of(spread, "gold.view") == rows_of(spread, local)
    assert not reports["gold.view"].warnings


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: rows.select(pl.col("id").sum(), pl.col("value").mean()),
        lambda rows: rows.group_by(pl.col("id") % 2).agg(pl.col("value").max()),
        lambda rows: rows.top_k(3, by="value"),
        lambda rows: rows.select(pl.col("id") % 2).unique(),
        lambda rows: rows.join(rows.select(most=pl.col("id").max()), how="cross"),
    ],
)
def test_rows_that_need_not_move_stay_in_their_tasks(tmp_path, scheduler, function):
    rows = pl.select(id=pl.int_range(50_000)).with_columns(value=pl.col("id").hash() // 2**40)
    lake = lh.Lakehouse(tmp_path, spark={"spark.lakehouse.taskBytes": 100_000})
    lake.create(NUMBERS.name, rows)
    lake.refresh(view(function))
    assert bag(lake.table("gold.view").scan()) == bag(function(rows))
    assert scheduler.widest > 2
    assert scheduler.sent_bytes < 10_000


def test_an_operator_with_no_key_is_reported(spread, numbers):
    report = spread.refresh(view(lambda rows: rows.select(pl.col("id").median())))["gold.view"]
    assert rows_of(spread, "gold.view") == [(299.5,)]
    assert "aggregate has no key to spread it by" in report.warnings[0]


@pytest.mark.parametrize("aggregate", [pl.col("id").median(), pl.col("id").sum()], ids=str)
@pytest.mark.parametrize("below", [0, 600])
def test_a_constant_key_makes_one_group(spread, numbers, aggregate, below):
    def overall(rows):
        return rows.filter(pl.col("id") < below).group_by(region=pl.lit("all")).agg(aggregate)

    spread.refresh(view(overall))
    assert bag(spread.table("gold.view").scan()) == bag(overall(ROWS.lazy()))


def drawn(rows):
    draw = pl.col("id").map_batches(
        lambda ids: pl.Series([random.randrange(10**6) for _ in ids], dtype=pl.Int64),
        pl.Int64,
        is_elementwise=True,
    )
    return rows.with_columns(lot=draw)


def test_repeated_tasks_that_give_other_rows_lose_and_double_none(spread, numbers, scheduler):
    ranked = view(lambda rows: drawn(rows).with_columns(n=pl.len().over("lot")))
    scheduler.loses = 3
    with pytest.raises(lh.RefreshError, match="gives other rows at each call"):
        spread.refresh(ranked)
    scheduler.loses = 2
    spread.refresh(ranked)
    assert bag(spread.table(ranked).scan().select(ROWS.columns)) == bag(ROWS)


def test_a_step_that_is_used_twice_is_computed_once(spread, numbers):
    def paired(rows):
        lots = drawn(rows)
        return lots.join(lots, on=["id", "lot"]).select("id")

    spread.refresh(view(paired))
    assert bag(spread.table("gold.view").scan()) == bag(ROWS.select("id"))
    assert files_under(spread.table("gold.view").uri + "/_lakehouse/parts") == []


def test_files_of_surplus_attempts_are_not_read_and_are_vacuumed(spread, numbers, monkeypatch):
    once = Cluster.run
    monkeypatch.setattr(Cluster, "run", lambda *given: [once(*given), once(*given)][0])
    totals = view(lambda rows: rows.group_by("id").agg(pl.col("value").sum()))
    spread.refresh(totals)
    table = spread.table(totals)
    data, parts = Path(table.uri), Path(table.uri, "_lakehouse/parts")
    live, helpers = {it["path"] for it in actions(table, "add")}, len(files_under(parts))
    assert len(list(data.glob("*.parquet"))) == 2 * len(live)
    later = clock.now_ms() / 1000 + timedelta(days=8).total_seconds()
    with clock.using(lambda: later):
        table.vacuum()
    assert {file.name for file in data.glob("*.parquet")} == live
    assert len(files_under(parts)) <= helpers / 2

    numbers.append(ROWS.head(3))
    assert spread.refresh(totals, strategy="incremental")["gold.view"].mode == "incremental"
    assert bag(by_delta_rs(table)) == bag(totals(numbers.scan()))


def test_a_rebuild_that_another_refresh_overtakes_leaves_no_trace(spread, numbers, monkeypatch):
    totals = view(lambda rows: rows.group_by("id").agg(pl.col("value").sum()))
    rivals, run = [lh.gold(NUMBERS, name="view")(totals.function)], Cluster.run

    def overtaken(*given):
        if rivals:
            numbers.append(ROWS.head(3))
            spread.refresh(rivals.pop())
        return run(*given)

    monkeypatch.setattr(Cluster, "run", overtaken)
    assert spread.refresh(totals)["gold.view"].mode == "skip"
    table = spread.table(totals)
    assert bag(table.scan()) == bag(totals(numbers.scan()))
    live = {it["path"] for it in actions(table, "add", 0)}
    assert {file.name for file in Path(table.uri).glob("*.parquet")} == live


def test_verify_finds_a_difference_and_leaves_nothing_behind(spread, numbers):
    totals = view(lambda rows: rows.group_by("id").agg(pl.col("value").mean()))
    spread.refresh(totals)
    table = spread.table(totals)
    table.update(pl.col("id") == 1, set={"value": 3 + 1e-12})
    table.update(pl.col("id") == 2, set={"value": 7.0})
    table.delete(pl.col("id") == 3)
    files = files_under(table.uri)
    with pytest.raises(lh.VerifyError, match=r"2 row\(s\) are missing, 1 unexpected") as raised:
        spread.verify(totals)
    assert bag(raised.value.differences["gold.view"]) == bag(
        [("missing", 2, 6.0), ("missing", 3, 9.0), ("unexpected", 2, 7.0)]
    )
    assert files_under(table.uri) == files
