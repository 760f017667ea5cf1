import dagster as dg
import pytest

import lakehouse_assets as lh
from lakehouse_assets.errors import DeclarationError
from tests.assets.deployment import Deployment, rows
from tests.assets.two_branches import land_first_files, raw_shops, shops

SECRET = "correct-horse-battery"


def test_tables_lie_under_the_root_that_a_variable_names_when_the_run_starts(tmp_path, monkeypatch):
    storage = lh.Storage(root=dg.EnvVar("OUR_ROOT"), landing=tmp_path / "landing")
    deployment = Deployment(lh.build_definitions(raw_shops, storage=storage))
    land_first_files(tmp_path)
    monkeypatch.setenv("OUR_ROOT", str(tmp_path / "elsewhere"))

    assert deployment.settle() == [{"bronze.raw_shops"}]
    assert (tmp_path / "elsewhere/bronze/raw_shops/_delta_log").is_dir()


def test_the_defaults_are_the_commands(monkeypatch):
    monkeypatch.delenv("LAKEHOUSE_ROOT", raising=False)
    monkeypatch.setenv("LAKEHOUSE_LANDING", "inbox")
    storage = lh.Storage()
    assert (storage.root, storage.landing) == (".lakehouse/tables", "inbox")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"root": ""}, "root is ''"),
        ({"landing": 3}, "landing is 3"),
        ({"storage_options": SECRET}, "storage_options takes a dict"),
    ],
)
def test_a_wrong_value_is_refused(options, message):
    with pytest.raises(DeclarationError, match=message) as raised:
        lh.Storage(**options)
    assert SECRET not in str(raised.value)


def test_a_missing_variable_is_named(tmp_path):
    storage = lh.Storage(root=tmp_path, storage_options={"aws_token": dg.EnvVar("NOT_SET_HERE")})
    result = Deployment(lh.build_definitions(raw_shops, storage=storage)).run()
    [failure] = result.get_step_failure_events()
    assert "NOT_SET_HERE" in failure.step_failure_data.error.to_string()


def test_a_secret_reaches_nothing_that_dagster_keeps_or_prints(lake, tmp_path, capfd):
    @lh.gold(shops)
    def indiscreet(_):
        raise PermissionError(f"the key {SECRET} was refused")

    storage = lh.Storage(
        root=tmp_path / "lake",
        landing=tmp_path / "landing",
        storage_options={"aws_secret_access_key": SECRET},
    )
    land_first_files(tmp_path)
    (tmp_path / "dagster").mkdir()
    (tmp_path / "dagster/dagster.yaml").write_text("telemetry: {enabled: false}")
    with dg.DagsterInstance.from_config(str(tmp_path / "dagster")) as instance:
        defs = lh.build_definitions(indiscreet, storage=storage, show_values=True)
        job = Deployment(defs, instance).job
        result = job.execute_in_process(instance=instance, raise_on_error=False)
        # Stored compressed, so a search of the files would miss it.
        snapshot = instance.get_job_snapshot(result.dagster_run.job_snapshot_id)

    assert len(rows(lake, "silver.shops")) == 2
    [failure] = result.get_step_failure_events()
    assert "the key *** was refused" in failure.step_failure_data.error.message
    assert str(tmp_path / "lake") in repr(snapshot)
    assert SECRET not in repr((storage, storage.storage_options, snapshot, capfd.readouterr()))
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []
