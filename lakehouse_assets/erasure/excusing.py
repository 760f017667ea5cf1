"""Confining what `verify` excuses after an erasure to the differences that it really made.

The deletes leave a table with all its earlier rows in doubt. A replay then shows which keys or rows
differ. If that fails or is cut short, the doubt stays: it hides faults, but reports no false one.
"""

import dataclasses
from collections.abc import Collection

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.state.files import carried_over
from lakehouse_assets.delta.transaction import retrying
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.refresh.expectations.quarantine import Quarantine
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.steps.erasing import ERASE
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming import replay_basis
from lakehouse_assets.refresh.verify.streaming import differing_digests
from lakehouse_assets.state.streaming import StreamingState


class Excuses:
    """What `verify` excuses in one streaming table. Create it before erasing from the table."""

    def __init__(self, runner: Runner, before: Target) -> None:
        self._runner, self._before, self._held = runner, before, _quarantine(before)

    def narrow(self, cut: Collection[str]) -> None:
        """Record the differences, once the rows are out and before earlier versions are dropped.

        `cut` names the inputs that will lose theirs.
        """
        dataset = self._before.dataset
        after = self._runner.target(dataset)
        earlier, state = (StreamingState.of(it.standing.content) for it in (self._before, after))
        inputs = [it for it in map(self._runner.snapshot, dataset.inputs) if it]
        # A change feed goes with the log, so nothing will be left to replay.
        can_replay = not any(dataset.feed_places.values()) and len(inputs) == len(dataset.inputs)
        if not (can_replay and earlier and state and all(it.replay for it in state.all_feeds)):
            return
        strict = replay_basis.without_erasure(earlier, state, inputs[len(dataset.feeds) :])
        found = differing_digests(after, strict, inputs, _quarantine(after), shorn=cut)
        if found:
            # What was wrong before is not the erasure's doing.
            old = differing_digests(self._before, earlier, inputs, self._held)
            found = None if old is None else found - old
        if found is None:
            return
        narrowed = replay_basis.excusing(strict, found)

        def work(transaction: Transaction, snapshot: Snapshot) -> None:
            transaction.state = draft = carried_over(snapshot)
            if draft and draft.content == state:
                transaction.state = dataclasses.replace(draft, content=narrowed)

        retrying.write(after.log, ERASE, {}, work)


def _quarantine(target: Target) -> Snapshot | None:
    if not target.dataset.quarantine or (held := Quarantine.of(target)).is_behind:
        return None
    return held.table.snapshot
