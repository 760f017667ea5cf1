"""How a table tells its consumers that it lost rows on purpose: by a retraction, or by a trim.

Each is a `txn` action, so it outlasts the log, and a restore does not take it back.
"""

from __future__ import annotations

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import Commit

RETRACTIONS, TRIMMED = "lakehouse.retractions", "lakehouse.trimmed"
RETRACT, TRIM = "RETRACT", "TRIM"
"""The operations of a bronze table."""
RETRACTION = "retraction"
"""The parameter of any table's commit that changes its rows because of a retraction."""


def retractions(snapshot: Snapshot | None) -> int:
    """How many such commits the table has had."""
    return snapshot.transactions.get(RETRACTIONS, 0) if snapshot else 0


def trimmed(snapshot: Snapshot) -> int:
    """The last delivery that `keep=` has removed from a bronze table, or 0."""
    return snapshot.transactions.get(TRIMMED, 0)


def is_retraction(commit: Commit) -> bool:
    return RETRACTION in commit.parameters
