"""Inject faults into the shop, and compare its tables with those of an undisturbed run."""

import argparse
import logging
import math
import os
import sys

from tests.faults import shop
from tests.faults.campaign import staged

LIMITS = {"real": shop.SCENES, "tiny": shop.TINY_SCENES}


def main():
    parser = argparse.ArgumentParser("python -m tests.faults", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="the faults that must fire")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="trials at once")
    parser.add_argument(
        "--every",
        metavar="TEXT",
        help="instead, every kill and error at every step whose description has this text",
    )
    parser.add_argument(
        "--limits",
        nargs="+",
        choices=LIMITS,
        default=list(LIMITS),
        help="the size thresholds, which share the count",
    )
    options = parser.parse_args()
    logging.disable()
    count = math.ceil(options.count / len(options.limits))
    outcomes = [strike(limits, count, options) for limits in options.limits]
    fired = [sum(result.has_fired for result in results) for results in outcomes]
    is_short = min(fired) < count if options.every is None else not any(fired)
    return int(is_short or any(it.differences for results in outcomes for it in results))


def strike(limits, count, options):
    results = []
    with staged(LIMITS[limits], options.jobs) as campaign:
        if options.every is None:
            coming = campaign.until_fired(count, options.seed)
        else:
            every = campaign.chooser(options.seed).every()
            coming = campaign.run([trial for trial in every if options.every in str(trial)])
        for result in coming:
            results.append(result)
            if result.differences:
                print(result.trial, *result.differences, sep="\n    ", flush=True)
            if len(results) % 50 == 0:
                print(f"{len(results)} tried", file=sys.stderr)
        print(f"With {limits} limits:", campaign.summary(results), sep="\n", flush=True)
    return results


sys.exit(main())
