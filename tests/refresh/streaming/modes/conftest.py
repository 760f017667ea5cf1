import json
from itertools import count

import pytest

from tests.tables import land


@pytest.fixture
def send(tmp_path):
    """Lands a file of events, each as its op, its place in the log and its row."""
    numbers = count()

    def event(op, lsn, row=None):
        side = "before" if op == "d" else "after"
        return json.dumps({"op": op, side: row, "source": {"lsn": lsn}}) + "\n"

    return lambda *events: land(
        tmp_path, f"{next(numbers)}.jsonl", "".join(event(*it) for it in events)
    )
