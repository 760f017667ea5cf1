"""Timing one piece of work in a fresh process, on a fresh copy of its tables."""

import gc
import multiprocessing
import os
import shutil
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

# A contender that has been on the clock for this long sits out the remaining rounds.
ENOUGH_SECONDS = 10


@dataclass(frozen=True)
class Measured:
    seconds: float
    fastest: float
    slowest: float
    peak_mb: float
    written_mb: float
    result: object
    answer: object = None

    def cells(self):
        spread = f" ({self.fastest:.3f} to {self.slowest:.3f})" * (self.fastest < self.slowest)
        return [f"{self.seconds:.3f}{spread}", f"{self.peak_mb:.0f}", f"{self.written_mb:.1f}"]


@contextmanager
def process(method="spawn"):
    """Gives a function that runs `work(*arguments)` in one new process, as often as is wanted."""
    # Polars and deltalake do not survive a fork.
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        yield lambda work, *arguments: pool.submit(work, *arguments).result()


def in_fresh_process(work, *arguments):
    with process() as run:
        return run(work, *arguments)


def measure(prepare, folder, *arguments, repeats=3):
    """`prepare(copy, *arguments)` gives the function to time. The last copy is left in place."""
    return in_turn({None: (prepare, folder, *arguments)}, repeats)[None]


def in_turn(contenders, repeats, answer=None, run=in_fresh_process):
    """As `measure` for each, round by round, so that a slow spell of the machine hits them all.

    `answer(copy)` must be the same after each of them. `run` says in which process they work.
    """
    runs, answers = {name: [] for name in contenders}, {}
    for _ in range(repeats):
        for name, (prepare, folder, *arguments) in contenders.items():
            if sum(seconds for seconds, *_ in runs[name]) < ENOUGH_SECONDS:
                runs[name].append(_once(run, prepare, folder, *arguments))
            if answer and name not in answers:
                answers[name] = run(answer, copy_of(folder))
    assert len(set(answers.values())) <= 1, f"The tables differ: {answers}"
    measured = {}
    for name, own in runs.items():
        times, peaks, written, results = zip(*own, strict=True)
        spread = statistics.median(times), min(times), max(times)
        measured[name] = Measured(*spread, max(peaks), max(written), results[-1], answers.get(name))
    return measured


def _once(run, prepare, folder, *arguments):
    copy = fresh_copy(folder)
    before = _size(copy)
    seconds, peak, result = run(timed, prepare, copy, *arguments)
    return seconds, peak, (_size(copy) - before) / 1e6, result


def copy_of(folder):
    return Path(f"{folder}-copy")


def fresh_copy(folder):
    shutil.rmtree(copy_of(folder), ignore_errors=True)
    shutil.copytree(folder, copy_of(folder), copy_function=_link_or_copy)
    os.sync()
    return copy_of(folder)


def _link_or_copy(old, new):
    """No Delta writer changes a data file or a commit. DuckDB writes in place."""
    (shutil.copy if old.endswith(".duckdb") else os.link)(old, new)


def as_table(header, rows):
    lines = (header, ["---"] * len(header), *rows)
    return "".join("| " + " | ".join(map(str, cells)) + " |\n" for cells in lines)


def print_table(header, rows):
    print(as_table(header, rows), flush=True)


def timed(prepare, folder, *arguments):
    work = prepare(folder, *arguments)
    gc.collect()  # Or the collection that the imports made due falls on the clock, by chance.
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
