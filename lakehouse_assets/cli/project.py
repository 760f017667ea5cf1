"""Finding and loading the pipeline."""

import difflib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import click

from lakehouse_assets.errors import DeclarationError, LakehouseError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.locations import absolute
from lakehouse_assets.model.pipeline import gather

if TYPE_CHECKING:
    import dagster as dg

PIPELINE_FILE = "pipeline.py"


@dataclass(frozen=True)
class Project:
    file: Path | None
    """None for the shop."""
    datasets: tuple[Dataset, ...]
    definitions: "dg.Definitions | None" = None

    def select(self, names: Sequence[str]) -> tuple[Dataset, ...]:
        """The named tables, or all of them."""
        return tuple(map(self.find, names)) or self.datasets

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


def open_project(file: str | None, root: str, landing: str) -> Project:
    """Load the pipeline, and say on standard error what the command works on."""
    project = load_project(file)
    click.echo(f"Pipeline: {project.file or 'the shop'}. Tables: {root}", err=True)
    if project.definitions is not None:
        from lakehouse_assets.assets.discovery import declared_locations

        for option, location in declared_locations(project.definitions).items():
            if absolute(location) != absolute(root if option == "root" else landing):
                click.echo(
                    f"Warning: in Dagster, this pipeline's {option} is {location}. "
                    f"To use the same here, pass --{option} {location}",
                    err=True,
                )
    return project


def load_project(file: str | None) -> Project:
    if file is None and not Path(PIPELINE_FILE).is_file():
        from lakehouse_assets.shop import gold

        return Project(None, gather(gold))
    path = Path(file or PIPELINE_FILE)
    if not path.is_file() or path.suffix != ".py":
        raise DeclarationError(f"{path} is not a Python file. Give -f the pipeline's .py file.")
    try:
        # Standard output is for results alone.
        with redirect_stdout(sys.stderr):
            module = _import(path.resolve())
    except Exception as error:
        raise DeclarationError(_describe(error, path)) from error
    datasets = [value for value in vars(module).values() if isinstance(value, Dataset)]
    definitions = None
    if "dagster" in sys.modules:
        from lakehouse_assets.assets.discovery import find_pipeline

        definitions, declared = find_pipeline(module)
        datasets.extend(declared)
    if not datasets:
        raise DeclarationError(
            f"{path} has no datasets. Declare or import some, or set "
            "defs = lh.build_definitions(...) in it."
        )
    return Project(path, gather(datasets), definitions)


def _import(path: Path) -> ModuleType:
    """Import the file under the name that it would have in its own project."""
    folder, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (folder / "__init__.py").is_file() and folder.name.isidentifier():
        folder, parts = folder.parent, [folder.name, *parts]
    for entry in map(str, (Path.cwd(), folder)):
        if entry not in sys.path:
            sys.path.insert(0, entry)
    if folder != path.parent:
        return importlib.import_module(".".join(parts))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    # A file called, say, json.py must not replace the module that everyone else uses.
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    return module


def _describe(error: Exception, path: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if Path(frame.filename) == path.resolve()]
    where = f"{path}, line {lines[-1]}" if lines else str(path)
    kind = "" if isinstance(error, LakehouseError) else f"{type(error).__name__}: "
    return f"{where}: {kind}{error}"
