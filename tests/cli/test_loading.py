import json
import subprocess
import sys

import pytest

TABLES = 'import lakehouse_assets as lh\nraw = lh.bronze("raw", lh.Files("*.csv"))\n'


def planned(result):
    return [row["table"] for row in json.loads(result.stdout)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = (", "SyntaxError"),
        ("\nimport not_installed", "pipeline.py, line 2: ModuleNotFoundError"),
        ("x = 1", "pipeline.py has no datasets"),
        (TABLES + "@lh.gold(raw)\ndef g(a, b): ...", "line 3: gold.g: the function takes"),
        (TABLES + 'b = lh.bronze("raw", lh.Files("*.csv"))', "Two datasets are named bronze.raw"),
        (TABLES + 'b = lh.bronze("a-b", lh.Files("*.csv"))', "'a-b' is not a table name"),
    ],
)
@pytest.mark.parametrize("command", ["run", "plan", "verify"])
def test_a_broken_pipeline_is_a_message(lakehouse, tmp_path, command, source, message):
    (tmp_path / "pipeline.py").write_text(source)
    assert message in lakehouse(command, status=1).stderr


def test_a_file_in_a_package_may_import_relatively_and_print(lakehouse, tmp_path):
    package = tmp_path / "src/their_package"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "tables.py").write_text(TABLES)
    (package / "flow.py").write_text("from .tables import raw\nprint('loading')")

    result = lakehouse("plan", "-f", package / "flow.py", "--format", "json")

    assert planned(result) == ["bronze.raw"]


def test_datasets_are_found_in_merged_definitions(lakehouse, tmp_path):
    (tmp_path / "their_tables.py").write_text(TABLES)
    (tmp_path / "pipeline.py").write_text(
        "import dagster as dg, lakehouse_assets as lh, their_tables\n"
        "ours = lh.build_definitions(their_tables, storage=lh.Storage(root='production'))\n"
        "defs = dg.Definitions.merge(ours, dg.Definitions())\n"
    )

    result = lakehouse("plan", "--format", "json")

    assert planned(result) == ["bronze.raw"]
    assert "Tables: production" in result.stderr
    assert "Warning" not in lakehouse("plan", "--root", "production").stderr
    assert "root is production" in lakehouse("plan", "--root", "scratch").stderr


def test_two_functions_with_one_name_are_refused(lakehouse, project):
    with (project / "pipeline.py").open("a") as file:
        file.write("\n\n@lh.gold(orders)\ndef twice(rows):\n    return rows\n" * 2)
    assert "functions are named twice" in lakehouse("run", status=1).stderr


def test_another_projects_file_is_not_run_on_this_folders_tables(lakehouse):
    lakehouse("init", "other")
    assert "its own .lakehouse" in lakehouse("run", "-f", "other/pipeline.py", status=1).stderr
    assert "no folder nowhere" in lakehouse("verify", "--root", "nowhere", status=1).stderr


def test_a_pipeline_without_dagster_runs_without_importing_it(tmp_path):
    script = (
        "import sys\n"
        "from lakehouse_assets.cli.main import main\n"
        "main(['run', '--root', 'lake', '--landing', 'landing'], standalone_mode=False)\n"
        "sys.exit('dagster' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
