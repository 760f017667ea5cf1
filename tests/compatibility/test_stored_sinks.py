"""Stored sinks, feeds, extracts, polls, rules, retractions and branches go on where they stood."""

import pytest

import lakehouse_assets as lh
from tests.compatibility.sinks import TYPES, execute, pipeline
from tests.compatibility.test_stored import unpacked
from tests.tables import land, rows_of

ON_BRANCH = [(1, 1, 1), (2, 2, 1), (4, 4, 1), (100, 1, 3), (101, 5, 3), (200, 1, 2)]
STORED = [*ON_BRANCH, (201, 1, 2)]


@pytest.fixture
def calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = unpacked("format-2-sinks", tmp_path)["versions"]
    return [(batch_id, [*map(tuple, rows)]) for batch_id, rows in stored]


def test_nothing_is_loaded_twice_and_the_failed_batch_comes_again(calls, lake, tmp_path):
    def send(changes, batch_id):
        calls.append((batch_id, changes.select(*TYPES, "_change_type").rows()))

    failed = len(calls) - 1
    reports = lake.refresh(pipeline(2, send).orders)
    assert {it.mode for it in reports.values()} == {"skip"}
    assert sorted(rows_of(lake, "silver.orders")) == STORED

    execute(tmp_path, "INSERT INTO till VALUES (102, 5, 3)")  # It ties with the cursor.
    land(tmp_path, "3.csv", "id,seq,shop\n1,3,1\n")  # It would lose to the retracted row.
    tables = pipeline(3, send)
    report = lake.refresh(tables.sink)["silver.orders"]
    expected = sorted([(1, 3, 1), *STORED[1:], (102, 5, 3), (202, 1, 2)])
    assert (report.mode, sorted(rows_of(lake, tables.orders))) == ("incremental", expected)
    assert [len(rows_of(lake, it)) for it in tables.feeds] == [4, 3, 3]
    assert report.checks["unique_seq_shop"].failed == 5

    assert calls[failed] == calls.pop(failed + 1)
    assert [it for it, _ in calls] == sorted({it for it, _ in calls})
    target = set()
    for *row, kind in (row for _, rows in calls for row in rows):
        (target.add if kind in ("insert", "update_postimage") else target.remove)(tuple(row))
    assert sorted(target) == expected


def test_the_branch_goes_on_and_its_rule_still_knows_the_stored_rows(calls, lake, tmp_path):
    branch, tables = lake.branch("trial"), pipeline(1, lambda changes, batch_id: None)
    assert sorted(rows_of(branch, tables.orders)) == ON_BRANCH
    execute(tmp_path, "DELETE FROM shops WHERE id = 3")
    with pytest.raises(lh.RefreshError, match="shop_references_shops"):
        branch.refresh(tables.orders)
    assert rows_of(branch, tables.shops) == [(1,), (2,)]
    assert rows_of(lake, tables.shops) == [(1,), (2,), (3,)]
