"""Late files and half rows, for tables that do not read bronze themselves."""

from itertools import product

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.refresh.bronze.files.zones import TYPES, csv, silver

pytestmark = pytest.mark.slow
WAYS = ["append", "feed", "two appends", "view"]


def raw(order=None):
    return lh.bronze("raw", lh.Files("*.csv", schema=TYPES, order=order))


def latest(way, order=None, write=None):
    source = lh.changes(raw(order)) if way == "feed" else silver(lh.Append(), raw(order), "a")
    if way == "two appends":
        source = silver(lh.Append(), source, "b")
    if way == "view":
        source = lh.silver(raw(order), name="v")(lambda it: it.drop("_file"))
    return silver(write or lh.Upsert("id"), source)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("way_out", ["order", "bronze", "sequence"])
def test_doubtful_order_stops_and_each_way_out_works(zone, way, way_out):
    zone.put("prices_jan.csv", "id,n\n1,1\n")
    zone.put("prices_feb.csv", "id,n\n1,2\n")
    for order in (None, "modified"):
        with pytest.raises(lh.RefreshError, match=r'silver\.t: prices_jan.*feb.*order="name"\.'):
            zone.ids(latest(way, order))
    table = {
        "order": latest(way, "name"),
        "bronze": silver(lh.Upsert("id"), raw("modified")),
        "sequence": latest(way, write=lh.Upsert("id", sequence_by="n")),
    }[way_out]
    zone.lake.refresh(table, reset=[] if way_out == "order" else [table])
    assert zone.rows(table, "n") == [(1 if way_out == "order" else 2,)]


@pytest.mark.parametrize("way", WAYS)
def test_late_file_stops_only_if_it_would_overwrite_a_newer_row(zone, way):
    table = latest(way, "name")
    zone.put("export_10.csv", "id,n\n1,10\n")
    zone.ids(table)
    zone.put("export_8.csv", "id,n\n1,10\n2,8\n")
    assert zone.ids(table) == [1, 2]
    zone.put("export_9.csv", "id,n\n1,9\n")
    with pytest.raises(lh.RefreshError, match=r"export_9.* after export_10"):
        zone.ids(table)
    assert zone.rows(table, "id", "n") == [(1, 10), (2, 8)]
    zone.ids(table := silver(lh.Upsert("id"), raw("name"), "direct"))
    assert zone.rows(table, "id", "n") == [(1, 10), (2, 8)]


@pytest.mark.parametrize("way", WAYS)
def test_shops_that_each_keep_their_own_keys_are_not_stopped(zone, way):
    for day in (1, 2, 3):
        for shop in (2, 1):
            zone.put(f"shop{shop}_2026-03-0{day}.csv", f"id,n\n{shop},0\n{shop},{day}\n")
        if day > 1:
            zone.ids(table := latest(way))
    assert zone.rows(table, "id", "n") == [(1, 3), (2, 3)]


def below(write, between=None):
    columns = ("id", "n", "_delivery")
    above = lh.silver(raw(), name="u", write=between or lh.Upsert("id"))(
        lambda it: it.select(columns)
    )
    return above, lh.silver(above, name="t", write=write)(lambda it: it.select(columns))


WRITES = [lh.Append(), lh.Scd2("id", sequence_by="_delivery")]


@pytest.mark.parametrize(
    ("write", "way_out"), [(WRITES[0], "delete"), *product(WRITES, ["restore", "reset"])]
)
def test_half_row_that_came_through_an_upsert_stops_until_it_is_gone(zone, write, way_out):
    _, table = below(write)
    zone.put("0.csv", csv(0))
    zone.ids(table)
    zone.put("a.csv", csv(1, 2)[:-2])
    zone.ids(table)
    zone.put("a.csv", csv(1, 2, 3))
    for _ in range(2):
        with pytest.raises(lh.RefreshError, match=r"silver\.t: through silver\.u.*a\.csv"):
            zone.ids(table)
    if way_out == "delete":
        zone.lake.table(table).delete(pl.col("n") == 20)
    elif way_out == "restore":
        zone.lake.table(table).restore(0)
    else:
        zone.lake.refresh(table, reset=[table], force=True)
    zone.put("b.csv", csv(4))
    zone.ids(table)
    assert zone.rows(table, "id", "n") == [(key, key * 100) for key in range(5)]


@pytest.mark.parametrize("write", WRITES)
def test_table_that_lags_behind_an_upsert_never_takes_its_half_row(zone, write):
    above, table = below(write)
    zone.put("0.csv", csv(0))
    zone.ids(table)
    for content in (csv(1, 2)[:-2], csv(1, 2)):
        zone.put("a.csv", content)
        zone.ids(above)
    zone.ids(table)
    assert zone.rows(table, "id", "n") == [(0, 0), (1, 100), (2, 200)]
    zone.lake.verify(table)


def test_cut_in_a_column_that_the_upsert_drops_stops_nothing(zone):
    table = silver(lh.Append(), silver(lh.Upsert("id"), raw(), "u"))
    for content in ("id,n,note\n1,5,ab", "id,n,note\n1,5,abc\n2,6,d\n"):
        zone.put("a.csv", content)
        found = zone.ids(table)
    assert found == [1, 2]


def test_half_row_that_the_upsert_refused_holds_up_nothing_below(zone):
    parsed = lh.silver(raw(), name="u", write=lh.Upsert("id"))(
        lambda it: it.select("id", n=pl.col("day").str.to_date("%Y-%m-%d").dt.day())
    )
    table = silver(lh.Append(), parsed)
    zone.put("0.csv", "id,day\n0,2026-03-01\n")
    zone.ids(table)
    zone.put("a.csv", "id,day\n1,2026-0")
    with pytest.raises(lh.RefreshError):
        zone.ids(table)
    zone.put("a.csv", "id,day\n1,2026-03-02\n")
    zone.ids(table)
    assert zone.rows(table, "id", "n") == [(0, 1), (1, 2)]
