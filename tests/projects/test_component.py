import importlib
import subprocess
import sys
import warnings

import dagster as dg
import pytest

from tests.projects.automation import Location
from tests.projects.team import LINEAGE, write_project

START = "type: lakehouse_assets.LakehouseComponent\nattributes:\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    write_project(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def component(attributes=None):
        if attributes is None:
            return importlib.import_module("cafe.definitions").defs
        (tmp_path / "cafe/defs/theirs.py").unlink()
        (tmp_path / "cafe/defs/rankings/defs.yaml").write_text(START + attributes)
        return dg.load_from_defs_folder(path_within_project=tmp_path)

    yield component
    for name in [it for it in sys.modules if it.partition(".")[0] == "cafe"]:
        del sys.modules[name]


def test_a_component_shares_tables_with_other_definitions_in_one_lineage(load):
    with warnings.catch_warnings(action="error"):
        dg.Definitions.validate_loadable(defs := load())
    edges = {
        (dep.asset_key.to_user_string(), spec.key.to_user_string())
        for spec in defs.resolve_all_asset_specs()
        for dep in spec.deps
    }
    assert edges == LINEAGE


@pytest.mark.slow
def test_its_attributes_are_those_of_build_definitions(load, tmp_path, monkeypatch):
    monkeypatch.setenv("CAFE_ROOT", str(tmp_path / "elsewhere"))
    (tmp_path / "in/sales").mkdir(parents=True)
    (tmp_path / "in/sales/1.csv").write_text("id,city,cents\n1,Oslo,3\n")
    defs = load(
        "  datasets: cafe.tables:visits\n"
        "  storage: {root: '{{ env.CAFE_ROOT }}', landing: in}\n"
        "  retention: {files: 9 days}\n"
        "  vacuum_cron: 30 4 * * 0\n"
    )
    Location(defs).run()
    assert [it.name for it in (tmp_path / "elsewhere/gold").iterdir()] == ["visits"]
    assert "9 days" in next(tmp_path.glob("elsewhere/gold/visits/_delta_log/*0.json")).read_text()
    assert defs.resolve_schedule_def("lakehouse_vacuum_schedule").cron_schedule == "30 4 * * 0"
    assert len(defs.sensors) == 3


@pytest.mark.slow
def test_it_runs_a_sink(load, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/1.csv").write_text("id\n1\n")
    (tmp_path / "cafe/outward.py").write_text(
        "import lakehouse_assets as lh\n"
        '@lh.sink(lh.bronze("ids", lh.Files("*.csv")))\n'
        "def out(changes, batch_id):\n"
        '    changes.select("id", "_change_type").write_csv(f"{batch_id}.out")\n'
    )
    Location(load("  datasets: cafe.outward\n  storage: {root: lake, landing: in}\n")).run()
    assert (tmp_path / "1.out").read_text() == "id,_change_type\n1,insert\n"


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ("  datasets: .nowhere", r"no module cafe\.defs\.rankings\.nowhere"),
        ("  datasets: cafe.tables:nothing", "no nothing in that module"),
        ("  datasets: .pipeline\n  storage: {rot: x}", "rot"),
    ],
)
def test_a_wrong_attribute_is_named(load, attributes, message):
    with pytest.raises(Exception) as raised:  # noqa: PT011
        load(attributes)
    assert pytest.RaisesExc(match=message).matches(raised.value.__cause__ or raised.value)


@pytest.mark.slow
def test_the_package_lists_the_component_without_importing_dagster():
    code = (
        "import lakehouse_assets as lh, sys; print('LakehouseComponent' in dir(lh), *sys.modules)"
    )
    listed, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert listed == "True"
    assert "dagster" not in modules
