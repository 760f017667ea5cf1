import random
import shutil
from datetime import timedelta

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import bag, land, rows_of

TYPES = {"id": pl.Int64, "seq": pl.Int64, "value": pl.String}
WEB = lh.bronze("web", lh.Files("web/*.csv", schema=TYPES))
SHOP = lh.bronze("shop", lh.Files("shop/*.csv", schema=TYPES))
PHONE = lh.external("source.phone")
GONE = pl.col("value") == "gone"


def frame(*rows):
    return pl.DataFrame(rows, TYPES, orient="row")


@pytest.fixture
def deliver(tmp_path):
    def deliver(feed, *rows):
        number = len(list(tmp_path.glob(f"landing/{feed}/*")))
        land(tmp_path, f"{feed}/{number:03}.csv", frame(*rows).write_csv())

    return deliver


def merged(first, *others, write=lh.Append(), **options):  # noqa: B008
    def function(*feeds):
        return pl.concat(it.select(*TYPES) for it in feeds)

    return lh.silver(first, *map(lh.stream, others), name="t", write=write, **options)(function)


def is_verified(lake, table):
    return "equal a replay" in lake.verify(table)[table.name]


def history(events):
    spans = []
    for key in {it[0] for it in events}:
        is_open = False
        for seq, value in sorted({it[1]: it[2] for it in events if it[0] == key}.items()):
            if is_open and spans[-1][2] == value:
                spans[-1][1] = seq
                continue
            if is_open:
                spans[-1][4] = seq
            if is_open := value != "gone":
                spans.append([key, seq, value, seq, None])
    return spans


def latest(events, order):
    last = {it[0]: it for it in sorted(events, key=order)}
    return [it for it in last.values() if it[2] != "gone"]


MODES = {
    "append": (lh.Append(), list),
    "upsert": (
        lh.Upsert(["id"], sequence_by="seq", delete_when=GONE),
        lambda events: latest(events, lambda it: it[1]),
    ),
    "by arrival": (lh.Upsert(["id"], delete_when=GONE), lambda it: latest(it, lambda _: 0)),
    "history": (lh.Scd2(["id"], sequence_by="seq", delete_when=GONE), history),
}


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_rows_arrive_by_refresh_and_then_by_feed(lake, deliver, mode):
    (write, expected), chance, events = MODES[mode], random.Random(mode), []
    table, phone = merged(WEB, SHOP, PHONE, write=write), lake.create("source.phone", TYPES)
    for step in range(8):
        before = lake.table(table).version if step else -1
        for feed in ("web", "shop", "phone"):
            if chance.random() < 0.4 and feed != ("web", "shop")[step % 2]:
                continue
            values = ["gone", f"{feed}{step}", "same"]
            rows = [
                (chance.randrange(4), chance.randrange(3), chance.choice(values)) for _ in "abc"
            ]
            phone.append(frame(*rows)) if feed == "phone" else deliver(feed, *rows)
            events += rows
        lake.refresh(table)
        assert bag(rows_of(lake, table)) == bag(expected(events))
        assert lake.table(table).version == before + 1
    assert is_verified(lake, table)
    assert lake.refresh(table)["silver.t"].mode == "skip"
    lake.table(table).delete(pl.col("id") == rows_of(lake, table)[0][0])
    with pytest.raises(lh.VerifyError):
        lake.verify(table)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda a, b: a.join(b, "id"), "it joins bronze.web and bronze.shop"),
        (lambda a, b: a.join(b, "id", "anti", nulls_equal=True), "it joins"),
        (lambda a, b: pl.concat([a, b]).unique("id"), "looks at several rows"),
        (lambda a, b: a.filter(pl.col("id").is_in(b.collect()["id"].implode())), "collects"),
        (lambda a, b: a, "does not use bronze.shop"),
    ],
)
def test_a_function_that_depends_on_the_batches_is_refused(lake, deliver, function, cause):
    deliver("web", (1, 1, "a"))
    deliver("shop", (1, 1, "b"))
    table = lh.silver(WEB, lh.stream(SHOP), name="t", write=lh.Append())(function)
    with pytest.raises(lh.RefreshError, match=cause):
        lake.refresh(table)


def test_what_lh_stream_cannot_mean_is_refused_where_it_is_declared():
    with pytest.raises(lh.LakehouseError, match="A view follows all"):
        merged(WEB, SHOP, write=None)
    with pytest.raises(lh.LakehouseError, match="each feed would delete"):
        merged(WEB, SHOP, write=lh.Upsert(["id"], snapshot=True))
    with pytest.raises(lh.LakehouseError, match=r"bronze\.web as a feed twice"):
        merged(WEB, WEB)
    with pytest.raises(lh.LakehouseError, match="takes a dataset"):
        lh.stream("bronze.web")
    assert merged(lh.stream(WEB)).feeds == (WEB,)


def test_feeds_and_lookups_come_in_any_order_also_in_sql(lake, deliver):
    names = lake.create("source.names", pl.DataFrame({"id": [1, 2], "name": ["x", "y"]}))

    @lh.silver(WEB, lh.external("source.names"), lh.stream(SHOP), write=lh.Append())
    def t(web, names, shop):
        text = """SELECT id, name, 'web' AS via FROM web JOIN names USING (id)
            UNION ALL SELECT id, name, value FROM shop JOIN names USING (id)"""
        return lh.query(text, web=web, names=names, shop=shop)

    deliver("web", (1, 1, "a"))
    deliver("shop", (2, 1, "b"))
    lake.refresh(t)
    deliver("shop", (1, 1, "c"))
    assert lake.plan(t)["silver.t"].mode == "incremental"
    assert list(lake.refresh(t)["silver.t"].inputs) == ["bronze.web", "bronze.shop"]
    assert rows_of(lake, t) == [(1, "x", "c"), (1, "x", "web"), (2, "y", "b")]
    assert is_verified(lake, t)
    names.append(pl.DataFrame({"id": [3], "name": ["z"]}))
    assert lake.refresh(t)["silver.t"].mode == "skip"


@pytest.mark.parametrize("late", ["web", "shop"])
def test_a_feed_with_no_file_yet_holds_up_no_other(lake, deliver, late):
    table = merged(WEB, SHOP)
    deliver("shop" if late == "web" else "web", (1, 1, "a"))
    assert lake.plan(table)["silver.t"].mode == "rebuild"
    lake.refresh(table)
    assert is_verified(lake, table)
    deliver(late, (2, 1, "b"))
    assert not lake.refresh(table)["silver.t"].warnings
    assert rows_of(lake, table) == [(1, 1, "a"), (2, 1, "b")]
    assert is_verified(lake, table)


@pytest.mark.slow
def test_feeds_are_added_removed_and_reordered_and_no_row_comes_twice(lake, deliver):
    lake.create("source.phone", frame((9, 1, "p")))
    for number, feeds in enumerate([[WEB], [WEB, SHOP], [SHOP], [SHOP], [SHOP, WEB]]):
        deliver("web", (number, 1, "w"))
        deliver("shop", (number, 1, "s"))
        lake.refresh(merged(*feeds))
        lake.verify(merged(*feeds))
    assert rows_of(lake, "silver.t") == [(it, 1, via) for it in range(5) for via in "sw"]
    with pytest.raises(lh.RefreshError, match=r"read bronze\.web, and now reads source\.phone"):
        lake.refresh(merged(SHOP, PHONE))
    assert "no longer reads bronze.web" in lake.refresh(merged(SHOP))["silver.t"].reason
    lake.refresh(merged(SHOP), reset="silver.t")
    assert rows_of(lake, "silver.t") == [(it, 1, "s") for it in range(5)]


@pytest.mark.slow
def test_each_feed_is_guarded_as_a_first_input_is(lake, deliver, tmp_path):
    table, phone = merged(WEB, PHONE), lake.create("source.phone", frame((1, 1, "p"), (2, 1, "q")))
    deliver("web", (3, 1, "w"))
    lake.refresh(table)
    phone.append(frame((4, 1, "r")))
    phone.optimize()
    phone.vacuum(retain=timedelta(0), force=True)
    lake.refresh(table)
    assert len(rows_of(lake, table)) == 4
    lake.table(table).restore(version=0)
    lake.refresh(table)
    assert len(rows_of(lake, table)) == 4
    phone.delete(pl.col("id") == 1)
    with pytest.raises(lh.RefreshError, match=r"deleted from its input source\.phone"):
        lake.refresh(table)
    with pytest.raises(lh.RefreshError, match="would destroy rows"):
        lake.refresh(table, reset=table)
    shutil.rmtree(tmp_path / "lake/source/phone")
    lake.create("source.phone", frame((1, 1, "p"), (2, 1, "q"), (4, 1, "r")))
    with pytest.raises(lh.RefreshError, match=r"source\.phone was recreated"):
        lake.refresh(table)
    lake.refresh(table, reset=table)
    assert is_verified(lake, table)


@pytest.mark.slow
def test_a_later_feed_may_be_a_change_feed_and_may_gain_columns(lake, deliver, tmp_path):
    phone = lake.create(
        "source.phone", frame((1, 1, "p")), properties={"delta.enableChangeDataFeed": "true"}
    )

    @lh.silver(WEB, lh.stream(lh.changes(PHONE)), write=lh.Upsert(["id"], delete_when=GONE))
    def t(web, changes):
        value = pl.when(_change_type="delete").then(pl.lit("gone")).otherwise("value")
        both = [web, changes.with_columns(value=value)]
        return pl.concat(both, how="diagonal").drop(pl.selectors.starts_with("_"))

    deliver("web", (2, 1, "w"))
    lake.refresh(t)
    phone.delete(pl.col("id") == 1)
    land(tmp_path, "web/001.csv", "id,seq,value,note\n3,1,w,n\n")
    assert not lake.refresh(t)["silver.t"].warnings
    assert rows_of(lake, t) == [(2, 1, "w", None), (3, 1, "w", "n")]
    assert is_verified(lake, t)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_an_erasure_reaches_the_rows_of_every_feed(lake, deliver, tmp_path, mode):
    clean = lh.silver(SHOP, name="clean", write=lh.Append())(lambda it: it.select(*TYPES))
    table = merged(WEB, clean, write=MODES[mode][0])
    deliver("web", (1, 1, "secret"), (2, 1, "old"))
    deliver("shop", (3, 1, "secret"), (4, 1, "kept"), (2, 2, "secret"))
    lake.refresh(table)
    shutil.rmtree(tmp_path / "landing")
    lake.erase(table, where=pl.col("value") == "secret")
    left = rows_of(lake, table)
    assert {it[2] for it in left} == (
        {"kept", "old"} if mode in ("append", "history") else {"kept"}
    )
    lake.verify(table)
    lake.table(table).delete(pl.col("value") == "kept")
    with pytest.raises(lh.VerifyError):  # The erasure excuses nothing else.
        lake.verify(table)
    lake.refresh(table, reset=table)
    assert rows_of(lake, table) == left
