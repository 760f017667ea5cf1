"""Where a streaming table reads its new rows from: deliveries, a change feed or a scan."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from lakehouse_assets.delta.scan.changes import Changes
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.delta.state.removals import retractions
from lakehouse_assets.errors import HistoryError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.steps.cursors import Input
from lakehouse_assets.refresh.steps.decisions import Movement
from lakehouse_assets.refresh.streaming.inputs import new_rows
from lakehouse_assets.refresh.streaming.inputs.order import is_derived
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.streaming import StreamingState


@dataclass(frozen=True, eq=False)
class FirstInput:
    """What a streaming table has yet to read of its first input. `stored` is None at its start."""

    dataset: Dataset
    input: Input
    stored: StreamingState | None

    @cached_property
    def by_delivery(self) -> bool:
        """Whether the `_delivery` column says which rows are new."""
        is_bronze = isinstance(standing(self.input.snapshot).content, BronzeState)
        return is_bronze and not self.dataset.reads_feed

    @cached_property
    def movement(self) -> Movement:
        # A reader of the feed misses lost changes even if they left the very same files behind.
        return self.input.logged_movement() if self.dataset.reads_feed else self.input.movement()

    @cached_property
    def history_to_replay(self) -> Changes | None:
        """For a first load: an appended table needs the rows' order, and a history their images."""
        write = self.dataset.by_key
        is_history = write is not None and self._takes_every_image
        if self.by_delivery or (write and not is_history):
            return None
        return new_rows.usable_history(self.input.snapshot, if_edited=is_history)

    @property
    def starts_with_images(self) -> bool:
        """Whether a first load takes rows that only its input's history has, until a vacuum."""
        if self.stored or self.dataset.reads_feed or not self._takes_every_image:
            return False
        return (changes := self.history_to_replay) is not None and not changes.only_adds

    def read(self, erased: pl.Expr | None) -> new_rows.NewRows:
        """The new rows. `erased` matches those that an erasure is removing."""
        snapshot, stored, movement = self.input.snapshot, self.stored, self.movement
        # Only columns have changed, and the log need not reach back to the cursor.
        is_idle = stored and not (movement.changed_rows or movement.lost)
        if self.by_delivery:
            seen = stored.deliveries if stored else None
            return new_rows.from_bronze(self.input, seen, whole=bool(is_idle or movement.lost))
        changes = Changes(snapshot, movement.version + 1) if is_idle else self.input.changes
        if not self.dataset.reads_feed:
            if unread := changes if stored else self.history_to_replay:
                return new_rows.from_feed(unread, erased, every_image=self._takes_every_image)
            return new_rows.from_snapshot(snapshot)
        if not stored and retractions(snapshot):
            return new_rows.since_retraction(snapshot)
        if not stored:
            try:
                changes.check()
            except HistoryError:
                return new_rows.as_inserts(snapshot)
        return new_rows.the_feed(changes, erased)

    @cached_property
    def _takes_every_image(self) -> bool:
        """Whether each image of an updated row counts. A derived input starts as it stands.

        So does one whose history has rows that were retracted.
        """
        source = self.input.snapshot
        is_start = not self.stored and (is_derived(source) or retractions(source))
        return bool(self.dataset.write and self.dataset.write.keeps_every_image and not is_start)
