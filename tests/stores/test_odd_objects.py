"""Landing buckets as other tools leave them: folder markers, odd keys, large objects."""

import re

import pytest

import lakehouse_assets as lh
from tests.stores.proxy import Request
from tests.tables import by_delta_rs

pytestmark = pytest.mark.server


def also_listing(sizes):
    """The server would tidy these keys, so the proxy puts them into its listings as S3 has them."""

    def handle(request):
        status, headers, body = request.forward()
        if request.kind != "LIST":
            return status, headers, body
        after = re.search(r"start-after=([^&]*)", request.path)
        real = re.findall(r"<Contents>.*?</Contents>", text := body.decode(), re.DOTALL)
        made_up = [
            f"<Contents><Key>{key}</Key><LastModified>2026-03-01T00:00:00Z</LastModified>"
            f"<ETag>&#34;0&#34;</ETag><Size>{size}</Size></Contents>"
            for key, size in sizes.items()
            if not after or key > after[1]
        ]
        listed = sorted(real + made_up, key=lambda it: re.search("<Key>(.*)</Key>", it)[1])
        rest = re.sub(r"<Contents>.*?</Contents>", "", text, flags=re.DOTALL)
        end = "</ListBucketResult>"
        return status, headers, rest.replace(end, "".join(listed) + end).encode()

    return handle


@pytest.fixture
def landing(s3, s3_proxy, tmp_path):
    place = s3.new_place()
    lake = lh.Lakehouse(tmp_path / "lake", place, s3_proxy.front.options)
    return lake, s3.client(place), place.rpartition("/")[2]


@pytest.mark.parametrize("pattern", ["o", "o/**/*"])
def test_folder_markers_are_passed_over(landing, s3_proxy, pattern):
    lake, store, prefix = landing
    for number, key in enumerate(["o/1.csv", "o/deep.csv/2.csv"], 1):
        store.put(key, f"id\n{number}\n".encode())
    markers = ["o/", "o/deep.csv/", "o/deep.csv_$folder$", "o/empty/", "o/empty.csv/", "o//"]
    s3_proxy.handle = also_listing({f"{prefix}/{it}": 0 for it in markers})
    raw = lh.bronze("raw", lh.Files(pattern))

    first, second = (lake.refresh(raw)["bronze.raw"] for _ in range(2))

    assert sorted(by_delta_rs(lake.table(raw))["id"]) == ["1", "2"]
    assert (first.warnings, second.warnings, second.mode) == ((), (), "skip")


@pytest.mark.parametrize("odd", [["o//0.csv"], ["o/2//a.csv", "o/2/../b.csv"], ["o/9/./a.csv"]])
def test_key_that_is_no_path_is_named_and_the_rest_loads(landing, s3_proxy, odd):
    lake, store, prefix = landing
    for number in range(1, 5):
        store.put(f"o/{number}.csv", f"id\n{number}\n".encode())
    s3_proxy.handle = also_listing({f"{prefix}/{it}": 5 for it in odd})
    raw = lh.bronze("raw", lh.Files("o/**/*.csv"))

    first, second = (lake.refresh(raw)["bronze.raw"] for _ in range(2))
    s3_proxy.handle = Request.forward
    tidied = lake.refresh(raw)["bronze.raw"]

    assert sorted(by_delta_rs(lake.table(raw))["id"]) == ["1", "2", "3", "4"]
    assert all(key in " ".join(report.warnings) for key in odd for report in (first, second))
    assert (second.mode, tidied.mode, tidied.warnings) == ("skip", "skip", ())


def test_large_object_comes_in_ranges_over_a_link_that_drops_long_answers(
    server, proxy, tmp_path, monkeypatch
):
    monkeypatch.setattr("lakehouse_assets.ingest.files.bucket.RANGE_BYTES", 10_000)
    place = server.new_place()
    lines = ["id", *map(str, range(10_000))]
    server.client(place).put("big.csv", "\n".join(lines).encode())
    proxy.handle = lambda request: None if len((it := request.forward())[2]) > 10_000 else it
    lake = lh.Lakehouse(tmp_path / "lake", place, proxy.front.options)

    lake.refresh(raw := lh.bronze("raw", lh.Files("*.csv")))

    assert by_delta_rs(lake.table(raw)).sort("_row")["id"].to_list() == lines[1:]
