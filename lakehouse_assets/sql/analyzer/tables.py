"""Resolves SQL's table and schema names to Delta logs and folders, ignoring case."""

import re
from dataclasses import dataclass

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.state.views import is_plain_view
from lakehouse_assets.errors import TableNotFoundError
from lakehouse_assets.expressions.errors import SqlError, suggest
from lakehouse_assets.expressions.parser.tokens import Name
from lakehouse_assets.model.names import is_table_name
from lakehouse_assets.storage.redaction import mask_sql

SPARK_CATALOG = "spark_catalog"
_CATALOG = re.compile(r"[\w-]+")


class UnknownTableError(SqlError, TableNotFoundError):
    """A statement names a table that is not there."""


class PlainViewError(SqlError):
    """A statement needs a table, and names a view."""


@dataclass
class Tables:
    catalog: Catalog
    schema: str = "default"
    """The current schema, for names without one."""
    catalog_name: str = SPARK_CATALOG
    """What USE CATALOG has called the root."""

    def name_catalog(self, name: Name) -> None:
        """Give the root a name. It takes only one, or `dev.a.t` and `prod.a.t` would be a table."""
        if not _CATALOG.fullmatch(str(name)):
            raise SqlError("A catalog's name has only letters, digits, _ and -.", name.at)
        if self.catalog_name == SPARK_CATALOG:
            self.catalog_name = name.parts[0].lower()
        self._within_catalog(name, 0)

    def is_path(self, name: Name, kind: str = "delta") -> bool:
        """Whether the name is delta.`path`. A plain name there is a table in the schema delta."""
        first, *rest = name.parts
        return first.lower() == kind and len(rest) == 1 and not _is_plain(rest[0])

    def located(self, name: Name, kind: str = "delta") -> Log:
        """The table's log, which need not exist. A new name is put in lower case, as in Spark."""
        if self.is_path(name, kind):
            return self._at_path(name)
        parts = self._within_catalog(name, 2)
        if not 1 <= len(parts) <= 2 or not all(map(_is_plain, parts)):
            raise SqlError(
                f"{mask_sql(str(name))} is not a table's name. Write table or "
                "schema.table, each part a letter and then letters, digits or underscores; or "
                "delta.`path` for a folder.",
                name.at,
            )
        with explained(str(name)):
            schema = self._folder("", parts[0] if parts[1:] else self.schema, name)
            return self.catalog.named(f"{schema}.{self._folder(schema, parts[-1], name)}")

    def existing(self, name: Name) -> Log:
        log = self.located(name)
        if exists(log):
            return log
        if self.is_path(name):
            raise UnknownTableError(f"There is no Delta table at {log.store.uri}.", name.at)
        with explained(log.name):
            if is_plain_view(log):
                raise PlainViewError(f'"{log.name}" is a view, not a Delta table.', name.at)
        known = [*self.names(), *self.views()]
        elsewhere = [each for each in known if each.lower().endswith(f".{name.parts[-1].lower()}")]
        advice = suggest(elsewhere[0] if elsewhere else log.name, known, "tables")
        where = f" under {self.catalog.root}" * (not known)
        raise UnknownTableError(f'There is no table "{log.name}"{where}. {advice}', name.at)

    def schema_named(self, name: Name) -> str:
        parts = self._within_catalog(name, 1)
        if len(parts) != 1 or not _is_plain(parts[0]):
            raise SqlError(
                f"{name} is not a schema's name: a letter, then letters, digits or underscores.",
                name.at,
            )
        with explained(str(name)):
            return self._folder("", parts[0], name)

    def existing_schema(self, name: Name) -> str:
        if (schema := self.schema_named(name)) not in (known := self.schemas()):
            advice = suggest(schema, known, "schemas")
            raise SqlError(f'There is no schema "{schema}". {advice}', name.at)
        return schema

    def schemas(self) -> list[str]:
        with explained(self.catalog.root):
            return sorted({"default", *self.catalog.folders()})

    def names(self) -> list[str]:
        with explained(self.catalog.root):
            return [log.name for each in self.schemas() for log in self.catalog.tables(each)]

    def views(self) -> list[str]:
        """The plain views that last."""
        catalog = self.catalog
        with explained(catalog.root):
            names = (f"{each}.{it}" for each in self.schemas() for it in catalog.folders(each))
            return [name for name in names if is_plain_view(catalog.named(name))]

    def _within_catalog(self, name: Name, count: int) -> tuple[str, ...]:
        """A name's parts after its catalog, which it has if there is one more than `count`."""
        first, rest = name.parts[0].lower(), name.parts[1:]
        if first == SPARK_CATALOG and rest:
            return rest
        if len(rest) != count or not (_CATALOG.fullmatch(first) and all(map(_is_plain, rest))):
            return name.parts
        if first in (SPARK_CATALOG, self.catalog_name):
            return rest
        advice = f'A lakehouse is one catalog, which is "{self.catalog_name}" in this session.'
        if self.catalog_name == SPARK_CATALOG:
            advice = f"If that means this lakehouse, run USE CATALOG {first} first."
        kind = ("catalog", "schema", "table")[count]
        raise SqlError(
            f"""{name} is not a {kind}'s name, as there is no catalog "{first}". {advice}""",
            name.at,
        )

    def _folder(self, parent: str, wanted: str, name: Name) -> str:
        alike = [each for each in self.catalog.folders(parent) if each.lower() == wanted.lower()]
        if len(alike) > 1 and wanted not in alike:
            raise SqlError(f'"{wanted}" could be {" or ".join(alike)}. Spell it exactly.', name.at)
        return wanted if wanted in alike else next(iter(alike), wanted.lower())

    def _at_path(self, name: Name) -> Log:
        path = name.parts[1]
        # Azure names the container before an @, and has no colon there.
        if not path.strip() or re.search(r"://[^/]*:[^/]*@|://.*\?", path):
            raise SqlError("Give a plain path or URL. Credentials go in storage_options.", name.at)
        return self.catalog.named_or_at(path if "/" in path else f"./{path}")


def exists(log: Log) -> bool:
    with explained(log.name):
        return log.listing().latest >= 0


def is_taken(log: Log) -> bool:
    """Whether a table or a view of either kind has the name."""
    with explained(log.name):
        return exists(log) or is_plain_view(log)


def _is_plain(part: str) -> bool:
    return "." not in part and is_table_name(part)
