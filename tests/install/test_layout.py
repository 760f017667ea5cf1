import ast
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parents[2]
FOLDERS = {
    path.parent
    for top in ("lakehouse_assets", "resources", "schedules")
    for path in (CHECKOUT / top).rglob("*.py")
}
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())


def test_every_package_is_listed_for_the_wheel():
    found = {
        ".".join(path.parent.relative_to(CHECKOUT).parts).removeprefix("lakehouse_assets.")
        for folder in ("lakehouse_assets", "resources", "schedules")
        for path in (CHECKOUT / folder).rglob("__init__.py")
    }
    listed = PROJECT["tool"]["setuptools"]["packages"]
    assert {name.removeprefix("lakehouse_assets.") for name in listed} == found


def test_no_folder_has_more_than_14_modules():
    assert [folder for folder in FOLDERS if len(list(folder.glob("*.py"))) > 14] == []


def test_every_package_says_its_job():
    inits = [path for folder in FOLDERS for path in folder.glob("__init__.py")]
    assert inits
    assert [path for path in inits if not ast.get_docstring(ast.parse(path.read_text()))] == []


def test_every_dependency_has_a_pin_inside_its_range():
    lines = (CHECKOUT / "constraints.txt").read_text().splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): version for name, version in pairs}
    extras = PROJECT["project"]["optional-dependencies"].values()
    for group in (PROJECT["project"]["dependencies"], *extras):
        for wanted in map(Requirement, group):
            if wanted.name != PROJECT["project"]["name"]:
                assert pins[canonicalize_name(wanted.name)] in wanted.specifier
