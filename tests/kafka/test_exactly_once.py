import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.tables import bag

pytestmark = pytest.mark.server

KILLS = [
    ("delta.transaction.committing.put_commit", "before", 1),
    ("delta.transaction.committing.put_commit", "after", 1),
    ("refresh.bronze.staging:Staging.insert", "before", 2),
    ("delta.transaction.staging:Staging.put", "after", 5),
    ("delta.transaction.committing.put_commit", "before", 2),
    ("delta.transaction.committing.put_commit", "after", 2),
]


def fill(topic, each):
    for partition in range(3):
        topic.send(*range(partition * each, (partition + 1) * each), partition=partition)
    return bag((str(number), *divmod(number, each)) for number in range(3 * each))


def loaded(lake):
    return bag(lake.table("bronze.raw").scan().select("id", "_partition", "_offset"))


def test_load_that_is_killed_midway_leaves_each_message_once(lake, broker, tmp_path):
    topic, counts = broker.topic(3), []
    expected = fill(topic, 350)
    for kill in KILLS:
        arguments = [tmp_path / "lake", broker.address, topic.name, *kill]
        command = [sys.executable, "-m", "tests.kafka.killed_load", *map(str, arguments)]
        assert subprocess.call(command, cwd=Path(__file__).parents[2]) == -signal.SIGKILL
        counts.append(lake.plan(topic.bronze())["bronze.raw"].rows)
    assert counts == [None, 100, 200, 300, 400, 600]
    lake.refresh(topic.bronze())
    assert loaded(lake) == expected


def test_two_loads_at_once_leave_each_message_once(lake, broker, small_batches):
    topic = broker.topic(3)
    expected = fill(topic, 10)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lake.refresh, [topic.bronze()] * 2))
    assert loaded(lake) == expected
