"""`lh.Append`: insert the rows in the order in which they arrived."""

from collections.abc import Iterable

import polars as pl

from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.ivm.expectations import Rules
from lakehouse_assets.ivm.streaming.arrival import BATCH, LANE
from lakehouse_assets.model.report import ExpectationError
from lakehouse_assets.model.writes import Write
from lakehouse_assets.refresh.expectations.screen import Screen
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.refresh.streaming.inputs.order import OrderRecord
from lakehouse_assets.refresh.streaming.modes.mode import Fields, WriteMode
from lakehouse_assets.state.streaming import StreamingState


class Appended(WriteMode):
    """`batches` have the function's rows in order, with the rules' flags, `BATCH` and `LANE`."""

    spark_obstacle = "lh.Append keeps the order of arrival, which parallel writers cannot"

    def __init__(
        self, schema: pl.Schema, batches: Iterable[pl.DataFrame], rules: Rules, screen: Screen
    ) -> None:
        self.schema, self._batches, self._rules, self._screen = schema, batches, rules, screen

    @staticmethod
    def flags(rules: Rules, write: Write, schema: pl.Schema) -> list[pl.Expr]:
        return rules.for_new_rows(schema)

    def load(self, transaction: Transaction) -> Fields:
        # An upsert that reads this table breaks ties by the order of a commit's rows.
        record, failure = OrderRecord(transaction), None
        for rows in self._batches:
            try:
                self._screen.insert(transaction, rows.drop(BATCH, LANE).lazy())
                record.take(self._rules.kept(rows))
            except ExpectationError as error:
                failure = error  # The last has the counts of all the rows.
        if failure:
            raise failure
        return {"row_order": record.stage()}

    def merge(
        self, transaction: Transaction, stored: StreamingState, altered: Alteration
    ) -> Fields:
        return self.load(transaction)
