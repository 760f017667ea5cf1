"""Loads a topic in small batches, and is killed just before or after a call of some method."""

import os
import pkgutil
import signal
import sys

import lakehouse_assets as lh
from lakehouse_assets.ingest.kafka import batches


def main(root, address, topic, target, moment, count):
    holder, _, name = target.rpartition(".")
    holder = pkgutil.resolve_name(f"lakehouse_assets.{holder}")
    original, calls = getattr(holder, name), []

    def fatal(*arguments, **options):
        calls.append(None)
        is_due = len(calls) == int(count)
        result = None if is_due and moment == "before" else original(*arguments, **options)
        if is_due:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(holder, name, fatal)
    batches._MESSAGES_A_BATCH = 100
    lh.Lakehouse(root).refresh(lh.bronze("raw", lh.Kafka(topic, bootstrap_servers=address)))


if __name__ == "__main__":
    main(*sys.argv[1:])
