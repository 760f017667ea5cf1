"""Which project declares a table, and which one built it."""

import re
import tomllib
from contextlib import suppress
from functools import lru_cache
from importlib import metadata
from pathlib import Path

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.errors import ConflictError, DeclarationError
from lakehouse_assets.model.dataset import Dataset, SqlText
from lakehouse_assets.model.properties import MATERIALIZED_VIEW
from lakehouse_assets.model.quoting import foreign

PROJECT = "lakehouse.project"
_INSTALLED = ("site-packages", "dist-packages")
_UP_TO_THE_NAME = re.compile(r".*?^\[project\].*?^name\b[^\n]*", re.DOTALL | re.MULTILINE)


def project_of(dataset: Dataset, given: str | None) -> str | None:
    """The given name, or else that of the Python project whose file declares the dataset."""
    if MATERIALIZED_VIEW in dataset.properties:
        return None
    return given or (_project_at(dataset.declared_at[0]) if dataset.declared_at else None)


def check_project(given: object) -> None:
    if given is not None and not (isinstance(given, str) and given.strip()):
        raise DeclarationError(f'project is {given!r}. Give a name, such as "sales".')


def owner_of(snapshot: Snapshot | None) -> str | None:
    return snapshot.metadata.properties.get(PROJECT) if snapshot else None


def check_owner(snapshot: Snapshot | None, project: str | None) -> None:
    """Refuse a table that another named project built."""
    owner = owner_of(snapshot)
    if snapshot is None or owner is None or _normalised(owner) == _normalised(project or ""):
        return
    name = snapshot.name
    if project is None:
        ours, renaming = "a project with no name", ""
    else:
        ours = f'"{project}"'
        renaming = (
            f", or hand the table over in SQL: ALTER TABLE {name} SET TBLPROPERTIES "
            f"('{PROJECT}' = '{project}')"
        )
    raise DeclarationError(
        f'{name}: the project "{owner}" built it, and this declaration is from {ours}. Give this '
        f'dataset another name, or read the table as lh.external("{name}"). If they are one '
        f'project, pass project="{owner}" to lh.Lakehouse or lh.build_definitions{renaming}. '
        f'Unless it is bronze, reset=["{name}"] with force=True (lakehouse run --reset {name} '
        "--force) replaces its rows with this project's."
    )


def check_definition(snapshot: Snapshot | None, dataset: Dataset) -> None:
    """Keep a pipeline off SQL's materialized view, and that view's refresh off a newer query."""
    name, own = dataset.name, dataset.properties.get(MATERIALIZED_VIEW)
    stored = snapshot.metadata.properties.get(MATERIALIZED_VIEW) if snapshot else None
    former = dataset.function.replaces if isinstance(dataset.function, SqlText) else None
    if stored == own or (stored == former and (stored or snapshot is None)):
        return
    if own:
        raise ConflictError(f"{name}: someone else has just created, replaced or dropped it.")
    raise DeclarationError(
        f"{name}: a materialized view lies there. Give this dataset another name, read the view "
        f'as lh.external("{name}"), or DROP MATERIALIZED VIEW {name}.'
    )


def _normalised(name: str) -> str:
    """The name as Python's packaging compares it."""
    return re.sub(r"[-_.]+", "-", name).lower()


def _project_at(file: str) -> str | None:
    path = Path(file).absolute()
    if not path.is_file():  # A notebook's cell, say.
        return None
    for folder in path.parents:
        if folder.name in _INSTALLED:  # What lies above is whoever made the environment.
            return _installed_by(folder, path)
        if name := _stated_name(folder / "pyproject.toml"):
            return name
    return None


@lru_cache(maxsize=256)
def _installed_by(folder: Path, path: Path) -> str | None:
    line = f"\n{path.relative_to(folder).as_posix()},"
    found = metadata.distributions(path=[str(folder)])
    return next((it.name for it in found if line in f"\n{it.read_text('RECORD')}"), None)


@lru_cache(maxsize=16)
def _name_in(text: str) -> str:
    """Parsing a whole file takes milliseconds, and the name stands near its top."""
    with suppress(ValueError, LookupError, TypeError):
        if start := _UP_TO_THE_NAME.match(text):
            return str(tomllib.loads(start[0])["project"]["name"])
    return str(tomllib.loads(text)["project"]["name"])


def _stated_name(path: Path) -> str | None:
    try:
        with suppress(FileNotFoundError, PermissionError, LookupError, TypeError):
            return _name_in(path.read_text("utf-8").removeprefix("\N{BYTE ORDER MARK}"))
    except ValueError as error:
        raise DeclarationError(
            f"{path} cannot be read ({foreign(error)}), so there is no telling which project "
            "declares the tables. Mend it, or pass project=."
        ) from None
    return None
