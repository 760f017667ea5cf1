"""A value that is in the data must be in no file of the Dagster instance."""

import os
import subprocess
import sys
from pathlib import Path

import dagster as dg
import polars as pl
import pytest

import lakehouse_assets as lh
from tests.assets.deployment import SENSORS, Deployment, deploy, key, materialised
from tests.tables import land

MARKER = "zq" + "marker"  # In no line of source, which tracebacks show.
RAW = lh.bronze("raw", lh.Files("good/*.csv", schema={"n": pl.Int64}))
THEIRS = lh.external("crm.people")


def gold(name, function, source=RAW, **options):
    return lh.gold(source, name=name, **options)(function)


def keep(rows):
    return rows.select("who", "n")


def look_up(who):
    return {}[who]


FAILING = {
    "cast": gold("cast", lambda rows: rows.select(pl.col("who").cast(pl.Int64))),
    "udf": gold("udf", lambda rows: rows.select(pl.col("who").map_elements(look_up, pl.String))),
    "opened": gold(
        "opened", lambda rows: rows.select(pl.col("who").map_elements(os.stat, pl.String))
    ),
    "rule": gold("rule", keep, expect=[lh.fail("has_n", pl.col("n").is_not_null())]),
    "twice": gold("twice", keep, keys=["who"]),
    "no_key": gold("no_key", keep, write=lh.Upsert(["n"])),
    "no_order": gold("no_order", keep, write=lh.Upsert(["who"], sequence_by="n")),
    "quote": lh.bronze("quote", lh.Files("quote/*.csv")),
    "damaged": gold("damaged", keep, lh.external("crm.damaged")),
}
RULES = [rule(f"to_{rule.__name__}", pl.col("n") > 5) for rule in (lh.warn, lh.drop, lh.quarantine)]
SUCCEEDING = [
    gold("ruled", keep, expect=RULES),
    gold("copied", keep, THEIRS, partition_by=["who"]),
    lh.bronze("skipped", lh.Files("quote/*.csv", skip_bad_files=True)),
]


def exercise(folder, show_values):
    """In a process of its own, where Dagster captures what steps write to stdout and stderr."""
    lake = lh.Lakehouse(folder / "lake", folder / "landing")
    land(folder, "good/1.csv", f"who,n\n{MARKER},1\n{MARKER},{MARKER}\n")
    land(folder, "quote/1.csv", f'a,b\n"{MARKER}"y"z",2\n')
    people = pl.DataFrame({"who": [MARKER], "n": [1]})
    lake.create(THEIRS.name, people)
    lake.create("crm.damaged", people, partition_by=["who"])
    next((folder / "lake/crm/damaged").rglob("*.parquet")).write_bytes(b"no Parquet")

    @dg.asset(key=["crm", "stored"], io_manager_key="lakehouse_io")
    def stored():
        return people.lazy().select(pl.col("who").cast(pl.Int64))

    ours = deploy(folder, *FAILING.values(), *SUCCEEDING, show_values=show_values).defs
    job = dg.define_asset_job("theirs", [stored])
    defs = dg.Definitions.merge(ours, dg.Definitions([stored], jobs=[job]))
    (home := folder / "home").mkdir()
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    with dg.DagsterInstance.from_config(str(home)) as instance:
        deployment = Deployment(defs, instance)
        result = deployment.job.execute_in_process(instance=instance, raise_on_error=False)
        for event in result.get_step_failure_events():
            said = event.step_failure_data.user_failure_data.description
            (folder / f"{event.step_key.partition('__')[2]}.txt").write_text(said)
        assert not deployment.execute("theirs").success
        lake.table(THEIRS).append(people)
        lake.refresh(SUCCEEDING[1])
        for sensor in SENSORS:
            deployment.tick(sensor)
            (home / sensor).write_text(f"{deployment.cursors[sensor]} {deployment.skip_reason}")
        restore = {"table": "gold.copied", "version": 0}
        assert deployment.execute("lakehouse_restore", lakehouse_restore_table=restore).success
        lake.table("gold.ruled").append(people)
        deployment.execute("lakehouse_verify")
        copied = lake.table("gold.copied")
        for _ in range(40):
            copied.append(people)
        for file in (folder / "lake/gold/copied").glob("who=*/*.parquet"):
            file.unlink()
        assert not deployment.execute("lakehouse_compact").success
        deployment.execute("lakehouse_vacuum")


def files_with_the_marker(folder, show_values):
    call = f"t.exercise(t.Path({str(folder)!r}), {show_values})"
    command = [sys.executable, "-c", f"import tests.resources.test_redaction as t; {call}"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    files = (it for it in (folder / "home").rglob("*") if it.is_file())
    return {it.suffix for it in files if MARKER.encode() in it.read_bytes()}


@pytest.mark.slow
def test_by_default_no_value_reaches_dagster_and_failures_still_say_what_is_wrong(tmp_path):
    assert files_with_the_marker(tmp_path, False) == set()
    said = {it.stem: it.read_text() for it in tmp_path.glob("*.txt")}
    assert set(said) == set(FAILING)
    for name, dataset in FAILING.items():
        assert said[name].startswith(f"{dataset.name}: ")
        assert said[name].endswith(f"To see them, run `lakehouse run {dataset.name}`.")
    assert "failed in column 'who'" in said["cast"]
    assert "KeyError" in said["udf"]
    assert 'break the rule "has_n"' in said["rule"]
    assert "the key who=" in said["twice"]
    assert "1.csv: line 2" in said["quote"]
    lake = lh.Lakehouse(tmp_path / "lake", tmp_path / "landing")
    for dataset in FAILING.values():
        with pytest.raises(lh.RefreshError, match=MARKER):
            lake.refresh(dataset)


@pytest.mark.slow
def test_with_show_values_they_reach_the_event_log_and_the_captured_output(tmp_path):
    assert files_with_the_marker(tmp_path, True) >= {".db", ".err"}


def test_a_check_without_its_sample_says_how_to_see_the_rows(lake, tmp_path):
    land(tmp_path, "good/1.csv", f"who,n\n{MARKER},{MARKER}\n")
    pipeline = SUCCEEDING[0]
    result = deploy(tmp_path, pipeline).run()
    assert MARKER not in repr(result.all_events)
    assert "preview" not in materialised(result)["bronze.raw"]
    failed = [it for it in result.get_asset_check_evaluations() if not it.passed]
    assert len(failed) == 4
    for check in failed:
        advice = check.metadata["to_see_rows"].value
        if check.asset_key == key("bronze.raw") or check.check_name == "to_quarantine":
            query = advice.removeprefix("lakehouse sql ").strip('"')
            assert lake.sql(query)["who"].to_list() == [MARKER]
        else:
            assert eval(advice, {"lake": lake, "pipeline": pipeline})[0]["who"] == MARKER
