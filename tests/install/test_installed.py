"""The project as others get it: cloned, or installed far from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
OURS = ("LAKEHOUSE_", "DAGSTER_", "PYTHONPATH", "VIRTUAL_ENV", "MAKE", "GIT_")


def call(*command, cwd):
    environment = {name: it for name, it in os.environ.items() if not name.startswith(OURS)}
    environment["DAGSTER_DISABLE_TELEMETRY"] = "1"
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def reports(lakehouse, folder):
    printed = call(lakehouse, "run", "--format", "json", cwd=folder)
    return {report["table"]: report for report in json.loads(printed)}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as it stands, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    listed = call(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT
    )
    for name in filter(None, listed.split("\0")):
        if os.path.lexists(CHECKOUT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name, follow_symlinks=False)
    call("git", "init", cwd=folder)
    call("git", "add", ".", cwd=folder)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    call("git", *author, "commit", "--no-gpg-sign", "--message", "Everything", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the source distribution, so that both are tested."""
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--outdir", folder, repository, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    call(sys.executable, "-m", "venv", folder, cwd=folder)
    yield folder / "bin"
    shutil.rmtree(folder)


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, environment, repository, wheel):
    """The programs of an environment that has the package and its own dependencies only."""
    source = wheel if request.param == "wheel" else f"git+{repository.as_uri()}"
    pip = environment / "pip"
    call(pip, "install", "--constraint", CHECKOUT / "constraints.txt", source, cwd=environment)
    yield environment
    call(pip, "uninstall", "--yes", "lakehouse-assets", cwd=environment)


def test_the_wheel_has_every_file_and_claims_one_name(wheel, repository):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    tracked = call("git", "ls-files", "lakehouse_assets", "resources", "schedules", cwd=repository)
    assert packed == {
        "lakehouse_assets/" + name.removeprefix("lakehouse_assets/")
        for name in tracked.splitlines()
        if not (repository / name).is_symlink()
    }


def test_init_and_run_work(installed, tmp_path):
    call(installed / "lakehouse", "init", "first", cwd=tmp_path)
    assert reports(installed / "lakehouse", tmp_path / "first")["gold.revenue"]["rows"] == 2
    call(installed / "lakehouse", "verify", cwd=tmp_path / "first")


def test_a_project_keeps_its_own_resources_and_schedules(installed, tmp_path):
    for package in ("resources", "schedules"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("OWNER = 'theirs'\n")
    (tmp_path / "resources/storage.py").write_text("raise RuntimeError('not this one')\n")
    call(installed / "lakehouse", "init", ".", cwd=tmp_path)
    with (tmp_path / "pipeline.py").open("a") as pipeline:
        pipeline.write("import resources, schedules\nassert resources.OWNER == schedules.OWNER\n")

    # Through Dagster's default executor, with a process for each step.
    job = ("job", "execute", "-f", "pipeline.py", "-j", "lakehouse_refresh")
    call(installed / "dagster", *job, cwd=tmp_path)

    gold = reports(installed / "lakehouse", tmp_path)["gold.revenue"]
    assert (gold["mode"], gold["rows"]) == ("skip", 2)


def test_make_run_is_all_that_a_fresh_clone_needs(repository, tmp_path):
    clone = tmp_path / "a clone"
    call("git", "clone", repository, clone, cwd=tmp_path)

    assert "gold.customer_value" in call("make", "run", cwd=clone)

    commits = set(clone.glob(".lakehouse/tables/*/*/_delta_log/*.json"))
    after = reports(clone / ".venv/bin/lakehouse", clone)
    assert {(it["mode"], it["rows"] > 0) for it in after.values()} == {("skip", True)}
    assert set(clone.glob(".lakehouse/tables/*/*/_delta_log/*.json")) == commits
    assert call("git", "status", "--porcelain", cwd=clone) == ""
    shutil.rmtree(clone / ".venv")
