"""A loopback proxy before one server, which counts requests and can spoil them."""

import http.client
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes
    port: int
    received: int = 0
    at: float = field(default_factory=time.monotonic)

    @property
    def kind(self):
        if self.method == "GET" and ("list-type=" in self.target or "comp=list" in self.target):
            return "LIST"
        if self.method == "POST":
            return "PUT" if "upload" in self.target else "DELETE"
        return self.method

    @property
    def is_commit(self):
        return self.method == "PUT" and "_delta_log/0" in self.path and self.path.endswith(".json")

    @property
    def is_from_polars(self):
        return "polars" in self.headers.get("user-agent", "")

    @property
    def path(self):
        return unquote(self.target)

    def forward(self):
        """Gives the server's status, headers and body."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(self.method, self.target, self.body or None, self.headers)
            answer = connection.getresponse()
            body = answer.read()
            self.received = len(body)
            return answer.status, answer.getheaders(), body


class Proxy(ThreadingHTTPServer):
    """`handle` gives a request's answer, or None to drop the connection."""

    request_queue_size = 128

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behind, self.front = server, server.at(self.server_port)
        self.handle, self.requests = Request.forward, []

    def counts(self):
        return Counter(request.kind for request in self.requests)


@contextmanager
def proxy_before(server):
    with Proxy(server) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def refusal(status, text=""):
    return status, [], text.encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, body, self.server.behind.port)
        self.server.requests.append(request)
        if (answer := self.server.handle(request)) is None:
            self.close_connection = True
            return
        status, answered, content = answer
        self.send_response_only(status)
        stated = {name.lower(): value for name, value in answered}
        if self.command != "HEAD":
            stated["content-length"] = len(content)
        for name, value in stated.items():
            if name not in ("transfer-encoding", "connection", "keep-alive"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay  # noqa: N815
