"""Files that each hold a table's full set of keys."""

from collections.abc import Sequence

import polars as pl

from lakehouse_assets.algebra.arrival import BATCH
from lakehouse_assets.delta.actions import Json
from lakehouse_assets.delta.snapshot import Snapshot
from lakehouse_assets.delta.state import standing
from lakehouse_assets.errors import DataError, DeclarationError
from lakehouse_assets.refresh.ledger import Ledger

_AGE = "__lh_age"


class Snapshots:
    """A bronze table's files that have not been `seen`."""

    def __init__(self, table: str, source: Snapshot, seen: Json | None) -> None:
        content = standing(source).content
        if "ledger" not in content:
            raise DeclarationError(
                f"{table}: with snapshot=True each file is the full set, so its first input must "
                f"be a bronze table of files, and {source.name} is not. To follow a table that is "
                "overwritten, leave out write= to make a view."
            )
        self._table, self._last = table, seen["last"] if seen else 0
        newest = Ledger(source.log, content["ledger"]).entries.sort("delivery").tail(1)
        self._name, self._newest = newest.select("name", "delivery").row(0)
        self.has_new = self._newest > self._last

    def lasting(
        self, rows: pl.DataFrame, keys: Sequence[str]
    ) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        """Each key beside the files since it was last missing, and the keys that never were.

        `rows` still has those that a rule removes, which are not missing.
        """
        listed = rows.select(*keys, BATCH).drop_nulls().filter(pl.col(BATCH) > self._last).unique()
        files = listed[BATCH].unique().sort(descending=True)
        if self.has_new and self._newest not in files:
            raise self.empty()
        if files.is_empty():
            return listed, None
        lasting = listed
        if len(files) > 1:
            aged = listed.join(files.to_frame().with_row_index(_AGE), on=BATCH).sort(_AGE)
            lasting = aged.filter(pl.col(_AGE) == pl.int_range(pl.len()).over(keys)).drop(_AGE)
        return lasting, lasting.filter(pl.col(BATCH) == files[-1]).select(keys)

    def empty(self) -> DataError:
        return DataError(
            f"{self._table}: the newest snapshot, {self._name}, gives no row with a key, and would "
            "delete every row. Deliver a full file; the empty one is then passed over."
        )
