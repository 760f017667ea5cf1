"""However a source's history is delivered, silver is its last state, or the refresh stops.

LAKEHOUSE_TEST_ROUNDS=500 runs that many histories of each kind, from LAKEHOUSE_TEST_SEED on.
"""

import os
import random
import re
from collections import Counter

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.ingest.histories import source
from tests.ingest.histories.courier import Courier
from tests.tables import by_delta_rs

ROUNDS = int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "20"))
FIRST_SEED = int(os.environ.get("LAKEHOUSE_TEST_SEED", "0"))
KINDS = [source.snapshots, source.snapshot_folders, source.increments, source.log, source.events]
COLUMNS = ["id", "note", "n"]
WAY_OUT = re.compile(r"order=|schema|--reset|_position|REPLICA IDENTITY|Delete |Remove ")
# An exception that we did not foresee is passed on under its class's name.
UNFORESEEN = re.compile(r"\b[A-Z]\w+(Error|Exception): ")


def silver_of(rng, export):
    options, extra = dict(export.options), export.extra
    if is_history := rng.random() < 0.35:
        options.setdefault("sequence_by", ["_delivery", "_row"] if extra else "_delivery")
        extra += ("_delivery", "_row")
    mode = lh.Scd2 if is_history else lh.Upsert
    write = mode(["id"], exclude=[it for it in extra if it in ("op", "_op")], **options)
    raw = lh.bronze("raw", export.source)
    return lh.silver(raw, name="mirror", write=write)(lambda rows: rows.select(*COLUMNS, *extra))


def refusal(lake, table):
    try:
        lake.refresh(table)
    except lh.RefreshError as error:
        return str(error)
    return None


def outcome(kind, seed, folder):
    rng = random.Random(f"{kind.__name__} {seed}")
    batches = source.history(rng, truncates=kind is source.events)
    export = kind(rng, batches)
    table, courier = silver_of(rng, export), Courier(rng, folder / "landing")
    lake = lh.Lakehouse(folder / "lake", courier.folder)
    messages = []

    def refresh():
        messages.append(refusal(lake, table))
        courier.story.append(f"refresh: {messages[-1]}")

    for is_due in courier.deliver(export.files):
        if is_due:
            refresh()
    refresh()

    story = "\n".join([f"{kind.__name__}, seed {seed}: {vars(table.write)}", *courier.story])
    assert not any(UNFORESEEN.search(it) for it in messages if it), story
    if messages[-1]:
        assert WAY_OUT.search(messages[-1]), story
        return "stopped"
    rows = by_delta_rs(lake.table(table))
    rows = rows.filter(pl.col("valid_to").is_null()) if "valid_to" in rows else rows
    last_state = [row for _, row in sorted(batches[-1][1].items())]
    assert rows.select(COLUMNS).sort("id").to_dicts() == last_state, story
    return "equal"


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_silver_is_the_sources_last_state_or_the_refresh_stops(kind, tmp_path):
    seeds = range(FIRST_SEED, FIRST_SEED + ROUNDS)

    outcomes = Counter(outcome(kind, seed, tmp_path / str(seed)) for seed in seeds)

    print(kind.__name__, dict(outcomes))
    # Stopping is safe, but a product that always stopped must not pass.
    assert outcomes["equal"] >= ROUNDS * 0.4
