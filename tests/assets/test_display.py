"""What the UI shows of a table."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.storage import clock
from tests.assets import two_branches
from tests.assets.deployment import deploy, key, materialised
from tests.assets.one_view import CITIES, RAW, view
from tests.tables import land


def spec(dataset):
    specs = lh.build_definitions(dataset).resolve_all_asset_specs()
    return next(it for it in specs if it.key == key(dataset.name))


def lineage(metadata):
    return {
        name: {f"{dep.asset_key.path[-1]}.{dep.column_name}" for dep in deps}
        for name, deps in metadata["dagster/column_lineage"].deps_by_column.items()
    }


def test_the_code_version_follows_the_logic_and_not_its_description():
    def above(limit):
        return lambda raw: raw.filter(pl.col("n") > limit)

    def described(limit):
        def function(raw):
            """A docstring."""
            return raw.filter(pl.col("n") > limit)  # A comment.

        return function

    first = spec(view(above(1))).code_version
    assert spec(view(described(1))).code_version == first
    assert spec(view(above(2))).code_version != first
    assert spec(view(above(1), expect=lh.drop("a", pl.col("n") > 3))).code_version != first
    assert spec(view(above(2), version="v7")).code_version == "v7"


@pytest.mark.parametrize("dataset", [RAW, two_branches.totals])
def test_an_asset_links_to_its_declaration(dataset):
    [place] = spec(dataset).metadata["dagster/code_references"].code_references
    line = Path(place.file_path).read_text().splitlines()[place.line_number - 1]
    assert "lh.bronze(" in line or "@lh.gold(" in line


def test_freshness_is_a_policy_or_a_time():
    policy = dg.FreshnessPolicy.cron("0 9 * * *", timedelta(hours=2))
    assert spec(view(lambda raw: raw, freshness=policy)).freshness_policy == policy
    daily = spec(view(lambda raw: raw, freshness=timedelta(days=1))).freshness_policy
    assert daily == dg.FreshnessPolicy.time_window(timedelta(days=1))
    with pytest.raises(lh.LakehouseError, match=r"gold\.t: freshness is '1 day'"):
        spec(view(lambda raw: raw, freshness="1 day"))


def test_a_materialisation_has_what_was_written_and_a_preview_as_text(lake, filled):
    deployment = deploy(filled, view(lambda raw: raw.select("id", "note")), show_values=True)
    first = materialised(deployment.run())["gold.t"]
    written = [*Path(lake.table("gold.t").uri).glob("*.parquet")]
    assert first["files_written"] == len(written) == 1
    assert first["bytes_written"] >= written[0].stat().st_size
    assert {"id": "1", "note": "**<b>x</b>|"} in [it.data for it in first["preview"].records]
    assert (first["dagster/table_name"], first["data_version"][:2]) == ("gold.t", "0-")
    assert not materialised(deployment.run())


def test_columns_are_traced_through_joins_renames_windows_and_aggregates(filled):
    def function(raw, cities):
        return (
            raw.rename({"n": "amount"})
            .join(cities, on="id")
            .with_columns(share=pl.col("amount") / pl.col("amount").sum().over("at"))
            .group_by(place=pl.col("city").str.to_uppercase())
            .agg(pl.col("share").max(), total=pl.col("amount").sum(), rows=pl.len())
        )

    metadata = materialised(deploy(filled, view(function, RAW, CITIES)).run())["gold.t"]
    assert lineage(metadata) == {
        "place": {"cities.city"},
        "share": {"raw.n", "raw.at"},
        "total": {"raw.n"},
        "rows": set(),
    }


def test_a_historys_validity_is_traced_to_its_sequence(filled):
    write = lh.Scd2("id", sequence_by="at", exclude="at")
    history = view(lambda raw: raw.select("id", "at", double=pl.col("n") * 2), write=write)
    assert lineage(materialised(deploy(filled, history).run())["gold.t"]) == {
        "id": {"raw.id"},
        "double": {"raw.n"},
        "valid_from": {"raw.at"},
        "valid_to": {"raw.at"},
    }


def test_an_opaque_function_claims_no_lineage(filled):
    opaque = view(lambda raw: raw.collect().select("id"))
    assert "dagster/column_lineage" not in materialised(deploy(filled, opaque).run())["gold.t"]


@pytest.mark.slow
def test_health_warns_of_small_files_and_of_a_consumer_far_behind(lake, filled):
    def health():
        checks = deployment.run(["bronze.raw"]).get_asset_check_evaluations()
        [found] = (it for it in checks if it.check_name == "lakehouse_health")
        return found.passed, {name: entry.value for name, entry in found.metadata.items()}

    deployment = deploy(filled, view(lambda raw: raw))
    deployment.run()
    assert health()[0]
    for number in range(2, 34):
        land(filled, f"{number}.csv", f"id\n{number}\n")
        lake.refresh(replace(RAW, properties={"delta.autoOptimize.autoCompact": "false"}))
    passed, found = health()
    assert (passed, found["small_files"]) == (False, 33)
    lake.table(RAW).optimize()
    assert health()[0]
    later = clock.now_ms() / 1000 + 8 * 86_400
    with clock.using(lambda: later):
        passed, found = health()
    assert (passed, round(found["consumer_lag_hours"] / 24)) == (False, 8)
    assert "gold.t has not read" in found["findings"]


def test_the_health_sensor_reports_a_change_between_refreshes_once(lake, filled):
    def tick():
        defs, instance = deployment.defs, deployment.instance
        with dg.build_sensor_context(instance, cursors[-1], resources=defs.resources) as context:
            outcome = defs.resolve_sensor_def("lakehouse_health").evaluate_tick(context)
        cursors.append(outcome.cursor)
        return [(it.asset_key, it.passed) for it in outcome.asset_events]

    deployment, cursors = deploy(filled, view(lambda raw: raw)), [None]
    deployment.run()
    land(filled, "2.csv", "id\n3\n")
    lake.refresh(RAW)
    later = clock.now_ms() / 1000 + 8 * 86_400
    with clock.using(lambda: later):
        assert (tick(), tick()) == ([(key("bronze.raw"), False)], [])
        lake.refresh(view(lambda raw: raw))
        assert (tick(), tick()) == ([(key("bronze.raw"), True)], [])
