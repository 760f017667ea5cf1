import signal
import socket
import time

import pytest

import lakehouse_assets as lh
from lakehouse_assets.ingest.kafka.topic import Topic
from lakehouse_assets.refresh.runner import Runner
from tests.assets.deployment import deploy
from tests.tables import rows_of

pytestmark = pytest.mark.server

LANDING, CHANGES = "lakehouse_landing", "lakehouse_changes"
# A tick that waited this long would never end.
PATIENT = {"socket.timeout.ms": 300_000}
FILES = lh.bronze("files", lh.Files("*.csv"))


@pytest.fixture
def mute():
    with socket.create_server(("127.0.0.1", 0)) as port:
        yield f"127.0.0.1:{port.getsockname()[1]}"


@pytest.fixture
def land(tmp_path, monkeypatch):
    monkeypatch.setattr("lakehouse_assets.schedules.pending.SECONDS_FOR_SERVERS", 0.5)
    (tmp_path / "landing").mkdir()
    return lambda number: (tmp_path / "landing" / f"{number}.csv").write_text(f"id\n{number}\n")


def fed(address, config, names="abc"):
    source = lh.Kafka("orders", bootstrap_servers=address, config=config)
    return [lh.bronze(name, source) for name in names]


def test_tick_asks_for_the_files_without_the_tables_whose_broker_is_mute(
    lake, tmp_path, mute, land
):
    deployment = deploy(tmp_path, fed(mute, PATIENT), FILES)
    for number in (1, 2):
        land(number)
        assert deployment.tick(LANDING) == {"bronze.files"}
        assert deployment.launch().success
    assert len(rows_of(lake, FILES)) == 2
    assert deployment.tick(LANDING) == {"bronze.a", "bronze.b", "bronze.c"}
    assert deployment.tick(LANDING) == set()
    assert "Waiting to retry after a failure: bronze.a" in deployment.skip_reason


def test_table_of_a_slow_broker_is_not_put_off_for_ever(tmp_path, mute, land, monkeypatch):
    deployment = deploy(tmp_path, fed(mute, PATIENT, "a"), FILES)
    land(1)
    assert deployment.tick(LANDING) == {"bronze.files"}
    monkeypatch.setattr("lakehouse_assets.schedules.tick.time", lambda: time.time() + 601)
    land(2)
    assert deployment.tick(LANDING) == {"bronze.files", "bronze.a"}


def test_sensor_for_changes_does_not_wait_for_a_broker_that_failed(lake, tmp_path, mute, land):
    copy = lh.silver(FILES, name="copy")(lambda rows: rows.select("id"))
    deployment = deploy(tmp_path, fed(mute, {"socket.timeout.ms": 1000}, "a"), copy)
    assert not deployment.run(["bronze.a"]).success
    deployment.load(deploy(tmp_path, fed(mute, PATIENT, "a"), copy).defs)
    land(1)
    lake.refresh(FILES)
    assert deployment.tick(CHANGES) == {"silver.copy"}


def test_refresh_and_plan_wait_for_mute_brokers_once_and_after_the_files(
    lake, mute, land, monkeypatch
):
    land(1)
    tables = [*fed(mute, {"socket.timeout.ms": 1000}), FILES]
    plans = lake.plan(tables)
    assert [it.mode for it in plans.values()] == ["failed"] * 3 + ["incremental"]
    refresh, tried = Runner.refresh_table, []
    monkeypatch.setattr(
        Runner,
        "refresh_table",
        lambda self, it, *rest, **options: tried.append(it) or refresh(self, it, *rest, **options),
    )
    with pytest.raises(lh.RefreshError, match=f"bronze.c: .*{mute} cannot be read"):
        lake.refresh(tables)
    assert [it.name for it in tried] == [FILES.name]
    assert len(rows_of(lake, FILES)) == 1


def test_broker_that_stalls_in_a_fetch_holds_up_only_its_table(lake, topic, land, monkeypatch):
    topic.send(1)
    land(1)
    process, holdings = topic.broker.process, Topic.holdings

    def then_stall(self):
        process.send_signal(signal.SIGCONT)
        held = holdings(self)
        process.send_signal(signal.SIGSTOP)
        return held

    raw = topic.bronze(config={"socket.timeout.ms": 1500})
    try:
        with monkeypatch.context() as patch:
            patch.setattr(Topic, "holdings", then_stall)
            with pytest.raises(lh.RefreshError, match=r"bronze\.raw: .*cannot be read"):
                lake.refresh(raw, FILES)
    finally:
        process.send_signal(signal.SIGCONT)
    assert len(rows_of(lake, FILES)) == 1
    assert lake.refresh(raw, FILES)["bronze.raw"].rows == 1
