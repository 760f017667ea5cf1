"""The options of `lh.Database`, and their checks."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.sources.database_url import DatabaseUrl
from lakehouse_assets.model.sources.schema import DateOrder, DecimalMark, EpochUnit
from lakehouse_assets.model.sources.source import Source


@dataclass(frozen=True, eq=False)
class DatabaseOptions(Source):
    """The fields of `lh.Database`, which is in `refresh.bronze.database.source`."""

    url: Any
    """Text or a `dagster.EnvVar`, which is kept as a `DatabaseUrl`."""
    table: str
    _: KW_ONLY
    cursor: str | None = None
    trust_default: bool = False
    schema: Mapping[str, Any] | None = None
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None
    epoch_unit: EpochUnit | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "url", DatabaseUrl(self.url))
        if not isinstance(self.table, str) or not self.table or "\0" in self.table:
            raise DeclarationError('lh.Database takes a URL and the name of a table, as "orders".')
        with self._named():
            if self.cursor is not None and not (isinstance(self.cursor, str) and self.cursor):
                raise self._wrong("cursor", "the name of one column that grows")
            self._check_flag("trust_default")
            if self.trust_default and self.cursor is None:
                raise DeclarationError("trust_default needs a cursor. Give one, or leave it out.")
            self._check_typing()
