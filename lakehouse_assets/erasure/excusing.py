"""Confining what `verify` excuses after an erasure to the differences that it really made.

The deletes leave a table with all its earlier rows in doubt. A replay then shows which keys or rows
differ. If that fails or is cut short, the doubt stays: it hides faults, but reports no false one.
"""

from dataclasses import asdict, replace

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.state.files import carried_over
from lakehouse_assets.delta.transaction import retrying
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.refresh.expectations.quarantine import Quarantine
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.steps.erasing import ERASE
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming import replay_basis
from lakehouse_assets.refresh.verify.streaming import doubtful


class Excuses:
    """Of one streaming table. Make it before the table takes in the erasure."""

    def __init__(self, runner: Runner, before: Target) -> None:
        self._runner, self._before, self._held = runner, before, _quarantine(before)

    def narrow(self, *, is_input_cut: bool) -> None:
        """Call it once the rows are out, while the earlier versions can still be read."""
        dataset = self._before.dataset
        after = self._runner.target(dataset)
        content, inputs = after.standing.content, [*map(self._runner.snapshot, dataset.inputs)]
        built = [each for each in inputs if each]
        # A change feed goes with the log, so nothing will be left to replay.
        if dataset.reads_feed or replay_basis.KEY not in content or len(built) < len(inputs):
            return
        basis = replay_basis.without_erasure(self._before.standing.content, content, built[1:])
        strict = content | {replay_basis.KEY: asdict(basis)}
        found = doubtful(after, strict, built, _quarantine(after), is_input_cut=is_input_cut)
        if found:
            # What was wrong before is not the erasure's doing.
            earlier = doubtful(self._before, self._before.standing.content, built, self._held)
            found = None if earlier is None else found - earlier
        if found is None:
            return
        basis = replace(basis, erased=sorted(found), erased_at=basis.position)

        def work(transaction: Transaction, snapshot: Snapshot) -> None:
            transaction.state = state = carried_over(snapshot)
            if state and state.content == content:
                narrowed = content | {replay_basis.KEY: asdict(basis)}
                transaction.state = replace(state, content=narrowed)

        retrying.write(after.log, ERASE, {}, work)


def _quarantine(target: Target) -> Snapshot | None:
    if not target.dataset.quarantine or (held := Quarantine.of(target)).is_behind:
        return None
    return held.table.snapshot
