import warnings
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import polars as pl
import pytest
from click.testing import CliRunner

import lakehouse_assets as lh
from lakehouse_assets.cli.main import main
from lakehouse_assets.errors import DeclarationError
from tests.assets.deployment import QUIET, deploy, key, rows
from tests.assets.two_branches import land_first_files, raw_sales, sales, shops, totals
from tests.projects.automation import Location, materialised, names, storage_in
from tests.tables import land

slow = pytest.mark.slow


@lh.gold(sales)
def largest(sales):
    return sales.select(pl.col("amount").max())


def both(folder, first="a", second="b", **options):
    return (
        lh.build_definitions(totals, name=first, storage=storage_in(folder), **options),
        lh.build_definitions(largest, name=second, storage=storage_in(folder)),
    )


def ticks(location):
    """Every sensor ticks before any run starts, as the daemon's threads may."""
    requests = []
    for sensor in location.defs.sensors:
        with dg.build_sensor_context(
            instance=location.instance, definitions=location.defs, resources=location.defs.resources
        ) as context:
            outcome = location.defs.resolve_sensor_def(sensor.name).evaluate_tick(context)
        for event in outcome.asset_events:
            location.instance.report_runless_asset_event(event)
        requests += [(sensor.job_name, it.asset_selection) for it in outcome.run_requests]
    return requests


@pytest.mark.parametrize(("first", "second"), [("a", "b"), (None, "b"), ("a", None)])
def test_sets_that_share_tables_load_alone_and_together_with_no_warning(tmp_path, first, second):
    theirs = dg.Definitions(resources={"io_manager": dg.InMemoryIOManager(), "storage": "theirs"})
    with warnings.catch_warnings(action="error"):
        one, other = both(tmp_path, first, second)
        merged = dg.Definitions.merge(one, theirs, other)
        for defs in (other, merged):
            dg.Definitions.validate_loadable(defs)
    children = merged.resolve_asset_graph().get(key("silver.sales")).child_keys
    assert names(children) == {"gold.totals", "gold.largest"}


@slow
@pytest.mark.parametrize("options", [{}, {"sensors": False}])
def test_no_two_sensors_ask_for_a_shared_table(lake, tmp_path, options):
    location = Location(*both(tmp_path, **options))
    land_first_files(tmp_path)
    asked = []
    while requests := ticks(location):
        for job, selection in requests:
            location.run(job, asset_selection=selection)
            asked += selection
    assert len(asked) == len(set(asked)) == (3 if options else 6)
    assert rows(lake, "gold.largest") == [(2,)]


@slow
def test_a_run_over_both_sets_that_changes_nothing_materialises_nothing(lake, tmp_path):
    location = Location(*both(tmp_path), dg.Definitions(jobs=[dg.define_asset_job("all")]))
    land_first_files(tmp_path)
    location.run("all")
    assert not materialised(location.run("all"))
    land(tmp_path, "sales/2.csv", "shop,amount\na,10\n")
    location.run("lakehouse_a_refresh")
    assert "gold.largest" in materialised(location.run("all"))
    assert rows(lake, "gold.largest") == [(10,)]


@slow
def test_both_sets_may_maintain_a_shared_table_at_once(lake, tmp_path):
    location = Location(*both(tmp_path))
    for number in range(12):
        land(tmp_path, f"sales/{number}.csv", f"shop,amount\na,{number}\n")
        lake.refresh(largest)
    for work in ("compact", "vacuum"):
        jobs = [location.defs.resolve_job_def(f"lakehouse_{it}_{work}") for it in "ab"]
        with ThreadPoolExecutor(2) as pool:
            assert all(pool.map(lambda job: job.execute_in_process(QUIET).success, jobs))
    assert rows(lake, "silver.sales") == [("a", number) for number in range(12)]


@slow
def test_sets_with_their_own_roots_each_write_their_own(tmp_path):
    sets = []
    for name in "ab":
        land(tmp_path / name, "1.csv", f"letter\n{name}\n")
        raw = lh.bronze(name, lh.Files("*.csv"))
        sets.append(lh.build_definitions(raw, name=name, storage=storage_in(tmp_path / name)))
    Location(*sets).launch(["bronze.a", "bronze.b"])
    for name in "ab":
        assert [it.name for it in (tmp_path / name / "lake/bronze").iterdir()] == [name]
        lake = lh.Lakehouse(tmp_path / name / "lake")
        assert lake.table(f"bronze.{name}").scan().collect()["letter"].to_list() == [name]


@pytest.mark.parametrize("root", ["elsewhere", dg.EnvVar("ROOT")])
def test_a_shared_table_cannot_have_two_roots(root):
    one = lh.build_definitions(totals, name="a", storage=lh.Storage(root="ROOT"))
    other = lh.build_definitions(largest, name="b", storage=lh.Storage(root=root))
    with pytest.raises(dg.DagsterInvalidDefinitionError, match="Duplicate asset key"):
        dg.Definitions.validate_loadable(dg.Definitions.merge(one, other))


@slow
def test_a_table_never_reads_another_roots_table_of_its_parents_name(lake, tmp_path):
    land_first_files(tmp_path)
    lake.refresh(sales)
    other = lh.Lakehouse(tmp_path / "other/lake")
    other.create("silver.sales", pl.DataFrame({"amount": [99]}))

    def location(uri):
        reader = lh.gold(lh.external("silver.sales", uri), name="largest")(largest.function)
        return Location(
            lh.build_definitions(sales, name="a", storage=storage_in(tmp_path)),
            lh.build_definitions(reader, name="b", storage=storage_in(tmp_path / "other")),
        )

    with pytest.raises(dg.Failure, match=r"would read silver\.sales at .*other"):
        location(None).run("lakehouse_b_refresh")
    location(lake.table("silver.sales").uri).run("lakehouse_b_refresh")
    assert rows(other, "gold.largest") == [(2,)]

    moved = {
        "lakehouse_b_storage": {"config": {"root": str(tmp_path / "other/lake"), "landing": "in"}}
    }
    job = Location(*both(tmp_path)).defs.resolve_job_def("lakehouse_b_refresh")
    with pytest.raises(dg.Failure, match=r"would read silver\.sales"):
        job.execute_in_process(QUIET | {"resources": moved})


@pytest.mark.parametrize("wrong", [{"name": "two words"}, {"name": ""}, {"sensors": "no"}])
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(DeclarationError, match=f"{next(iter(wrong))} is "):
        lh.build_definitions(totals, **wrong)


def test_the_command_takes_each_table_to_its_own_root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    land(tmp_path, "1.csv", "n\n1\n")
    (tmp_path / "two_roots.py").write_text(
        "import dagster as dg, lakehouse_assets as lh\n"
        "defs = dg.Definitions.merge(*(lh.build_definitions(lh.bronze(it, lh.Files('*.csv')),"
        " name=it, storage=lh.Storage(root=it, landing='landing')) for it in 'ab'))\n"
    )

    def run(*arguments):
        return CliRunner().invoke(main, ["run", "-f", "two_roots.py", *arguments])

    assert "settings differ (a, b)" in run().output
    assert run("bronze.b").exit_code == run("--root", "a").exit_code == 0
    assert [it.name for it in sorted(tmp_path.glob("?/bronze/*"))] == ["a", "b"]


@lh.silver(raw_sales, shops, write=lh.Append())
def placed(raw, shops):
    return raw.join(shops, on="shop", how="left").select("shop", "city")


def sharing_a_lookup(lake, folder, *checks):
    """The first set watches the lookup, and the second the rows that are joined with it."""
    land_first_files(folder)
    lake.refresh(placed)
    land(folder, "shops/2.csv", "shop,city\nc,Bern\n")
    land(folder, "sales/2.csv", "shop,amount\nc,1\n")
    return Location(
        lh.build_definitions(shops, name="a", storage=storage_in(folder)),
        lh.build_definitions(placed, name="b", storage=storage_in(folder)),
        dg.Definitions(checks),
    )


@slow
@pytest.mark.parametrize("is_broken", [False, True])
def test_a_row_does_not_overtake_a_lookup_that_another_set_watches(lake, tmp_path, is_broken):
    location = sharing_a_lookup(lake, tmp_path)
    broken = is_broken and land(tmp_path, "shops/3.csv", 'shop,city\n"d\n')
    for _ in range(1 + is_broken):
        for job, selection in reversed(ticks(location)):
            location.run(job, asset_selection=selection, raise_on_error=False)
        if broken:
            broken.unlink(missing_ok=True)
    assert rows(lake, "silver.placed") == [("a", "Oslo"), ("b", "Rome"), ("c", "Bern")]


@slow
def test_a_blocking_check_above_a_shared_lookup_holds_both_sets(lake, tmp_path):
    @dg.asset_check(asset=key("bronze.raw_shops"), blocking=True)
    def complete():
        return dg.AssetCheckResult(passed=False)

    location = sharing_a_lookup(lake, tmp_path, complete)
    only = [key("bronze.raw_shops")]
    location.run("lakehouse_a_refresh", asset_selection=only, raise_on_error=False)
    asked = names(it for _, selection in ticks(location) for it in selection)
    assert asked == {"bronze.raw_sales"}


@slow
def test_a_row_does_not_overtake_a_lookup_that_the_other_sensor_watches(lake, tmp_path):
    crm = lake.create("crm.shops", pl.DataFrame({"shop": ["a"], "city": ["Oslo"]}))
    cities = lh.silver(lh.external("crm.shops"), name="cities")(lambda shops: shops)
    joined = lh.silver(raw_sales, cities, name="joined", write=lh.Append())(placed.function)
    land(tmp_path, "sales/1.csv", "shop,amount\na,1\n")
    lake.refresh(joined)
    crm.append(pl.DataFrame({"shop": ["c"], "city": ["Bern"]}))
    land(tmp_path, "sales/2.csv", "shop,amount\nc,1\n")
    deploy(tmp_path, joined).settle()
    assert rows(lake, "silver.joined") == [("a", "Oslo"), ("c", "Bern")]
