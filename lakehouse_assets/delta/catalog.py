"""Where tables lie."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from lakehouse_assets.delta.log import Log
from lakehouse_assets.delta.store import open_store
from lakehouse_assets.model.locations import absolute, is_url
from lakehouse_assets.model.names import is_table_name, qualified_name


@dataclass(frozen=True)
class Catalog:
    root: str
    options: Mapping[str, str] | None = field(default=None, repr=False)

    def named(self, name: str, uri: str | None = None, *, briefly: bool = False) -> Log:
        name = qualified_name(name)
        location = uri or "/".join([self.root, *name.split(".")])
        return Log(name, open_store(location, self.options, briefly=briefly))

    def folders(self, schema: str = "") -> list[str]:
        """What could be the root's schemas, or a schema's tables."""
        names = open_store(self.root, self.options).names(schema)
        return sorted(name for name in names if "." not in name and is_table_name(name))

    def tables(self, schema: str) -> list[str]:
        logs = {name: self.named(f"{schema}.{name}") for name in self.folders(schema)}
        return [name for name, log in logs.items() if log.listing().latest >= 0]

    def named_or_at(self, name: str | os.PathLike[str]) -> Log:
        """Text with a slash in it, or a path object, is a location."""
        if isinstance(name, str) and not (is_url(name) or "/" in name or os.sep in name):
            return self.named(name)
        return Log(absolute(name), open_store(absolute(name), self.options))
