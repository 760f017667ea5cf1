import base64
import threading
import time
import traceback
from datetime import timedelta

import polars as pl
import pytest
from click.testing import CliRunner

import lakehouse_assets as lh
from lakehouse_assets.cli.main import main
from lakehouse_assets.storage.store import open_store
from tests.stores.proxy import refusal
from tests.stores.servers import KEY, SECRET, free_ports
from tests.tables import rows_of

pytestmark = pytest.mark.server

ROWS = pl.DataFrame({"id": [1]})
WRONG = base64.b64encode(b"the wrong secret").decode()
TOKEN = "made-up-session-token"


def failure(work):
    """The error with all of its causes, shown or not."""
    with pytest.raises(Exception) as raised:  # noqa: PT011
        work()
    text, error = "", raised.value
    while error:
        text += repr(error) + "".join(traceback.format_exception_only(error))
        error = error.__cause__ or error.__context__
    return raised.value, text


def creating(url, options):
    error, text = failure(lambda: lh.Lakehouse(url, storage_options=options).create("t", ROWS))
    assert isinstance(error, lh.LakehouseError)
    assert not [it for name, it in options.items() if name.endswith("key") and it in text]
    return str(error)


def round_trip(url, options=None):
    lake = lh.Lakehouse(url, storage_options=options)
    lake.create("t", ROWS.clear(), properties={"delta.checkpointInterval": "1"}).append(ROWS)
    return rows_of(lake, "t")


def test_wrong_credentials_are_named(proxy):
    options = proxy.front.options | {proxy.front.secret_option: WRONG}
    assert "refused the credentials" in creating(proxy.front.new_place(), options)
    assert len(proxy.requests) == 1


def test_missing_bucket_is_named(server):
    assert "bucket does not exist" in creating(f"{server.scheme}://absent/lake", server.options)


@pytest.mark.parametrize("url", ["s3://", "s3:/acme/lake", "s3://a b/lake"])
def test_url_without_a_bucket_is_refused(s3, url):
    assert "a bucket's name" in creating(url, s3.options)


def test_closed_port_is_named(server):
    options = server.at(*free_ports(1)).options | {"max_retries": 2}
    assert "endpoint cannot be reached" in creating(server.new_place(), options)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ({"aws_allow_http": "false"}, "plain HTTP"),
        ({"aws_regoin": "x"}, "regoin"),
        ({"aws_endpoint_url": "127.0.0.1"}, "endpoint is not a URL"),
        ({"aws_access_key_id": KEY + "\n"}, "access_key_id has a line break"),
        ({"timeout": "soon"}, "soon"),
        ({"max_retries": "many"}, "max_retries"),
        ({"aws_secret_access_key": ""}, "go together"),
        ({"conditional_put": "disabled"}, "commits need conditional put"),
        ({"AWS_S3_ALLOW_UNSAFE_RENAME": "true"}, "commits need conditional put"),
        ({"AWS_S3_LOCKING_PROVIDER": "dynamodb"}, "commits need conditional put"),
    ],
    ids=str,
)
def test_bad_option_is_named_and_nothing_is_written(s3, option, cause):
    place = s3.new_place()
    options = s3.options | option
    error, text = failure(lambda: lh.Lakehouse(place, storage_options=options).create("t", ROWS))
    assert isinstance(error, lh.LakehouseError)
    assert cause in str(error)
    assert SECRET not in text
    assert s3.keys(place) == []


@pytest.mark.parametrize("url", ["s3://id:se/cret@acme/x", "az://acme/x?sv=1&sig=se/cret"])
def test_url_with_credentials_is_refused_unshown(url):
    error, text = failure(lambda: lh.Lakehouse(url))
    assert "storage_options" in str(error)
    assert "cret" not in text


@pytest.mark.parametrize("flaw", ["ignores it", "lacks it"])
def test_store_without_conditional_put_is_refused_but_can_be_read(s3, s3_proxy, flaw):
    def handle(request):
        if "if-none-match" in request.headers and flaw == "lacks it":
            return refusal(501, "<Code>NotImplemented</Code>")
        if request.headers.pop("if-none-match", None):
            s3.sign(request)
        return request.forward()

    place, s3_proxy.handle = s3.new_place(), handle
    round_trip(place, s3.options)
    before = s3.keys(place)
    table = lh.Lakehouse(place, None, s3_proxy.front.options | {"max_retries": "1"}).table("t")
    for write in (lambda: table.append(ROWS), lambda: table.delete(pl.lit(True))):
        with pytest.raises(lh.LakehouseError, match="commits need conditional put, and the store"):
            write()
    assert s3.keys(place) == before
    assert table.scan().collect().rows() == [(1,)]


@pytest.mark.parametrize("reader", ["obstore", "polars"])
@pytest.mark.usefixtures("in_ranges")
def test_token_that_the_store_quotes_back_is_masked(s3, s3_proxy, reader, caplog):
    def handle(request):
        is_read = request.kind == "GET" and request.path.endswith(".parquet")
        if is_read and request.is_from_polars == (reader == "polars"):
            token = request.headers["x-amz-security-token"]
            return refusal(400, f"<Code>ExpiredToken</Code><Token-0>{token}</Token-0>")
        del request.headers["x-amz-security-token"]
        s3.sign(request)
        return request.forward()

    place, s3_proxy.handle = s3.new_place(), handle
    lh.Lakehouse(place, storage_options=s3.options).create("t", ROWS)
    lake = lh.Lakehouse(place, None, s3_proxy.front.options | {"aws_session_token": TOKEN})
    table = lake.table("t")
    view = lh.gold(lh.external("default.t"), name="view")(lambda rows: rows)
    for work in (
        lambda: table.scan().collect(),
        lambda: table.changes(0).collect(),
        lambda: table.delete(pl.col("id") == 1),
        lambda: lake.sql("SELECT * FROM t"),
        lambda: lake.refresh(view),
    ):
        _, text = failure(work)
        assert "ExpiredToken" in text
        assert TOKEN not in text + caplog.text + repr(lake) + repr(table)


def test_the_command_takes_its_options_from_the_environment(server):
    variables = {name.upper(): value for name, value in server.options.items()}
    statements = "CREATE TABLE t AS SELECT 7 AS id; SELECT * FROM t"
    arguments = ["sql", "--root", server.new_place(), "--format", "csv", statements]
    result = CliRunner().invoke(main, arguments, env=variables)
    assert result.stdout.split() == ["id", "7"], result.output


def test_options_outrank_the_environment_and_the_files_for_every_library(s3, monkeypatch, tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text("[other]\naws_session_token = another\n")
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "PROFILE"):
        monkeypatch.setenv(f"AWS_{name}", "another")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"{s3.endpoint}/another")
    options = {name.removeprefix("aws_").upper(): it for name, it in s3.options.items()}
    assert round_trip(s3.new_place(), options | {"azure_storage_account_name": "x"}) == [(1,)]


def test_profile_gives_the_keys_and_the_endpoint(s3, monkeypatch, tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(f"[profile ours]\nendpoint_url = {s3.endpoint}\n")
    profile = "[{}]\naws_access_key_id = {}\naws_secret_access_key = {}\n"
    text = profile.format("default", KEY, WRONG) + profile.format("ours", KEY, SECRET)
    (tmp_path / ".aws/credentials").write_text(text)
    assert round_trip(s3.new_place(), {"aws_profile": "ours", "allow_http": "true"}) == [(1,)]
    absent = {"aws_profile": "absent", "endpoint": s3.endpoint}
    assert "no AWS profile absent" in creating(s3.new_place(), absent)
    monkeypatch.setenv("AWS_PROFILE", "ours")
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    assert round_trip(s3.new_place()) == [(1,)]


def test_silent_endpoint_is_named_and_waited_for_once(s3_proxy, monkeypatch):
    monkeypatch.setattr("lakehouse_assets.storage.connection._FIRST_SILENCE", "300ms")
    monkeypatch.setattr("lakehouse_assets.storage.connection._FIRST_RETRYING", timedelta(0))
    monkeypatch.setattr("lakehouse_assets.storage.connection._SILENCE_STANDS_SECONDS", 600)
    over, place = threading.Event(), s3_proxy.front.new_place()
    s3_proxy.handle = lambda request: over.wait(20) and None
    lake = lh.Lakehouse(f"{place}/lake", f"{place}/in", s3_proxy.front.options)
    error, _ = failure(lambda: lake.refresh(*(lh.bronze(it, lh.Files("*.csv")) for it in "abc")))
    over.set()
    assert str(error).count("did not answer in time") == 3
    assert len(s3_proxy.requests) <= 1


def test_endpoint_that_has_answered_is_given_longer(s3_proxy, monkeypatch):
    def handle(request):
        if request.kind == "PUT" and request.path.endswith(".parquet"):
            time.sleep(1.5)
        return request.forward()

    monkeypatch.setattr("lakehouse_assets.storage.connection._FIRST_SILENCE", "1s")
    s3_proxy.handle = handle
    lake = lh.Lakehouse(s3_proxy.front.new_place(), None, s3_proxy.front.options)
    assert lake.create("t", ROWS).scan().collect().rows() == [(1,)]


def test_missing_file_is_missing_whatever_its_name(s3):
    with pytest.raises(FileNotFoundError):
        open_store(s3.new_place(), s3.options).read("status=TimedOut/ExpiredToken.parquet")
