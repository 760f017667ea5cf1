import json
import re
import traceback
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qs, quote, urlsplit

import dagster as dg
import polars as pl
import pyarrow as pa
import pytest

import lakehouse_assets as lh
from lakehouse_assets.storage import clock
from tests.assets.deployment import SENSORS, deploy
from tests.tables import files_under, land

PAGE = Path(__file__).parents[3] / "docs" / "guides" / "extract.md"


def extract(function, **options):
    return lh.bronze("raw", lh.Extract(function, **{"schema": {"id": pl.Int64}} | options))


def logged(raw):
    return lh.silver(raw, name="log", write=lh.Append())(lambda it: it.select("id"))


def ids(lake, table="bronze.raw"):
    return lake.table(table).scan().collect()["id"].sort().to_list()


def up_to(last, cursor):
    for number in range((cursor or 0) + 1, last + 1):
        yield [{"id": number}], number


def test_dicts_are_read_as_a_json_file_is(lake, tmp_path):
    rows = [
        {"id": 1, "Unit Price": 1.1, "at": "2026-03-01T12:00:00+01:00", "tags": [{"a": None}]},
        {"ID": "x", "unit_price": 10**30, "_row": True, "tags": [], "more": "é"},
        {},
    ]
    schema = {"id": pl.Int64, "unit_price": pl.Decimal(9, 2), "at": pl.Datetime("us", "UTC")}
    land(tmp_path, "1.json", json.dumps(rows))
    both = extract(lambda _: [(rows, 1)], schema=schema), lh.Files("*.json", schema=schema)
    lake.refresh(both[0], lh.bronze("files", both[1]))
    ours, theirs = (
        lake.table(it).scan().drop("_file", "_ingested_at", strict=False).collect()
        for it in ("bronze.raw", "bronze.files")
    )
    assert (ours.schema, ours.rows()) == (theirs.schema, theirs.rows())
    assert json.loads(ours["_rescued"][1]) == {"id": "x", "unit_price": str(10**30)}


def test_frames_and_python_values_keep_their_values(lake):
    at, price = datetime(2026, 3, 1, tzinfo=UTC), Decimal("0.10")
    row = {"id": 1, "at": at, "price": price}
    pages = [[row], pl.DataFrame([row]), pl.LazyFrame([row]), pa.Table.from_pylist([row])]
    schema = {"id": pl.Int64, "at": pl.Datetime("us", "UTC"), "price": pl.Decimal(9, 2)}
    lake.refresh(extract(lambda _: zip(pages, count()), schema=schema))
    found = lake.table("bronze.raw").scan().select(*row, "_rescued").collect()
    assert found.rows() == [(1, at, price, None)] * 4


def test_a_failure_keeps_the_yields_that_a_cursor_covers_and_an_edit_resets_nothing(lake):
    def failing(cursor):
        yield [{"id": 1}], cursor
        yield [{"id": 2}], 2
        yield [{"id": 3}], 2
        raise OSError("reset by peer")

    with pytest.raises(lh.RefreshError, match=r"raw: its function failed at .*py:\d+: OSError"):
        lake.refresh(extract(failing))
    assert ids(lake) == [1, 2]
    raw = extract(partial(up_to, 4))
    lake.refresh(raw)
    assert ids(lake) == [1, 2, 3, 4]
    version = lake.table(raw).version
    assert (lake.refresh(raw)["bronze.raw"].mode, lake.table(raw).version) == ("skip", version)


@pytest.mark.parametrize(
    ("page", "said"),
    [
        (([{"id": 9}], datetime(2026, 3, 1)), "cursor with a datetime"),
        (([{"id": 9}], {1: 2}), "a key that is not text"),
        (([{"id": 9}], [float("nan")]), "not finite"),
        ([{"id": 9}, {"id": 8}], "not a pair"),
        (({"id": 9}, 2), "a dict as rows"),
        (([{"id": 9}, 8], 2), "row 2 of a yield is a int"),
        (([{"id": 9, "x": {1}}], 2), 'a set in "x"'),
    ],
)
def test_a_wrong_yield_is_explained_and_loads_nothing(lake, page, said):
    with pytest.raises(lh.RefreshError, match=said):
        lake.refresh(extract(lambda _: [([{"id": 1}], 1), page]))
    assert ids(lake) == [1]


def test_a_cursor_is_stored_as_it_was_when_it_was_yielded(lake):
    given = []

    def mutating(cursor):
        given.append(json.dumps(cursor))
        cursor = cursor or {"seen": []}
        cursor["seen"].append(len(given))
        yield [{"id": len(given)}], cursor
        cursor["seen"].append("later")

    for _ in range(3):
        lake.refresh(extract(mutating))
    assert given == ["null", '{"seen": [1]}', '{"seen": [1, 2]}']


def test_empty_pages_move_the_cursor_even_before_the_first_row(lake):
    pages = {None: [], 1: [{"id": 1, "v": "a"}], 2: [], 3: [{"id": 3}]}
    raw = extract(lambda at: [(pages[at], (at or 0) + 1)], schema=None)
    log = lh.silver(raw, name="log", write=lh.Append())(lambda it: it.select("id", "v"))
    assert lake.refresh(log)["silver.log"].reason == "Waiting for bronze.raw."
    for _ in range(3):
        lake.refresh(log)
    assert ids(lake, log) == ["1", "3"]
    assert lake.table(raw).scan().collect()["_delivery"].sort().to_list() == [1, 2]


def test_an_endless_function_is_closed_and_goes_on_in_the_next_refresh(lake):
    closed = []

    def endless(cursor):
        try:
            yield from up_to(10**9, cursor)
        finally:
            closed.append(cursor)

    def idle(cursor):
        while True:
            yield [], cursor

    for function in (endless, idle, endless):
        [warning] = lake.refresh(extract(function, max_seconds=1e-9))["bronze.raw"].warnings
        assert "max_seconds" in warning
    assert (ids(lake), closed) == ([1, 2], [None, 1])


def test_a_cursor_that_goes_back_to_none_is_warned_of(lake):
    report = lake.refresh(extract(lambda _: [([{"id": 1}], "a"), ([{"id": 2}], None)]))
    assert "starts from the beginning" in report["bronze.raw"].warnings[0]


def test_after_a_restore_silver_takes_no_row_twice_and_misses_none(lake):
    lake.refresh(logged(raw := extract(partial(up_to, 3))))
    lake.table(raw).restore(0)
    with pytest.raises(lh.RefreshError, match=r"took out delivery 2.*replay=False"):
        lake.refresh(extract(lambda _: [([{"id": 2}, {"id": 9}], 2)]))
    lake.refresh(logged(extract(partial(up_to, 4))))
    assert ids(lake) == ids(lake, "silver.log") == [1, 2, 3, 4]


@pytest.mark.slow
def test_plans_and_sensors_do_not_call_it_and_a_run_is_asked_for_once_a_round(
    lake, tmp_path, monkeypatch
):
    queue, now = [1, 2], clock.now_ms

    def popping(cursor):
        yield [{"id": queue.pop(0)}], cursor

    log = logged(extract(popping, every_seconds=10**8))
    deployment = deploy(tmp_path, log)
    assert lake.plan(log)["bronze.raw"].mode == "incremental"
    assert (deployment.tick(SENSORS[0]), queue) == ({"bronze.raw", "silver.log"}, [1, 2])
    assert deployment.launch().success
    assert (deployment.settle(), deployment.tick(SENSORS[0])) == ([], set())
    assert deployment.skip_reason == "Nothing new."
    monkeypatch.setattr(clock, "now_ms", lambda: now() + 10**11)
    assert len(deployment.settle()) == 1
    assert ids(lake, log) == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("is_lookup", [False, True])
def test_it_has_runs_of_its_own_so_that_a_hang_holds_up_no_other_table(lake, tmp_path, is_lookup):
    land(tmp_path, "1.csv", "id\n1\n")
    raw = extract(partial(up_to, 1), every_seconds=10**8)
    files, other = (lh.bronze(it, lh.Files("*.csv")) for it in ("files", "other"))
    both = lh.silver(files, raw, name="both", write=lh.Append() if is_lookup else None)(
        lambda rows, ids: rows.select(pl.col("id").cast(pl.Int64)).join(ids.select("id"), "id")
    )
    deployment = deploy(tmp_path, logged(raw), both, other)
    with dg.build_sensor_context(
        instance=deployment.instance,
        definitions=deployment.defs,
        resources=deployment.defs.resources,
    ) as context:
        runs = deployment.defs.resolve_sensor_def(SENSORS[0]).evaluate_tick(context).run_requests
    linked = {"files", "both"}
    assert [{key.path[1] for key in it.asset_selection} for it in runs] == (
        [{"other"}, {"raw", "log", *linked}] if is_lookup else [{"other", *linked}, {"raw", "log"}]
    )
    for deployment.request in runs:
        assert deployment.launch().success
    if deployment.tick(SENSORS[1]):
        assert deployment.launch().success
    assert ids(lake, both) == [1]


@pytest.mark.slow
def test_a_token_in_the_cursor_is_in_the_state_alone(lake, tmp_path, capfd):
    token = "c2VjcmV0/+token="

    def failing(key, cursor):
        yield [{"id": 1}], {"next": token}
        raise ValueError(f"401 for /items?next={quote(token, safe='')} with {token}")

    raw = extract(partial(failing, token))
    deployment = deploy(tmp_path, raw)
    result = deployment.run()
    with pytest.raises(lh.RefreshError, match="401 for") as caught:
        lake.refresh(raw)
    seen = [raw, deployment.instance.all_logs(result.run_id), capfd.readouterr(), lake.plan(raw)]
    seen += [traceback.format_exception(caught.value), lake.table(raw).history()]
    assert token[:8] not in repr(seen)
    holders = [it for it in files_under(tmp_path) if token[:8].encode() in it.read_bytes()]
    assert all("_lakehouse" in it.parts for it in holders)


def test_credentials_in_a_url_of_its_error_are_masked(lake):
    url = "https://me:{0}@127.0.0.1/x?api_key={0}&page=2&access_token={0}&clientSecret={0}"

    def failing(cursor):
        raise OSError(url.format("hunter2"))

    with pytest.raises(lh.RefreshError, match=re.escape(url.format("***"))):
        lake.refresh(extract(failing))


@pytest.mark.parametrize("function", [None, lambda: [1], up_to(1, None)])
def test_what_takes_no_cursor_is_refused(function):
    with pytest.raises(lh.LakehouseError, match="function of one argument"):
        lh.Extract(function)


@pytest.mark.server
def test_the_examples_of_the_docs_run_as_printed(lake, tmp_path, monkeypatch):
    items = [{"id": it, "title": f"t{it}"} for it in range(1, 6)]

    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            rest = [it for it in items if it["id"] > int(parse_qs(url.query)["after"][0])]
            after = f"{address}{url.path}?after={rest[1]['id']}" if rest[2:] else None
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"data": rest[:2], "next": after}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Api) as server:
        address, names = f"http://127.0.0.1:{server.server_port}", {}
        settings = {"TRACKER_URL": address, "RUNTIME__DLTHUB_TELEMETRY": "false", "no_proxy": "*"}
        for name, value in (settings | {"DLT_DATA_DIR": str(tmp_path / "dlt")}).items():
            monkeypatch.setenv(name, value)
        pytest.importorskip("dlt")
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
                exec(code, names)
            tables = names["raw_tickets"], names["raw_comments"]
            for more in ([], [{"id": 6, "title": "t6"}], []):
                items += more
                reports = lake.refresh(*tables)
                assert [ids(lake, it) for it in tables] == [[it["id"] for it in items]] * 2
        finally:
            server.shutdown()
    assert {it.mode for it in reports.values()} == {"skip"}
