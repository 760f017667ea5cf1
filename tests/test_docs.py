import re
import tomllib
from pathlib import Path

import pytest

import lakehouse_assets as lh
from tests.tables import land, rows_of

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "lakehouse_assets"
PAGES = {
    page.relative_to(ROOT).as_posix(): page
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
EXAMPLE = re.compile(r"```(python|sql)\n(.*?)```", re.DOTALL)
ORDERS = (
    "order_id,revision,region,amount,op\n1,1,north,5.00,c\n2,1,north,7.00,c\n1,2,north,6.00,u\n"
)


def left_to_run():
    """A page whose examples need more than a folder is run by the tests of its subject."""
    tests = [it.read_text() for it in ROOT.glob("tests/*/**/test_*.py")]
    runners = [text for text in tests if re.search(r"exec\(|sys\.executable", text)]
    for name, page in PAGES.items():
        own = "".join(text for text in runners if f'{page.name}"' in text)
        languages = {language for language, _ in EXAMPLE.findall(page.read_text())}
        if not all(re.search(rf"```\S*{language}", own) for language in languages):
            yield name


@pytest.mark.parametrize("page", list(left_to_run()))
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    land(tmp_path, "orders/1.csv", ORDERS)
    lake, names = lh.Lakehouse("lake", "landing"), {}
    for language, code in EXAMPLE.findall(PAGES[page].read_text()):
        assert not re.search(r'lh\.Spark|"spark"|lh\.Kafka', code), "It needs a `server` test."
        lake.sql(code) if language == "sql" else exec(code, names)
    if isinstance(revenue := names.get("revenue"), lh.Dataset):
        lake.refresh(value for value in names.values() if isinstance(value, lh.Dataset))
        assert rows_of(lake, revenue) == [("north", 13)]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", PAGES[page].read_text()):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]


def test_readme_leads_to_the_index_and_that_to_every_page():
    assert "(docs/README.md)" in PAGES["README.md"].read_text()
    index = PAGES["docs/README.md"].read_text()
    manual = [name.removeprefix("docs/") for name in PAGES if name.startswith("docs/")]
    assert [name for name in manual if f"({name})" not in index] == ["README.md"]


@pytest.mark.parametrize("page", PAGES)
def test_source_paths_exist(page):
    """They are relative to the package or the repository. `pipeline.py` is the user's."""
    folders = {it.name for base in (PACKAGE, ROOT) for it in base.iterdir() if it.is_dir()}
    named = {
        path
        for path in re.findall(r"`([\w./-]+)`", PAGES[page].read_text())
        if path.endswith((".py", ".js")) or ("/" in path and path.split("/")[0] in folders)
    }
    missing = {it for it in named if not ((PACKAGE / it).exists() or (ROOT / it).exists())}
    assert missing <= {"pipeline.py"}


def test_the_architectures_tree_has_exactly_the_packages():
    tree = PAGES["docs/architecture.md"].read_text().split("```text\n")[1].split("```")[0]
    listed, parents = set(), []
    for indent, name in re.findall(r"^( *)(\w+)/ ", tree, re.MULTILINE):
        parents[len(indent) // 2 :] = [name]
        listed.add(".".join(parents))
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    assert listed == {it.partition(".")[2] for it in settings["packages"]} - {""}
