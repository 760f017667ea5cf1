"""Runs the tour's SQL in a scratch folder, and captures the table after every write."""

import tempfile
from pathlib import Path

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.explorer.limits import Limits
from lakehouse_assets.explorer.table.summary import describe_table
from lakehouse_assets.explorer.tour.story import STORY, Scene
from lakehouse_assets.lakehouse import Lakehouse
from lakehouse_assets.storage import clock


def play() -> Json:
    steps, tables = [], list[Json]()
    with tempfile.TemporaryDirectory(prefix="lakehouse-tour-") as scratch:
        root = str(Path(scratch).resolve())
        lake, catalog = Lakehouse(root), Catalog(root)
        for scene in STORY:
            refusal = _run(lake, scene)
            if scene.writes:
                table = describe_table(catalog.named(scene.table), Limits())
                tables.append(table | {"location": "a scratch table"})
            steps.append(_describe(scene) | {"table": len(tables) - 1, "refusal": refusal})
    return {"tour": steps, "tables": tables, "written": clock.now_ms()}


def _run(lake: Lakehouse, scene: Scene) -> str | None:
    """Run a scene's SQL. Returns the error message if the scene is meant to fail."""
    try:
        if scene.sql:
            lake.sql(scene.sql)
    except LakehouseError as error:
        if not scene.is_refused:
            raise
        return str(error).splitlines()[0]
    return None


def _describe(scene: Scene) -> Json:
    column, operator, text = scene.filter or (None, "=", None)
    return {
        "title": scene.title,
        "text": scene.text,
        "sql": scene.sql,
        "version": scene.version,
        "level": scene.level,
        "vacuum": int(scene.level == "upkeep"),
        "filter": {"column": column, "operator": operator, "text": text},
    }
