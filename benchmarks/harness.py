"""Timing one piece of work in a fresh process, on a fresh copy of its tables."""

import multiprocessing
import os
import shutil
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Measured:
    seconds: float
    fastest: float
    slowest: float
    peak_mb: float
    written_mb: float
    result: object

    def cells(self):
        spread = f"{self.seconds:.3f} ({self.fastest:.3f} to {self.slowest:.3f})"
        return [spread, f"{self.peak_mb:.0f}", f"{self.written_mb:.1f}"]


def in_fresh_process(work, *arguments):
    # Polars and deltalake do not survive a fork.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def measure(prepare, folder, *arguments, repeats=3):
    """`prepare(copy, *arguments)` gives the function to time. The last copy is left in place."""
    return in_turn({None: (prepare, folder, *arguments)}, repeats)[None]


def in_turn(contenders, repeats):
    """As `measure` for each, round by round, so that a slow spell of the machine hits them all."""
    rounds = [[_once(*each) for each in contenders.values()] for _ in range(repeats)]
    measured = {}
    for name, runs in zip(contenders, zip(*rounds, strict=True), strict=True):
        times, peaks, written, results = zip(*runs, strict=True)
        spread = statistics.median(times), min(times), max(times)
        measured[name] = Measured(*spread, max(peaks), max(written), results[-1])
    return measured


def _once(prepare, folder, *arguments):
    copy = fresh_copy(folder)
    before = _size(copy)
    seconds, peak, result = in_fresh_process(_timed, prepare, copy, *arguments)
    return seconds, peak, (_size(copy) - before) / 1e6, result


def copy_of(folder):
    return Path(f"{folder}-copy")


def fresh_copy(folder):
    """Hard links are enough, since no writer changes a data file or a commit."""
    shutil.rmtree(copy_of(folder), ignore_errors=True)
    shutil.copytree(folder, copy_of(folder), copy_function=os.link)
    os.sync()
    return copy_of(folder)


def print_table(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    print()


def _timed(prepare, folder, *arguments):
    work = prepare(folder, *arguments)
    started = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - started
    status = Path("/proc/self/status").read_text()
    return seconds, int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6, result


def _size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
