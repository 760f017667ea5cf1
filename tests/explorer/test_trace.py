"""A key's history is what time travel shows, and says what it cannot know."""

import json
import random
from collections import Counter
from contextlib import nullcontext
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

import lakehouse_assets as lh
from lakehouse_assets.model.cells import page_texts
from tests.explorer import served as pipeline
from tests.explorer.pages import data_of, expired
from tests.explorer.served import changes_of, key_of, land, shop
from tests.tiny_limits import forced

VECTORS = {"delta.enableDeletionVectors": "true"}


def travelled(table, version, column, value):
    rows = table.scan(version=version).filter(pl.col(column) == value).collect()
    return Counter(rows.cast(pl.String).rows())


def replayed(history, version):
    rows = Counter()
    for at, before, after in changes_of(history):
        if at <= version:
            rows.subtract([tuple(before)] if before else [])
            rows.update([tuple(after)] if after else [])
    return rows


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(it, marks=pytest.mark.slow) for it in range(1, 8))]
)
def test_history_adds_up_to_what_time_travel_shows(lake, served, seed):
    rng = random.Random(seed)

    def some():
        ids = [rng.randrange(5) for _ in range(4)]
        return pl.DataFrame({"id": ids, "n": [rng.randrange(3) for _ in ids]})

    properties = {} if seed % 2 else VECTORS
    table = lake.create("t.t", some(), ["n"][: seed % 4 // 2], properties=properties)
    writes = [
        lambda: table.append(some()),
        lambda: table.delete(pl.col("id") == rng.randrange(5)),
        lambda: table.update(pl.col("n") == rng.randrange(3), set={"id": rng.randrange(5)}),
        lambda: table.update(pl.col("id") == rng.randrange(5), set={"n": rng.randrange(3)}),
        lambda: table.restore(rng.randrange(table.version + 1)),
        lambda: table.overwrite(some()),
        table.optimize,
    ]
    for write in rng.sample(writes * 2, 14):
        write()
    truth = {
        (at, it): travelled(table, at, "id", it)
        for at in range(table.version + 1)
        for it in range(5)
    }
    for value in range(5):
        history = served.history("t.t", id=value)
        assert history["unknown"] == []
        for version in range(table.version + 1):
            assert replayed(history, version) == truth[version, value]
    table.vacuum(retain=timedelta(0), force=True)
    for value in range(5):
        history = served.history("t.t", id=value)
        assert replayed(history, table.version) == truth[table.version, value]
        exact = {it["version"] for it in history["events"] if "operation" in it}
        for version in exact - {at for a, b in history["unknown"] for at in range(a, b + 1)}:
            own = history | {"events": [it for it in history["events"] if it["version"] == version]}
            change = Counter(truth[version, value])
            change.subtract(truth.get((version - 1, value), {}))
            assert replayed(own, version) == change


def test_keys_of_any_type_are_matched_exactly(lake, served):
    big = 2**63 - 1
    rows = pl.DataFrame(
        {
            "big": [big, big - 1],
            "amount": [Decimal("1234567890123456789.01"), Decimal("1234567890123456789.02")],
            "name": [" O'Neil", "null"],
            "day": [date(2026, 1, 22), None],
            "at": [datetime(2026, 1, 22, 10, 0, 0, it, UTC) for it in (1, 2)],
            "flag": [True, False],
            "raw": [b"\x00\xff", b""],
            "ratio": pl.Series([0.1, 0.2], dtype=pl.Float32),
        }
    )
    lake.create("t.t", rows)
    first = served.history("t.t", big=big)["now"][0]
    assert first[:2] == [str(big), "1234567890123456789.01"]
    for key in (
        *({name: text} for name, text in zip(rows.columns, first, strict=True)),
        {"at": "2026-01-22T12:00:00.000001+02:00"},
        {"day": "'2026-01-22'", "name": " O'Neil"},
    ):
        assert served.history("t.t", **key)["now"][0] == first, key
    for key in ({"name": "'null'"}, {"day": "null"}):
        assert served.history("t.t", **key)["now"][0][0] == str(big - 1)
    assert served.history("t.t", big=big, flag="false")["total"] == 0
    for key in ({"amount": "1234567890123456789.011"}, {"big": big + 1}, {"day": "2026-02-30"}):
        assert "cannot hold" in served.get("history", "t.t", key=key_of(key))["fault"]


@pytest.mark.slow
def test_history_follows_a_row_through_changes_of_schema(lake, served):
    table = lake.create("t.t", pl.DataFrame({"id": [1, 2], "list": [[0] * 30] * 2}))
    lake.sql("ALTER TABLE t.t SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')")
    lake.sql("ALTER TABLE t.t RENAME COLUMN id TO code; ALTER TABLE t.t ADD COLUMN note STRING")
    table.update(pl.col("code") == 1, set={"list": pl.lit([0] * 29 + [1])})
    lake.sql("CREATE OR REPLACE TABLE t.t AS SELECT '1' AS code, 'x' AS note")
    history = served.history("t.t", code=1)
    assert history["columns"] == ["code", "note", "list"]
    found = [(it["version"], it["pairs"][0]["differs"]) for it in history["events"]]
    assert found == [(0, []), (4, [2]), (5, [1, 2])]


def test_table_of_delta_rs_with_no_change_feed_is_traced(serve, tmp_path):
    write_deltalake(tmp_path / "t", pl.DataFrame({"id": [1, 2], "n": [0, 0]}))
    for key in (2, 1):
        DeltaTable(tmp_path / "t").update({"n": "7"}, predicate=f"id = {key}")
    history = serve(str(tmp_path / "t")).history("", id=1)
    assert changes_of(history) == [(0, None, ["1", "0"]), (2, ["1", "0"], ["1", "7"])]


def test_what_was_vacuumed_or_has_expired_is_said_to_be_unknown(lake, served):
    table = lake.create("t.t", pl.DataFrame({"id": [1], "n": [0]}))
    for n in (1, 2):
        table.update(pl.col("id") == 1, set={"n": n})
    table.vacuum(retain=timedelta(0), force=True)
    table.update(pl.col("id") == 1, set={"n": 3})
    history = served.history("t.t", id=1)
    assert history["unknown"] == [[0, 2]]
    assert [(it["since"], it["version"]) for it in history["events"]] == [(0, 2), (3, 3)]
    assert changes_of(history) == [(2, None, ["1", "2"]), (3, ["1", "2"], ["1", "3"])]
    expired(lake)
    history = served.history("shop.old", id=3)
    assert (history["oldest"], history["events"][0]["since"]) == (10, 0)


def moved(effects):
    return {
        it["table"]: (
            [(p["before"], p["after"]) for p in it["pairs"]],
            it["otherRows"],
            it["isAlone"],
        )
        for it in effects["moved"]["tables"]
    }


@pytest.fixture(params=[nullcontext, pytest.param(forced, marks=pytest.mark.slow)])
def any_size(request):
    with request.param():
        yield


def test_change_has_its_file_and_the_gold_rows_that_it_moved(lake, served, any_size):
    shop(lake)
    assert served.get("table", "silver.orders")["key"] == ["id"]
    assert changes_of(served.history("silver.orders", id=1)) == [
        (0, None, ["1", "north", "10"]),
        (1, ["1", "north", "10"], ["1", "north", "11"]),
        (2, ["1", "north", "11"], ["1", "south", "11"]),
        (3, ["1", "south", "11"], None),
    ]
    effects = [served.effects("silver.orders", version, id=1) for version in range(4)]
    rows = [row for it in effects for row in it["origin"]["sources"][0]["rows"]]
    assert [it["place"]["file"].rpartition("/")[2] for it in rows] == [f"{it}.csv" for it in "abcd"]
    assert [it["differs"] for it in rows] == [[], [], [], None]
    assert moved(effects[0])["gold.revenue"] == ([(None, ["north", "30"])], 1, False)
    assert moved(effects[1]) == {
        "gold.revenue": ([(["north", "30"], ["north", "31"])], 0, True),
        "gold.total": ([(["38"], ["41"])], 1, False),
    }
    north, south = (["north", "31"], ["north", "20"]), (["south", "5"], ["south", "17"])
    assert moved(effects[2])["gold.revenue"] == ([north, south], 1, False)
    assert moved(effects[3])["gold.total"] == ([(["42"], ["31"])], 0, True)
    assert list(moved(served.effects("bronze.raw", 1, id=1))) == [
        "silver.orders",
        "gold.revenue",
        "gold.total",
    ]
    sources = served.effects("gold.revenue", 1, region="east")["origin"]["sources"]
    assert sources[0]["rows"][0]["place"]["file"].endswith("b.csv")


@pytest.mark.slow
def test_unread_undone_rebuilt_and_vacuumed_effects_say_so(lake, served):
    def gold(version):
        return served.effects("silver.orders", version, id=1)["moved"]["tables"][0]

    for name, line in (("a.csv", "1,north,10"), ("b.csv", "1,north,11"), ("c.csv", "1,north,10")):
        land(lake, name, line, "2,south,1")
        lake.refresh(pipeline.revenue if name == "a.csv" else pipeline.orders)
    assert gold(1)["isUnread"]
    land(lake, "d.csv", "3,south,1")
    lake.refresh(pipeline.revenue, strategy="incremental")
    together = served.get("effects", "silver.orders", version="2,1,0", key=key_of({"id": 1}))
    moves = [it["moved"]["tables"][0] for it in together["each"]]
    assert [(it["read"], "isCancelled" in it) for it in moves] == [
        *[([1, 3], True)] * 2,
        ([0, 0], False),
    ]
    lake.table(pipeline.orders).update(pl.col("id") == 1, set={"amount": 99})
    lake.refresh(pipeline.revenue, strategy="rebuild")
    assert served.effects("silver.orders", 4, id=1)["origin"] == {"isRefresh": False}
    assert (gold(4)["pairs"][0]["after"], gold(4)["isAlone"]) == (["north", "99"], False)
    assert gold(4)["rebuilt"]
    lake.table(pipeline.revenue).vacuum(retain=timedelta(0), force=True)
    assert "vacuumed" in gold(1)["fault"]


def test_delete_beside_an_insert_in_its_group_did_not_move_gold_alone(lake, served):
    for number, lines in enumerate((["1,north,10", "2,north,1"], ["1,north,-1", "3,north,5"])):
        land(lake, f"{number}.csv", *lines)
        lake.refresh(pipeline.revenue, strategy="incremental")
    found = moved(served.effects("silver.orders", 1, id=1))
    assert found["gold.revenue"] == ([(["north", "11"], ["north", "6"])], 1, False)


@pytest.mark.slow
def test_column_of_the_same_name_is_not_taken_for_the_key(lake, served):
    regions = lake.create("crm.regions", pl.DataFrame({"region": ["north", "east"], "id": [4, 1]}))

    @lh.gold(pipeline.orders, lh.external("crm.regions"))
    def by_id(orders, regions):
        return orders.drop("id").join(regions, on="region").group_by("id").agg(pl.sum("amount"))

    @lh.gold(pipeline.orders)
    def ranked(orders):
        return orders.select("id", place=pl.col("amount").rank("dense"))

    for number, lines in enumerate((["1,north,10", "4,east,20"], ["1,north,30"])):
        land(lake, f"{number}.csv", *lines)
        lake.refresh(by_id, ranked, strategy="incremental")
    assert regions.version == 0
    found = moved(served.effects("silver.orders", 1, id=1))
    assert found["gold.by_id"] == ([(["4", "10"], ["4", "30"])], 0, True)
    assert found["gold.ranked"][0] == [(["1", "1"], ["1", "2"]), (["4", "2"], ["4", "1"])]


def test_erased_values_never_show_though_a_consumer_keeps_them_on_disk(lake, served, explore):
    land(lake, "a.csv", "1,atlantis,10", "2,north,20")
    other = lh.gold(lh.external("silver.orders"), name="other")(lambda rows: rows.select("id"))
    lake.refresh(pipeline.orders)
    lake.refresh(other)
    assert served.history("silver.orders", id=1)["now"][0][1] == "atlantis"
    with pytest.raises(lh.LakehouseError, match=r"gold\.other"):
        lake.erase(pipeline.orders, where=pl.col("id") == 1)
    assert "atlantis" in lake.table(pipeline.orders).scan(version=0).collect()["region"]
    explore("--out", "page.html")
    shown = [data_of("page.html")]
    for table in ("bronze.raw", "silver.orders"):
        assert served.history(table, id=1)["total"] == 0
        assert served.history(table, id=2)["rowsNow"] == 1
        shown += [served.get(part, table) for part in ("tile", "table", "upkeep")]
        for version in range(lake.table(table).version + 1):
            asked = {"version": version, "column": "region", "key": key_of({"id": 1})}
            parts = ("rows", "changes", "log", "files", "effects")
            shown += [served.get(part, table, **asked) for part in parts]
    assert "north" in json.dumps(shown)
    assert "atlantis" not in json.dumps(shown)


def test_table_is_hidden_while_its_erasure_is_unfinished(lake, served):
    lake.create("t.t", pl.DataFrame({"id": [1]}), properties={"lakehouse.erasing": "by id; 0"})
    for part in ("table", "rows", "log", "history"):
        assert "unfinished" in served.get(part, "t.t", version=0, key=key_of({"id": 1}))["fault"]


@pytest.mark.slow
def test_keys_of_other_engines_tables_are_traced_as_time_travel_shows(lake, serve, corpus):
    for folder in sorted((corpus / "delta").iterdir()):
        table, client = lake.table(folder / "table"), serve(str(folder / "table"))
        page = client.get("table")
        rows = client.get("rows", version=page["latest"])
        if not (rows["rows"] and page["searchable"]):
            continue
        name = page["searchable"][0]
        text = rows["rows"][0][rows["columns"].index(name)]
        history = client.history("", **{name: "null" if text is None else f'"{text}"'})
        for version in (it for first, last in page["readable"] for it in range(first, last + 1)):
            then = table.scan(version=version).collect()
            if name in then.columns and not history["unknown"]:
                found = sum(replayed(history, version).values())
                assert found == page_texts(then[name]).count(text), (folder.name, version)
        assert history["rowsNow"] > 0
