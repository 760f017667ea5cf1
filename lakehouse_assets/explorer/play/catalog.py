"""The scratch lakehouse's catalog. It opens nothing outside its root, and reports each commit."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.protocol.actions import Commit
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.names import is_table_name


@dataclass
class Put:
    """One attempt to put a commit's file in a table's log."""

    table: str
    commit: Commit
    has_won: bool = False


@dataclass
class Puts:
    made: list[Put] = field(default_factory=list)
    interlude: Callable[[], None] | None = None
    """Runs once, when the next writer has done all its work but for the put."""


@dataclass(frozen=True)
class ScratchCatalog(Catalog):
    """Takes names only. A name's parts are identifiers, so its folder lies under the root."""

    puts: Puts = field(default_factory=Puts, compare=False)

    def named(self, name: str, uri: str | None = None, *, for_step: bool = False) -> Log:
        if uri is not None:
            raise _outside()
        log = super().named(name, for_step=for_step)
        return _WatchedLog(log.name, log.store, self.puts)

    def named_or_at(self, name: str | os.PathLike[str]) -> Log:
        if not (isinstance(name, str) and is_table_name(name)):
            raise _outside()
        return self.named(name)


@dataclass(frozen=True)
class _WatchedLog(Log):
    puts: Puts = field(compare=False)

    def create(self, commit: Commit, data: bytes) -> None:
        self.puts.made.append(put := Put(self.name, commit))
        interlude, self.puts.interlude = self.puts.interlude, None
        if interlude is not None:
            interlude()
        super().create(commit, data)
        put.has_won = True


def _outside() -> DeclarationError:
    return DeclarationError(
        "Paths and URLs cannot be used here, since this SQL reaches only its scratch folder. "
        "Name a table, such as orders. For tables of your own, use `lakehouse sql`."
    )
