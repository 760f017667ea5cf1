from datetime import timedelta

import dagster as dg
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from lakehouse_assets.errors import DeclarationError
from tests.assets.deployment import deploy
from tests.assets.two_branches import land_first_files, shops

FILES, LOG = "delta.deletedFileRetentionDuration", "delta.logRetentionDuration"


def retained(tmp_path, table):
    properties = DeltaTable(tmp_path / "lake" / table).metadata().configuration
    return properties.get(FILES), properties.get(LOG)


def test_retention_is_set_on_new_tables_and_changed_on_existing_ones(tmp_path, monkeypatch):
    land_first_files(tmp_path)
    deploy(tmp_path, shops, retention=lh.Retention(files="10 days", log="6 weeks")).run()
    assert retained(tmp_path, "silver/shops") == ("interval 10 days", "interval 6 weeks")

    monkeypatch.setenv("KEEP", "500 hours")
    deploy(tmp_path, shops, retention=lh.Retention(files=dg.EnvVar("KEEP"))).run()

    for table in ("bronze/raw_shops", "silver/shops"):
        assert retained(tmp_path, table) == ("interval 500 hours", "interval 6 weeks")


def test_a_refresh_without_retention_leaves_it_and_commits_nothing(lake, tmp_path):
    land_first_files(tmp_path)
    deploy(tmp_path, shops, retention=lh.Retention(files="10 days")).run()
    version = lake.table("silver.shops").version

    assert lake.refresh(shops)["silver.shops"].version == version
    assert retained(tmp_path, "silver/shops")[0] == "interval 10 days"


def test_a_tables_own_property_wins(tmp_path):
    audit = lh.bronze("audit", lh.Files("shops/*.csv"), properties={FILES: "interval 90 days"})
    land_first_files(tmp_path)
    deploy(tmp_path, audit, retention=lh.Retention(files="10 days", log="100 days")).run()
    assert retained(tmp_path, "bronze/audit") == ("interval 90 days", "interval 100 days")


@pytest.mark.parametrize("value", ["-1 days", "soon", "1 day 12 hours", "", 7, timedelta(days=7)])
def test_a_retention_that_delta_would_misread_is_refused(value):
    with pytest.raises(DeclarationError, match="one amount and unit"):
        lh.Retention(files=value)


def test_a_layer_overrides_the_lakehouse_and_a_table_its_layer(tmp_path, monkeypatch):
    monkeypatch.setenv("KEEP", "12 days")
    other = lh.silver(shops, name="crm.shops")(lambda rows: rows)
    overrides = {
        "silver": {"files": "11 days", "log": "50 days"},
        "silver.shops": {"files": dg.EnvVar("KEEP")},
    }
    land_first_files(tmp_path)

    deploy(tmp_path, other, retention=lh.Retention(files="10 days", overrides=overrides)).run()

    assert retained(tmp_path, "bronze/raw_shops") == ("interval 10 days", None)
    assert retained(tmp_path, "crm/shops") == ("interval 11 days", "interval 50 days")
    assert retained(tmp_path, "silver/shops") == ("interval 12 days", "interval 50 days")


@pytest.mark.parametrize(
    "options",
    [
        {"max_lag": "-3 days"},
        {"overrides": {"silver": {"log": "soon"}}},
        {"overrides": {"silver": {"file": "9 days"}}},
        {"overrides": {"silver": "9 days"}},
    ],
)
def test_a_wrong_lag_or_override_is_refused(options):
    with pytest.raises(DeclarationError, match=r"lh\.Retention"):
        lh.Retention(**options)


def test_an_override_that_matches_nothing_is_pointed_out():
    retention = lh.Retention(overrides={"silver.shop": {"files": "9 days"}, "bronze": {}})
    with pytest.warns(UserWarning, match=r"is named silver\.shop\.$"):
        lh.build_definitions(shops, retention=retention)
