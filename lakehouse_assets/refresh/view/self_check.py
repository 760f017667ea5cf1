"""When a view's self-check is due, and what its state remembers of the last one."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.metadata import version
from typing import Self

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.scan.scanning import reader
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of

_FILES_SAMPLED = 4


@dataclass(frozen=True)
class SelfCheck:
    plan: str
    """A digest of the function's plan, and of the releases of Polars and of ours that read it."""
    inputs: str
    """A digest of the inputs' columns, and of which inputs have rows to sample."""
    misread: str | None = None

    @classmethod
    def of(cls, fingerprint: str, inputs: Sequence[Snapshot]) -> Self:
        shapes = [(list(each.metadata.schema.items()), bool(each.files)) for each in inputs]
        return cls(digest_of([fingerprint, pl.__version__, _release()]), digest_of(shapes))

    def answered_by(self, stored: Json | None) -> Self | None:
        """None if it is due. A misreading stands even where another sample might not show it."""
        if not stored or stored["plan"] != self.plan:
            return None
        holds = stored["misread"] or stored["inputs"] == self.inputs
        return replace(self, misread=stored["misread"]) if holds else None

    @property
    def stored(self) -> Json:
        return asdict(self)


def few_files(snapshot: Snapshot) -> pl.LazyFrame:
    """The rows to take a sample from: those of files from all over the table."""
    files = snapshot.files
    return reader(snapshot).scan(files[:: -max(len(files) // _FILES_SAMPLED, 1)])


@cache
def _release() -> str:
    return version("lakehouse-assets")
