"""A sink's pinned batches."""

from lakehouse_assets.state.records import Part, Record

PINNED, DELIVERED = "lakehouse.sink.pinned", "lakehouse.sink.delivered"
"""The `txn` counters of a sink's table: the last id given out, and the last that was delivered."""


class Batch(Record, frozen=True, kw_only=True):
    id: int
    part: Part
    removed: int = 0
    """How many of its rows are deletes, or the old rows of updates."""
    is_former: bool = False
    """It is about columns or rows that the input no longer has, so it is never netted again."""
