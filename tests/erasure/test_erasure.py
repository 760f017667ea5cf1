import json
import uuid
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner
from deltalake import DeltaTable

import lakehouse_assets as lh
from lakehouse_assets.cli.main import main
from lakehouse_assets.delta.vacuum.log_cleaning import Cleaning
from lakehouse_assets.erasure import disk
from lakehouse_assets.shop import delivery, gold, silver
from lakehouse_assets.storage.store import LocalStore
from tests.tables import actions, bag, by_delta_rs, files_under, land, rows_of

# It sorts after every other value, so that it is in the statistics too.
SECRET = "zz-secret"
THEIRS = pl.col("customer") == SECRET
RAW = lh.bronze("raw", lh.Files("*.csv", schema={"id": pl.Int64, "seq": pl.Int64, "sum": pl.Int64}))
IS_DELETE = pl.col("sum") == 0
RULES = [lh.quarantine("positive", pl.col("sum") >= 0), lh.warn("small", pl.col("sum") < 5)]


def events(raw):
    return raw.select("id", "seq", "customer", "sum")


def from_raw(name, write, **options):
    return lh.silver(RAW, name=name, write=write, **options)(events)


orders = from_raw("orders", lh.Upsert("id", sequence_by="seq", delete_when=IS_DELETE), expect=RULES)
latest = from_raw("latest", lh.Upsert("customer", sequence_by="seq", exclude="seq"))
history = from_raw("history", lh.Scd2("id", sequence_by="seq", delete_when=IS_DELETE))
log = from_raw("log", lh.Append(), partition_by="customer")
copy = lh.gold(log, name="copy", write=lh.Append())(lambda log: log)
audit = lh.gold(lh.changes(orders), name="audit", write=lh.Append())(events)


@lh.gold(orders, expect=lh.quarantine("modest", pl.col("sum") < 8))
def spent(orders):
    return orders.group_by("customer").agg(pl.col("sum").sum())


@lh.gold(orders)
def customers(orders):
    return orders.group_by("customer").len().select(pl.len())


PIPELINE = [latest, history, copy, audit, spent, customers]
FILES = [
    f"1,1,a,1\n2,1,{SECRET},9\n3,1,{SECRET},2\n4,1,b,1\n5,1,{SECRET},-1\n6,1,b,-1",
    f"4,2,{SECRET},1\n7,1,a,1",
    "4,3,b,1\n8,1,c,1",
]


@pytest.fixture
def filled(lake, tmp_path):
    for number, text in enumerate(FILES):
        land(tmp_path, f"{number}.csv", f"id,seq,customer,sum\n{text}\n")
        lake.refresh(PIPELINE, strategy="incremental")
    return lake


def traces(folder, secret=SECRET):
    def text(path):
        return (
            str(pl.read_parquet(path, glob=False).rows())
            if path.suffix == ".parquet"
            else path.read_bytes()
        )

    return [str(p) for p in files_under(Path(folder, "lake")) if secret in f"{p} {text(p)}"]


@pytest.mark.slow
def test_nothing_of_a_customer_is_left_on_the_disk_and_the_pipeline_carries_on(filled, tmp_path):
    tables = ["bronze.raw", "silver.orders_quarantine", "silver.log", "gold.copy", "gold.audit"]
    others = {name: bag(filled.table(name).scan().remove(THEIRS)) for name in tables[:4]}
    for place in ("_change_data", "_delta_log", "_lakehouse/parts", "_lakehouse/state"):
        assert any(place in path for path in traces(tmp_path))

    done = filled.erase(PIPELINE, where=THEIRS)

    assert traces(tmp_path) == []
    assert (done.files, done.warnings) == (["0.csv", "1.csv"], [])
    assert (done.rows["bronze.raw"], done.rows["gold.customers"]) == (4, None)
    assert {name: bag(by_delta_rs(filled.table(name))) for name in others} == others
    spans = filled.table(history).scan().filter(id=4).select("valid_from", "valid_to")
    assert bag(spans) == bag([(1, 2), (3, None)])
    assert {report.mode for report in filled.refresh(PIPELINE).values()} == {"skip"}

    land(tmp_path, "3.csv", "id,seq,customer,sum\n4,0,a,1\n9,1,a,-1\n10,1,c,1\n")
    reports = filled.refresh(PIPELINE, strategy="incremental")
    assert {report.mode for report in reports.values()} == {"incremental"}
    filled.verify(PIPELINE)
    assert [row[0] for row in rows_of(filled, "silver.orders_quarantine")] == [6, 9]
    assert traces(tmp_path) == []


@pytest.mark.slow
def test_a_dry_run_counts_and_lists_and_changes_nothing(filled, tmp_path):
    before = files_under(tmp_path)
    done = filled.erase(PIPELINE, where=THEIRS, dry_run=True)
    assert (done.rows["silver.orders"], done.files) == (2, ["0.csv", "1.csv"])
    assert files_under(tmp_path) == before


@pytest.mark.parametrize("commits", [1, 4, 9, 20])
@pytest.mark.slow
def test_an_erasure_that_was_cut_short_is_finished_by_the_next(
    filled, tmp_path, monkeypatch, commits
):
    create, made = LocalStore.create, []

    def failing(store, path, data):
        create(store, path, data)
        made.extend([path] if path.startswith("_delta_log") else [])
        if len(made) == commits:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LocalStore, "create", failing) or filled.erase(PIPELINE, where=THEIRS)
    assert filled.erase(PIPELINE, where=THEIRS).files == ["0.csv", "1.csv"]
    assert traces(tmp_path) == []
    filled.verify(PIPELINE)


def test_a_table_that_may_hold_the_data_under_another_name_must_be_named(lake, tmp_path):
    renamed = lh.silver(RAW, name="t", write=lh.Append())(lambda raw: raw.select(who="customer"))
    land(tmp_path, "0.csv", f"id,seq,customer,sum\n{FILES[0]}\n")
    lake.refresh(renamed)
    for where, table in ((THEIRS, "silver.t"), (pl.col("who") == SECRET, "bronze.raw")):
        with pytest.raises(lh.LakehouseError, match=f"{table}: it lacks .* Nothing was erased"):
            lake.erase(renamed, where=where)
    with pytest.raises(lh.LakehouseError, match=r"bronze\.raw: the condition does not fit"):
        lake.erase(renamed, where=pl.col("customer") == 7)
    assert lake.table(RAW).version == 0
    lake.erase(renamed, where=THEIRS, tables={renamed: pl.col("who") == SECRET})
    assert traces(tmp_path) == []


@pytest.mark.slow
@pytest.mark.parametrize("force", [False, True])
def test_another_pipeline_that_is_behind_holds_the_files_back(lake, tmp_path, force):
    land(tmp_path, "0.csv", f"id,seq,customer,sum\n{FILES[0]}\n")
    lake.refresh(customers)
    with pytest.raises(lh.LakehouseError, match=r"not yet off the disk[\s\S]*gold\.customers"):
        lake.erase(orders, where=THEIRS)
    if not force:
        lake.refresh(customers)
    lake.erase(orders, where=THEIRS, force=force)
    assert [path for path in traces(tmp_path) if "/gold/" not in path] == []


def test_what_cannot_be_reached_is_named(lake):
    source = lh.external("crm.people")
    view = lh.gold(source, name="t")(lambda people: people)
    lake.create(source.name, pl.DataFrame({"customer": [SECRET]}))
    lake.refresh(view)
    (stray := Path(lake.table(view).uri, "exports/copy.parquet")).parent.mkdir()
    stray.write_bytes(b"PAR1")
    warnings = " ".join(lake.erase(view, where=THEIRS).warnings)
    assert "crm.people still has 1" in warnings
    assert "exports/copy.parquet" in warnings
    assert stray.exists()
    assert lake.table(source).version == 0


@pytest.mark.slow
def test_the_command_erases_a_customer_of_the_shop(lake, tmp_path):
    delivery.deliver(tmp_path / "landing", days=3, scale=0.05)
    lake.refresh(silver, gold)
    assert traces(tmp_path, "ustomer7@")
    places = ["--root", str(tmp_path / "lake"), "--landing", str(tmp_path / "landing")]
    result = CliRunner().invoke(main, ["erase", "customer_id = 7", *places, "--format", "json"])
    assert result.exit_code == 0, result.output
    assert "customers/day-00001.jsonl" in [each["name"] for each in json.loads(result.stdout)]
    assert traces(tmp_path, "ustomer7@") == []
    lake.verify(gold)


def first_file(lake, folder, *datasets):
    land(folder, "0.csv", f"id,seq,customer,sum\n{FILES[0]}\n")
    lake.refresh(datasets)


def test_a_table_that_holds_none_of_it_gets_past_the_deletes(lake, tmp_path):
    sums = lh.gold(orders, name="sums", write=lh.Append())(lambda orders: orders.select("sum"))
    first_file(lake, tmp_path, sums)
    lake.erase(sums, where=THEIRS, tables={sums: None})
    assert traces(tmp_path) == []
    assert (lake.refresh(sums)["gold.sums"].mode, len(rows_of(lake, sums))) == ("skip", 4)


def test_a_waiting_file_of_their_rows_alone_is_erased(lake, tmp_path):
    land(tmp_path, "0.csv", "id,seq,customer,sum\n1,1,a,1\n")
    lake.refresh(log)
    land(tmp_path, "1.csv", f"id,seq,customer,sum\n2,1,{SECRET},1\n")
    assert lake.erase(log, where=THEIRS).files == ["1.csv"]
    assert traces(tmp_path) == []


def test_a_quarantine_whose_rule_is_gone_is_erased_too(lake, tmp_path):
    first_file(lake, tmp_path, from_raw("t", lh.Append(), expect=RULES))
    lake.erase(from_raw("t", lh.Append()), where=THEIRS)
    assert traces(tmp_path) == []


def test_a_table_that_cannot_be_refreshed_stops_it_before_anything_is_erased(lake, tmp_path):
    view = lh.gold(orders, name="view")(lambda orders: orders)
    mirror = lh.gold(view, name="mirror", write=lh.Upsert("id"))(lambda view: view)
    first_file(lake, tmp_path, mirror)
    land(tmp_path, "1.csv", "id,seq,customer,sum\n1,2,a,0\n")
    with pytest.raises(lh.RefreshError, match=r"Nothing was erased[\s\S]*cannot take rows back"):
        lake.erase(mirror, where=THEIRS)
    assert lake.table(RAW).scan().filter(THEIRS).collect().height == 3


def test_the_erasures_own_delete_leaves_no_tombstone(lake, tmp_path):
    write = lh.Upsert("customer", sequence_by="seq", delete_when=pl.col("gone"), exclude="gone")
    is_gone = pl.col("_change_type") == "delete"
    mirror = lh.gold(lh.changes(latest), name="mirror", write=write)(
        lambda feed: feed.select("id", "customer", seq="_commit_version", gone=is_gone)
    )
    land(tmp_path, "0.csv", f"id,seq,customer,sum\n1,1,a,1\n2,1,{SECRET},1\n")
    lake.refresh(mirror)
    lake.erase(mirror, where=pl.col("id") == 2)
    assert traces(tmp_path) == []


def test_a_dry_run_warns_where_the_condition_may_miss(lake, tmp_path):
    people = lh.bronze("people", lh.Files("*.tsv"))
    land(tmp_path, "people.tsv", f"who\tcity\n{SECRET}\tOslo\n")

    @lh.silver(RAW, people)
    def joined(raw, people):
        rows = raw.join(people, left_on="customer", right_on="who")
        return rows.select(pl.col("customer").str.to_uppercase(), "city")

    first_file(lake, tmp_path, joined)
    done = lake.erase(joined, where=pl.col("customer") == SECRET.upper(), dry_run=True)
    assert "bronze.people" in done.warnings[0]
    assert "silver.joined has such rows, but the condition finds none" in done.warnings[1]


def test_what_killed_writers_left_is_erased_however_young(lake, tmp_path):
    first_file(lake, tmp_path, orders)
    folder = Path(lake.table(orders).uri)
    for name in ("part-killed.parquet", "_lakehouse/parts/killed.parquet"):
        (folder / name).parent.mkdir(exist_ok=True)
        pl.DataFrame({"customer": [SECRET]}).write_parquet(folder / name)
    for name in (f".{1:020}.json.{'a' * 32}.tmp", f"{0:020}.checkpoint.parquet#1"):
        (folder / "_delta_log" / name).write_text(SECRET)
    assert lake.erase(orders, where=THEIRS).warnings == []
    assert traces(tmp_path) == []
    assert lake.refresh(orders)["silver.orders"].mode == "skip"


@pytest.mark.parametrize("write", ["append", "optimize"])
def test_a_running_writer_whose_files_it_took_writes_them_again(lake, tmp_path, monkeypatch, write):
    kept = lh.bronze("kept", lh.Files("*.csv"))
    for name in "ab":
        land(tmp_path, f"{name}.csv", f"customer\n{name}\n")
        lake.refresh(kept)
    table, store = lake.table(kept), LocalStore.write

    def erasing_meanwhile(self, path, data):
        store(self, path, data)
        monkeypatch.undo()
        with monkeypatch.context() as patch:
            # The log's clean-up would stop the writer too, but it may come too late.
            patch.setattr(disk, "truncate_log", lambda log, **_: Cleaning(0))
            lake.erase(kept, where=THEIRS)
        assert not Path(self.url(path)).exists()
        monkeypatch.setattr(LocalStore, "sync", lambda *_: None)  # It might have come before.

    monkeypatch.setattr(LocalStore, "write", erasing_meanwhile)
    table.append(table.scan().head(1).collect()) if write == "append" else table.optimize()
    assert by_delta_rs(table).height == (3 if write == "append" else 2)


def mirrored(*columns):
    view = lh.gold(orders, name="view", keys="id")(lambda orders: orders.select("id", *columns))
    return lh.gold(view, name="mirror", write=lh.Upsert("id"))(lambda view: view)


def erase_mirrored(lake, mirror):
    has_customer = "customer" in lake.table(mirror).scan().collect_schema()
    return lake.erase(mirror, where=THEIRS, tables={} if has_customer else {mirror: None})


def cut_short(lake, folder, monkeypatch, mirror):
    """Up to the mirror, which has not seen the deletes yet."""
    first_file(lake, folder, mirror)
    create = LocalStore.create

    def failing(store, path, data):
        if store.uri.endswith("mirror") and b'"REFRESH"' in data:
            raise OSError("unplugged")
        create(store, path, data)

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "create", failing)
        with pytest.raises(lh.LakehouseError, match="half done"):
            erase_mirrored(lake, mirror)


@pytest.mark.parametrize("columns", [["customer"], []])
@pytest.mark.slow
def test_a_delete_that_comes_during_an_erasure_is_not_taken_for_its_own(
    lake, tmp_path, monkeypatch, columns
):
    cut_short(lake, tmp_path, monkeypatch, mirror := mirrored(*columns))
    land(tmp_path, "1.csv", "id,seq,customer,sum\n1,2,a,0\n")
    with pytest.raises(lh.LakehouseError, match=r"is not done[\s\S]*--reset gold\.mirror"):
        erase_mirrored(lake, mirror)
    lake.refresh(mirror, reset=mirror, force=True)
    erase_mirrored(lake, mirror)
    assert [row[0] for row in rows_of(lake, mirror)] == [4]
    assert traces(tmp_path) == []


@pytest.mark.slow
@pytest.mark.parametrize("columns", [["customer"], []])
def test_new_rows_do_not_stop_an_erasure_whose_deletes_can_be_told(
    lake, tmp_path, monkeypatch, columns
):
    cut_short(lake, tmp_path, monkeypatch, mirror := mirrored(*columns))
    land(tmp_path, "1.csv", f"id,seq,customer,sum\n7,1,a,1\n8,1,{SECRET},1\n")
    assert erase_mirrored(lake, mirror).rows["bronze.raw"] == 1
    assert 7 in [row[0] for row in rows_of(lake, mirror)]
    assert traces(tmp_path) == []


def test_nor_is_a_delete_that_a_changed_function_causes(lake, tmp_path, monkeypatch):
    cut_short(lake, tmp_path, monkeypatch, mirrored())
    view = lh.gold(orders, name="view", keys="id")(lambda it: it.remove(id=1).select("id"))
    mirror = lh.gold(view, name="mirror", write=lh.Upsert("id"))(lambda view: view)
    with pytest.raises(lh.LakehouseError, match=r"More than the erasure has changed gold\.view"):
        erase_mirrored(lake, mirror)


def test_nor_is_a_delete_that_a_reset_upstream_causes(lake, tmp_path, monkeypatch):
    first_file(lake, tmp_path, mirror := mirrored())
    lake.table(RAW).delete(pl.col("id") == 1)  # Pruned, which takes nothing back until a reset.
    cut_short(lake, tmp_path, monkeypatch, mirror)
    lake.refresh(orders, reset=orders, force=True)
    with pytest.raises(lh.LakehouseError, match=r"More than the erasure has changed silver\.ord"):
        erase_mirrored(lake, mirror)


def test_the_statistics_in_a_sidecar_go_too(lake, tmp_path):
    first_file(lake, tmp_path, RAW)
    folder = Path((table := lake.table(RAW)).uri, "_delta_log")
    DeltaTable(table.uri).create_checkpoint()
    (folder / "_last_checkpoint").unlink()
    (sidecar := folder / "_sidecars" / "files.parquet").parent.mkdir()
    (classic := folder / f"{0:020}.checkpoint.parquet").rename(sidecar)
    named = {"path": sidecar.name, "sizeInBytes": sidecar.stat().st_size, "modificationTime": 0}
    lines = [{kind: actions(table, kind)[0]} for kind in ("protocol", "metaData", "txn")]
    lines += [{"checkpointMetadata": {"version": 0}}, {"sidecar": named}]
    classic.with_suffix(f".{uuid.uuid4()}.json").write_text("\n".join(map(json.dumps, lines)))
    assert str(sidecar) in traces(tmp_path)
    assert lake.erase(RAW, where=THEIRS).warnings == []
    assert traces(tmp_path) == []
