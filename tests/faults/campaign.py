"""Many trials, and what came of them."""

import logging
import multiprocessing
import random
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tests.faults import shop, trials
from tests.faults.choosing import SWEPT, Chooser
from tests.faults.injection import CHANGES


class Campaign:
    def __init__(self, stage, scenes, spread):
        self.stage, self._spread = stage, spread
        with scenes[0].limits():
            shop.prepare(stage, scenes)
        rehearsals = spread(partial(trials.rehearse, stage), scenes)
        self.undisturbed = dict(zip(scenes, rehearsals, strict=True))

    def chooser(self, seed):
        steps = {scene: each.steps for scene, each in self.undisturbed.items()}
        return Chooser(steps, random.Random(seed))

    def run(self, chosen):
        expected = [self.undisturbed[trial.scene].looks for trial in chosen]
        return self._spread(partial(trials.run, self.stage), chosen, expected)

    def until_fired(self, count, seed):
        """A fault may miss, as when a race takes another course. Another then takes its place."""
        chooser = self.chooser(seed)
        for _ in range(10):
            for result in self.run(chooser.some(count)):
                count -= result.has_fired
                yield result

    def summary(self, results):
        groups = defaultdict(list)
        for result in results:
            groups[result.trial.scene.name, _kind(result.trial)].append(result)
        lines = [f"{'Job':10}{'Fault':16}{'Tried':>7}{'Fired':>7}{'Differences':>13}"]
        for (job, kind), group in [*sorted(groups.items()), (("all", ""), results)]:
            fired = sum(each.has_fired for each in group)
            wrong = sum(bool(each.differences) for each in group)
            lines.append(f"{job:10}{kind:16}{len(group):7}{fired:7}{wrong:13}")
        struck = {(it.trial.scene, it.trial.faults[0].at) for it in results if it.has_fired}
        for name in (*SWEPT, "erase"):
            places = [place for place in self.chooser(0).places if place[0].name == name]
            changes = {place for place in places if place[1].action in CHANGES}
            others = set(places) - changes
            lines.append(
                f"{name}: struck at {len(changes & struck)} of {len(changes)} steps that change "
                f"the disk, and {len(others & struck)} of {len(others)} others."
            )
        return "\n".join(lines)


def _kind(trial):
    first, *later = trial.faults
    if later:
        return "two in a row"
    return f"{first.kind} {first.when}" if first.kind in ("kill", "error") else first.kind


@contextmanager
def staged(scenes, jobs=1):
    """The scenes share their starting states, so all or none must be tiny."""
    # In memory where there is room: a kill, unlike a power cut, does not care what was synced.
    memory = Path("/dev/shm")
    with tempfile.TemporaryDirectory(dir=memory if memory.is_dir() else None) as folder:
        if jobs == 1:
            yield Campaign(Path(folder), scenes, map)
            return
        pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), logging.disable)
        try:
            yield Campaign(Path(folder), scenes, pool.map)
        finally:
            pool.shutdown(cancel_futures=True)
