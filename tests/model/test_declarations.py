import dataclasses
import subprocess
import sys
import types

import polars as pl
import pytest

import lakehouse_assets as lh

SOURCE = lh.external("crm.customers")


def same(rows):
    return rows


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: lh.bronze("../raw", lh.Files("*.csv")), "plain identifier"),
        (lambda: lh.bronze("raw", "*.csv"), r"Pass lh\.Files"),
        (lambda: lh.external("a.b.c"), "not a table name"),
        (lambda: lh.silver(SOURCE, name="my table")(same), "plain identifier"),
        (lambda: lh.silver(SOURCE, SOURCE)(same), r"silver\.same: .* has 2 input"),
        (lambda: lh.silver(same), "takes one or more datasets"),
        (lambda: lh.gold(SOURCE, partitions=["a"])(same), 'no option "partitions"'),
        (lambda: lh.gold(SOURCE, strategy="fast")(same), "strategy"),
        (lambda: lh.gold(SOURCE, write=lh.Append)(same), r"lh\.Append\(\)"),
        (lambda: lh.gold(SOURCE, properties={"delta.enableChangeDataFeed": False})(same), "needs"),
        (lambda: lh.Upsert([]), "at least one column"),
        (lambda: lh.Upsert(["id"], exclude=["id"]), "is a key"),
        (lambda: lh.Upsert(["id"], delete_when="op = 'd'"), "Polars expression"),
    ],
)
def test_wrong_declaration_is_refused_at_once(declare, message):
    with pytest.raises(lh.LakehouseError, match=message):
        declare()


def test_two_datasets_with_one_name_are_refused(lake):
    with pytest.raises(lh.LakehouseError, match=r"Two datasets are named silver\.same"):
        lake.plan(lh.silver(SOURCE)(same), lh.silver(SOURCE)(same))


def test_cycle_is_refused(lake):
    first = lh.silver(lh.external("gold.second"), name="first")(same)
    with pytest.raises(lh.LakehouseError, match=r"cycle: .*silver\.first"):
        lake.plan(lh.gold(first, name="second")(same))


def test_dataset_is_frozen_and_still_callable():
    dataset = lh.gold(SOURCE)(same)
    assert dataset(pl.LazyFrame({"a": [1]})).collect().item() == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        dataset.name = "other"


def test_module_stands_for_its_datasets_and_all_upstream(lake):
    module = types.ModuleType("pipeline")
    module.last = lh.gold(lh.silver(lh.bronze("raw", lh.Files("*.csv")))(same))(same)
    assert list(lake.plan(module)) == ["bronze.raw", "silver.same", "gold.same"]


def test_importing_the_package_does_not_import_dagster():
    check = "import sys, lakehouse_assets; assert 'dagster' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
