import random
import shutil
import threading
import traceback
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest

import lakehouse_assets as lh
from tests import tiny_limits
from tests.erasure.searching import traces
from tests.refresh.sinks.conftest import Keyed, Target
from tests.tables import expire_log, files_under, land

SOURCE = lh.external("source.t")
RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64}))
FEED = {"delta.enableChangeDataFeed": "true"}


@lh.silver(RAW, write=lh.Upsert(["id"], delete_when=pl.col("value") == "gone"))
def latest(raw):
    return raw.select("id", "value")


def frame(*ids, value="a"):
    return pl.DataFrame({"id": ids, "value": [value] * len(ids)})


def fails(lake, sink, match="the target is down"):
    with pytest.raises(lh.RefreshError, match=match) as raised:
        lake.refresh(sink)
    return raised.value


def test_a_sink_gets_net_changes_with_removals_first(lake, tmp_path, target):
    sink = target.sink(latest, batch_size=3)
    land(tmp_path, "1.csv", "id,value\n1,a\n2,a\n3,a\n4,a\n")
    assert lake.plan(sink)["sink.out"].mode == "rebuild"
    assert lake.refresh(sink)["sink.out"].rows_added == 4
    for number, rows in enumerate(["1,b\n2,gone\n5,a\n", "1,c\n5,gone\n6,a\n"], 2):
        land(tmp_path, f"{number}.csv", f"id,value\n{rows}")
        lake.refresh(latest)
    assert lake.plan(sink)["sink.out"].mode == "incremental"
    lake.refresh(sink)
    assert {k: it.height for k, it in target.batches.items()} == {1: 3, 2: 1, 3: 3, 4: 1}
    assert pl.concat([target.batches[3], target.batches[4]]).rows() == [
        (1, "a", "update_preimage"),
        (2, "a", "delete"),
        (1, "c", "update_postimage"),
        (6, "a", "insert"),
    ]
    before = files_under(tmp_path)
    edited = lh.sink(latest, name="out")(lambda changes, batch_id: 1 / 0)
    assert lake.refresh(edited)["sink.out"].mode == "skip"
    assert files_under(tmp_path) == before
    assert list(lake.verify(sink)) == ["silver.latest"]
    assert not lake.maintain(sink)["sink.out"].failed


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_failed_batch_comes_again_whatever_happens_meanwhile(lake, target, when):
    table, sink = lake.create("source.t", frame(1, 2, 2), properties=FEED), target.sink(SOURCE)
    target.fails = when
    fails(lake, sink, r"sink\.out: its function failed at .*conftest\.py:\d+ on batch 1")
    table.update(pl.col("id") == 2, set={"value": pl.lit("b")})
    table.optimize()
    assert lake.maintain(sink, retain=timedelta(0), force=True)
    table.vacuum(retain=timedelta(0), force=True)
    target.fails = None
    assert "compared" not in lake.refresh(target.sink(SOURCE, batch_size=1))["sink.out"].reason
    assert [it.height for it in target.batches.values()] == [3, 1, 1, 1, 1]
    assert target.equals(table)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_the_target_equals_the_table_through_any_history(lake, tmp_path, target, seed):
    chance, sink = random.Random(seed), target.sink(SOURCE, batch_size=7)

    def rows():
        return frame(*chance.choices(range(9), k=chance.randint(1, 9)), value=chance.choice("ab"))

    def recreate():
        shutil.rmtree(tmp_path / "lake/source", ignore_errors=True)
        shapes = [rows(), rows().with_columns(extra=1), rows().with_columns(value=1.5)]
        lake.create("source.t", chance.choice(shapes), properties=FEED if seed % 2 else None)

    def append(table):
        table.append(rows().cast({"value": table.scan().collect_schema()["value"]}, strict=False))

    acts = [
        *[append, lambda it: it.delete(pl.col("id") == chance.randrange(9))] * 3,
        lambda it: it.update(pl.col("id") < 4, set={"id": pl.col("id") + 1}),
        lambda it: it.restore(version=it.version - (len(it.history()) > 1)),
        lambda it: (append(it), expire_log(it)),
        lambda _: recreate(),
    ]
    recreate()
    with tiny_limits.forced():
        for _ in range(25):
            chance.choice(acts)(lake.table("source.t"))
            target.fails = chance.choice([None, None, "before", "after"])
            try:
                lake.refresh(sink)
            except lh.RefreshError as error:
                assert "the target is down" in str(error)  # noqa: PT017
            else:
                assert target.equals(lake.table("source.t"))


@pytest.mark.slow
def test_its_copy_stays_small_and_exact_for_every_type(lake, tmp_path, target, monkeypatch):
    monkeypatch.setattr("lakehouse_assets.refresh.sinks.pinning._SPARE_ROWS", 30)
    odd = {
        "float": [float("nan"), -0.0],
        "list": [[1, None], None],
        "struct": [{"a": 1}, None],
        "bytes": [b"\x00", b""],
        "decimal": [Decimal("1.10"), None],
        "time": [datetime(9999, 1, 1, tzinfo=UTC), None],
        "map": pl.Series([{"a": 1}, None], dtype=pl.Map(pl.String, pl.Int64)),
    }
    rows, sink = frame(0, 1).with_columns(pl.DataFrame(odd)), target.sink(SOURCE)
    table = lake.create("source.t", rows)
    for _ in range(22):
        table.update(pl.col("id") > 0, set={"id": pl.col("id") + 1})
        lake.refresh(sink)
    lake.maintain(sink, retain=timedelta(0), force=True)
    assert len(files_under(tmp_path / "lake/sink/out/_lakehouse/parts")) < 10
    rows = table.scan().collect()
    shutil.rmtree(tmp_path / "lake/source")
    table = lake.create("source.t", rows.filter(pl.col("id") > 0))
    lake.refresh(sink)
    assert target.last.drop("_change_type").equals(rows.filter(id=0))
    assert target.equals(table)


def test_a_sink_never_fires_on_a_branch(lake, tmp_path, target):
    land(tmp_path, "1.csv", "id,value\n1,a\n")
    lake.refresh(sink := target.sink(latest))
    land(tmp_path, "2.csv", "id,value\n1,b\n")
    branch, new = lake.branch("trial"), target.sink(latest, name="new")
    for act in (branch.plan, branch.refresh):
        reports = act(sink, new)
        assert {reports[it.name].reason for it in (sink, new)} == {
            "A sink never fires on a branch."
        }
    assert list(target.batches) == [1]


def test_new_columns_are_added_and_other_changes_send_every_row_again(lake, target):
    lake.create("source.t", frame(1, 2))

    def refresh(**columns):
        view = lh.gold(SOURCE, name="v")(lambda it: it.select(**columns))
        lake.refresh(target.sink(view))
        assert target.equals(lake.table(view))
        return target.last

    refresh(id="id")
    assert refresh(id="id", one=pl.when(id=1).then(1)).rows() == [
        (1, None, "delete"),
        (1, 1, "insert"),
    ]
    assert refresh(key="id").columns == ["key", "_change_type"]
    assert target.batches[3].columns == ["id", "one", "key", "_change_type"]


def test_a_reset_sends_every_row_again_under_new_ids(lake, target):
    table, sink = lake.create("source.t", frame(1)), target.sink(SOURCE)
    lake.refresh(sink)
    table.append(frame(2))
    target.fails = "after"
    fails(lake, sink)
    table.delete(pl.col("id") == 2)
    target.fails = None
    lake.refresh(sink, reset=sink, force=True)
    assert [target.batches[it].rows() for it in (3, 4)] == [
        [(2, "a", "delete")],
        [(1, "a", "insert")],
    ]
    lake.table(sink).restore(version=1)
    fails(lake, sink, "was restored")
    lake.refresh(sink, reset=sink, force=True)
    assert max(target.batches) == 5


@pytest.mark.slow
def test_a_dropped_sink_asks_for_an_empty_target_and_reuses_no_id(lake, target):
    table, sink = lake.create("source.t", frame(1)), target.sink(SOURCE)
    lake.refresh(sink)
    lake.sql("DROP TABLE sink.out")
    table.append(frame(2))
    fails(lake, sink, "or dropped.*Empty its target")
    target.rows.clear()
    lake.refresh(sink, reset=sink, force=True)
    assert target.equals(table)
    assert lake.refresh(sink)["sink.out"].mode == "skip"


@pytest.mark.slow
@pytest.mark.parametrize("then", ["reset", "erase", "force"])
def test_no_old_row_stays_of_an_update_that_was_half_sent(lake, tmp_path, then):
    target = Keyed()
    sink = lh.sink(latest, name="out", batch_size=2)(target.take)
    land(tmp_path, "1.csv", "id,value\n1,a\n2,a\n3,a\n")
    lake.refresh(sink)
    land(tmp_path, "2.csv", "id,value\n1,b\n2,b\n3,secret\n")
    target.fails_at = 4  # The old row of 3, whose new one is in the next batch.
    fails(lake, sink)
    where = pl.col("value") == "secret"
    if then == "force":
        warnings = lake.erase(sink, where=where, force=True).warnings
        assert any("Empty its target" in it for it in warnings)
        target.rows.clear()
    target.fails_at = None
    if then == "erase":
        lake.erase(sink, where=where)
    land(tmp_path, "3.csv", "id,value\n3,gone\n")
    lake.refresh(sink, reset=sink if then == "reset" else ())
    assert target.rows == {1: "b", 2: "b"}


@pytest.mark.slow
@pytest.mark.parametrize("is_on_bronze", [True, False])
def test_a_retraction_arrives_as_changes(lake, tmp_path, target, is_on_bronze):
    sink = target.sink(table := RAW if is_on_bronze else latest)
    for number, text in enumerate(
        ["id,value\n1,a\n2,a\n", "id,value,more\n1,b,x\n2,gone,x\n3,b,x\n"]
    ):
        land(tmp_path, f"{number}.csv", text)
        lake.refresh(sink)
    lake.retract(sink, files=["1.csv"])
    assert target.equals(lake.table(table))
    assert target.rows.total() == 2


@pytest.mark.slow
def test_two_at_once_send_each_batch_once_and_in_order(lake, target):
    table, calls = lake.create("source.t", frame(*range(9))), []

    @lh.sink(SOURCE, batch_size=2)
    def out(changes, batch_id):
        calls.append(batch_id)
        target.take(changes, batch_id)

    for number in range(3):
        table.append(frame(number, number, number))
        threads = [threading.Thread(target=lake.refresh, args=[out]) for _ in range(2)]
        [it.start() for it in threads]
        [it.join() for it in threads]
        assert target.equals(table)
    assert calls == list(range(1, len(calls) + 1))


def test_a_sink_that_hangs_or_fails_holds_up_only_itself(lake, tmp_path, target, monkeypatch):
    monkeypatch.setattr("lakehouse_assets.refresh.sinks.together._SECONDS_ALONE", 0.05)
    lake.create("source.t", frame(1))
    land(tmp_path, "1.csv", "id,value\n1,a\n")
    done = threading.Event()

    @lh.sink(SOURCE)
    def hangs(changes, batch_id):
        raise TimeoutError(f"others were done: {done.wait(60)}")

    other = lh.sink(latest, name="other")(lambda changes, batch_id: done.set())
    error = fails(lake, [hangs, other], "others were done: True")
    assert error.reports["sink.other"].rows_added == 1


def test_secrets_reach_no_error_and_no_file(lake, tmp_path, monkeypatch):
    lake.create("source.t", frame(1))
    monkeypatch.setenv("APP_DATABASE", "postgresql://app:from%40environ@db/shop")
    url, settings = "postgresql://app:in-the-url@db/shop", {"api_key": "in-a-setting"}

    @lh.sink(SOURCE)
    def out(changes, batch_id):
        said = f"{url} refused {url[17:27]}, {settings['api_key']} and from\x40environ"
        raise RuntimeError(said) from OSError(url)

    error = fails(lake, out, "RuntimeError")
    shown = "".join(traceback.format_exception(error)) + repr(error.reports)
    for secret in ("in-the-url", "in-a-setting", "from@environ"):
        assert secret not in shown
        assert not traces(tmp_path, secret)


def test_a_wrong_declaration_says_what_to_do(lake):
    async def later(changes, batch_id): ...

    sink = Target().sink(SOURCE)
    for declare, message in [
        (lambda: lh.sink(lh.changes(SOURCE)), "takes one dataset"),
        (lambda: lh.sink(SOURCE, name="s")(lambda changes: None), r"\(changes, batch_id\)"),
        (lambda: lh.sink(SOURCE, batch_size=0)(later), "batch_size is 0"),
        (lambda: lh.sink(SOURCE, write=lh.Append())(later), 'no option "write"'),
        (lambda: lh.sink(SOURCE)(later), r"asyncio\.run"),
        (lambda: lh.gold(sink, name="g")(lambda it: it), r"sink\.out is a sink"),
    ]:
        with pytest.raises(lh.LakehouseError, match=message):
            declare()
    lake.create("source.t", frame(1))
    fails(lake, lh.sink(SOURCE, name="s")(lambda *_: (it for it in ())), "returned a generator")
