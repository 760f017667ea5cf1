"""Run the benchmarks, and write what they print into the docs."""

import argparse
import re
import subprocess
import sys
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"Some of {', '.join(names())}; all by default.")
    chosen = parser.parse_args().names or names()
    if unknown := set(chosen) - set(names()):
        parser.error(f"there is no benchmark {min(unknown)}")
    for name in chosen:
        print(f"Running {name}", file=sys.stderr, flush=True)
        command = [sys.executable, "-m", f"benchmarks.{name}"]
        printed = subprocess.check_output(command, cwd=ROOT, text=True)
        print(printed, flush=True)
        write_block(PAGE, name, printed)
        if name == "headline":
            results = summary.read(printed)
            write_block(ROOT / "README.md", name, summary.table(results))
            summary.draw(results, ROOT / "docs/images/headline.png")


if __name__ == "__main__":
    main()
