"""Runs stages in this process, as Spark would, so that most tests need no Java."""

import pickle
import random
from collections import defaultdict

from lakehouse_assets.spark.cluster import Cluster

# Every file is cut up, and every join is shuffled.
SCATTERED = {"spark.lakehouse.taskBytes": 1200, "spark.lakehouse.broadcastBytes": 0}


class Scheduler:
    """Messages arrive in any order. With `loses` jobs, a sender runs again for each receiver."""

    def __init__(self, monkeypatch):
        self.jobs, self.widest, self.loses, self.sent_bytes = 0, 0, 0, 0
        self._chance = random.Random(0)
        monkeypatch.setattr(Cluster, "run", lambda _, stage: self._job(stage))

    def _job(self, stage):
        self.jobs += 1
        outcomes = self._run(stage)
        self.loses -= bool(self.loses and stage.inputs)
        return outcomes

    def _run(self, stage):
        self.widest = max(self.widest, stage.tasks)
        results, inboxes = [], self._sent_to(stage)
        for number in range(stage.tasks):
            if self.loses and number:
                inboxes = self._sent_to(stage)
            self._chance.shuffle(inboxes[number])
            given = pickle.loads(stage.work)(number, inboxes[number])
            results += pickle.loads(pickle.dumps(list(given)))
        return results

    def _sent_to(self, stage):
        inboxes = defaultdict(list)
        for sender in stage.inputs:
            for target, message in self._run(sender):
                assert 0 <= target < stage.tasks
                inboxes[target].append(message)
                self.sent_bytes += len(getattr(message, "content", b""))
        return inboxes
