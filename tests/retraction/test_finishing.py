"""A retraction cut short, on a branch, in Dagster, seen by a sink, and from the command line."""

import shutil
from itertools import count

import polars as pl
import pytest
from click.testing import CliRunner

import lakehouse_assets as lh
from lakehouse_assets.cli.main import main
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.model.pipeline import gather
from tests.assets.deployment import deploy
from tests.retraction.pipelines import contents, fresh, put, source, table
from tests.tables import bag, files_under, replayed, rows_of

pytestmark = pytest.mark.slow

RAW, BAD = source(), ["in/a-2.csv"]
LATEST = table("latest", RAW, write=lh.Upsert("k"), expect=lh.quarantine("small", pl.col("v") < 5))


def deliver(lake, folder, datasets):
    put(folder, "in/a-1.csv", "1,1,1,x,u", "2,1,7,x,u")
    lake.refresh(datasets)
    put(folder, "in/a-2.csv", "1,2,2,x,u", "3,2,3,x,u", "4,2,8,x,u")
    lake.refresh(datasets)


def test_after_a_kill_at_any_commit_a_refresh_or_a_retraction_finishes_it(
    lake, tmp_path, monkeypatch
):
    last = table("last", table("log", RAW, write=lh.Append()), write=lh.Upsert("k"))
    datasets = gather(last, table("totals", LATEST, lambda it: it.select(pl.sum("v"))))
    deliver(lake, tmp_path, datasets)
    put(tmp_path, "in/a-3.csv", "5,3,4,x,u")
    lake.refresh(RAW)  # So that each table has something new to take, too.
    expected, commit = fresh(tmp_path, datasets, BAD), Transaction.commit
    for fatal in count():
        root = shutil.copytree(tmp_path / "lake", tmp_path / f"copy-{fatal}")
        copy, made = lh.Lakehouse(root, tmp_path / "landing"), count()

        def dying(*arguments, made=made, fatal=fatal):
            snapshot = commit(*arguments)
            if next(made) == fatal:
                raise KeyboardInterrupt
            return snapshot

        with monkeypatch.context() as patched:
            patched.setattr(Transaction, "commit", dying)
            try:
                copy.retract(datasets, files=BAD)
                break
            except KeyboardInterrupt:
                pass
        copy.retract(datasets, files=BAD) if fatal % 2 else copy.refresh(datasets)
        assert contents(copy, datasets) == expected, fatal
    assert fatal >= 7


@pytest.mark.parametrize("refreshes_first", [False, True])
def test_the_same_retraction_finishes_one_that_was_killed_between_two_bronze_tables(
    lake, tmp_path, monkeypatch, refreshes_first
):
    other = table("log", source("other", "more/*"), write=lh.Append())
    datasets, bad, commit = gather(LATEST, other), [*BAD, "more/2.csv"], Transaction.commit
    put(tmp_path, "more/1.csv", "8,1,1,x,u")
    put(tmp_path, "more/2.csv", "9,1,1,x,u")
    deliver(lake, tmp_path, datasets)

    def dying(*arguments):
        commit(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(Transaction, "commit", dying)
        with pytest.raises(KeyboardInterrupt):
            lake.retract(datasets, files=bad)
    if refreshes_first:
        lake.refresh(datasets)
    expected = fresh(tmp_path, datasets, bad)
    assert contents(lake, datasets) != expected
    lake.retract(datasets, files=bad)
    assert contents(lake, datasets) == expected


def test_on_a_branch_it_leaves_the_original_alone(lake, tmp_path):
    deliver(lake, tmp_path, LATEST)
    branch, before = lake.branch("try"), contents(lake, [RAW, LATEST])
    branch.refresh(LATEST)
    files = [files_under(tmp_path / "lake" / it) for it in ("bronze", "silver")]
    assert branch.retract(LATEST, files=BAD)["silver.latest"].mode == "incremental"
    branch.refresh(LATEST)
    assert contents(branch, [RAW, LATEST]) == fresh(tmp_path, [RAW, LATEST], BAD)
    assert [files_under(tmp_path / "lake" / it) for it in ("bronze", "silver")] == files
    assert contents(lake, [RAW, LATEST]) == before
    lake.retract(RAW, files=BAD)
    later = lake.branch("later")  # It starts with the retraction half done.
    later.refresh(LATEST)
    assert rows_of(later, LATEST) == [(1, 1, 1, "x", "u")]


def test_the_sensors_carry_it_down_and_the_vacuums_job_trims(lake, tmp_path):
    raw = source(keep="0 seconds")
    datasets = gather(table("last", table("log", raw, write=lh.Append()), write=lh.Upsert("k")))
    deliver(lake, tmp_path, datasets)
    deployment = deploy(tmp_path, *datasets)
    lake.retract(raw, files=BAD)
    assert deployment.settle() == [{"silver.log", "silver.last"}]
    assert deployment.execute("lakehouse_vacuum").success
    assert rows_of(lake, raw) == []
    assert rows_of(lake, "silver.last") == [(1, 1, 1, "x", "u"), (2, 1, 7, "x", "u")]


def test_a_sink_is_sent_the_changes(lake, tmp_path):
    sent = []

    @lh.sink(LATEST)
    def outside(changes, batch_id):
        sent.append(changes)

    deliver(lake, tmp_path, outside)
    lake.retract(outside, files=BAD)
    assert replayed(pl.concat(sent), ["k", "v"]) == bag([(1, 1)])


def test_the_command_shows_its_plan_and_asks(lake, tmp_path):
    (file := tmp_path / "pipeline.py").write_text(f"from {__name__} import LATEST\n")
    deliver(lake, tmp_path, LATEST)
    places = ["-f", file, "--root", tmp_path / "lake", "--landing", tmp_path / "landing"]

    def run(*options, answer=""):
        return CliRunner().invoke(main, ["retract", *BAD, *options, *map(str, places)], answer)

    shown = run("--dry-run")
    assert "3 row(s) go" in shown.stdout
    assert "The keys concerned are worked out again" in shown.stdout
    for refusal in (run(), run(answer="n\n")):
        assert (refusal.exit_code, "pass --yes" in refusal.stderr) == (1, True)
    assert len(rows_of(lake, RAW)) == 5
    assert run(answer="y\n").exit_code == 0
    assert rows_of(lake, LATEST) == [(1, 1, 1, "x", "u")]
    assert '"mode": "skip"' in run("--yes", "--format", "json").stdout
