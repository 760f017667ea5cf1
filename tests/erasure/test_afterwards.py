"""Erasure where the input no longer explains a table, and what late events and verify find then."""

import json
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.erasure.searching import traces
from tests.tables import bag, by_delta_rs, files_under, land

slow = pytest.mark.slow
GONE = "zz-gone@example.com"
ID, THEIRS = pl.col("id"), pl.col("email") == GONE
RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "seq": pl.Int64}))
BY_KEY = {"sequence_by": "seq", "delete_when": pl.col("email").is_null()}
WRITES = {
    "append": lh.Append(),
    "upsert": lh.Upsert("id", **BY_KEY),
    "marks": lh.Upsert("id", **BY_KEY, exclude=["seq"]),
    "history": lh.Scd2("id", **BY_KEY),
}


def table(write, source=RAW, function=lambda rows: rows.select("id", "seq", "email"), name="t"):
    return lh.silver(source, name=name, write=WRITES.get(write, write))(function)


def modes(quick, *others):
    return [quick, *(pytest.param(it, marks=slow) for it in others)]


@pytest.fixture
def deliver(lake, tmp_path):
    def deliver(rows, *datasets):
        name = f"{len(files_under(tmp_path / 'landing')):03}.csv"
        land(tmp_path, name, "\n".join(["id,seq,email", *rows.split(), ""]))
        lake.refresh(*datasets)

    return deliver


def current(lake, dataset):
    rows = by_delta_rs(lake.table(dataset))
    rows = rows.filter(pl.col("valid_to").is_null()) if "valid_to" in rows.columns else rows
    return bag(rows.select("id", "email"))


def spoil(lake, dataset, key):
    """Afterwards no log shows who did it."""
    lake.table(dataset).update(key == ID, {"email": pl.lit("spoilt")})
    lake.maintain(dataset, retain=timedelta(0), force=True)


def failing(lake, dataset):
    with pytest.raises(lh.VerifyError) as caught:
        lake.verify(dataset)
    return set(caught.value.differences[dataset.name]["id"])


@pytest.mark.parametrize("write", modes("upsert", "marks", "history"))
def test_an_event_that_bronze_had_lost_still_keeps_older_ones_out(lake, tmp_path, deliver, write):
    deliver(f"1,1,old 2,1,bob 1,3,{GONE}", people := table(write))
    lake.table(RAW).delete(THEIRS)

    lake.erase(people, where=THEIRS)

    assert traces(tmp_path / "lake", GONE) == []
    deliver("1,2,late", people)
    assert current(lake, people) == bag([(2, "bob")])
    lake.verify(people)
    lake.refresh(people, reset=people, force=True)
    assert current(lake, people) == bag([(2, "bob")])
    deliver("1,4,new", people)
    assert current(lake, people) == bag([(1, "new"), (2, "bob")])


@slow
def test_also_where_bronze_is_excepted_but_no_erased_key_is_kept_for_it(lake, tmp_path, deliver):
    by_email = table(lh.Upsert("email", sequence_by="seq"), name="by_email")
    deliver(f"1,1,old 1,3,{GONE}", people := table("upsert"), by_email)
    lake.table(RAW).delete(THEIRS)
    lake.refresh(people, by_email)
    lake.maintain(people, by_email, retain=timedelta(0), force=True)

    lake.erase(people, by_email, where=THEIRS, tables={RAW.name: None})

    deliver("1,2,late", people)
    assert current(lake, people) == bag([])
    assert traces(tmp_path / "lake/silver", GONE) == []


@pytest.mark.parametrize("own", modes("condition", "except"))
def test_a_function_that_fails_on_old_rows_needs_the_tables_own_condition(
    lake, tmp_path, deliver, own
):
    email = pl.col("email").str.to_uppercase() if own == "condition" else pl.lit("none")
    deliver(f"1,1,{GONE} 2,1,7", table("upsert", RAW, lambda it: it.with_columns(email=email)))
    as_number = pl.col("email").cast(pl.Int64).cast(pl.String)
    today = table("upsert", RAW, lambda rows: rows.with_columns(as_number))

    with pytest.raises(lh.LakehouseError, match=r"silver\.t: its function fails.*--in silver\.t"):
        lake.erase(today, where=THEIRS)
    assert lake.table(RAW).scan().filter(THEIRS).collect().height == 1

    condition = pl.col("email") == GONE.upper() if own == "condition" else None
    lake.erase(today, where=THEIRS, tables={today.name: condition})
    assert traces(tmp_path / "lake", GONE) + traces(tmp_path / "lake", GONE.upper()) == []
    assert len(by_delta_rs(lake.table(today))) == (1 if own == "condition" else 2)


@pytest.mark.parametrize("through", modes("bronze", "append"))
@pytest.mark.parametrize("write", modes("upsert", "append", "history"))
@pytest.mark.slow
def test_a_row_that_was_wrong_before_an_erasure_still_fails_verify(lake, deliver, write, through):
    people = table(write, RAW if through == "bronze" else table("append", name="log"))
    deliver(f"1,1,old 2,1,bob 1,2,{GONE} 3,1,{GONE} 4,1,dee", people)
    spoil(lake, people, 2)

    lake.erase(people, where=THEIRS)

    assert failing(lake, people) == {2}
    deliver("5,1,eve", people)
    assert failing(lake, people) == {2}


@slow
@pytest.mark.parametrize("write", ["append", "upsert", "history"])
def test_verify_excuses_only_the_rows_that_a_lookup_had_made_theirs(lake, deliver, write):
    names = table("upsert", name="names")

    @lh.silver(RAW, names, write=WRITES[write])
    def greeted(rows, names):
        friends = names.select(id=ID + 10, friend="email")
        return rows.select("id", "seq", "email").join(friends, "id", "left")

    deliver(f"1,1,{GONE} 2,1,bob 3,1,cy 11,1,ann 12,1,dee 13,1,eve", greeted)
    spoil(lake, greeted, 12)

    for email in (GONE, "cy"):
        theirs, own = pl.col("email") == email, (pl.col(it) == email for it in ("email", "friend"))
        lake.erase(greeted, where=theirs, tables={greeted.name: pl.any_horizontal(own)})
        assert failing(lake, greeted) == {12}
    lake.erase(greeted, where=ID == 12)
    deliver("4,1,fay", greeted)
    assert "2 row(s) that only the replay has were not" in lake.verify(greeted)[greeted.name]


@slow
@pytest.mark.parametrize("write", ["upsert", "history"])
def test_a_late_event_of_a_forgotten_key_is_no_fault_and_its_digest_goes_with_it(
    lake, deliver, write
):
    def digests():
        states = Path(lake.table(people).uri, "_lakehouse/state").glob("*.json")
        bases = [json.loads(it.read_text())["content"]["replay"] for it in states]
        return {n for basis in bases for n in basis.get("erased", ())}

    deliver(f"1,1,{GONE} 1,5, 2,1,bob 3,1,{GONE}", people := table(write))
    lake.erase(people, where=THEIRS)
    assert len(digests()) == 1

    deliver("1,2,late", people)
    assert "rows were erased" in lake.verify(people)[people.name]

    lake.erase(people, where=ID == 1)
    assert digests() == set()


@slow
def test_a_reset_that_keeps_an_erased_key_out_is_still_verified(lake, deliver):
    deliver(f"1,1,old 2,1,bob 1,2,{GONE}", people := table("upsert"))
    lake.erase(people, where=THEIRS)
    lake.refresh(people, reset=people)
    spoil(lake, people, 2)

    lake.erase(people, where=ID == 9)

    assert failing(lake, people) == {2}


@slow
@pytest.mark.parametrize("way_out", ["force", "by key"])
def test_a_reset_by_another_sequence_does_not_quietly_show_an_older_event(lake, deliver, way_out):
    deliver(f"1,1,old 2,1,bob 1,2,{GONE}", people := table("upsert"))
    lake.erase(people, where=THEIRS)
    other = table(lh.Upsert("id"))

    with pytest.raises(lh.LakehouseError, match="older events could take their place"):
        lake.refresh(other, reset=other)

    if way_out == "by key":
        lake.erase(people, where=ID == 1)
    lake.refresh(other, reset=other, force=way_out == "force")
    assert current(lake, other) == bag([(2, "bob")] + [(1, "old")] * (way_out == "force"))
