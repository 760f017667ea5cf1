"""Lakehouses that earlier code wrote are opened, and carried on from."""

import json
import tarfile
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

from lakehouse_assets.storage import clock
from tests.compatibility import measures, pipeline
from tests.compatibility.answers import answers
from tests.compatibility.write_fixture import DAY, HEADER
from tests.tables import bag, by_delta_rs, files_under, land, replayed

COLUMNS = {
    "silver.history": ["id", "amount", "valid_from", "valid_to"],
    "silver.orders_quarantine": ["id", "seq", "customer", "amount", "op"],
    "gold.largest_quarantine": ["customer", "amount"],
}
VIEWS = {"gold.revenue", "gold.largest", "gold.laggard"}


def unpacked(name, folder):
    with tarfile.open(Path(__file__).parent / f"lakehouses/{name}.tar.xz") as archive:
        for member in archive:
            (path := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return json.loads((folder / "facts.json").read_text())


@pytest.fixture(params=["format-1"])
def facts(request, tmp_path):
    return unpacked(request.param, tmp_path)


def assert_holds(name, found, expected):
    assert bag(found.select(COLUMNS.get(name, pl.all()))) == bag(expected), name


def assert_right(lake, landing, until):
    expected = answers(landing, until)
    for name, rows in expected.items():
        assert_holds(name, by_delta_rs(lake.table(name)), rows)
    feed = lake.table("gold.audit").scan().rename({"kind": "_change_type"})
    orders = [(key, amount) for key, _, _, amount in expected["silver.orders"]]
    assert replayed(feed, ["id", "amount"]) == bag(orders)


def test_the_fixture_has_every_kind_of_stored_state(facts, tmp_path):
    files = files_under(tmp_path / "lake")
    text = "".join(
        f"{path} {path.read_text() if path.suffix == '.json' else ''}" for path in files
    ).replace(" ", "")
    marks = ["/consumers/", "/expired/", ".checkpoint.parquet", "deletion_vector_", "_change_data/"]
    marks += [f'"{key}":[{{' for key in ("ledger", "marks", "events")]
    marks += ['"state_for":"', '"kind":"quarantine"', '"clusteringProvider":"', '"RESTORE"']
    assert [mark for mark in marks if mark not in text] == []
    assert not (tmp_path / f"lake/silver/orders/_delta_log/{0:020}.json").exists()


def test_old_versions_and_their_changes_are_read(facts, lake, tmp_path):
    for number, versions in facts["versions"].items():
        expected = answers(tmp_path / "landing", int(number))
        for name in expected.keys() & versions.keys():
            assert_holds(name, lake.table(name).scan(versions[name]), expected[name])
    first, *_, last = (each["silver.orders"] for each in facts["versions"].values())
    orders = lake.table("silver.orders")
    before = orders.scan(first).with_columns(_change_type=pl.lit("insert"))
    feed = pl.concat([before, orders.changes(first + 1, last)], how="diagonal")
    assert replayed(feed, ["id", "seq", "customer", "amount"]) == bag(orders.scan(last))


def test_the_pipeline_carries_on_where_it_stopped(facts, lake, tmp_path):
    # A fingerprint is of Polars' plan, so another Polars may cost the views one rebuild.
    excused = set() if facts["polars"] == pl.__version__ else VIEWS

    def modes(reports):
        return {report.mode for name, report in reports.items() if name not in excused}

    def commits():
        paths = tmp_path.glob("lake/*/*/_delta_log/*.json")
        return {p for p in paths if ".".join(p.parts[-4:-2]).split("_quar")[0] not in excused}

    with clock.using(lambda: facts["time"] + DAY):
        before = commits()
        assert modes(lake.refresh(pipeline.CURRENT)) == {"skip"}
        assert commits() == before

        # An event older than its key's delete, one between two equal ones, and a bad one.
        rows = ["100,20,ann,9,u", "101,2,bob,5,u", "1,900,cy,-1,u", "2,901,ann,99,u", "3,902,,0,d"]
        land(tmp_path, "orders/20.csv", "\n".join([HEADER, *rows, "200,1,di,4,u"]))
        land(tmp_path, "customers/20.csv", "customer,region\nann,e\nbob,n\ndi,s")
        reports = lake.refresh(pipeline.ALL)
        assert modes(reports) == {"incremental"}
        warnings = [it for report in reports.values() for it in report.warnings]
        assert excused or all("break the rule" in warning for warning in warnings), warnings
        assert_right(lake, tmp_path / "landing", 20)

    with clock.using(lambda: facts["time"] + 100 * DAY):
        DeltaTable(lake.table("silver.orders").uri).create_checkpoint()
        maintained = lake.maintain(pipeline.ALL, retain=timedelta(days=7))
        assert {"vacuum", "clean_log"} <= {a for it in maintained.values() for a in it.actions}
        land(tmp_path, "orders/21.csv", f"{HEADER}\n100,30,ann,9,u\n200,2,bob,6,u")
        assert "rebuild" not in {report.mode for report in lake.refresh(pipeline.ALL).values()}
        assert_right(lake, tmp_path / "landing", 21)
        assert lake.verify(pipeline.ALL).keys() >= VIEWS


@pytest.mark.slow
def test_a_branch_carries_on_whatever_the_original_deletes(facts, lake, tmp_path):
    with clock.using(lambda: facts["time"] + DAY):
        branch = lake.branch("a")
        land(tmp_path, "orders/20.csv", f"{HEADER}\n100,20,ann,9,u\n2,901,ann,99,u\n3,902,,0,d")
        lake.refresh(pipeline.ALL)
    with clock.using(lambda: facts["time"] + 100 * DAY):
        lake.maintain(pipeline.ALL, retain=timedelta(0), force=True)
        rebuilt = {
            name for name, it in branch.refresh(pipeline.ALL).items() if it.mode == "rebuild"
        }
        assert rebuilt <= (set() if facts["polars"] == pl.__version__ else VIEWS)
        assert_right(branch, tmp_path / "landing", 20)


@pytest.mark.slow
def test_an_erasure_starts_no_streaming_table_of_a_branch_over(facts, lake):
    if facts["polars"] != pl.__version__:
        pytest.skip("Another Polars gives other fingerprints")
    spared = dict.fromkeys(("silver.history", "silver.events", "gold.audit"))
    with clock.using(lambda: facts["time"] + DAY):
        branch = lake.branch("a")
        lake.erase(pipeline.ALL, where=pl.col("customer") == "bob", tables=spared)
    for name in (*spared, "silver.orders"):
        assert bag(branch.table(name).scan()) == bag(lake.table(name).scan()), name


def test_float_sums_and_other_state_carry_on(lake, tmp_path):
    is_same_polars = unpacked("format-1-measures", tmp_path)["polars"] == pl.__version__
    modes = {it.mode for it in lake.refresh(measures.VIEWS).values()}
    assert modes == {"skip"} or not is_same_polars
    for number in range(measures.DELIVERIES, measures.DELIVERIES + 3):
        measures.deliver(tmp_path, number)
        reports = lake.refresh(measures.VIEWS)
        assert {it.mode for it in reports.values()} == {"incremental"}, reports
        rows = by_delta_rs(lake.table(measures.readings)).lazy()
        for view in measures.VIEWS:
            found = lake.table(view).scan()
            assert_frame_equal(found, view(rows), check_row_order=False)
    # Each group's rows were read once, for the exact sums that the stored state lacked.
    assert "It read only the change" in reports["gold.levels"].reason
