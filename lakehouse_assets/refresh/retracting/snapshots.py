"""Whether a table of snapshots can do without retracted ones, and not be recomputed.

Its ordinary step goes by bronze's log of deliveries, as it does after a late snapshot.
"""

from __future__ import annotations

from itertools import takewhile

from lakehouse_assets.ivm.errors import Unprovable
from lakehouse_assets.model.writes import ByKey
from lakehouse_assets.refresh.retracting.taken import Taken
from lakehouse_assets.refresh.streaming.files.file_input import Sequencing
from lakehouse_assets.refresh.streaming.inputs.retained import retained
from lakehouse_assets.refresh.streaming.snapshots.series import Snapshots


def check_snapshots(taken: Taken, write: ByKey) -> None:
    """Raise `Unprovable` unless the snapshots that the step will read again are as they were."""
    dataset, stored = taken.target.dataset, taken.stored
    taken.check_nothing_erased()
    taken.check_repeatable(since=taken.numbers[0])
    snapshots = Snapshots(dataset, taken.bronze, stored)
    before, after = snapshots.taken(), snapshots.without(taken.numbers).counted
    if not (before and after and stored.snapshots):
        raise Unprovable("no snapshot that it has taken remains as it was")
    if write.keeps_history:
        pairs = zip(before.counted, after, strict=False)
        same = len([*takewhile(lambda it: len({(s.stamp, s.parts) for s in it}) == 1, pairs)])
        if not (same and snapshots.is_stepwise):
            raise Unprovable("its history of snapshots must be worked out from the first")
        taken.check_repeatable(since=min(part for it in after[same - 1 :] for part in it.parts))
    elif retained(taken.first, stored.deliveries).level != "all":
        removes_rows = any(rule.action in ("drop", "quarantine") for rule in dataset.expect)
        if removes_rows or Sequencing.of(write, taken.function).own:
            raise Unprovable("a key may keep the row that any earlier snapshot gave it")
        taken.check_repeatable(since=min(after[-1].parts))
