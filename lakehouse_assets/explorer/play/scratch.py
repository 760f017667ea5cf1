"""The scratch lakehouse, as its worker process has it. Each method answers with JSON."""

from contextlib import suppress

from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.explorer.play.catalog import ScratchCatalog
from lakehouse_assets.explorer.play.examples import TABLE, examples
from lakehouse_assets.explorer.play.race import race
from lakehouse_assets.model.cells import LONGEST_CELL, page_texts
from lakehouse_assets.model.properties import DELETION_VECTORS
from lakehouse_assets.sql.session import Result, Session

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_FAULT = 50, 64, 4_000
_SOME_IDS = f"""
SELECT * FROM (SELECT order_id FROM {TABLE} ORDER BY 1 NULLS LAST LIMIT 2)
UNION SELECT max(order_id) FROM {TABLE} ORDER BY 1"""


class Scratch:
    def __init__(self, root: str) -> None:
        self._catalog = ScratchCatalog(root)
        self._session = Session(self._catalog)

    def forget(self) -> Json:
        """Drop the settings and temporary views."""
        self._session = Session(self._catalog)
        return {}

    def run(self, scripts: list[str]) -> Json:
        """Run one script, or race two statements. The answer has the commits that were made."""
        puts = self._catalog.puts
        puts.made.clear()
        answer: Json = {"steps": [], "notes": [], "result": None, "error": None}
        try:
            if len(scripts) == 2:
                answer["steps"], answer["error"] = race(self._session, puts, *scripts)
            else:
                for result in self._session.results(scripts[0]):
                    answer["notes"] += result.notes
                    answer["result"] = _shown(result, self._catalog.root)
        except LakehouseError as error:
            answer["result"], answer["error"] = None, str(error)[:_LONGEST_FAULT]
        commits = sorted(
            (put for put in puts.made if put.has_won), key=lambda it: it.commit.version
        )
        return answer | {"commits": [[put.table, put.commit.version] for put in commits]}

    def examples(self) -> Json:
        ids, version, has_vectors = [], 0, False
        # The reader may have dropped the table, or its key.
        with suppress(LakehouseError):
            snapshot = load_snapshot(self._catalog.named(TABLE))
            version, has_vectors = snapshot.version, snapshot.metadata.is_on(DELETION_VECTORS)
            ids = [it for it in self._session.run(_SOME_IDS).to_series() if type(it) is int]
        return {"examples": examples(ids, version, has_vectors=has_vectors)}


def _shown(result: Result, root: str) -> Json:
    """Its first rows. Paths start at the root, or a narrow table would show nothing else."""
    rows = result.rows[:_MOST_ROWS, :_MOST_COLUMNS]
    cells = (
        [it and it.removeprefix(f"{root}/")[:LONGEST_CELL] for it in page_texts(column)]
        for column in rows.get_columns()
    )
    return {
        "columns": [name[:LONGEST_CELL] for name in rows.columns],
        "rows": list(zip(*cells, strict=True)),
        "count": result.rows.height,
    }
