import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_SECONDS = 240


@pytest.fixture
def eventually():
    def wait_for(condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (result := condition()):
            assert time.monotonic() < deadline, f"Gave up waiting for {condition.__name__}."
            time.sleep(1)
        return result

    return wait_for


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("There is no chromium on PATH.")
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.route(lambda url: "//127.0.0.1:" not in url, lambda route: route.abort())
        yield page
        browser.close()


@pytest.fixture
def serve(tmp_path, eventually):
    """Start a command that serves Dagster on `{port}`, and give its address."""
    servers = []
    log = tmp_path / "server.log"

    def start(*command):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        ours = ("LAKEHOUSE_", "DAGSTER_", "MAKE")
        with log.open("w") as output:
            server = subprocess.Popen(
                [str(part).replace("{port}", str(port)) for part in command],
                cwd=tmp_path,
                env={name: it for name, it in os.environ.items() if not name.startswith(ours)},
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        servers.append(server)
        address = f"http://127.0.0.1:{port}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def the_server_answers():
            assert server.poll() is None, "The server stopped."
            with contextlib.suppress(OSError), direct.open(f"{address}/server_info", timeout=10):
                return True

        eventually(the_server_answers)
        return address

    yield start
    for server in servers:
        server.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(60)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        print(log.read_text())
