"""Timing one piece of work in a fresh process, on a fresh copy of its tables."""

import multiprocessing
import os
import shutil
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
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


def in_turn(contenders, repeats, answer=None):
    """As `measure` for each, round by round, so that a slow spell of the machine hits them all.

    `answer(copy)` must be the same after each of them.
    """
    rounds, answers = [[] for _ in range(repeats)], {}
    for runs in rounds:
        for name, (prepare, folder, *arguments) in contenders.items():
            runs.append(_once(prepare, folder, *arguments))
            if answer and name not in answers:
                answers[name] = in_fresh_process(answer, copy_of(folder))
    assert len(set(answers.values())) <= 1, f"The tables differ: {answers}"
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


def as_table(header, rows):
    lines = (header, ["---"] * len(header), *rows)
    return "".join("| " + " | ".join(map(str, cells)) + " |\n" for cells in lines)


def print_table(header, rows):
    print(as_table(header, rows), flush=True)


def _timed(prepare, folder, *arguments):
    work = prepare(folder, *arguments)
    started = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - started
    return seconds, _peak_mb(), result


def _peak_mb():
    """Of this process and those that it started, such as Spark's JVM."""
    kilobytes = 0
    for path in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            status = dict(line.split(":", 1) for line in path.read_text().splitlines())
            if os.getpid() in (int(status["Pid"]), int(status["PPid"])):
                kilobytes += int(status.get("VmHWM", "0").split()[0])
    return kilobytes * 1024 / 1e6


def _size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
