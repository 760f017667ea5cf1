"""The broker is killed and loses the tail of some partitions, as after an unclean election."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import pytest

import lakehouse_assets as lh
from tests.kafka.broker import COMPACTED, Topic, until
from tests.kafka.released import as_first_released
from tests.tables import files_under

pytestmark = pytest.mark.server

CUT = ("regrown", "first release", "just as long", "shorter", "compacted")
WHOLE = ("untouched", "overwritten", "expired")


class Case(NamedTuple):
    lake: lh.Lakehouse
    topic: Topic


@pytest.fixture(scope="module")
def cases(broker, tmp_path_factory):
    """Each table has loaded the ids 0 to 3. Those in `CUT` then lose 2 and 3."""
    cases, sizes = {}, {}
    for name in (*CUT, *WHOLE):
        is_compacted = name in ("compacted", "overwritten")
        topic = broker.topic(config=COMPACTED if is_compacted else None)
        lake = lh.Lakehouse(tmp_path_factory.mktemp("lake"))
        for numbers in ([0, 1], [2, 3]):
            folder = broker.folder / "data" / f"{topic.name}-0"
            sizes[name] = folder, {it: it.stat().st_size for it in folder.glob("*.log")}
            for number in numbers:
                # One time for all keeps them in one segment.
                topic.send(number, key=f"hush{number}", timestamp=1000)
            with as_first_released() if name == "first release" else nullcontext():
                lake.refresh(topic.bronze())
        cases[name] = Case(lake, topic)
    broker.kill()
    for name in CUT:
        for path, size in sizes[name][1].items():
            os.truncate(path, size)
    broker.start()
    for _, topic in cases.values():
        until(lambda topic=topic: topic.end() is not None, "the leader")
    return cases


def ids(lake):
    return lake.table("bronze.raw").scan().sort("_delivery", "_row").collect()["id"].to_list()


@pytest.mark.parametrize(
    ("name", "count"), [("regrown", 4), ("first release", 4), ("just as long", 2), ("shorter", 1)]
)
def test_truncated_partition_is_a_gap_and_its_new_messages_load_once(cases, name, count):
    lake, topic = cases[name]
    new = [*range(12, 12 + count)]
    topic.send(*new)
    assert lake.plan(topic.bronze())["bronze.raw"].mode == "failed"
    with pytest.raises(
        lh.RefreshError, match=r"partition 0 (was truncated|has gone back).*allow_g"
    ):
        lake.refresh(topic.bronze())
    assert lake.refresh(topic.bronze(allow_gaps=True))["bronze.raw"].checks["no_gaps"].failed == 1
    assert ids(lake) == [*map(str, [0, 1, 2, 3, *new])]
    assert lake.refresh(topic.bronze())["bronze.raw"].mode == "skip"
    lake.table("bronze.raw").restore(0)
    with pytest.raises(lh.RefreshError, match="no longer holds offsets 2 to 3"):
        lake.refresh(topic.bronze())
    lake.refresh(topic.bronze(allow_gaps=True))
    assert ids(lake) == [*map(str, [0, 1, *new])]


def test_leaders_epoch_shows_a_truncation_that_compaction_hid(cases):
    lake, topic = cases["compacted"]
    topic.send(0, 0, 0, key="filler")
    topic.compact_away(2, 3)
    with pytest.raises(lh.RefreshError, match="partition 0 was truncated"):
        lake.refresh(topic.bronze())
    lake.refresh(topic.bronze(allow_gaps=True))
    topic.send(1, key="more")
    assert lake.refresh(topic.bronze())["bronze.raw"].rows_added == 1


@pytest.mark.parametrize("name", WHOLE)
def test_new_leader_compaction_and_retention_are_no_truncation(cases, name):
    lake, topic = cases[name]
    topic.send(4, key="hush3")
    if name == "overwritten":
        topic.compact_away(3)
    if name == "expired":
        topic.drop_before(4)
    assert lake.refresh(topic.bronze())["bronze.raw"].warnings == ()
    assert ids(lake)[:5] == [*"01234"]
    state = files_under(Path(lake.table("bronze.raw").uri) / "_lakehouse")
    assert state
    assert not any(b"hush" in path.read_bytes() for path in state)
