import importlib
import re
import warnings
from pathlib import Path

import dagster as dg
import polars as pl
import pytest
import yaml

import lakehouse_assets as lh
from lakehouse_assets.errors import DeclarationError
from tests.assets import two_branches
from tests.assets.deployment import QUIET, Deployment, key, rows


def test_each_table_is_an_asset_in_its_layer_after_its_inputs():
    defs = lh.build_definitions(two_branches.totals)
    specs = {".".join(spec.key.path): spec for spec in defs.resolve_all_asset_specs()}

    assert {name: spec.group_name for name, spec in specs.items()} == {
        "landing.bronze.raw_sales": "landing",
        "landing.bronze.raw_shops": "landing",
        "bronze.raw_sales": "bronze",
        "bronze.raw_shops": "bronze",
        "silver.sales": "silver",
        "silver.shops": "silver",
        "gold.totals": "gold",
    }
    parents = {dep.asset_key for dep in specs["gold.totals"].deps}
    assert parents == {key("silver.sales"), key("silver.shops")}
    sales = specs["silver.sales"]
    assert sales.description == "Fails on an amount that is no number."
    assert (list(sales.owners), sales.tags["domain"]) == (["team:tills"], "money")


def test_building_touches_no_storage_and_warns_of_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        dg.Definitions.validate_loadable(lh.build_definitions(two_branches))
    assert not list(tmp_path.iterdir())


def test_every_name_starts_with_lakehouse_and_the_sensors_are_on():
    defs = lh.build_definitions(two_branches)
    names = [*defs.resources, *(it.name for it in [*defs.jobs, *defs.sensors, *defs.schedules])]
    assert [name for name in names if not name.startswith("lakehouse_")] == []
    assert [it.default_status for it in defs.sensors] == [dg.DefaultSensorStatus.RUNNING] * 3


def test_a_users_assets_feed_ours_and_follow_ours_in_one_run(lake, tmp_path):
    @dg.asset(key=["crm", "people"])
    def people() -> None:
        lake.create("crm.people", pl.DataFrame({"age": [30, 40]}))

    @lh.gold(lh.external("crm.people"))
    def oldest(people):
        return people.select(pl.col("age").max())

    @dg.asset(deps=[key("gold.oldest")])
    def headline(storage: dg.ResourceParam[str]) -> str:
        return f"{storage}: {rows(lake, 'gold.oldest')}"

    theirs = dg.Definitions(
        assets=[people, headline],
        jobs=[dg.define_asset_job("everything")],
        resources={"storage": "theirs", "io_manager": dg.InMemoryIOManager()},
        executor=dg.in_process_executor,
    )
    ours = lh.build_definitions(oldest, storage=lh.Storage(root=tmp_path / "lake"))
    merged = Deployment(dg.Definitions.merge(theirs, ours))

    result = merged.defs.resolve_job_def("everything").execute_in_process(QUIET)

    assert result.output_for_node("headline") == "theirs: [(40,)]"
    assert [it.asset_key for it in merged.run().get_asset_materialization_events()] == [
        key("gold.oldest")
    ]


def test_one_input_may_be_given_twice():
    @lh.gold(two_branches.shops, two_branches.shops)
    def neighbours(left, right):
        return left.join(right, on="city")

    dg.Definitions.validate_loadable(lh.build_definitions(neighbours))


@pytest.mark.parametrize(
    ("datasets", "options", "message"),
    [
        ([], {}, "No datasets"),
        ([lh.external("crm.people")], {}, "nothing to refresh"),
        ([two_branches], {"storage": "s3://bucket"}, r"storage takes lh\.Storage"),
        ([two_branches], {"retention": "7 days"}, r"retention takes lh\.Retention"),
        ([two_branches, lh.bronze("raw_sales", lh.Files("*.csv"))], {}, "named bronze.raw_sales"),
        ([lh.bronze("a", lh.Files("*.csv"), owners=["nobody"])], {}, r"bronze\.a: .*nobody"),
        ([lh.bronze("a", lh.Files("*.csv"), tags={"a b": "c"})], {}, r"bronze\.a: .*a b"),
    ],
)
def test_a_wrong_pipeline_fails_when_it_loads(datasets, options, message):
    with pytest.raises(DeclarationError, match=message):
        lh.build_definitions(*datasets, **options)


def test_the_workspace_names_the_shops_definitions():
    workspace = yaml.safe_load((Path(__file__).parents[2] / "workspace.yaml").read_text())
    location = workspace["load_from"][0]["python_module"]
    defs = getattr(importlib.import_module(location["module_name"]), location["attribute"])
    dg.Definitions.validate_loadable(defs)
    assert key("gold.daily_revenue") in defs.resolve_all_asset_keys()


def test_the_manuals_examples_run():
    manual = (Path(__file__).parents[2] / "docs/guides/dagster.md").read_text()
    names = {}
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)
    dg.Definitions.validate_loadable(names["defs"])
