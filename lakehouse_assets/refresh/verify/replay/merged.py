"""The replays of a table's feeds as one, in the turns that the table gave them.

A position is then a turn and, below it, the feed's own position.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl
from msgspec import structs

from lakehouse_assets.ivm.streaming.arrival import BATCH, LANE, ROW
from lakehouse_assets.refresh.steps.slices import Slice
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.feeds.turns import MOST_TURNS
from lakehouse_assets.refresh.streaming.files.file_input import FileInput
from lakehouse_assets.refresh.streaming.replay_basis import REMOVED
from lakehouse_assets.refresh.verify.replay.files import ReplayedFiles
from lakehouse_assets.refresh.verify.replay.function import Replay, Run
from lakehouse_assets.state.streaming import Feed, StreamingState

_TURN = 2**32


@dataclass(frozen=True, eq=False)
class Part:
    replay: Replay
    feed: Feed
    files: FileInput | None

    def placed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows with their position among all feeds."""
        turns, ends = (pl.Series(it, dtype=pl.Int64) for it in zip(*self.feed.turns, strict=True))
        own = rows[BATCH].cast(pl.Int64)
        turn = turns.gather(ends.cum_max().search_sorted(own).clip(upper_bound=len(turns) - 1))
        placed = (turn * _TURN + own).alias(BATCH)
        return rows.with_columns(placed, pl.col(ROW, LANE).cast(pl.Int64))

    def place(self, position: int) -> int:
        turns = self.feed.turns
        return next((it for it, end in turns if end >= position), turns[-1][0]) * _TURN + position

    @cached_property
    def ranked(self) -> ReplayedFiles | None:
        """Set if its files were not loaded in their order."""
        files = ReplayedFiles(self.replay, self.files) if self.files else None
        return files if files and files.increments.is_reordered else None


@dataclass(frozen=True, eq=False)
class Merged(Replay):
    parts: Sequence[Part] = ()

    @classmethod
    def of(cls, target: Target, state: StreamingState, parts: Sequence[Part]) -> Self:
        first = parts[0].replay
        marks = [(cause, it.place(at)) for it in parts for cause, at in it.replay.breaks.items()]
        gone = (it for it in state.all_feeds if all(it != part.feed for part in parts))
        marks += [(REMOVED, it.turns[-1][0] * _TURN + it.position) for it in gone]
        breaks = dict(sorted(marks))
        end = max(it.place(it.feed.position) for it in parts)
        unordered = [
            it.place(at) for it in parts if (at := it.replay.consumed.unordered) is not None
        ]
        # Its earliest turns are forgotten. A late file brings newer files' events again.
        unordered += [
            it.place(it.feed.turns[0][1]) for it in parts if len(it.feed.turns) == MOST_TURNS
        ]
        unordered += [end for it in parts if it.ranked]
        bases = [(it, it.replay.consumed.basis) for it in parts]
        basis = structs.replace(
            first.consumed.basis,
            breaks=breaks,
            position=end,
            erased=tuple(sorted({digest for _, own in bases for digest in own.erased})),
            erased_at=max((it.place(own.erased_at) for it, own in bases if own.erased), default=0),
        )
        consumed = replace(
            first.consumed,
            size=sum(it.replay.consumed.size for it in parts),
            basis=basis,
            unordered=max(unordered, default=None),
        )
        return cls(target, state, consumed, first.lookups, first.table, first.write, parts)

    @property
    def schema(self) -> pl.Schema:
        return self.parts[0].replay.schema

    @cached_property
    def passed(self) -> dict[str, str]:
        first, *others = (it.replay.passed for it in self.parts)
        return {k: v for k, v in first.items() if all(it.get(k) == v for it in others)}

    def run(self, chosen: Slice) -> Run:
        runs, flagged = [it.replay.run(chosen) for it in self.parts], []
        for part, run in zip(self.parts, runs, strict=True):
            rows = run.flagged
            if part.ranked:
                rows = rows.with_columns(part.ranked.increments.rank)
            flagged.append(part.placed(rows))
        return Run(
            pl.concat(flagged, how="diagonal_relaxed"),
            [*dict.fromkeys(name for it in runs for name in it.unsteady)],
            next((it.misread for it in runs if it.misread), None),
        )

    @cached_property
    def truncates(self) -> pl.DataFrame | None:
        found = [it.placed(own) for it in self.parts if (own := it.replay.truncates) is not None]
        return pl.concat(found, how="vertical_relaxed") if found else None

    def looked_up(self) -> list[str] | None:
        first, *others = (it.replay.looked_up() for it in self.parts)
        return first if all(it == first for it in others) else None
