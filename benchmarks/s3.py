"""The headline refresh on an S3 server on loopback, with its requests beside delta-rs'."""

import argparse
import os
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import polars as pl

from benchmarks import harness, headline, orders

KINDS = ("LIST", "HEAD", "GET", "PUT", "DELETE")


class Url(str):
    """Stands in for the folder that the pipelines join their tables' names to."""

    def __truediv__(self, name):
        return Url(f"{self}/{name}")


def point_at(server):
    """Every library here reads its options from the environment, which a new process inherits."""
    for name in [it for it in os.environ if it.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update({name.upper(): value for name, value in server.options.items()})
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def timed(prepare, url, change):
    # Or the peers' scans would import boto3, only to find the same keys.
    pl.Config.set_default_credential_provider(None)
    work = prepare(url, change)
    started = time.monotonic()
    work()
    return started, time.monotonic() - started


def run(server, through, prepare, folder, change):
    """Make the bucket hold the folder's tables again, and refresh them in a fresh process."""
    url = Url(f"s3://acme/{folder.name}")
    client, held = server.client(url), set(server.keys(url))
    files = {it.relative_to(folder).as_posix(): it for it in folder.rglob("*") if it.is_file()}
    client.delete(sorted(held - files.keys()))
    for key in files.keys() - held:
        client.put(key, files[key])
    point_at(through)
    started, seconds = harness.in_fresh_process(timed, prepare, url, change)
    point_at(server)
    return url, started, seconds


def traffic(requests):
    counts = Counter(request.kind for request in requests)
    read, written = sum(it.received for it in requests), sum(len(it.body) for it in requests)
    return [
        *(counts[kind] for kind in KINDS),
        len(requests),
        f"{read / 1e6:.1f}",
        f"{written / 1e6:.1f}",
    ]


def build(scratch, rows):
    from benchmarks import peer_pipelines, pipeline

    harness.in_fresh_process(pipeline.build, scratch / "ours", rows)
    return {"ours": (pipeline.refresh, scratch / "ours")} | peer_pipelines.contenders(scratch, rows)


def compare(server, proxy, contenders, change, repeats):
    """The proxy would slow whoever moves more bytes, so requests are counted in a run apart."""
    rounds = [
        [run(server, server, *each, change)[2] for each in contenders.values()]
        for _ in range(repeats)
    ]
    times, answers = list(zip(*rounds, strict=True)), set()
    for (name, each), own in zip(contenders.items(), times, strict=True):
        proxy.requests.clear()
        url, started, _ = run(server, proxy.front, *each, change)
        answers.add(headline.checksums(url))
        assert len(answers) == 1, "The tables differ."
        median = statistics.median(own)
        spread = f"{median:.3f} ({min(own):.3f} to {max(own):.3f})"
        ratio = f"{median / statistics.median(times[0]):.1f}"
        yield [
            change.name,
            name,
            spread,
            ratio,
            *traffic([it for it in proxy.requests if it.at >= started]),
        ]


def main():
    # Imported here, so that each contender's process loads only its own libraries.
    from tests.stores.proxy import proxy_before
    from tests.stores.servers import seaweedfs

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        orders.write_changes(scratch / "changes", options.rows)
        contenders = build(scratch, options.rows)
        (scratch / "server").mkdir()
        with seaweedfs(scratch / "server") as server, proxy_before(server) as proxy:
            lines = [
                line
                for change in (scratch / "changes/scattered", scratch / "changes/recent")
                for line in compare(server, proxy, contenders, change, options.repeats)
            ]
    header = ["Change", "Pipeline", "Seconds", "Time / ours", *KINDS, "Requests"]
    harness.print_table([*header, "MB read", "MB written"], lines)


if __name__ == "__main__":
    main()
