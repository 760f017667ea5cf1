import re
import shlex
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/start/first-pipeline.md"


def test_the_first_page_works_as_written(lakehouse, monkeypatch):
    page, printed = PAGE.read_text(), None
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "text":
            assert printed == block
        elif language == "csv":
            Path(re.search(r"Save this as `(.*?)`", page)[1]).write_text(block)
        else:
            for program, *arguments in map(shlex.split, block.splitlines()):
                if program == "cd":
                    monkeypatch.chdir(*arguments)
                elif program != "pip":
                    printed = lakehouse(*arguments).stdout
