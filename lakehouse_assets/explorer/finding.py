"""Finds the tables to explore."""

import difflib
from contextlib import suppress
from pathlib import Path

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.files import FOLDER, Log
from lakehouse_assets.delta.log.snapshot import existing
from lakehouse_assets.errors import TableNotFoundError
from lakehouse_assets.model.names import is_table_name

_LAYERS = ("bronze", "silver", "gold")


def all_tables(catalog: Catalog) -> list[Log]:
    """Every table, by layer. One that cannot be listed is kept, so that its error is shown."""
    with explained(catalog.root):
        schemas = catalog.folders()
    found: list[Log] = []
    for schema in sorted(schemas, key=lambda it: (_LAYERS.index(it) if it in _LAYERS else -1, it)):
        with explained(catalog.root), suppress(PermissionError):
            found.extend(catalog.possible_tables(schema))
    return found


def one_table(catalog: Catalog, name: str) -> Log:
    """Find a table by name or path. The schema may be left out if the name is unique."""
    log = catalog.named_or_at(name)
    if not is_table_name(name) or log.listing().latest >= 0:
        existing(log)
        return log
    known = {each.name: each for each in all_tables(catalog)}
    matches = [full for full in known if full.partition(".")[2] == name]
    if len(matches) == 1:
        return known[matches[0]]
    if (Path(name) / FOLDER).is_dir():
        advice = f"For the folder of that name, write ./{name}."
    elif nearest := matches or difflib.get_close_matches(name, known, n=3, cutoff=0):
        advice = f"Did you mean {' or '.join(nearest)}?"
    else:
        advice = "There are no tables there at all: check --root."
    raise TableNotFoundError(f"{name}: there is no such table under {catalog.root}. {advice}")
