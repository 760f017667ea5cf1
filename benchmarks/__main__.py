"""Run the benchmarks, and write what they print into the docs."""

import argparse
import os
import re
import subprocess
import sys
import time
import traceback
from pathlib import Path

from benchmarks import summary

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/benchmarks.md"
_BLOCK = r"(<!-- benchmarks\.{} -->\n).*?(<!-- end -->)"


def names():
    """The page says which there are."""
    return re.findall(r"<!-- benchmarks\.([\w.]+) -->", PAGE.read_text())


def write_block(page, name, text):
    pattern = re.compile(_BLOCK.format(re.escape(name)), re.DOTALL)
    page.write_text(pattern.sub(lambda it: f"{it[1]}\n{text.strip()}\n\n{it[2]}", page.read_text()))


def run(name):
    # An installed package has its bytecode. Without it, each fresh process would compile ours.
    environment = {key: it for key, it in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)


def publish(name, printed):
    print(printed, flush=True)
    write_block(PAGE, name, printed)
    if name == "headline":
        results = summary.read(printed)
        write_block(ROOT / "README.md", name, summary.table(results))
        summary.draw(results, ROOT / "docs/images/headline.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"Some of {', '.join(names())}; all by default.")
    chosen = parser.parse_args().names or names()
    if unknown := set(chosen) - set(names()):
        parser.error(f"there is no benchmark {min(unknown)}")
    failed, started = [], time.monotonic()
    for name in chosen:
        print(f"Running {name}", file=sys.stderr, flush=True)
        own_start = time.monotonic()
        try:
            publish(name, run(name))
        except Exception:
            traceback.print_exc()
            failed.append(name)
        verb = "failed after" if name in failed else "took"
        print(f"{name} {verb} {time.monotonic() - own_start:.0f} s", file=sys.stderr, flush=True)
    print(f"In all: {(time.monotonic() - started) / 60:.1f} minutes", file=sys.stderr)
    if failed:
        sys.exit(f"These failed, and keep their old figures: {', '.join(failed)}")


if __name__ == "__main__":
    main()
