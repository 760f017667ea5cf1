"""The routes of `explore --play`: the live explorer on a scratch folder, and running SQL there."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from threading import RLock
from typing import Any

from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.explorer.play.catalog import ScratchCatalog
from lakehouse_assets.explorer.play.examples import FIRST_STATEMENT, TABLE
from lakehouse_assets.explorer.play.worker import Bounds, Worker
from lakehouse_assets.explorer.serve.server import Routes
from lakehouse_assets.explorer.serve.site import Site
from lakehouse_assets.storage.scratch import remove_abandoned, scratch_folder


@contextmanager
def playground(bounds: Bounds | None = None) -> Iterator[Routes]:
    """The folder and its worker process last as long as the block."""
    remove_abandoned()
    with scratch_folder("play") as folder, closing(_Game(folder, bounds or Bounds())) as game:
        game.start_afresh({})
        yield game.routes()


class _Game:
    def __init__(self, folder: str, bounds: Bounds) -> None:
        self._root = str(Path(folder).resolve() / "lake")
        self._worker, self._lock = Worker(folder, self._root, bounds), RLock()

    def routes(self) -> Routes:
        return {
            **Site(ScratchCatalog(self._root), extra={"play": {"table": TABLE}}).routes,
            ("GET", "/api/play/examples"): lambda _: self._call("examples"),
            ("POST", "/api/play/run"): self.run,
            ("POST", "/api/play/afresh"): self.start_afresh,
        }

    def run(self, asked: Json) -> Json:
        match asked.get("scripts"):
            case ([str()] | [str(), str()]) as scripts:
                return self._call("run", scripts)
        raise DeclarationError("scripts is a list of one text of SQL, or of two for a race.")

    def start_afresh(self, _: Json) -> Json:
        with self._lock:
            shutil.rmtree(self._root, ignore_errors=True)
            self._call("forget")
            return self._call("run", [FIRST_STATEMENT])

    def close(self) -> None:
        self._worker.close()

    def _call(self, method: str, *arguments: Any) -> Json:
        with self._lock:
            return self._worker.call(method, *arguments)
