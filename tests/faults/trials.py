"""One trial: disturb a job, run it plainly, deliver another day, and compare all that."""

import shutil
import tempfile
import traceback
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.faults import shop
from tests.faults.injection import Fault, Injector, Step
from tests.faults.victims import Victim, run_here


class Trial(NamedTuple):
    scene: shop.Scene
    faults: tuple[Fault, ...]
    """A second one strikes the run that would have recovered from the first."""
    victim: int = 0
    """Which of the scene's jobs."""
    delay: float = 0

    def __str__(self):
        scene, faults = self.scene, ", then ".join(map(str, self.faults))
        job = scene.jobs[self.victim] + ", tiny limits" * scene.is_tiny
        return f"{scene.name} of {scene.branch} ({job}): {faults}"


class Result(NamedTuple):
    trial: Trial
    has_fired: bool
    differences: list[str]


class Undisturbed(NamedTuple):
    steps: list[Step]
    report: object
    looks: dict


def rehearse(stage, scene):
    with scene.limits(), fresh_root(stage, scene) as root:
        lake, since = scene.open_lake(stage, root), shop.versions(root)
        with Injector([root, scene.landing(stage)]).active() as injector:
            report = scene.run(lake)
        return Undisturbed(injector.steps, report, _carry_on(stage, scene, root, since))


def run(stage, trial, expected):
    """`expected` has the looks of the undisturbed run."""
    scene = trial.scene
    with scene.limits(), fresh_root(stage, scene) as root:
        # One object throughout, so that what it remembers of a failed run counts.
        lake, since = scene.open_lake(stage, root), shop.versions(root)
        endings = [_disturb(stage, root, lake, trial, fault) for fault in trial.faults]
        has_fired = all(each[trial.victim].has_fired for each in endings)
        differences = [it.complaint for each in endings for it in each if it.complaint]
        differences += shop.unreadable(root)
        try:
            # A job that says that it succeeded gets no second chance.
            if not endings[-1][0].is_complete:
                scene.run(lake)
            differences += _differences(_carry_on(stage, scene, root, since), expected)
            differences += shop.unreadable(root)
        except Exception:
            differences.append(f"Afterwards: {traceback.format_exc()}")
    return Result(trial, has_fired, differences)


@contextmanager
def fresh_root(stage, scene):
    folder = Path(tempfile.mkdtemp(dir=stage))
    try:
        scene.copy_start(stage, folder / "lake")
        yield folder / "lake"
    finally:
        shutil.rmtree(folder)


def _disturb(stage, root, lake, trial, fault):
    scene = trial.scene
    if len(scene.jobs) == 1 and fault.kind in ("error", "full disk"):
        return [run_here(stage, root, scene, lake, scene.jobs[0], fault)]
    victims = [
        Victim(stage, root, scene, job, fault if number == trial.victim else None)
        for number, job in enumerate(scene.jobs)
    ]
    struck = victims[trial.victim].ending(trial.delay)
    return [struck if it is victims[trial.victim] else it.ending(0) for it in victims]


def _carry_on(stage, scene, root, since):
    looks = {"after the job": shop.contents(root)}
    if scene.jobs[0] == "erase":
        looks["on the disk"] = {"traces": ("", dict.fromkeys(shop.traces(root), 1))}
        since = shop.versions(root)
    reports = scene.run(scene.open_lake(stage, root, later=1), "refresh")
    # A rebuild would hide state that is wrong.
    modes = {(name, report.mode): 1 for name, report in reports.items()}
    looks["a day later"] = shop.contents(root, since) | {"modes": ("", modes)}
    return looks


def _differences(found, expected):
    for moment, looks in expected.items():
        for name in sorted(looks.keys() | found[moment].keys()):
            (schema, rows), (right_schema, right) = (
                each.get(name, ("", {})) for each in (found[moment], looks)
            )
            if wrong := [row for row in rows | right if rows.get(row) != right.get(row)]:
                yield (
                    f"{name}, {moment}: {len(wrong)} differ. {wrong[0]} is there "
                    f"{rows.get(wrong[0], 0)} time(s), not {right.get(wrong[0], 0)}."
                )
            elif schema != right_schema:
                yield f"{name}, {moment}: {schema}, not {right_schema}."
