"""A refresh carries on from a state of format 1, writes format 2, and refuses a later format."""

import json
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import files_under, rows_of

NUMBERS = lh.external("source.numbers")
FORMAT_1_KEYS = {"operators": "state", "operators_for": "state_for", "plan_check": "reading"}


@lh.gold(NUMBERS)
def view(rows):
    return rows.group_by("id").agg(pl.col("value").sum())


@lh.silver(NUMBERS, write=lh.Upsert("id"))
def streaming(rows):
    return rows


def states(lake, dataset):
    paths = Path(lake.table(dataset).uri, "_lakehouse/state").iterdir()
    return {path: json.loads(path.read_text()) for path in paths}


@pytest.fixture(params=[view, streaming], ids=str)
def dataset(request, lake):
    lake.create(NUMBERS.name, pl.DataFrame({"id": [1], "value": [10]}))
    lake.refresh(request.param)
    lake.table(NUMBERS).append(pl.DataFrame({"id": [2], "value": [20]}))
    return request.param


def test_first_refresh_after_format_1_is_incremental_and_writes_format_2(lake, dataset):
    ((path, stored),) = states(lake, dataset).items()
    content = {FORMAT_1_KEYS.get(key, key): it for key, it in stored["content"].items()}
    content["kind"] = content["kind"].replace("streaming", "accumulating")
    path.write_text(json.dumps(stored | {"format": 1, "content": content}))

    report = lake.refresh(dataset, strategy="incremental")[dataset.name]

    assert (report.mode, report.rows_added) == ("incremental", 1)
    assert rows_of(lake, dataset) == [(1, 10), (2, 20)]
    formats = {it["version"]: it["format"] for it in states(lake, dataset).values()}
    assert formats == {0: 1, 1: 2}


@pytest.mark.parametrize("reset", [False, True])
def test_format_3_is_refused_and_nothing_is_written(lake, dataset, reset, tmp_path):
    ((path, stored),) = states(lake, dataset).items()
    path.write_text(json.dumps(stored | {"format": 3}))
    before = files_under(tmp_path)
    with pytest.raises(lh.RefreshError, match=r"format 3.*Upgrade"):
        lake.refresh(dataset, reset=[dataset] if reset else [])
    assert files_under(tmp_path) == before
