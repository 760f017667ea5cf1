import shutil
from contextlib import ExitStack

import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

from lakehouse_assets.cli.commands.explore import explore as command
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.explorer.serve.site import Site
from tests.explorer.served import serving


@pytest.fixture
def explore(tmp_path, monkeypatch):
    """Run the command on the `lake` fixture's root, and check its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAKEHOUSE_ROOT", str(tmp_path / "lake"))

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(command, [*map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def serve(tmp_path):
    """Serve the `lake` fixture's root, or one table, and give a client."""
    with ExitStack() as stack:
        catalog = Catalog(str(tmp_path / "lake"))
        yield lambda table=None: stack.enter_context(serving(Site(catalog, table).routes))


@pytest.fixture
def served(serve):
    return serve()


@pytest.fixture(scope="module")
def chromium():
    if (path := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("There is no chromium on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


@pytest.fixture
def visit(chromium, explore, tmp_path):
    """Write a page and open it. Any console message, error, dialog or request fails the test."""
    complaints, contexts = [], []

    def open_page(*arguments, **settings):
        path = tmp_path / f"page{len(contexts)}.html"
        explore(*arguments, "--out", path)
        contexts.append(chromium.new_context(offline=True, **settings))
        page = contexts[-1].new_page()
        page.on("console", lambda it: complaints.append(it.text))
        page.on("pageerror", lambda it: complaints.append(it.stack))
        page.on("dialog", lambda it: (complaints.append(it.message), it.dismiss()))
        page.on("request", lambda it: it.url.startswith(path.as_uri()) or complaints.append(it.url))
        page.goto(path.as_uri())
        return page

    open_page.complaints = complaints
    yield open_page
    for context in contexts:
        context.close()
    assert complaints == []
