import re
from pathlib import Path

import pytest

import lakehouse_assets as lh
from tests.tables import land, rows_of

ROOT = Path(__file__).parents[1]
ORDERS = (
    "order_id,revision,region,amount,op\n1,1,north,5.00,c\n2,1,north,7.00,c\n1,2,north,6.00,u\n"
)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/declaring.md",
        "docs/expectations.md",
        "docs/incremental.md",
        "docs/tables.md",
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    land(tmp_path, "orders/1.csv", ORDERS)
    examples, names = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL), {}
    assert examples
    exec("\n".join(examples), names)
    if isinstance(revenue := names.get("revenue"), lh.Dataset):
        lake = lh.Lakehouse("lake", "landing")
        lake.refresh(value for value in names.values() if isinstance(value, lh.Dataset))
        assert rows_of(lake, revenue) == [("north", 13)]


def test_links_lead_to_files():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
