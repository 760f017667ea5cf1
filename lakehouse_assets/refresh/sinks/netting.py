"""Working out a sink's batches. Every removed row comes before the first added one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.overwriting import differences
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE, widens
from lakehouse_assets.delta.scan.changes import AFTER_UPDATE, BEFORE_UPDATE, DELETE, INSERT
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.ivm.algebra.multisets import having_keys, lacking_keys
from lakehouse_assets.memory import budget
from lakehouse_assets.memory.sizes import bytes_of, chunks
from lakehouse_assets.memory.spill import Spill
from lakehouse_assets.model.writes import VALID_FROM
from lakehouse_assets.refresh.steps.renames import Alteration
from lakehouse_assets.state.kinds import ViewState
from lakehouse_assets.state.streaming import StreamingState

Frames = Iterable[pl.DataFrame]


@dataclass(frozen=True)
class Signed:
    """The rows `added` less those `removed`, as multisets."""

    added: pl.LazyFrame
    removed: pl.LazyFrame

    def __sub__(self, other: "Signed") -> "Signed":
        sides = [self.added, other.removed], [self.removed, other.added]
        return Signed(*map(pl.concat, sides))


def keys_of(table: Snapshot) -> Sequence[str]:
    """The columns by which an old and a new row are one updated row. There may be none."""
    keys: Sequence[str] = ()
    match standing(table).content:
        case ViewState() as view:
            keys = view.keys
        case StreamingState(write=write):
            keys = [*write.keys, *[VALID_FROM] * write.kind.keeps_history]
    return keys if {*keys} <= {*table.metadata.schema} else ()


def still_fits(altered: Alteration, now: pl.Schema) -> bool:
    """Whether every earlier row can be given in the new columns, with its values unchanged."""
    before = altered.schema_before.items()
    return altered.only_adds and all(name in now and widens(it, now[name]) for name, it in before)


def labelled(rows: pl.LazyFrame, kind: str) -> Frames:
    return rows.with_columns(pl.lit(kind).alias(CHANGE_TYPE)).collect_batches()


def netted(change: Signed, keys: Sequence[str] = (), *, with_added: bool = True) -> Frames:
    """The net change, with `CHANGE_TYPE`."""
    removed, added = Spill(), Spill()
    for found in differences(change.added, change.removed, keys):
        removed.add(_labelled(found.removed, found.added, keys, BEFORE_UPDATE, DELETE))
        if with_added:
            added.add(_labelled(found.added, found.removed, keys, AFTER_UPDATE, INSERT))
    return chain.from_iterable(it.in_order() for it in (removed, added) if it.height)


def batched(frames: Frames, most_rows: int) -> Iterator[pl.DataFrame]:
    """The rows in order, in frames that are bounded in rows and in bytes."""
    most_bytes, size = budget.SLICE_BYTES // 4, 0
    held: list[pl.DataFrame] = []
    for rows in (it for frame in frames for it in chunks(frame, most_bytes // 4)):
        while rows.height:
            room = most_rows - sum(it.height for it in held)
            held.append(rows.head(room))
            size += bytes_of(held[-1])
            if rows.height >= room or size >= most_bytes:
                yield pl.concat(held)
                held, size = [], 0
            rows = rows.slice(room)
    if held:
        yield pl.concat(held)


def _labelled(
    rows: pl.DataFrame, others: pl.DataFrame, keys: Sequence[str], paired: str, alone: str
) -> pl.DataFrame:
    sides = {alone: rows}
    if keys and rows.height and others.height:
        partners = others.select(keys)
        sides = {alone: lacking_keys(rows, partners), paired: having_keys(rows, partners)}
    both = pl.concat(it.with_columns(pl.lit(k).alias(CHANGE_TYPE)) for k, it in sides.items())
    return both.sort(keys) if keys else both
