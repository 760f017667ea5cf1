"""Inject faults into the shop, and compare its tables with those of an undisturbed run."""

import argparse
import logging
import os
import sys

from tests.faults.campaign import staged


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
    options = parser.parse_args()
    logging.disable()
    results = []
    with staged(options.jobs) as campaign:
        if options.every is None:
            coming = campaign.until_fired(options.count, options.seed)
        else:
            every = campaign.chooser(options.seed).every()
            coming = campaign.run([trial for trial in every if options.every in str(trial)])
        for result in coming:
            results.append(result)
            if result.differences:
                print(result.trial, *result.differences, sep="\n    ", flush=True)
            if len(results) % 50 == 0:
                print(f"{len(results)} tried", file=sys.stderr)
        print(campaign.summary(results))
    fired = sum(result.has_fired for result in results)
    is_short = fired < (options.count if options.every is None else 1)
    return int(is_short or any(result.differences for result in results))


sys.exit(main())
