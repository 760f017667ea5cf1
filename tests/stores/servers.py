"""Real object stores on loopback, with made-up keys."""

import base64
import hashlib
import hmac
import http.client
import json
import os
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from email.utils import formatdate
from pathlib import Path

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from obstore.store import from_url

BUILD = Path(__file__).parents[2] / "build"
KEY, SECRET = "made-up-id", "made-up-secret"
ACCOUNT, ACCOUNT_KEY = "acme", base64.b64encode(b"made-up-account-key").decode()


@dataclass(frozen=True)
class Server:
    scheme: str
    port: int
    """It has the bucket `acme`."""

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def options(self):
        if self.scheme == "s3":
            keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
            own = {"aws_endpoint_url": self.endpoint, "aws_region": "us-east-1", **keys}
            return own | {"aws_allow_http": "true"}
        if self.scheme == "az":
            keys = {"azure_storage_account_name": ACCOUNT, "azure_storage_account_key": ACCOUNT_KEY}
            own = {"azure_storage_endpoint": f"{self.endpoint}/{ACCOUNT}", **keys}
            return own | {"azure_allow_http": "true"}
        account = dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
        account |= {"gcs_base_url": self.endpoint, "disable_oauth": True}
        return {"google_service_account_key": json.dumps(account), "google_allow_http": "true"}

    @property
    def secret_option(self):
        return next(name for name in self.options if name.endswith(("access_key", "account_key")))

    def at(self, port):
        return replace(self, port=port)

    def new_place(self):
        return f"{self.scheme}://acme/{uuid.uuid4().hex[:8]}"

    def client(self, url=None):
        """To look at the store from outside the package."""
        config = {name: it for name, it in self.options.items() if "allow_http" not in name}
        url = url or f"{self.scheme}://acme"
        return from_url(url, config=config, client_options={"allow_http": True})

    def sign(self, request):
        """Sign a request to S3 again, once a proxy has changed its headers."""
        old = ("authorization", "x-amz-date", "x-amz-content-sha256")
        headers = {name: it for name, it in request.headers.items() if name not in old}
        url = f"http://{headers['host']}{request.target}"
        request.headers = _signed(request.method, url, headers, request.body)

    def keys(self, url):
        return sorted(each["path"] for each in self.client(url).list().collect())

    def upload(self, folder, url):
        client = self.client(url)
        for path in Path(folder).rglob("*"):
            if path.is_file():
                client.put(path.relative_to(folder).as_posix(), path, use_multipart=False)


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextmanager
def seaweedfs(folder):
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = free_ports(len(names))
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {
        "name": "acme",
        "credentials": credentials,
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    command = [
        *(_part("seaweedfs/bin/weed"), "server", "-s3", "-s3.config=s3.json", "-dir=."),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"),
        *("-s3.port.iceberg=0", "-volume.max=100", "-volume.minFreeSpace=0"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
    with _running(command, folder, Server("s3", ports[0]), _make_bucket) as server:
        yield server


@contextmanager
def azurite(folder):
    [port] = free_ports(1)
    command = [
        *(_part("azurite/node_modules/.bin/azurite-blob"), "--silent", "--disableTelemetry"),
        *("--inMemoryPersistence", "--skipApiVersionCheck"),
        *("--blobHost", "127.0.0.1", "--blobPort", str(port)),
    ]
    accounts = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}
    with _running(command, folder, Server("az", port), _make_container, accounts) as server:
        yield server


def _part(path):
    if not (BUILD / path).exists():
        pytest.skip(f"build/{path} is missing; `make parts` fetches it")
    return str(BUILD / path)


@contextmanager
def _running(command, folder, server, prepare, variables=None):
    log, environment = folder / "server.log", os.environ | (variables or {})
    with (
        log.open("wb") as output,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output) as run,
    ):
        try:
            deadline = time.monotonic() + 120
            while not _succeeds(prepare, server):
                assert run.poll() is None, log.read_text()[-2000:]
                assert time.monotonic() < deadline, log.read_text()[-2000:]
                time.sleep(0.1)
            yield server
        finally:
            run.kill()


def _succeeds(prepare, server):
    try:
        return prepare(server)
    except (OSError, http.client.HTTPException):
        return False


def _put(server, path, headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    try:
        connection.request("PUT", path, headers=headers)
        return connection.getresponse().status
    finally:
        connection.close()


def _signed(method, url, headers=None, body=b""):
    request = AWSRequest(method, url, headers, body)
    S3SigV4Auth(Credentials(KEY, SECRET), "s3", "us-east-1").add_auth(request)
    return dict(request.headers)


def _make_bucket(server):
    if _put(server, "/acme", _signed("PUT", f"{server.endpoint}/acme")) not in (200, 409):
        return False
    server.client().put("ready", b"A volume is there to take it.")
    return True


def _make_container(server):
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    signed = "PUT" + "\n" * 12 + "".join(f"{name}:{it}\n" for name, it in headers.items())
    signed += f"/{ACCOUNT}/{ACCOUNT}/acme\nrestype:container"
    signature = hmac.digest(base64.b64decode(ACCOUNT_KEY), signed.encode(), hashlib.sha256)
    headers["Authorization"] = f"SharedKey {ACCOUNT}:{base64.b64encode(signature).decode()}"
    return _put(server, f"/{ACCOUNT}/acme?restype=container", headers) in (201, 409)
