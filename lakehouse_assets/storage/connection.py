"""A bucket's obstore client, configured from the storage options and the environment."""

import os
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError
from obstore.store import S3Store, from_url

from lakehouse_assets.errors import StorageError
from lakehouse_assets.storage.redaction import masked, masking, note_secrets

_PROVIDERS = {
    **dict.fromkeys(("s3", "s3a"), "aws_"),
    **dict.fromkeys(("az", "azure", "abfs", "abfss", "adl"), "azure_"),
    "gs": "google_",
}
_CLIENT_OPTIONS = re.compile(
    r"allow_(http|invalid_certificates)|(connect_|read_|pool_idle_)?timeout|http[12]_\w+|proxy_\w+"
    r"|pool_max_idle_per_host|randomize_addresses|user_agent|default_content_type"
)
_AWS_ALIASES = {
    "endpoint_url": "endpoint",
    "endpoint_url_s3": "endpoint",
    "token": "session_token",
}
_KEY_OPTIONS = ("access_key_id", "secret_access_key", "session_token")
_KEY_FIELDS = ("access_key_id", "secret_access_key", "token")
_AWS_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "credentials", "AWS_CONFIG_FILE": "config"}
# boto3 renews credentials that have less than ten minutes left.
_KEYS_TTL = timedelta(minutes=6)
_DELTA_RS_OPTIONS = ("s3_allow_unsafe_rename", "s3_locking_provider")
_TRUE = ("true", "1", "yes", "y", "on")
# By default, obstore and Polars retry for minutes on an endpoint that is not there.
_RETRIES, _LONGEST_PAUSE = 8, timedelta(seconds=1)
# Until an endpoint has answered once, its silence more likely means a wrong address than a load.
_FIRST_SILENCE, _FIRST_RETRYING = "12s", timedelta(seconds=10)
_SILENCE_STANDS_SECONDS = 3
_SILENT, _NO_BUCKET = r"TimedOut|timed out", r"NoSuchBucket|ContainerNotFound"
_CAUSES = {
    _NO_BUCKET: "the bucket does not exist. Create it, or correct the URL",
    r"latest/api/token|metadata/identity|computeMetadata|has no credentials": (
        "no credentials were found. Give them in storage_options or in the environment"
    ),
    r"\b40[13] (Unauthorized|Forbidden)|InvalidAccessKeyId|ExpiredToken|AuthorizationFailure": (
        "the store refused the credentials. Check them, and what they are allowed to do"
    ),
    r"BadScheme|scheme is not allowed": 'the endpoint is plain HTTP. Set allow_http to "true"',
    r"ConnectionRefused|dns error|ConnectError|kind: Connect": (
        "the endpoint cannot be reached. Check its address, and the network"
    ),
    _SILENT: "the endpoint did not answer in time. Check its address, or raise the option timeout",
    r"redirect without LOCATION": "the bucket is in another region. Set region",
}


def provider_of(url: str) -> str | None:
    return _PROVIDERS.get(url.partition(":")[0].lower())


def connect(bucket: str, options: Mapping[str, str] | None) -> "Connection":
    """The shared connection to `bucket`, a URL with no path. Sharing it reuses its sockets."""
    prefix = (provider_of(bucket) or "?").upper()
    variables = frozenset(
        (name, os.environ[name]) for name in os.environ if name.startswith(prefix)
    )
    stated = (options or {}).items()
    given = frozenset((str(name), _text(value)) for name, value in stated if value is not None)
    note_secrets(given | variables)
    try:
        with masking():
            return _connect(bucket, given, variables)
    except (BaseError, ValueError) as error:
        raise StorageError(
            f"{bucket} cannot be opened: {_message(error).rstrip('.')}. "
            "Check the URL and storage_options."
        ) from None


@lru_cache(maxsize=32)
def _connect(
    bucket: str, options: frozenset[tuple[str, str]], variables: frozenset[tuple[str, str]]
) -> "Connection":
    provider = provider_of(bucket)
    return Connection(bucket, _canonical(options, provider), _canonical(variables, provider))


class Connection:
    """A bucket's clients for obstore and settings for Polars, with errors as `OSError`."""

    def __init__(self, bucket: str, options: dict[str, str], environment: dict[str, str]) -> None:
        self.bucket = bucket
        stated = environment | options
        _check_form(bucket, stated)
        self._objection = _disabling_option(stated, options)
        self._is_checked = self._has_answered = False
        self._silence: tuple[float, str] = 0, ""
        client = {name: value for name, value in stated.items() if _CLIENT_OPTIONS.fullmatch(name)}
        retries = int(stated.get("max_retries", _RETRIES))
        apart = {*client, *_DELTA_RS_OPTIONS, "max_retries"}
        config = {name: value for name, value in options.items() if name not in apart}
        keys = None
        make: Any = partial(from_url, bucket)
        if provider_of(bucket) == "aws_":
            # `from_url` refuses the option aws_endpoint_url_s3.
            make = partial(S3Store, bucket.partition("://")[2])
            if stated.get("skip_signature", "").lower() not in _TRUE:
                keys = _find_keys(options, environment)
            config = _s3_config(config, stated, keys.profile_settings() if keys else {})
        retrying = {"max_retries": retries, "backoff": {"max_backoff": _LONGEST_PAUSE}}
        make = partial(
            make, config=config or None, credential_provider=keys.for_obstore if keys else None
        )
        patient = partial(
            make,
            client_options=client or None,
            retry_config=retrying | {"retry_timeout": timedelta(minutes=3)},
        )
        self._patient = lru_cache(maxsize=1)(patient)
        self._impatient = make(
            client_options={"read_timeout": client.get("timeout", _FIRST_SILENCE)} | client,
            retry_config=retrying | {"retry_timeout": _FIRST_RETRYING},
        )
        self._s3 = (config, keys, stated) if provider_of(bucket) == "aws_" else None
        # Left alone, Polars waits for good on a connection that has gone silent.
        patience = {"connect_timeout": "5s", "read_timeout": "30s", "max_retries": retries}
        self.for_polars: dict[str, Any] = {
            "storage_options": patience | config | client,
            "credential_provider": keys.for_polars if keys else None,
        }

    def __repr__(self) -> str:
        return f"<Connection {self.bucket}>"

    @property
    def client(self) -> Any:
        """The client, for use within `as_os_errors`.

        Its timeouts are short until the endpoint has answered, which is before any large upload.
        """
        return self._patient() if self._has_answered else self._impatient

    def keys_under(self, prefix: str) -> list[tuple[str, int]] | None:
        """List keys and sizes with Arrow's client, which accepts any key. None unless on S3."""
        if self._s3 is None:
            return None
        from pyarrow import fs

        config, keys, stated = self._s3
        found = keys.for_obstore() if keys else {}
        name = self.bucket.partition("://")[2]
        with self.as_os_errors():
            client = fs.S3FileSystem(
                access_key=found.get("access_key_id"),
                secret_key=found.get("secret_access_key"),
                session_token=found.get("token"),
                anonymous=stated.get("skip_signature", "").lower() in _TRUE,
                region=config["region"],
                endpoint_override=config.get("endpoint"),
            )
            listed = client.get_file_info(fs.FileSelector(f"{name}/{prefix}", recursive=True))
        return sorted((it.path.removeprefix(f"{name}/"), it.size) for it in listed if it.is_file)

    def check_conditional_put(self, folder: str) -> None:
        """Refuse a store without put-if-absent, where two writers would both win a version."""
        if self._is_checked:
            return
        if (objection := self._objection or self._try_conditional_put(folder)) is not None:
            raise StorageError(
                f"{self.bucket}/{folder.rstrip('/')}: commits need conditional put, and "
                f"{objection}. Nothing was committed."
            )
        self._is_checked = True

    def _try_conditional_put(self, folder: str) -> str | None:
        key = f"{folder}_lakehouse/probe-{uuid.uuid4().hex}"
        advice = "Use a store, or a release of it, that honours If-None-Match"
        try:
            for _ in range(2):
                with self.as_os_errors():
                    obstore.put(self.client, key, b"?", mode="create", use_multipart=False)
        except FileExistsError:
            return None
        except OSError as error:
            if not re.search(r"Not ?Implemented", str(error)):
                raise
            return f"the store does not have it. {advice}"
        finally:
            with suppress(OSError), self.as_os_errors():
                obstore.delete(self.client, key)
        return f"the store, or a proxy before it, overwrote a file in spite of it. {advice}"

    @contextmanager
    def as_os_errors(self) -> Iterator[None]:
        """Raise a request's failure as an `OSError` that names the cause and no secret."""
        until, message = self._silence
        if not self._has_answered and time.monotonic() < until:
            raise OSError(message)  # Or each table of a run would wait in its turn.
        try:
            with masking():
                yield
        except (BaseError, OSError, ValueError) as error:
            failure = self._translated(error)
            if isinstance(failure, FileExistsError | FileNotFoundError):
                self._has_answered = True
            elif re.search(_SILENT, str(error)):
                self._silence = time.monotonic() + _SILENCE_STANDS_SECONDS, str(failure)
            raise failure from None
        self._has_answered = True

    def _translated(self, error: Exception) -> OSError:
        if isinstance(error, AlreadyExistsError | PreconditionError):
            return FileExistsError(_message(error))
        # A missing file's own name, such as status=TimedOut, may look like a sign.
        if isinstance(error, FileNotFoundError) and not re.search(_NO_BUCKET, str(error)):
            return FileNotFoundError(_message(error))
        for sign, cause in _CAUSES.items():
            if re.search(sign, str(error)):
                return OSError(f"{self.bucket}: {cause}. ({_message(error)})")
        return OSError(_message(error))


@dataclass(frozen=True, repr=False)
class _AwsKeys:
    """One credential provider for obstore and Polars, whose own searches differ.

    Fixed keys need one too: both would add the environment's session token to keys in options.
    """

    fixed: tuple[str, str, str | None] | None = None
    profile: str | None = None
    environment: object = None

    def profile_settings(self) -> dict[str, str]:
        stated = {} if self.fixed else _boto_session(self).get_scoped_config()
        named = {"region": stated.get("region"), "endpoint": stated.get("endpoint_url")}
        return {name: value for name, value in named.items() if value}

    def for_obstore(self) -> Any:
        if self.fixed:
            return dict(zip(_KEY_FIELDS, self.fixed, strict=True), expires_at=None)
        from obstore.auth.boto3 import Boto3CredentialProvider

        if (session := _boto_session(self)).get_credentials() is None:
            raise OSError(f"the AWS profile {self.profile or 'default'} has no credentials")
        found: Any = Boto3CredentialProvider(session, ttl=_KEYS_TTL)()
        note_secrets((name, found[name]) for name in _KEY_FIELDS)
        return found

    def for_polars(self) -> tuple[dict[str, str], int | None]:
        found = self.for_obstore()
        named = zip(_KEY_OPTIONS, map(found.get, _KEY_FIELDS), strict=True)
        until = found["expires_at"] and int(found["expires_at"].timestamp())
        return {f"aws_{name}": value for name, value in named if value}, until


def _find_keys(options: Mapping[str, str], environment: Mapping[str, str]) -> _AwsKeys | None:
    """Keys or a profile in the options, else in the environment, else the default profile.

    None leaves it to a web identity, or to the role of the container or the machine.
    """
    for source in (options, environment):
        key, secret, token = map(source.get, _KEY_OPTIONS)
        if key and secret:
            return _AwsKeys((key, secret, token or None))
        if key or secret:
            raise ValueError("access_key_id and secret_access_key go together. Give both")
        if profile := source.get("profile"):
            if find_spec("boto3") is None:
                raise ValueError(f"the AWS profile {profile} needs boto3. Run: pip install boto3")
            return _AwsKeys(profile=profile, environment=frozenset(environment.items()))
        if "web_identity_token_file" in source:
            return None
    files = (os.environ.get(name, f"~/.aws/{usual}") for name, usual in _AWS_FILES.items())
    if any(Path(file).expanduser().is_file() for file in files) and find_spec("boto3"):
        return _AwsKeys(environment=frozenset(environment.items()))
    return None


@lru_cache(maxsize=32)
def _boto_session(keys: _AwsKeys) -> Any:
    from botocore import exceptions, session  # type: ignore[import-untyped]

    found = session.Session(profile=keys.profile)
    try:
        found.get_scoped_config()
    except exceptions.ProfileNotFound:
        raise ValueError(f"there is no AWS profile {keys.profile}") from None
    except exceptions.BotoCoreError as error:
        raise ValueError(str(error)) from None
    return found


def tag_of(meta: Any) -> str:
    # Azure quotes the tag in an answer's header, but not in a listing.
    return str(meta["e_tag"] or "").strip('"')


def _canonical(settings: frozenset[tuple[str, str]], provider: str | None) -> dict[str, str]:
    """The settings under their canonical names, without those of other clouds."""
    others = tuple({*_PROVIDERS.values()} - {provider}) if provider else ()
    named = {}
    for given, value in sorted(settings):
        name = given.lower()
        if name.startswith(others):
            continue
        bare = re.sub(r"^(aws|azure|google)_", "", name)
        if provider == "aws_":
            name = _AWS_ALIASES.get(bare, bare)
        elif _CLIENT_OPTIONS.fullmatch(bare) or bare in ("max_retries", *_DELTA_RS_OPTIONS):
            name = bare
        named[name] = value
    return named


def _check_form(bucket: str, stated: Mapping[str, str]) -> None:
    """Refuse malformed settings, on most of which the clients would panic."""
    if provider_of(bucket) and not re.fullmatch(r"\w+://[\w.@$-]+", bucket, re.ASCII):
        raise ValueError("the URL does not start with a bucket's name, as s3://bucket/path does")
    if not stated.get("max_retries", "0").isdigit():
        raise ValueError("max_retries is not a whole number")
    for name, value in stated.items():
        if value and name.endswith("endpoint") and not re.fullmatch(r"https?://[!-~]+", value):
            raise ValueError(f"{name} is not a URL that starts with https:// or http://")
        if name.endswith(("key_id", "access_key", "token", "region")) and re.search(
            "[^ -~]", value
        ):
            raise ValueError(f"{name} has a line break or another stray character in it")


def _s3_config(
    config: Mapping[str, str], stated: Mapping[str, str], profile: Mapping[str, str]
) -> dict[str, str]:
    found = {**profile, **stated}
    region = stated.get("region") or stated.get("default_region") or profile.get("region")
    settled = {"region": region or "us-east-1"}
    if endpoint := found.get("endpoint"):
        # Under both names, or the environment's AWS_ENDPOINT_URL_S3 would outrank an option.
        settled |= {"endpoint": endpoint, "aws_endpoint_url_s3": endpoint}
    return {k: v for k, v in config.items() if k not in (*_KEY_OPTIONS, "profile")} | settled


def _disabling_option(stated: Mapping[str, str], options: Mapping[str, str]) -> str | None:
    if stated.get("conditional_put", "etag").strip().lower() != "etag":
        return "the option conditional_put switches it off. Remove that"
    if stated.get("s3_locking_provider", "none").lower() not in ("none", ""):
        return "the option aws_s3_locking_provider asks for a lock in its place. Remove that"
    if options.get("s3_allow_unsafe_rename", "").lower() in _TRUE:
        return "the option aws_s3_allow_unsafe_rename asks to do without. Remove that"
    return None


def _text(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value // timedelta(milliseconds=1)}ms"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _message(error: BaseException) -> str:
    return " ".join(masked(str(error)).split("\n\nDebug source")[0].split())[:600]
