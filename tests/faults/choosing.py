"""Which faults to inject, from the steps of the undisturbed runs. Nothing here does I/O."""

import re
from collections import Counter, defaultdict

from tests.faults.injection import CHANGES, TAKES_SPACE, Fault
from tests.faults.trials import Trial

SWEPT = ("build", "refresh", "maintain")
_TABLE_OR_NUMBER = re.compile(r"^(bronze|silver|gold)/\w+|\d")
_SHARES = {
    "change": 56,
    "other step": 12,
    "timed kill": 6,
    "full disk": 6,
    "size limit": 2,
    "twice": 6,
    "race": 4,
    "erase": 8,
}


class Chooser:
    def __init__(self, steps, random):
        """`steps` has those of each scene."""
        self._steps, self._random, self._decks = steps, random, defaultdict(list)
        first = {(scene.name, it): scene for scene in reversed(steps) for it in steps[scene]}
        places = sorted(((scene, step) for (_, step), scene in first.items()), key=str)
        self.places = [(scene, step) for scene, step in places if scene.name != "race"]

    def some(self, count):
        """Each kind has its share. No step is drawn again before all of its kind have been."""
        total = sum(_SHARES.values())
        turns = [
            ((number + 0.5) * total / share if number else 0, kind)
            for kind, share in _SHARES.items()
            for number in range(count)
        ]
        return [self._trial(kind) for _, kind in sorted(turns)[:count]]

    def every(self):
        return [Trial(scene, (it,)) for scene, step in self.places for it in _faults_at(step)]

    def _trial(self, kind):
        random = self._random
        if kind == "race":
            scene = random.choice([each for each in self._steps if each.name == "race"])
            victim = random.randrange(len(scene.jobs))
            return Trial(scene, (self._numbered(scene, 1 / 2),), victim)
        scene, step = self._draw(kind)
        if kind == "timed kill":
            return Trial(scene, (Fault(kind, "after", step),), delay=random.uniform(0, 0.03))
        if kind == "full disk":
            return Trial(scene, (Fault(kind, "half", step),))
        if kind == "size limit":
            return Trial(scene, (Fault(kind, "at", random.randrange(4000)),))
        fault = random.choice(_faults_at(step))
        return Trial(scene, (fault, self._numbered(scene, 1 / 10)) if kind == "twice" else (fault,))

    def _draw(self, kind):
        def suits(scene, step):
            if kind in ("change", "erase") and (scene.name == "erase") != (kind == "erase"):
                return False
            if kind == "other step":
                return step.action not in CHANGES
            return step.action in (CHANGES if kind in ("change", "erase") else TAKES_SPACE)

        if not (deck := self._decks[kind]):
            places = [place for place in self.places if suits(*place)]
            # The whole shop takes four times as long as a branch, so its steps tend to come later.
            places.sort(key=lambda it: self._random.uniform(0, 4 if it[0].branch == "all" else 1))
            # One of each sort first, or the many reads of commits would crowd out the rest.
            seen, turns = Counter(), {}
            for scene, step in places:
                sort = scene.name, step.action, _TABLE_OR_NUMBER.sub("", step.path)
                turns[scene, step] = seen[sort] = seen[sort] + 1
            deck += sorted(places, key=turns.get, reverse=True)
        return deck.pop()

    def _numbered(self, scene, share):
        """For a run that does only a share of the undisturbed run's work."""
        changes = sum(step.action in CHANGES for step in self._steps[scene])
        return Fault(
            self._random.choice(("kill", "error")),
            self._random.choice(("before", "half", "after")),
            self._random.randrange(int(changes * share) + 1),
        )


def _faults_at(step):
    if step.action not in CHANGES:
        return [Fault("error", "before", step)]  # A kill here leaves what one at a change does.
    moments = ("before", "after", *["half"] * (step.action in ("write", "checkpoint")))
    return [Fault(kind, when, step) for kind in ("kill", "error") for when in moments]
