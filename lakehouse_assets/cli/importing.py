"""Importing the pipeline's file, and not Dagster with it unless that is needed."""

import ast
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import cast

from lakehouse_assets.model.pipeline import gather

DECLARED = "_lakehouse_datasets"
"""The module's variable for the datasets of a `defs` that was not built."""

_FOR_DAGSTER_ALONE = frozenset(
    {
        "name",
        "sensors",
        "schedules",
        "show_values",
        "timezone",
        "compact_cron",
        "vacuum_cron",
        "verify_cron",
    }
)


def import_pipeline(path: Path, *, is_for_dagster: bool) -> ModuleType:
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
    tree = ast.parse(path.read_bytes(), str(path))
    if is_for_dagster or (plain := _plain_definitions(tree)) is None:
        spec.loader.exec_module(module)
        return module
    plain.value = ast.copy_location(
        ast.Tuple(cast("ast.Call", plain.value).args, ast.Load()), plain
    )
    exec(compile(tree, str(path), "exec", dont_inherit=True), vars(module))
    vars(module)[DECLARED] = gather(*vars(module).pop("defs"))
    return module


def _plain_definitions(tree: ast.Module) -> ast.Assign | None:
    """A last line `defs = lh.build_definitions(...)` with no option that bears on the tables.

    Dagster would take seconds to import, and add nothing that a command uses.
    """
    match tree.body[-1:]:
        case [ast.Assign([ast.Name("defs")], ast.Call(function, _, options)) as last]:
            is_plain = all(it.arg in _FOR_DAGSTER_ALONE for it in options)
            return last if is_plain and ast.unparse(function) == "lh.build_definitions" else None
    return None
