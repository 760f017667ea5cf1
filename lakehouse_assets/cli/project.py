"""Finding and loading the pipeline."""

import ast
import difflib
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import click

from lakehouse_assets.cli import options
from lakehouse_assets.cli.importing import DECLARED, import_pipeline
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.errors import DeclarationError, LakehouseError
from lakehouse_assets.lakehouse import Lakehouse
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.locations import (
    HOME,
    absolute,
    default_branch,
    default_landing,
    default_root,
    is_url,
)
from lakehouse_assets.model.pipeline import flatten, gather

if TYPE_CHECKING:
    import dagster as dg

    from lakehouse_assets.assets.served import Served

PIPELINE_FILE = "pipeline.py"
_DECLARATION = re.compile(
    rb"\blh\.(?:bronze|silver|gold|sql_models|dbt_models|build_definitions)\("
)


@dataclass(frozen=True)
class Project:
    file: Path | None
    """The pipeline's file, or None for the built-in shop."""
    datasets: tuple[Dataset, ...]
    definitions: "dg.Definitions | None" = None
    sets: "tuple[Served, ...]" = ()
    """What each call of `build_definitions` has put in `definitions`."""

    @property
    def served(self) -> tuple[Dataset, ...]:
        return tuple(it for each in self.sets for it in each.datasets)

    def find(self, name: str) -> Dataset:
        known = {dataset.name: dataset for dataset in self.datasets}
        matches = [full for full in known if name in (full, full.partition(".")[2])]
        if len(matches) == 1:
            return known[matches[0]]
        if matches:
            raise DeclarationError(f"{name} could be {' or '.join(matches)}. Give the full name.")
        nearest = difflib.get_close_matches(name, known, n=5, cutoff=0)
        raise DeclarationError(
            f"The pipeline has no table {name}. The nearest are {', '.join(nearest)}."
        )


@dataclass(frozen=True)
class OpenProject:
    project: Project
    lake: Lakehouse
    root: str
    tables: Sequence[str]
    """The command's TABLES argument."""
    original: Catalog
    branch: str | None = None
    """The name of the branch that `lake` is. `root` is the original's."""

    @property
    def selected(self) -> tuple[Dataset, ...]:
        """The datasets that `tables` names, or all of them."""
        return tuple(map(self.project.find, self.tables)) or self.project.datasets


def pass_project(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command TABLES and the pipeline's options, and call it with the opened project."""

    @click.argument("tables", nargs=-1)
    @options.pipeline
    @wraps(command)
    def opening(
        tables: Sequence[str], file: str | None, root: str | None, landing: str | None, **rest: Any
    ) -> None:
        command(open_project(file, root, landing, tables), **rest)

    return opening


def open_project(
    file: str | None,
    root: str | None,
    landing: str | None,
    tables: Sequence[str] = (),
    *,
    is_for_dagster: bool = False,
    takes_default_branch: bool = True,
    makes_branch: bool = True,
) -> OpenProject:
    """Load the pipeline, and say on standard error what the command works on.

    A location comes from its option or variable, else from the pipeline's `lh.Storage`.
    Only Dagster takes merged definitions whose settings differ all at once.
    """
    project = load_project(file, is_for_dagster=is_for_dagster)
    given = {"root": root, "landing": landing}
    declared: dict[str, str] = {}
    storage_options = retention = spark = name = None
    usual = default_branch()
    if project.sets:
        from lakehouse_assets.assets.discovery import (
            declared_branch,
            declared_locations,
            sets_meant,
        )
        from lakehouse_assets.resources.binding import resolved_options

        if not is_for_dagster:
            meant = sets_meant(project.sets, [project.find(it).name for it in tables], root)
            others = set(project.served).difference(*(it.datasets for it in meant))
            datasets = tuple(it for it in project.datasets if it not in others)
            project = replace(project, datasets=datasets, sets=meant)
        settings = project.sets[0].settings
        declared = declared_locations(settings.storage)
        storage_options = resolved_options(settings.storage)
        retention, spark, name = settings.retention, settings.spark, settings.project
        usual = declared_branch(settings.storage)
    root = root or declared.get("root") or default_root()
    landing = landing or declared.get("landing") or default_landing()
    if project.file is None and not _is_built(project, root):
        _check_shop_is_meant(landing)
    click.echo(f"Pipeline: {project.file or 'the shop'}. Tables: {root}", err=True)
    for option, location in declared.items():
        if (other := given[option]) and absolute(location) != absolute(other):
            click.echo(f"Warning: in Dagster, this pipeline's {option} is {location}.", err=True)
    beside = project.file.parent / HOME if project.file else HOME
    is_default = not given["root"] and "root" not in declared
    if is_default and beside.is_dir() and beside.resolve() != HOME.resolve():
        raise DeclarationError(
            f"{project.file} has its own {HOME} folder, and this command would use the current "
            "folder's. Run it from the pipeline's folder, or pass --root and --landing."
        )
    lake = Lakehouse(root, landing, storage_options, retention=retention, spark=spark, project=name)
    branch = options.given_branch() or (usual if takes_default_branch else None)
    catalog = Catalog(absolute(root), storage_options)
    if branch is not None:
        options.announce_branch(catalog, branch, makes_branch=makes_branch)
        lake = lake.branch(branch)
    return OpenProject(project, lake, root, tables, catalog, branch)


def load_project(file: str | None, *, is_for_dagster: bool = True) -> Project:
    if file is None and not Path(PIPELINE_FILE).is_file():
        from lakehouse_assets.shop import bronze, gold, models, silver

        return Project(None, gather(bronze, silver, gold, models))
    path = Path(file or PIPELINE_FILE)
    if not path.is_file() or path.suffix != ".py":
        raise DeclarationError(f"{path} is not a Python file. Give -f the pipeline's .py file.")
    try:
        # Standard output is for results alone.
        with redirect_stdout(sys.stderr):
            module = import_pipeline(path.resolve(), is_for_dagster=is_for_dagster)
    except Exception as error:
        raise DeclarationError(_describe(error, path)) from error
    _check_not_shadowed(path, module)
    datasets = list(flatten([module]))
    datasets += vars(module).get(DECLARED, ())
    definitions = None
    sets: tuple[Served, ...] = ()
    if sys.modules.get("dagster"):
        from lakehouse_assets.assets.discovery import find_pipeline

        definitions, sets = find_pipeline(module)
        datasets.extend(it for each in sets for it in each.datasets)
    if not datasets:
        raise DeclarationError(
            f"{path} has no datasets. Declare or import some, or set "
            "defs = lh.build_definitions(...) in it."
        )
    return Project(path, gather(datasets), definitions, sets)


def _is_built(project: Project, root: str) -> bool:
    catalog = Catalog(absolute(root))
    return all(Path(catalog.location(it.name)).is_dir() for it in project.datasets if it.source)


def _check_shop_is_meant(landing: str) -> None:
    """Refuse to fall back to the shop when the user's own pipeline is nearby."""
    from lakehouse_assets.shop.delivery import days_delivered

    if is_url(landing) or days_delivered(landing):
        return
    for folder in Path.cwd().parents:
        if _declares(folder / PIPELINE_FILE):
            raise DeclarationError(f"There is no {PIPELINE_FILE} here. Run this in {folder}.")
    if path := min(filter(_declares, Path().glob("*.py")), default=None):
        raise DeclarationError(f"There is no {PIPELINE_FILE} here. Pass -f {path}.")


def _declares(path: Path) -> bool:
    with suppress(OSError):
        return bool(_DECLARATION.search(path.read_bytes()))
    return False


def _check_not_shadowed(path: Path, module: ModuleType) -> None:
    """Refuse two dataset functions with one name, of which Python would keep only the last."""
    lines: dict[str, int] = {}
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.FunctionDef) and node.decorator_list:
            if node.name in lines and isinstance(getattr(module, node.name, None), Dataset):
                raise DeclarationError(
                    f"{path}: two datasets' functions are named {node.name}, at lines "
                    f"{lines[node.name]} and {node.lineno}. Rename one."
                )
            lines[node.name] = node.lineno


def _describe(error: Exception, path: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename) == path.resolve()]
    where = f"{path}, line {lines[-1]}" if lines else str(path)
    kind = "" if isinstance(error, LakehouseError) else f"{type(error).__name__}: "
    return f"{where}: {kind}{error}"
