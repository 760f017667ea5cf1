import pytest

from lakehouse_assets.delta.log.files import commit_path
from lakehouse_assets.delta.transaction import committing
from lakehouse_assets.erasure import disk
from lakehouse_assets.refresh import runner
from lakehouse_assets.refresh.bronze.files import ledger
from tests.faults import shop, trials
from tests.faults.campaign import staged
from tests.faults.injection import CHANGES, Fault, Injector, without_random_parts

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def campaign():
    with staged(shop.SCENES) as campaign:
        yield campaign


@pytest.fixture(scope="module")
def tiny_campaign():
    """One scene for each job, since each costs a rehearsal."""
    branches = {"race": "orders"}
    with staged([it for it in shop.TINY_SCENES if it.branch == branches.get(it.name, "all")]) as it:
        yield it


def scene_of(name, branch):
    return next(each for each in shop.SCENES if (each.name, each.branch) == (name, branch))


def test_faults_of_every_kind_lose_and_double_nothing(campaign):
    results = list(campaign.until_fired(20, seed=0))
    assert [(str(it.trial), it.differences) for it in results if it.differences] == []
    assert sum(it.has_fired for it in results) == 20
    kinds = {fault.kind for it in results if it.has_fired for fault in it.trial.faults}
    assert kinds >= {"kill", "error", "timed kill", "full disk"}


def test_faults_lose_and_double_nothing_where_the_shop_spills_and_indexes(tiny_campaign):
    results = list(tiny_campaign.until_fired(8, seed=0))
    assert [(str(it.trial), it.differences) for it in results if it.differences] == []
    assert sum(it.has_fired for it in results) == 8


def test_tiny_limits_change_the_steps_and_no_row(campaign, tiny_campaign):
    for scene, tiny in tiny_campaign.undisturbed.items():
        real = campaign.undisturbed[scene_of(scene.name, scene.branch)]
        assert tiny.looks == real.looks, scene
        if scene.name == "refresh":
            assert len(tiny.steps) > len(real.steps)


def test_the_jobs_have_real_work_to_do(campaign):
    built, refreshed, maintained, erased = (
        campaign.undisturbed[scene_of(name, "all")]
        for name in ("build", "refresh", "maintain", "erase")
    )
    assert len(built.looks["after the job"]) == 11
    assert {report.mode for report in refreshed.report.values()} == {"incremental"}
    assert all(report.rows_added for report in refreshed.report.values())
    actions = {action for report in maintained.report.values() for action in report.actions}
    assert actions >= {"compact", "vacuum", "clean_log"}
    assert maintained.report["silver.sales"].held_by
    for each in (refreshed, maintained):
        assert "checkpoint" in {step.action for step in each.steps}
    assert erased.report.rows["silver.orders_quarantine"]
    assert shop.traces(campaign.stage / "start" / "2")
    assert erased.looks["on the disk"]["traces"][1] == {}


@pytest.mark.parametrize("name", ["refresh", "maintain"])
def test_no_file_comes_or_goes_out_of_the_injectors_sight(campaign, name):
    scene = scene_of(name, "orders")
    with trials.fresh_root(campaign.stage, scene) as root:
        before = set(root.rglob("*"))
        with Injector([root]).active() as injector:
            scene.run(scene.open_lake(campaign.stage, root))
        changed = before ^ set(root.rglob("*"))
        names = {without_random_parts(str(path.relative_to(root))) for path in changed}
    unseen = names - {step.path for step in injector.steps if step.action in CHANGES}
    assert len(names) > 10
    assert {name for name in unseen if not name.endswith("_last_checkpoint")} == set()


def test_the_harness_notices_what_delta_rs_could_not_read(campaign):
    with trials.fresh_root(campaign.stage, scene_of("maintain", "orders")) as root:
        assert list(shop.unreadable(root)) == []
        for path in root.glob("bronze/*/*.parquet"):
            path.unlink()
        for path in root.glob("silver/orders/_delta_log/*.checkpoint.parquet"):
            path.unlink()  # It is a link to the stage's own.
            path.write_bytes(b"PAR1")
        assert sorted(it.split(":")[0] for it in shop.unreadable(root)) == [
            "delta-rs cannot open silver/orders",
            "delta-rs misses a file of bronze/raw_orders.",
        ]


def no_reading_back(patch):
    """A commit that fails is taken not to have landed."""

    def put_commit(log, version, actions, real=committing.put_commit):
        with pytest.MonkeyPatch.context() as inner:
            inner.setattr(type(log), "commit", lambda *_: committing.Commit(version, []))
            return real(log, version, actions)

    patch.setattr(committing, "put_commit", put_commit)


def no_late_publishing(patch):
    """Quarantined rows are published after their own commit, or never."""
    opened = []

    def target(self, dataset, real=runner.Runner.target, **options):
        opened.append(real(self, dataset, **options))
        return opened[-1]

    def publish(target, real=runner.publish):
        return [] if target.snapshot is opened[-1].snapshot else real(target)

    patch.setattr(runner.Runner, "target", target)
    patch.setattr(runner, "publish", publish)


def no_sweep(patch):
    """An erasure leaves the files of a killed writer."""
    patch.setattr(disk, "_drop_abandoned", lambda log: None)


def no_second_look(patch):
    """A landed file that cannot be read is taken to have changed."""
    patch.setattr(ledger, "is_unchanged", lambda file: False)


COMMIT = f"link silver/orders/{commit_path(4)}"
# The scene, the fault, its step, and what the harness must then say.
GUARDS = {
    no_reading_back: ("refresh orders", "error after", COMMIT, "missing or damaged"),
    no_late_publishing: ("refresh orders", "kill after", COMMIT, "changed meanwhile"),
    no_second_look: ("refresh products", "error before", "read products/day", "1 time(s), not 0"),
    no_sweep: ("erase orders", "kill after", "write silver/orders/_change_data", "traces, on"),
}


@pytest.mark.parametrize("take_out", GUARDS)
def test_the_harness_notices_a_guard_that_is_taken_out(campaign, monkeypatch, take_out):
    name, fault, place, symptom = GUARDS[take_out]
    scene = scene_of(*name.split())
    step = next(it for it in campaign.undisturbed[scene].steps if str(it).startswith(place))
    trial = trials.Trial(scene, (Fault(*fault.split(), step),))
    assert list(campaign.run([trial])) == [(trial, True, [])]

    take_out(monkeypatch)
    assert trials.rehearse(campaign.stage, scene).looks == campaign.undisturbed[scene].looks
    [result] = campaign.run([trial])
    assert symptom in "\n".join(result.differences)
