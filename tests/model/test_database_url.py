import dagster as dg
import pytest

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.sources.database_url import DatabaseUrl
from lakehouse_assets.storage.redaction import mask_url_secrets

SHOP = "postgresql://db:5432/shop"


@pytest.mark.parametrize(
    ("given", "address"),
    [
        ("postgresql://me:s3%40cr%2Fet@db:5432/shop", SHOP),
        ("postgresql://db:5432/shop?user=me&password=s3%40cr%2Fet&sslmode=require", SHOP),
        ("postgresql://db:5432/shop?sslpassword=s3@cr/et", SHOP),
        ("host=db port=5432 dbname=shop password=s3@cr/et", SHOP),
        ("host = db password = 's3@cr/et' port=5432 dbname='shop'\n", SHOP),
        ("mysql+pymysql://me:s3%40cr%2Fet@[::1]:3306/shop", "mysql+pymysql://[::1]:3306/shop"),
    ],
)
def test_a_url_shows_its_address_and_masks_its_password(given, address):
    url = DatabaseUrl(given)
    assert (url.address, repr(url), url.reveal()) == (address, address, given.strip())
    assert mask_url_secrets("s3@cr/et or s3%40cr%2Fet", url) == "*** or ***"
    assert url == DatabaseUrl(given.replace("s3", "other"))


@pytest.mark.parametrize(
    "given",
    [
        "postgresql://me:hun@ter2@db/shop",
        "postgresql://me:hun/ter2@db/shop",
        "postgresql://me:12/ter2@db/shop",
        "postgresql://db/shop?password=hun&ter2",
        "postgresql://me:hunter2%de@db/shop",
        "mysql://me:hunter2\udcff@db/shop",
        "mysql://me:hunter2@db:99999/shop",
        "host=db password=hun ter2",
        "host= password=hunter2",
        "me:hunter2@db/shop",
        None,
    ],
)
def test_a_malformed_url_is_refused_without_being_shown(given):
    with pytest.raises(DeclarationError, match="%40") as refusal:
        DatabaseUrl(given)
    assert "ter2" not in str(refusal.value)


def test_a_variable_is_read_when_it_is_needed(monkeypatch):
    url = DatabaseUrl(dg.EnvVar("SHOP_URL"))
    assert url.address == "$SHOP_URL"
    with pytest.raises(DeclarationError, match="SHOP_URL"):
        url.reveal()
    monkeypatch.setenv("SHOP_URL", "sqlite:////data/me@home.db")
    assert url.reveal() == "sqlite:////data/me@home.db"
