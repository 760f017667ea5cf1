"""`lh.Postgres`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ingest.postgres.rows import EVENT_COLUMNS
from lakehouse_assets.ivm.fingerprint.code_digest import digest_of
from lakehouse_assets.model.sources.database_url import DatabaseUrl
from lakehouse_assets.model.sources.source import Source
from lakehouse_assets.refresh.bronze.declared_types import DeclaredTypes
from lakehouse_assets.refresh.bronze.kafka.step import NO_GAPS
from lakehouse_assets.refresh.bronze.postgres.step import PostgresStep
from lakehouse_assets.refresh.steps.target import Target


@dataclass(frozen=True, eq=False)
class Postgres(Source):
    """A PostgreSQL table's rows, and then its changes by logical replication, each loaded once.

    `table` is "orders" or "public.orders". `schema` gives some columns another type than their
    own. With `allow_gaps`, a new snapshot makes up for changes that were lost.
    """

    url: str | DatabaseUrl
    table: str
    _: KW_ONLY
    schema: Mapping[str, Any] | None = None
    allow_gaps: bool = False

    noun = "rows and changes of the PostgreSQL table"
    asset_kind = "postgres"
    decimal_mark = "."
    may_hang = has_ordered_keys = True
    look_seconds = 0.5
    reset_advice = (
        "For a new snapshot, pass allow_gaps=True to lh.Postgres, and drop its replication slot. "
        "DROP TABLE starts it over, and says how to drop the slot."
    )

    def __post_init__(self) -> None:
        table = self.table
        if not isinstance(table, str) or not table or "\0" in table or "://" in table:
            raise DeclarationError('lh.Postgres takes a URL, and then a table such as "orders".')
        with self._named():
            object.__setattr__(self, "url", DatabaseUrl(self.url))
            self._check_flag("allow_gaps")
            self._check_typing(tuple(EVENT_COLUMNS))

    @property
    def address(self) -> tuple[str, str]:
        return "source_table", self.table

    @property
    def checks(self) -> Mapping[str, str]:
        own = {NO_GAPS: "No change was lost before it was loaded."}
        return {**super().checks, **(own if self.allow_gaps else {})}

    def step(self, target: Target, landing: str, options: Mapping[str, str] | None) -> PostgresStep:
        return PostgresStep(target, self, DatabaseUrl(self.url), self.table, self.allow_gaps)

    def glance(self, target: Target, landing: str, options: Mapping[str, str] | None) -> str:
        """As a step's decision, but a sensor's step would advance the slot when it is skipped."""
        step, snapshot = self.step(target, landing, options), target.snapshot
        if step.decision.mode == "skip" and not (snapshot and DeclaredTypes(target).types):
            return ""
        return digest_of([step.work, snapshot and snapshot.version])
