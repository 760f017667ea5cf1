"""Seeded input. LAKEHOUSE_TEST_ROUNDS=250 tries some twenty times as much.

LAKEHOUSE_TEST_SEED is the first round, so that a long run can go in batches.
"""

import os
import random

ROUNDS = int(os.environ.get("LAKEHOUSE_TEST_ROUNDS", "12"))
FIRST_ROUND = int(os.environ.get("LAKEHOUSE_TEST_SEED", "0"))


def randoms(each_round):
    """A generator for each case. More rounds only add cases, so a failure comes again."""
    return map(random.Random, range(FIRST_ROUND * each_round, (FIRST_ROUND + ROUNDS) * each_round))


def text_of(rng, pieces, longest):
    return "".join(rng.choices(pieces, k=rng.randint(0, longest)))


def mutated(rng, whole, pieces):
    """Text, bytes or a list, with a few parts put in, replaced, taken out or repeated."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        at, piece = rng.randint(0, len(whole)), rng.choice(pieces)
        end = at + rng.choice([1, 1, 2, 8])
        whole = rng.choices(
            [
                whole[:at] + piece + whole[at:],
                whole[:at] + piece + whole[at + len(piece) :],
                whole[:at] + whole[end:],
                whole[:end] + whole[at:],
                whole[:at],
            ],
            weights=[4, 4, 3, 1, 1],
        )[0]
    return whole
